#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/tensor.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Values for symbols.
using Sizes = std::map<std::string, std::int64_t, std::less<>>;
using SymbolSet = std::set<std::string, std::less<>>;

/// A size: an integer polynomial over symbols, floor quotients, minima and maxima, kept in a
/// normal form. `==` is structural, so unequal Dims may still have equal values.
class Dim {
 public:
  struct Polynomial;

  Dim() = default;
  Dim(std::int64_t value) : constant_(value) {}  // NOLINT(google-explicit-constructor)
  explicit Dim(std::shared_ptr<const Polynomial> polynomial) : polynomial_(std::move(polynomial)) {}
  /// An unknown that is never negative.
  static Dim symbol(std::string name);
  static Dim signed_symbol(std::string name);

  bool is_constant() const { return !polynomial_; }
  /// Throws UnsupportedError unless the size is constant.
  std::int64_t value() const;
  /// The name, if this is exactly one symbol.
  std::optional<std::string> as_symbol() const;
  /// Throws if a symbol has no value or the result overflows. Division by zero gives 0.
  std::int64_t evaluate(const Sizes& sizes) const;
  void collect_symbols(SymbolSet& symbols) const;

  /// Bounds over all values of the symbols; the ends of int64_t stand for "unbounded".
  std::int64_t lower_bound() const;
  std::int64_t upper_bound() const;
  bool is_multiple_of(std::int64_t factor) const;

  std::uint64_t hash() const;
  bool operator==(const Dim& other) const;
  const Polynomial* polynomial() const { return polynomial_.get(); }

 private:
  std::int64_t constant_ = 0;
  std::shared_ptr<const Polynomial> polynomial_;
};

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator*(const Dim& a, const Dim& b);
inline Dim operator-(const Dim& a) { return a * -1; }
/// The quotient, if `b` divides `a` whatever the symbols are.
std::optional<Dim> exact_div(const Dim& a, const Dim& b);
Dim floor_div(const Dim& a, const Dim& b);
/// For a positive `b`.
inline Dim ceil_div(const Dim& a, const Dim& b) { return floor_div(a + b - 1, b); }
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
bool provably_at_most(const Dim& a, const Dim& b);
/// Conditions as sizes: 1 where they hold, otherwise 0.
Dim is_less(const Dim& a, const Dim& b);
Dim is_equal(const Dim& a, const Dim& b);
/// `condition` is 0 or 1.
Dim choose(const Dim& condition, const Dim& if_true, const Dim& if_false);

std::string to_string(const Dim& dim);
inline std::string format_as(const Dim& dim) { return to_string(dim); }

using Shape = std::vector<Dim>;

inline Shape to_shape(const Ints& sizes) { return {sizes.begin(), sizes.end()}; }
Dim product(const Shape& shape);
Shape dense_strides(const Shape& shape);
bool is_static(const Shape& shape);
Ints evaluate(const Shape& shape, const Sizes& sizes = {});
std::string to_string(const Shape& shape);
inline void collect_symbols(const Shape& shape, SymbolSet& symbols) {
  for (const Dim& dim : shape) dim.collect_symbols(symbols);
}

/// What belongs to each axis of `from`, moved to the axes of `to`, if the two differ only in their
/// axes of size 1. Those get `unit`.
template <class T>
std::optional<std::vector<T>> across_unit_axes(const std::vector<T>& values, const Shape& from,
                                               const Shape& to, const T& unit) {
  std::vector<T> moved(to.size(), unit);
  for (std::size_t source = 0, target = 0;; ++source, ++target) {
    while (source < from.size() && from[source] == 1) ++source;
    while (target < to.size() && to[target] == 1) ++target;
    if (source == from.size() && target == to.size()) return moved;
    if (source == from.size() || target == to.size() || from[source] != to[target])
      return std::nullopt;
    moved[target] = values[source];
  }
}

}  // namespace tinforge

#pragma GCC visibility pop
