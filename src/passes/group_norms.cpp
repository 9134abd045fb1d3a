// Group and instance norms with channels last. They only reorder sums, and assume nothing of
// values.

#include "passes/group_norms.hpp"

#include <algorithm>

#include "ir/composites.hpp"
#include "passes/view.hpp"

namespace tinforge {
namespace {

constexpr std::int64_t kWidestNarrowGroup = 32;
// Below either, one launch with a block for each group does better than several.
constexpr std::int64_t kFewestElementsForChunks = 1 << 21;
constexpr std::int64_t kFewestPixelsForChunks = 1024;
constexpr std::int64_t kMostPixelsOfOneLaunch = 8192;
// For a norm over all of a sample, whose elements lie together.
constexpr std::int64_t kShortestRowForChunks = 1 << 17;
constexpr std::int64_t kLengthOfPlainChunks = 4096;

// For [images, pixels, groups, channels], where a group's channels are too few for a vector. It
// sums over the pixels with all channels side by side, and only then within the groups.
Value normalize_groups_by_channel(Builder& b, const op::Normalize& normalize, Value grouped) {
  const Shape& shape = grouped.shape();
  const Dim channels = shape[2] * shape[3];
  const Value x =
      b.cast(b.reshape(grouped, {shape[0], shape[1], channels}), compute_type(grouped.dtype()));
  const auto group_mean = [&](Value values) {
    return b.mean(b.reshape(b.mean(values, {1}), {shape[0], 1, shape[2], shape[3]}), {3});
  };
  const Value group_of_channel = b.div(b.iota(channels), b.size_value(shape[3]));
  const auto by_channel = [&](Value values) {
    return b.gather(b.reshape(values, {shape[0], 1, shape[2]}), group_of_channel, 2);
  };
  const Value mean = by_channel(group_mean(x));
  // Of the other sign than below, so that each is computed where it is used and neither is stored.
  const Value gap = b.sub(mean, x);
  const Value scale = b.unary(Opcode::rsqrt, b.add(group_mean(b.mul(gap, gap)), normalize.epsilon));
  return b.reshape(b.cast(b.mul(b.sub(x, mean), by_channel(scale)), grouped.dtype()), shape);
}

// For the same shape, on a device that needs many more rows than there are groups. Each chunk of
// pixels gives each channel's mean and squared deviations, and those are merged (Chan et al.).
Value normalize_groups_in_chunks(Builder& b, const op::Normalize& normalize, Value grouped) {
  const Dim& images = grouped.dim(0);
  const Dim& pixels = grouped.dim(1);
  const Dim& groups = grouped.dim(2);
  const Dim& width = grouped.dim(3);
  const DataType type = compute_type(grouped.dtype());
  const std::int64_t length = groups * width == 1                 ? kLengthOfPlainChunks
                              : pixels.lower_bound() >= (1 << 16) ? 256
                                                                  : 64;
  const Dim chunks = ceil_div(pixels, length);
  const Value stored = b.reshape(grouped, {images, pixels, groups * width});
  // Each reduction pads and widens for itself, so that neither result is stored.
  const auto in_chunks = [&](double fill) {
    const Value padded =
        b.pad(stored, {0, 0, 0}, {0, chunks * length - pixels, 0}, b.scalar(stored.dtype(), fill));
    return b.cast(b.reshape(padded, {images, chunks, length, groups * width}), type);
  };
  const Value first = b.mul(b.iota(chunks, 1, 4), length);
  const bool are_whole = pixels.is_multiple_of(length);
  const Value left = b.sub(b.size_value(pixels), first);
  const Value counts =
      are_whole ? b.scalar(type, length) : b.cast(b.binary(Opcode::min, left, length), type);
  const Value means = b.div(b.reduce(ReduceKind::sum, in_chunks(0), {2}), counts);
  Value gaps = b.sub(in_chunks(1), means);
  if (!are_whole)
    gaps = b.select(b.binary(Opcode::less, b.iota(length, 2, 4), left), gaps, b.scalar(type, 0));
  const Value squares = b.reduce(ReduceKind::sum, b.mul(gaps, gaps), {2});

  const auto by_group = [&](Value values) {
    return b.reshape(values, {images, chunks, groups, width});
  };
  const auto group_mean = [&](Value sums) {
    return b.div(b.reduce(ReduceKind::sum, sums, {1, 3}),
                 b.cast(b.size_value(pixels * width), type));
  };
  const Value mean = group_mean(b.mul(by_group(means), counts));
  const Value apart = b.sub(by_group(means), mean);
  const Value variance =
      b.add(group_mean(by_group(squares)), group_mean(b.mul(b.mul(apart, apart), counts)));
  const Value scale = b.unary(Opcode::rsqrt, b.add(variance, normalize.epsilon));
  const Shape shape = width.is_multiple_of(8) ? grouped.shape() : stored.shape();
  const auto spread = [&](Value values) {
    if (shape.size() == 4) return values;
    return b.reshape(b.broadcast_to(values, {images, 1, groups, width}),
                     {images, 1, groups * width});
  };
  const Value centered = b.sub(b.cast(b.reshape(stored, shape), type), spread(mean));
  return b.cast(b.mul(centered, spread(scale)), grouped.dtype());
}

// [images, pixels, groups, channels], if the normalised axes are the second and the fourth of
// those.
std::optional<Shape> as_groups(const op::Normalize& normalize, const Shape& stored) {
  Shape grouped(4, 1);
  std::size_t part = 0;
  for (int axis = 0; axis < std::ssize(stored); ++axis) {
    if ((std::ranges::count(normalize.axes, axis) > 0) != (part % 2 == 1)) ++part;
    if (part == grouped.size()) return std::nullopt;
    grouped[part] = grouped[part] * stored[axis];
  }
  const bool suits = normalize.centered && is_static({grouped[2], grouped[3]});
  return suits ? std::optional(grouped) : std::nullopt;
}

bool gains_from_chunks(const Shape& grouped) {
  const Dim& pixels = grouped[1];
  if (grouped[2] * grouped[3] != 1)
    return pixels.upper_bound() >= kMostPixelsOfOneLaunch ||
           (pixels.upper_bound() >= kFewestPixelsForChunks &&
            product(grouped).upper_bound() >= kFewestElementsForChunks);
  return pixels.upper_bound() >= kShortestRowForChunks &&
         (pixels.is_constant() || pixels.is_multiple_of(8));
}

}  // namespace

// A group norm merges channels with pixels, which no strides describe once channels are last.
// Normalising in the order of storage spares transposing there and back.
std::optional<Value> normalize_as_stored(Rewriter& r, op::Normalize normalize, Value x) {
  const View view =
      view_of(x, [](const Node& node) { return is_any<op::Reshape, op::Transpose>(node.op); });
  Shape sizes;
  Shape strides;
  std::vector<bool> is_normalized;
  for (int axis = 0; axis < std::ssize(view.axes); ++axis) {
    for (const View::Factor& factor : view.axes[axis]) {
      sizes.push_back(factor.size);
      strides.push_back(factor.stride);
      is_normalized.push_back(std::ranges::count(normalize.axes, axis) > 0);
    }
  }
  const std::optional<Axes> order = dense_order(sizes, strides);
  if (!order) return std::nullopt;
  Shape stored;
  normalize.axes.clear();
  for (const int factor : *order) {
    if (is_normalized[factor]) normalize.axes.push_back(static_cast<int>(stored.size()));
    stored.push_back(sizes[factor]);
  }
  if (normalize.axes.empty()) return std::nullopt;
  const std::optional<Shape> grouped = as_groups(normalize, stored);
  const bool is_interpreted = r.capabilities().interprets_programs;
  Value normal;
  if (grouped && !is_interpreted && gains_from_chunks(*grouped)) {
    normal = normalize_groups_in_chunks(r, normalize, r.reshape(view.base, *grouped));
  } else if (view.strides()) {
    return std::nullopt;
  } else if (grouped && is_interpreted && grouped->back() != 1 &&
             grouped->back().value() <= kWidestNarrowGroup) {
    normal = normalize_groups_by_channel(r, normalize, r.reshape(view.base, *grouped));
  } else {
    normal = decompose(r, normalize, {r.reshape(view.base, stored)});
  }
  return r.reshape(r.transpose(r.reshape(normal, stored), inverse_order(*order)), x.shape());
}

}  // namespace tinforge
