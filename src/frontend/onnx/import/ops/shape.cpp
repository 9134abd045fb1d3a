#include <algorithm>

#include "frontend/onnx/import/operators.hpp"
#include "ir/broadcast_size.hpp"

namespace tinforge::importer {
namespace {

Items identity(Call& n) {
  if (n.input_count() == 0) fail<ModelError>("input 0 is missing");
  return {n.items()[0]};
}

Items shape(Call& n) {
  const Shape& sizes = n[0].shape();
  const std::int64_t rank = std::ssize(sizes);
  const auto bound = [&](std::int64_t axis) {
    return std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const std::int64_t start = bound(n.integer("start", 0));
  const std::int64_t end = std::max(start, bound(n.integer("end", rank)));
  return {n.region().sizes({sizes.begin() + start, sizes.begin() + end})};
}

Items size(Call& n) { return {n.region().size(n[0].count())}; }

bool is_from_device(const Dim& size) { return size.as_symbol() && size.lower_bound() < 0; }

// Where the numbers are known only at run time, the device resolves the codes 0 and -1 too.
Shape resolve_on_device(Expr x, Expr given, bool copies_zeros) {
  Region& region = x.region();
  if (copies_zeros) {
    Shape copied = x.shape();
    copied.resize(given.dim(0).value(), 0);
    given = select(equal(given, 0), region.sizes(copied), given);
  }
  const Expr is_rest = equal(given, -1);
  const Expr known = select(is_rest, 1, given).reduce(ReduceKind::product, {0});
  return region.read_sizes(select(is_rest, region.size(x.count()) / maximum(known, 1), given));
}

// Whether a size that was computed from other sizes can be a 0 that copies another size than 0.
bool may_copy(const Dim& size, Expr x, int axis) {
  return size.lower_bound() <= 0 && axis < x.rank() && !exact_div(x.dim(axis), size);
}

// 0 where copying cannot keep the number of elements, as `x` is empty and no size would be 0. Such
// a model is invalid, but exporters write it for an empty tensor, and mean the 0.
Dim copying_may_fit(Expr x, const std::vector<std::optional<Dim>>& given) {
  Dim least = 1;
  for (int axis = 0; axis < std::ssize(given); ++axis) {
    if (!given[axis] || *given[axis] == -1) return 1;
    least = min(least, axis < x.rank() ? max(*given[axis], x.dim(axis)) : *given[axis]);
  }
  return max(min(x.count(), 1), Dim(1) - least);
}

// The codes 0 and -1 as arithmetic on sizes.
void resolve_as_sizes(Expr x, std::vector<std::optional<Dim>>& given, bool copies_zeros) {
  Shape plain;
  Dim known = 1;
  for (int axis = 0; axis < std::ssize(given); ++axis) {
    const Dim& size = *given[axis];
    x.region().require(-1, Relation::at_most, size, "a size must be -1 or more");
    const Dim copied = copies_zeros && axis < x.rank() ? is_equal(size, 0) * x.dim(axis) : 0;
    plain.push_back(max(size, copied));
    known = known * max(plain.back(), is_less(size, 0));
  }
  const Dim rest = floor_div(x.count(), max(known, 1));
  for (int axis = 0; axis < std::ssize(given); ++axis)
    given[axis] = max(plain[axis], rest * is_less(*given[axis], 0));
}

// A size that was computed from other sizes is taken at its word, with a check that it is not a
// code. The runs where it is have `exact_reshapes`.
void settle_computed_sizes(const Call& n, std::vector<std::optional<Dim>>& given) {
  const Expr x = n[0];
  for (int axis = 0; axis < std::ssize(given); ++axis) {
    if (!given[axis] || given[axis]->is_constant()) continue;
    const Dim size = *given[axis];
    if (axis < x.rank() && size == x.dim(axis)) continue;
    const bool copies = !n.flag("allowzero") && may_copy(size, x, axis);
    if (!copies && size.lower_bound() >= 0) continue;
    if (n.exact_reshapes()) {
      if (std::ranges::count(given, std::optional<Dim>()) == 0)
        return resolve_as_sizes(x, given, !n.flag("allowzero"));
      given[axis].reset();
      continue;
    }
    const bool is_only_size = std::ranges::count(given, Dim(1)) + 1 == std::ssize(given);
    if (is_only_size && size.as_symbol() && size.lower_bound() >= 0) {
      // Taken at its word, the symbol would become an alias of the count, and could never be 0.
      n.region().require(size + is_equal(size, 0) * x.dim(axis), Relation::equal, x.count(),
                         "reshaping must keep the number of elements");
      given[axis] = -1;
      continue;
    }
    const Dim least = copies ? min(x.dim(axis), copying_may_fit(x, given)) : 0;
    n.region().note_assumption();
    n.region().require(is_less(size, least), Relation::equal, 0,
                       "a computed size was taken not to be the code 0 or -1");
  }
}

Items reshape(Call& n) {
  const Expr x = n[0];
  const bool copies_zeros = !n.flag("allowzero");
  std::vector<std::optional<Dim>> given;
  if (n.has("shape")) {
    for (const std::int64_t size : n.integers("shape")) given.emplace_back(size);
  } else {
    given = known_elements(n[1]);
  }
  if (std::ranges::count(given, Dim(-1)) > 1) fail<ModelError>("the shape has two -1s");
  settle_computed_sizes(n, given);
  Shape sizes(given.size());
  if (std::ranges::count(given, std::optional<Dim>()) > 0) {
    sizes = resolve_on_device(x, n[1].flat().cast(DataType::int64), copies_zeros);
  }
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    if (given[axis]) sizes[axis] = *given[axis] == 0 && copies_zeros ? x.dim(axis) : *given[axis];
  }
  if (const auto rest = std::ranges::find(sizes, -1); rest != sizes.end()) {
    *rest = 1;
    *rest = floor_div(x.count(), product(sizes));
  }
  return {x.reshape(sizes)};
}

Items flatten(Call& n) {
  const Expr x = n[0];
  const int axis = n.integer("axis", 1) == x.rank() ? x.rank() : n.axis(1, x.rank());
  return {x.reshape({x.count(0, axis), x.count(axis, x.rank())})};
}

Items squeeze(Call& n) {
  Expr x = n[0];
  Axes axes = normal_axes(n.fixed_list("axes", 1), x.rank());
  if (axes.empty()) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.dim(axis).lower_bound() > 1) continue;
      if (fixed_size(n.region(), x.dim(axis), "which axes have size 1") == 1) axes.push_back(axis);
    }
  }
  std::ranges::sort(axes, std::greater());
  for (const int axis : axes) x = x.squeeze(axis);
  return {x};
}

Items unsqueeze(Call& n) {
  const Ints given = n.fixed_list("axes", 1);
  if (given.size() > kMaxRank) fail<UnsupportedError>("the limit is {} axes", kMaxRank);
  Axes axes = normal_axes(given, n[0].rank() + static_cast<int>(given.size()));
  std::ranges::sort(axes);
  Shape sizes = n[0].shape();
  for (const int axis : axes) sizes.insert(sizes.begin() + axis, 1);
  return {n[0].reshape(sizes)};
}

Items transpose(Call& n) {
  Axes order = identity_order(n[0].rank());
  std::ranges::reverse(order);
  return {n[0].transpose(n.has("perm") ? normal_axes(n.integers("perm"), n[0].rank()) : order)};
}

Items expand(Call& n) {
  Shape sizes = read_sizes(n[1]);
  const Expr x = n[0].with_rank(std::max(n[0].rank(), static_cast<int>(sizes.size())));
  sizes.insert(sizes.begin(), x.rank() - sizes.size(), 1);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!is_from_device(sizes[axis]) || x.dim(axis) == 1) continue;
    // A size from the device is 1 too often to assume that it is not.
    const Dim result =
        x.dim(axis).is_constant() ? x.dim(axis) : broadcast_size(x.dim(axis), sizes[axis]);
    n.region().require(sizes[axis], Relation::broadcasts_to, result, "sizes must broadcast");
    sizes[axis] = result;
  }
  return {x.broadcast_to(n.region().broadcast_shapes(x.shape(), sizes))};
}

Items tile(Call& n) {
  Expr x = n[0];
  const Shape repeats = read_sizes(n[1]);
  if (std::ssize(repeats) != x.rank()) fail<ModelError>("it needs one count for each axis");
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    Shape sizes = x.shape();
    sizes.insert(sizes.begin() + axis, repeats[axis]);
    x = x.unsqueeze(axis).broadcast_to(sizes).merge_axes(axis, 2);
  }
  return {x};
}

Items depth_to_space(Call& n) {
  const Expr x = n[0].of_rank(4);
  const Dim block = n.positive("blocksize");
  const Dim depth = floor_div(x.dim(1), block * block);
  const Expr blocks = n.choice("mode", {"DCR", "CRD"}) == "DCR"
                          ? x.split_axis(1, {block, block, depth}).transpose({0, 3, 4, 1, 5, 2})
                          : x.split_axis(1, {depth, block, block}).transpose({0, 1, 4, 2, 5, 3});
  return {blocks.merge_axes(4, 2).merge_axes(2, 2)};
}

Items space_to_depth(Call& n) {
  const Expr x = n[0].of_rank(4);
  const Dim block = n.positive("blocksize");
  return {x.split_axis(3, {floor_div(x.dim(3), block), block})
              .split_axis(2, {floor_div(x.dim(2), block), block})
              .transpose(n.choice("mode", {"DCR", "CRD"}) == "DCR" ? Axes{0, 3, 5, 1, 2, 4}
                                                                   : Axes{0, 1, 3, 5, 2, 4})
              .merge_axes(1, 3)};
}

}  // namespace

Operators shape_operators() {
  return {
      {"DepthToSpace", 1, depth_to_space, "blocksize mode"},
      {"Expand", 2, expand},
      {"Flatten", 1, flatten, "axis"},
      {"Identity", 1, identity},
      {"Reshape", 2, reshape, "allowzero shape"},
      {"Shape", 1, shape, "end start"},
      {"Size", 1, size},
      {"SpaceToDepth", 1, space_to_depth, "blocksize mode"},
      {"Squeeze", 2, squeeze, "axes", "Specialises on `axes`, or without them on the shape."},
      {"Tile", 2, tile},
      {"Transpose", 1, transpose, "perm"},
      {"Unsqueeze", 2, unsqueeze, "axes", "Specialises on `axes`."},
  };
}

}  // namespace tinforge::importer
