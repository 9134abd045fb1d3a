#include "ir/check.hpp"

#include <fmt/format.h>

namespace tinforge {
namespace {

std::string with_value(const Dim& dim, const Sizes& sizes) {
  const std::int64_t value = dim.evaluate(sizes);
  return dim.is_constant() ? std::to_string(value) : fmt::format("{} ({})", value, dim);
}

}  // namespace

bool Check::holds(const Sizes& sizes) const {
  const std::int64_t a = left.evaluate(sizes);
  const std::int64_t b = right.evaluate(sizes);
  if (relation == Relation::at_most) return a <= b;
  return a == b || (relation == Relation::broadcasts_to && a == 1);
}

std::string Check::describe(const Sizes& sizes) const {
  const char* complaint = relation == Relation::equal     ? "is not"
                          : relation == Relation::at_most ? "is more than"
                                                          : "does not broadcast to";
  return fmt::format("{}: {} {} {}", what, with_value(left, sizes), complaint,
                     with_value(right, sizes));
}

}  // namespace tinforge
