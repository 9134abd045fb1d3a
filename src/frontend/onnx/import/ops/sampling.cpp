// Operators that read an image at positions that are data.
#include "frontend/formulas.hpp"
#include "frontend/loops.hpp"
#include "frontend/onnx/import/operators.hpp"
#include "frontend/onnx/import/windows.hpp"

namespace tinforge::importer {
namespace {

using enum DataType;

// Bounds the number of terms, which grows exponentially with the spatial axes.
constexpr std::size_t kMostTerms = 256;

// One neighbour of each position along one axis.
struct Tap {
  Expr index;
  Expr weight;
};
using Taps = std::vector<Tap>;

Taps taps_around(Expr at, std::string_view mode) {
  // A position that is NaN gives NaN, as in the other modes, and not the first pixel.
  if (mode == "nearest") {
    return {{at.apply(Opcode::round).cast(int64), select(at.apply(Opcode::is_nan), at, 1)}};
  }
  const Expr below = floor(at).cast(int64);
  const Expr fraction = at - floor(at);
  if (mode.ends_with("linear")) return {{below, 1 - fraction}, {below + 1, fraction}};
  Taps taps;
  for (int step = -1; step <= 2; ++step) {
    taps.push_back({below + step, cubic_weight(abs(fraction - step), -0.75)});
  }
  return taps;
}

Taps zero_outside(Taps taps, const Dim& extent) {
  for (Tap& tap : taps) tap.weight = select((tap.index >= 0) & (tap.index < extent), tap.weight, 0);
  return taps;
}

Taps reflected(Taps taps, const Dim& extent, bool repeats_edge) {
  const Dim period = max(extent * 2 - (repeats_edge ? 0 : 2), 1);
  for (Tap& tap : taps) {
    const Expr turn = (tap.index % period + period) % period;
    tap.index = select(turn < extent, turn, (period - (repeats_edge ? 1 : 0)) - turn);
  }
  return taps;
}

// The weighted neighbours, each as [positions..., channel], in the `images` of `x` [image, channel,
// spatial...]. Indices are clamped to the image.
Exprs weighted_neighbours(Expr x, Expr images, const std::vector<Taps>& taps_by_axis) {
  Taps corners{{images, {}}};
  for (int axis = 0; axis < std::ssize(taps_by_axis); ++axis) {
    const Dim& extent = x.dim(2 + axis);
    Taps grown;
    for (const Tap& corner : corners) {
      for (const Tap& tap : taps_by_axis[axis]) {
        grown.push_back({corner.index * extent + clamped_index(tap.index, extent),
                         corner.weight ? corner.weight * tap.weight : tap.weight});
      }
    }
    if (grown.size() > kMostTerms) fail<UnsupportedError>("it has too many spatial axes");
    corners = grown;
  }
  const Expr pixels = x.move_axis(1, -1).merge_axes(0, x.rank() - 1);
  Exprs terms;
  for (const Tap& corner : corners) {
    const Expr weight = corner.weight.unsqueeze(-1).cast(x.dtype());
    terms.push_back(weighted(pixels.take(0, corner.index), weight));
  }
  return terms;
}

Expr combined(const Exprs& terms, Opcode opcode = Opcode::add) {
  Expr total = terms.at(0);
  for (std::size_t i = 1; i < terms.size(); ++i) total = binary(opcode, total, terms[i]);
  return total;
}

Items grid_sample(Call& n) {
  const Expr x = is_float(n[0].dtype()) ? n[0] : n[0].cast(float64);
  const Shape extents = spatial_sizes(x);
  const int spatial = x.rank() - 2;
  Shape shape = n[1].of_rank(x.rank()).shape();
  shape.front() = x.dim(0);
  shape.back() = spatial;
  const Expr grid = n[1].of_shape(shape);
  const std::string_view mode =
      n.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view padding = n.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool aligns = n.flag("align_corners");
  std::vector<Taps> taps_by_axis;
  for (int axis = 0; axis < spatial; ++axis) {
    const Dim& extent = extents[axis];
    const Expr unit = grid.at(-1, spatial - 1 - axis) + 1;
    Expr at = aligns ? unit * 0.5 * (extent - 1) : (unit * extent - 1) * 0.5;
    if (padding != "reflection") at = clamp(at, -4, extent + 4);
    Taps taps = taps_around(at, mode);
    if (padding == "zeros") taps = zero_outside(taps, extent);
    if (padding == "reflection") taps = reflected(taps, extent, !aligns);
    taps_by_axis.push_back(taps);
  }
  const Expr images = n.region().positions(x.dim(0), 0, spatial + 1);
  return {
      combined(weighted_neighbours(x, images, taps_by_axis)).move_axis(-1, 1).cast(n[0].dtype())};
}

Items affine_grid(Call& n) {
  const Expr theta = n[0].of_rank(3);
  const Shape sizes = read_sizes(n[1]);
  const int spatial = static_cast<int>(sizes.size()) - 2;
  if (spatial != 2 && spatial != 3) fail<ModelError>("the size must have 4 or 5 values");
  Shape columns(spatial + 2, 1);
  columns.front() = theta.dim(0);
  columns.back() = spatial;
  Expr grid = theta.at(2, spatial).reshape(columns);
  for (int axis = 0; axis < spatial; ++axis) {
    const Dim& extent = sizes[2 + axis];
    const Expr twice = n.region().positions(extent, 1 + axis, spatial + 2).cast(theta.dtype()) * 2;
    const Expr unit = n.flag("align_corners") ? twice / max(extent - 1, 1) : (twice + 1) / extent;
    grid = grid + (unit - 1) * theta.at(2, spatial - 1 - axis).reshape(columns);
  }
  return {grid};
}

// One axis of RoiAlign's bins. Tensors are [region, row, column].
struct Bins {
  Expr first;
  Expr starts;
  Expr width;
  Expr samples;  // In each bin.
  Dim most_samples;
  Dim extent;

  Taps taps(Expr sample) const {
    const Expr at = starts + (sample + 0.5) * width / samples;
    Taps taps = taps_around(clamp(at, 0, extent - 1), "linear");
    for (Tap& tap : taps) tap.weight = select((at >= -1) & (at <= extent), tap.weight, 0);
    return taps;
  }
};

Bins bins_of(const Call& n, int axis, const Dim& count) {
  const std::string_view given =
      n.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"});
  const bool shifts =
      given == "half_pixel" && (n.opset() >= 16 || n.has("coordinate_transformation_mode"));
  const Expr box =
      n[1].of_shape({n[2].dim(0), 4}) * n.real("spatial_scale", 1) - (shifts ? 0.5 : 0);
  const Expr start = box.at(1, 1 - axis).along(0, 3);
  const Expr span = box.at(1, 3 - axis).along(0, 3) - start;
  const Expr width = (shifts ? span : maximum(span, 1)) / count;
  const Dim& extent = n[0].dim(2 + axis);
  const bool adapts = n.integer("sampling_ratio", 0) <= 0;
  const Expr samples = adapts ? maximum(ceil(width), 0)
                              : n.region().size(n.positive("sampling_ratio")).cast(box.dtype());
  const Dim most = read_count(samples.cast(int64).flat().max({0}));
  n.region().require(most, Relation::at_most, extent * 4 + 64,
                     "a region is far larger than the image");
  return {start, start + n.region().positions(count, 1 + axis, 3).cast(box.dtype()) * width,
          width, samples,
          most,  extent};
}

Items roi_align(Call& n) {
  const Expr x = n[0].of_rank(4);
  const Shape shape{n[2].of_rank(1).dim(0), n.positive("output_height", 1),
                    n.positive("output_width", 1), x.dim(1)};
  const Bins rows = bins_of(n, 0, shape[1]);
  const Bins columns = bins_of(n, 1, shape[2]);
  const Expr images = from_front(n[2]).checked(x.dim(0)).along(0, 3);
  const bool averages = n.choice("mode", {"avg", "max"}) == "avg";
  const auto described = [&](const Bins& bins) {
    return concat({bins.first, bins.width, bins.samples.broadcast_to(bins.width.shape())}, 2);
  };
  const op::RoiAlign align{shape[1].value(), shape[2].value(), !averages};
  const Exprs operands{x.move_axis(1, -1), images.flat(),
                       concat({described(rows), described(columns)}, 1)};
  if (x.dtype() == float32 && operands[2].dtype() == float32 &&
      is_claimed(n.region(), align, operands)) {
    return {emit(align, operands).move_axis(-1, 1)};
  }
  const Opcode opcode = averages ? Opcode::add : Opcode::max;
  const auto add_sample = [&](Expr index, const Exprs& state) {
    const Expr row = (index / columns.most_samples).cast(x.dtype());
    const Expr column = (index % columns.most_samples).cast(x.dtype());
    const Expr sample =
        combined(weighted_neighbours(x, images, {rows.taps(row), columns.taps(column)}), opcode);
    const Expr counts = ((row < rows.samples) & (column < columns.samples)).unsqueeze(-1);
    return Trip{{select(counts, binary(opcode, state[0], sample), state[0])}};
  };
  const Expr initial = n.region().number(x.dtype(), averages ? 0 : -kInfinity).broadcast_to(shape);
  const Expr total =
      repeat(n.region(), rows.most_samples * columns.most_samples, {initial}, add_sample)[0];
  const Expr count = (rows.samples * columns.samples).unsqueeze(-1);
  return {select(count > 0, averages ? total / count : total, 0).move_axis(-1, 1)};
}

Items max_roi_pool(Call& n) {
  Region& region = n.region();
  const Ints pooled = window_list(n, "pooled_shape", 2, 1);
  const Expr rois = n[1].of_shape({n[1].dim(0), 5});
  const Expr scaled = rois * n.real("spatial_scale", 1);
  const Expr box =
      select(scaled < 0, ceil(scaled - 0.5), floor(scaled + 0.5)).cast(int32).cast(int64);
  Expr y = n[0].of_rank(4).take(0, from_front(rois.at(1, 0).cast(int64)).checked(n[0].dim(0)));
  // Each round replaces axis 2 by its bins, and moves them last.
  Expr is_empty = region.number(boolean, 0);
  for (int axis = 0; axis < 2; ++axis) {
    const Expr start = box.at(1, 2 - axis).along(0, 5);
    const Expr span = maximum(box.at(1, 4 - axis).along(0, 5) - start + 1, 1);
    const Expr bin = region.positions(pooled[axis], 4, 5);
    const Expr at = region.positions(y.dim(2), 2, 5) - start;
    // Whether the pixel overlaps the bin, in integers, since the two may just touch.
    const Expr is_inside =
        ((at + 1) * pooled[axis] > bin * span) & (at * pooled[axis] < (bin + 1) * span);
    y = select(is_inside, y.unsqueeze(4), -kInfinity).max({2}).squeeze(2);
    is_empty = is_empty | ~is_inside.max({2}).squeeze(2).move_axis(3, 2 + axis);
  }
  return {select(is_empty, 0, y)};
}

Items deform_conv(Call& n) {
  Region& region = n.region();
  const Shape extents = spatial_sizes(n[0]);
  const Window window = window_of(n, extents, kernel_of(n, n[1]));
  const int spatial = static_cast<int>(extents.size());
  const Dim& batch = n[0].dim(0);
  const Dim groups = n.positive("offset_group", 1);
  // Each offset group of each image counts as an image.
  const Expr x = n[0].split_axis(1, {groups, floor_div(n[0].dim(1), groups)}).merge_axes(0, 2);
  const Shape kernel = to_shape(window.kernel);
  const Dim pixels = product(window.output);
  const Expr offsets = n[2].reshape({x.dim(0), product(kernel), spatial, pixels});
  std::vector<Taps> taps_by_axis;
  for (int axis = 0; axis < spatial; ++axis) {
    const auto coordinate = [&](const Shape& shape, int along) {
      return region.positions(product(shape), along, 3) / dense_strides(shape)[axis] % shape[axis];
    };
    const Expr regular = coordinate(window.output, 2) * window.strides[axis] +
                         coordinate(kernel, 1) * window.dilations[axis] - window.pads_before[axis];
    const Expr at = offsets.at(2, axis) + regular.cast(x.dtype());
    taps_by_axis.push_back(zero_outside(taps_around(at, "linear"), extents[axis]));
  }
  Expr samples = combined(weighted_neighbours(x, region.positions(x.dim(0), 0, 3), taps_by_axis));
  if (n.has(4)) samples = samples * n[4].reshape({x.dim(0), product(kernel), pixels, 1});
  const Expr columns =
      samples.move_axis(-1, 1).reshape({batch, n[0].dim(1) * product(kernel), pixels});
  const Expr y = convolve(columns, n[1].merge_axes(1, spatial + 1).unsqueeze(2),
                          {{1}, {1}, {1}, {0}, {pixels}}, n.positive("group", 1));
  return {with_bias(y, n.optional(3)).split_axis(2, window.output)};
}

}  // namespace

Operators sampling_operators() {
  return {
      {"AffineGrid", 2, in_float32<affine_grid>, "align_corners"},
      {"DeformConv", 5, in_float32<deform_conv>,
       "dilations group kernel_shape offset_group pads strides"},
      {"GridSample", 2, in_float32<grid_sample>, "align_corners mode padding_mode"},
      {"MaxRoiPool", 2, in_float32<max_roi_pool>, "pooled_shape spatial_scale"},
      {"RoiAlign", 3, in_float32<roi_align>,
       "coordinate_transformation_mode mode output_height output_width sampling_ratio "
       "spatial_scale"},
  };
}

}  // namespace tinforge::importer
