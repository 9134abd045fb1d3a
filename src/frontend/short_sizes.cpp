#include "frontend/short_sizes.hpp"

#include <algorithm>
#include <optional>

#include "frontend/region.hpp"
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

std::int64_t operations_in(const Dim& size) {
  if (size.is_constant()) return 0;
  std::int64_t count = 0;
  for (const DimTerm& term : take_apart(size)) {
    for (const DimFactor& factor : term.factors)
      count += 1 + operations_in(factor.left) + operations_in(factor.right);
  }
  return count;
}

// Far longer than its symbols account for.
bool has_grown(const Dim& size) {
  if (size.is_constant() || size.as_symbol()) return false;
  SymbolSet symbols;
  size.collect_symbols(symbols);
  return operations_in(size) > 100 + 16 * std::ssize(symbols);
}

Shape shortened(Region& region, Shape sizes, bool are_extents = true) {
  for (Dim& size : sizes) {
    if (has_grown(size)) size = region.named(size, are_extents);
  }
  return sizes;
}

// A count of elements has a term for each choice of one term from every size.
Shape with_short_product(Region& region, Shape shape) {
  constexpr double kMostTerms = 256;
  double terms = 1;
  for (Dim& size : shape) {
    const double own = size.is_constant() ? 1 : static_cast<double>(take_apart(size).size());
    if (own > 1 && terms * own > kMostTerms) {
      size = region.named(size, true);
    } else {
      terms *= own;
    }
  }
  return shape;
}

Expr with_sizes(Expr x, const Shape& shape) {
  return emit(op::Slice{Shape(shape.size(), 0), Ints(shape.size(), 1), shape}, {x});
}

}  // namespace

Expr with_simple_size(Expr x, int axis) {
  Shape shape = x.shape();
  shape[axis] = simplified(shape[axis]);
  return with_sizes(x, shortened(x.region(), shape));
}

Expr with_short_sizes(Expr x) {
  if (const auto* sizes = x.value().as<op::SizeValues>()) {
    if (std::ranges::none_of(sizes->values, has_grown)) return x;
    return x.region().wrap(x.region().emit(
        op::SizeValues{sizes->type, shortened(x.region(), sizes->values, false)}, {}));
  }
  const Shape shape = with_short_product(x.region(), shortened(x.region(), x.shape()));
  return shape == x.shape() ? x : with_sizes(x, shape);
}

}  // namespace tinforge::importer
