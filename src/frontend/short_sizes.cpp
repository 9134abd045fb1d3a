#include "frontend/short_sizes.hpp"

#include <optional>

#include "ir/dim_terms.hpp"

namespace tinforge::importer {
namespace {

// max(a, b) + min(a + k, b + k) is a + b + k.
std::optional<Dim> sum_of_opposites(const DimFactor& larger, const DimFactor& smaller) {
  const auto whole = [](const DimFactor& factor) { return put_together({{1, {factor}}}); };
  if (whole(larger) != max(larger.left, larger.right) ||
      whole(smaller) != min(smaller.left, smaller.right))
    return std::nullopt;
  const Dim gap = larger.left - larger.right;
  if (gap == smaller.left - smaller.right) return larger.left + smaller.right;
  if (gap == smaller.right - smaller.left) return larger.left + smaller.left;
  return std::nullopt;
}

Dim simplified(const Dim& size) {
  if (size.is_constant()) return size;
  std::vector<DimTerm> extremes = take_apart(size);
  std::erase_if(extremes, [](const DimTerm& term) {
    return term.factors.size() != 1 || !term.factors[0].name.empty();
  });
  for (const DimTerm& one : extremes) {
    for (const DimTerm& other : extremes) {
      if (one.coefficient != other.coefficient) continue;
      if (const auto sum = sum_of_opposites(one.factors[0], other.factors[0]))
        return size - put_together({one, other}) + *sum * one.coefficient;
    }
  }
  return size;
}

// Far longer than its symbols account for.
bool has_grown(const Dim& size) {
  SymbolSet symbols;
  size.collect_symbols(symbols);
  std::size_t longest = 2000;
  for (const std::string& name : symbols) longest += 16 * (name.size() + 8);
  return to_string(size).size() > longest;
}

}  // namespace

Value with_short_size(Builder& builder, Value x, int axis) {
  Shape shape = x.shape();
  shape[axis] = simplified(shape[axis]);
  if (const Dim size = shape[axis]; has_grown(size)) {
    shape[axis] = builder.fresh_symbol();
    builder.emit_all(op::ReadSizes{{to_string(shape[axis])}, {size}},
                     {builder.size_values({size})});
  }
  return builder.emit(op::Slice{Shape(shape.size(), 0), Ints(shape.size(), 1), shape}, {x});
}

}  // namespace tinforge::importer
