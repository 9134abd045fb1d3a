#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "compiler/knobs.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

inline constexpr std::size_t kLongestExpression = 1 << 20;

/// Knobs and their values, in the order that the user wrote them.
using Route = std::vector<std::pair<std::string, std::string>>;

/// "-a=x -b=y".
std::string to_string(const Route& route);
/// Where a knob comes twice, its last value counts.
Knobs knobs_of(const Route& route);
/// Throws InputError, also for a list of values.
Route parse_route(std::string_view text);

/// The lines of a text file, joined by spaces. Throws FileError.
std::string read_route_file(const std::string& path);

/// The routes of an expression such as "-a=x -b=[y|z]". They are made one at a time.
class RouteSpace {
 public:
  struct Term {
    std::string knob;
    std::vector<std::string> values;
    /// The knob's default, or the one value of a term that has no list.
    std::string baseline;
    bool is_varied = false;
  };
  /// Returns whether to go on. So do the functions that take one, if they got to their end.
  using Visitor = std::function<bool(const Route& route)>;

  /// Throws InputError.
  explicit RouteSpace(std::string_view expression);

  const std::vector<Term>& terms() const { return terms_; }
  Route baseline() const;
  /// The baseline, then each other value alone, from the last knob to the first.
  bool each_change(const Visitor& visit) const;
  /// Every combination, with the last knob changing fastest.
  bool each_combination(const Visitor& visit) const;
  double count_changes() const;
  double count_combinations() const;
  /// The same space with the terms that `is_kept` does not mark fixed at their baseline.
  RouteSpace narrowed(const std::vector<bool>& is_kept) const;

 private:
  std::vector<Term> terms_;
};

/// Varies every knob that has a list of values, but for those that `fixed` sets.
std::string expression_of_all_knobs(const Knobs& fixed);

}  // namespace tinforge

#pragma GCC visibility pop
