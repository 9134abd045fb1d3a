#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "frontend/expr.hpp"
#include "ir/builder.hpp"

namespace tinforge::importer {

/// Why nodes could not be imported. It gathers all causes on its way out of nested graphs.
struct Blocked : std::exception {
  struct Refusal {
    std::string text;
    /// If it is about a node, whose operator `text` then starts with.
    std::optional<std::string> node;
  };

  /// What is not supported, and what must wait for the inputs below.
  std::vector<Refusal> refusals;
  std::vector<std::string> needs;
  std::set<std::string> values;
  std::set<std::string> shapes;

  bool empty() const { return refusals.empty() && needs.empty(); }
};

/// The Builder of the main graph, of a branch or of a loop's body.
class Region : public Builder {
 public:
  explicit Region(BuilderOptions options) : Builder(std::move(options)) {}
  explicit Region(Region* parent);

  int depth() const { return depth_; }
  Expr wrap(Value value) { return {*this, value}; }
  /// A value of this or an enclosing region, as one of this. Constants are copied, so that they
  /// still fold, and others become further inputs.
  Expr local(Expr x);
  /// The parent's values that `local` has made inputs.
  const Values& captures() const { return captures_; }
  /// Whether the size rests on a symbol that only this region knows.
  bool defines(const Dim& size) const;
  /// A symbol that each run binds to the size. Equal sizes get the same one. That of an `extent`,
  /// which is an axis's size, is never negative.
  Dim named(const Dim& size, bool is_extent);
  /// Ends a nested region.
  std::shared_ptr<const Graph> close(const Exprs& outputs);

  Expr tensor(Tensor value) { return wrap(constant(std::move(value))); }
  Expr number(DataType type, double value) { return wrap(scalar(type, value)); }
  Expr zeros(DataType type, const Shape& shape);
  Expr size(const Dim& size) { return wrap(size_value(size)); }
  Expr sizes(const Shape& sizes) { return wrap(size_values(sizes)); }
  /// int64 0, 1, 2 and so on, along one axis of that rank.
  Expr positions(const Dim& count, int axis = 0, int rank = 1);

  /// Throws Blocked with the model's inputs that would make the values and sizes constant, or
  /// UnsupportedError if none would. `what` is the subject of a sentence.
  [[noreturn]] void demand(const Values& values, const Shape& sizes, std::string_view what);
  /// The same, but returns where no inputs would help.
  void demand_if_possible(const Values& values, const Shape& sizes, std::string_view what);

 private:
  /// Finds the inputs of the model behind these values and symbols. False if anything else is.
  bool trace(Values values, SymbolSet symbols, Blocked& found);

  Region* parent_ = nullptr;
  int depth_ = 0;
  int children_ = 0;
  Values captures_;
  std::map<std::pair<const Node*, int>, Value> local_by_outer_;
  std::map<const Node*, Value> outer_by_input_;
  std::map<std::uint64_t, Dim> symbol_by_size_;
};

/// Whether the back end has a kernel for an op that `needs_claim`.
bool is_claimed(const Region& region, const Op& operation, const Exprs& inputs);
/// The op's results if the back end claims it, and otherwise those of its formula.
Exprs composite(Region& region, const Op& operation, const Exprs& inputs,
                const std::function<Exprs()>& formula);

/// The elements of an integer tensor as sizes, as far as they are known when compiling.
std::vector<std::optional<Dim>> known_elements(Expr x);
/// The same with the others read from the device.
Shape read_sizes(Expr x);
Dim read_size(Expr x);
/// A count that the graph has computed, and so is not negative.
Dim read_count(Expr x);
/// The scalar elements of a vector. Those that were concatenated from constants stay constant.
Exprs elements_of(Expr x);

// For what decides the graph's structure. Each may throw as Region::demand does.
Tensor fixed_value(Expr x, std::string_view what);
Ints fixed_integers(Expr x, std::string_view what);
std::int64_t fixed_integer(Expr x, std::string_view what);
std::int64_t fixed_size(Region& region, const Dim& size, std::string_view what);

}  // namespace tinforge::importer
