// Resizing works on one axis at a time: each output is a weighted sum of a few inputs. Scales and
// positions are fractions of integers, so that ties and whole positions are decided exactly.
#include <utility>

#include <algorithm>
#include "base/convert.hpp"
#include "frontend/formulas.hpp"
#include "frontend/onnx/import/operators.hpp"
#include "ir/folding.hpp"

namespace tinforge::importer {
namespace {

using enum DataType;

struct Style {
  std::string_view mode;
  std::string_view transform = "asymmetric";
  std::string_view rounding = "legacy";
  double cubic_a = 0;
  bool excludes_outside = false;
  bool antialiases = false;
};

struct Fraction {
  Dim top;
  Dim bottom;
};

struct Stretch {
  int axis;
  Dim size;
  Fraction scale;
  Expr crop_start;
  Expr crop_end;
};

// Where each output lies in the input: int64 `tops` over a positive `bottom`.
struct Positions {
  Expr tops;
  Dim bottom;
};

// The first convergent of its continued fraction that rounds to a float32 scale: 0.7f is a little
// below 7/10, yet whoever wrote it expects 10 to become 7. A constant folds as it goes.
Fraction simplest_fraction(Expr scale) {
  // The golden ratio converges most slowly, and needs fewer.
  constexpr int kMostTerms = 22;
  Region& region = scale.region();
  const Expr is_valid = (scale > 1e-9) & (scale < 1e9);
  Expr rest = scale.cast(float64);
  Expr top = region.number(float64, 1);
  Expr bottom = region.number(float64, 0);
  Expr top_before = bottom;
  Expr bottom_before = top;
  Expr is_found = ~is_valid;
  for (int term = 0; term < kMostTerms && known_sizes(is_found) != Shape{1}; ++term) {
    const Expr whole = floor(rest);
    top_before = std::exchange(top, select(is_found, top, whole * top + top_before));
    bottom_before = std::exchange(bottom, select(is_found, bottom, whole * bottom + bottom_before));
    is_found = is_found | equal((top / bottom).cast(float32), scale);
    rest = 1 / (rest - whole);
  }
  const Shape parts = read_sizes(stack({top, bottom}, 0).cast(int64));
  region.require(1, Relation::at_most, parts[1], "a scale must lie between 1e-9 and 1e9");
  return {max(parts[0], 1), max(parts[1], 1)};
}

// The region of interest is data. Rounded to float32, a position that is meant to be whole is so.
Positions cropped_positions(const Stretch& stretch, const Dim& input) {
  constexpr std::int64_t kUnit = 1 << 24;
  Region& region = stretch.crop_start.region();
  const Expr length = region.size(stretch.size).cast(float64);
  const Expr share = region.positions(stretch.size).cast(float64) / (length - 1);
  const Expr unit =
      select(length > 1, share, 0.5) * (stretch.crop_end - stretch.crop_start) + stretch.crop_start;
  const Expr at = clamp((unit * (input - 1)).cast(float32), -1, input);
  return {floor(at * kUnit).cast(int64), kUnit};
}

Positions source_positions(Region& region, const Style& style, const Stretch& stretch,
                           const Dim& input) {
  if (stretch.crop_start) return cropped_positions(stretch, input);
  const auto line = [&](const Dim& slope, const Dim& offset, const Dim& divisor) {
    region.require(slope * stretch.size, Relation::at_most, std::int64_t{1} << 59,
                   "the axis is too long for its scale");
    return Positions{region.positions(stretch.size) * slope + offset, max(divisor, 1)};
  };
  const auto& [top, bottom] = stretch.scale;
  if (style.transform == "asymmetric") return line(bottom, 0, top);
  if (style.transform == "tf_half_pixel_for_nn") return line(bottom * 2, bottom, top * 2);
  if (style.transform == "align_corners") return line(input - 1, 0, stretch.size - 1);
  if (style.transform == "half_pixel_symmetric") {
    return line(bottom * 2, (input - 1) * top - (stretch.size - 1) * bottom, top * 2);
  }
  const Dim shifts = style.transform == "pytorch_half_pixel" ? is_less(1, stretch.size) : 1;
  return line(bottom * 2, (bottom - top) * shifts, top * 2);
}

// Division truncates, but negative positions are clamped to 0 anyway.
Expr nearest(const Style& style, const Positions& at, const Fraction& scale) {
  const Dim& unit = at.bottom;
  if (style.rounding == "round_prefer_floor") return (at.tops + floor_div(unit - 1, 2)) / unit;
  if (style.rounding == "round_prefer_ceil") return (at.tops + floor_div(unit, 2)) / unit;
  const Dim rounds_up = style.rounding == "legacy" ? is_less(scale.top, scale.bottom)
                                                   : Dim(style.rounding == "ceil" ? 1 : 0);
  return (at.tops + rounds_up * (unit - 1)) / unit;
}

// Whether nearest-neighbour resizing by a whole factor just repeats each element.
bool repeats(const Style& style) {
  if (style.transform == "asymmetric")
    return style.rounding == "floor" || style.rounding == "legacy";
  return style.transform.ends_with("half_pixel") && style.rounding.starts_with("round");
}

Expr pick_nearest(const Style& style, Expr x, const Stretch& stretch, const Positions& at) {
  const int axis = stretch.axis;
  const std::optional<Dim> factor = exact_div(stretch.scale.top, stretch.scale.bottom);
  if (repeats(style) && factor && factor->is_constant() && stretch.size == x.dim(axis) * *factor) {
    const auto repeated = [&](Expr y, int along) {
      Shape shape = y.shape();
      shape.insert(shape.begin() + along + 1, *factor);
      return y.unsqueeze(along + 1).broadcast_to(shape).merge_axes(along, 2);
    };
    if (x.rank() != 4 || axis < 2) return repeated(x, axis);
    // No transpose sinks through a repeat, so an image takes the layout of its convolutions here.
    return repeated(x.move_axis(1, -1), axis - 1).move_axis(-1, 1);
  }
  return x.take(axis, clamped_index(nearest(style, at, stretch.scale), x.dim(axis)));
}

Expr interpolate(const Style& style, Expr x, const Stretch& stretch, const Positions& at) {
  const int axis = stretch.axis;
  const Dim& input = x.dim(axis);
  const int support = style.mode == "linear" ? 1 : 2;
  const auto& [top, bottom] = stretch.scale;
  const Dim reach = style.antialiases ? max(ceil_div(bottom * support, top), support) : support;
  // No position is below -1, so this division rounds down.
  const Expr below = (at.tops + at.bottom) / at.bottom - 1;
  const Expr taps = below.unsqueeze(1) + (x.region().positions(reach * 2) + (Dim(1) - reach));
  const Expr gaps = abs(taps * at.bottom - at.tops.unsqueeze(1));
  // Antialiasing widens the kernel by the factor that the image shrinks by.
  const Expr distance =
      style.antialiases
          ? (gaps.cast(float64) * min(top, bottom) / at.bottom / bottom).cast(x.dtype())
          : gaps.cast(x.dtype()) / at.bottom;
  Expr weights = support == 1 ? maximum(1 - distance, 0) : cubic_weight(distance, style.cubic_a);
  if (style.excludes_outside) weights = select((taps >= 0) & (taps < input), weights, 0);
  if (style.excludes_outside || style.antialiases) weights = weights / weights.sum({1});
  const Expr index = clamped_index(taps, input);
  if (style.antialiases) {
    while (weights.rank() <= x.rank() - axis) weights = weights.unsqueeze(-1);
    return weighted(x.take(axis, index), weights).sum({axis + 1}).squeeze(axis + 1);
  }
  Expr sum;
  for (int tap = 0; tap < 2 * support; ++tap) {
    const Expr term =
        weighted(x.take(axis, index.at(1, tap)), weights.at(1, tap).along(axis, x.rank()));
    sum = sum ? sum + term : term;
  }
  return sum;
}

Expr resized(const Call& n, const Style& style, std::vector<Stretch> stretches) {
  // Reading single elements along an inner axis is slowest, so that is done on the smallest tensor:
  // after the outer axes have shrunk, and before they grow.
  const auto growing = std::ranges::stable_partition(stretches, [](const Stretch& stretch) {
    return provably_at_most(stretch.scale.top, stretch.scale.bottom);
  });
  std::ranges::reverse(growing);
  const DataType type = n[0].dtype();
  const bool picks = style.mode == "nearest";
  Expr x = picks            ? n[0]
           : is_float(type) ? n[0].widened()
                            : n[0].cast(size_of(type) > 2 ? float64 : float32);
  Expr is_outside;
  for (const Stretch& stretch : stretches) {
    const Dim& input = x.dim(stretch.axis);
    const bool keeps_size = stretch.size == input && stretch.scale.top == stretch.scale.bottom;
    if (keeps_size && !stretch.crop_start) continue;
    const Positions at = source_positions(n.region(), style, stretch, input);
    x = picks ? pick_nearest(style, x, stretch, at) : interpolate(style, x, stretch, at);
    if (!stretch.crop_start) continue;
    const Expr misses =
        ((at.tops < 0) | (at.tops > (input - 1) * at.bottom)).along(stretch.axis, x.rank());
    is_outside = is_outside ? is_outside | misses : misses;
  }
  if (is_outside) x = select(is_outside, n.real("extrapolation_value", 0), x);
  if (picks || is_float(type)) return x.cast(type);
  const auto limit = [&](ReduceKind kind) { return to_vector<double>(identity_of(kind, type))[0]; };
  return clamp(x.apply(Opcode::round), limit(ReduceKind::max), limit(ReduceKind::min)).cast(type);
}

std::vector<Stretch> by_scales(Expr x, const Axes& axes, Expr scales) {
  const Exprs factors = elements_of(scales.cast(float32).of_shape({std::ssize(axes)}));
  std::vector<Stretch> stretches;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Fraction scale = simplest_fraction(factors[i]);
    stretches.push_back({axes[i], floor_div(x.dim(axes[i]) * scale.top, scale.bottom), scale});
  }
  return stretches;
}

// The smallest or largest scale. In unsigned tensors, since as sizes it would be a long expression.
Fraction common_scale(Region& region, const std::vector<Stretch>& stretches, bool is_smallest) {
  Expr best;
  for (const Stretch& stretch : stretches) {
    const Expr scale = region.sizes({stretch.scale.top, stretch.scale.bottom}).cast(uint64);
    if (!best) best = scale;
    const Expr crossed = scale * best.reversed(0);
    const Expr is_smaller = crossed.at(0, 0) < crossed.at(0, 1);
    best = select(is_smallest ? is_smaller : ~is_smaller, scale, best);
  }
  const Shape parts = read_sizes(best.cast(int64));
  return {max(parts[0], 0), max(parts[1], 1)};
}

std::vector<Stretch> by_sizes(const Call& n, const Axes& axes) {
  const Shape sizes = read_sizes(n[3].of_shape({std::ssize(axes)}));
  const std::string_view policy =
      n.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  std::vector<Stretch> stretches;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    n.region().require(0, Relation::at_most, sizes[i], "a size cannot be negative");
    const Dim& input = n[0].dim(axes[i]);
    const std::optional<Dim> factor = exact_div(sizes[i], input);
    const Fraction scale = factor ? Fraction{*factor, 1} : Fraction{sizes[i], input};
    stretches.push_back({axes[i], sizes[i], scale});
  }
  if (policy == "stretch" || axes.empty()) return stretches;
  const Fraction common = common_scale(n.region(), stretches, policy == "not_larger");
  for (Stretch& stretch : stretches) {
    const Fraction length{n[0].dim(stretch.axis) * common.top, common.bottom};
    const Dim rounded = floor_div(length.top * 2 + length.bottom, length.bottom * 2);
    stretch = {stretch.axis, rounded, common};
  }
  return stretches;
}

Items upsample(Call& n) {
  const Style style{n.choice("mode", {"nearest", "linear", "bilinear"}) == "nearest" ? "nearest"
                                                                                     : "linear"};
  std::vector<double> listed = n.reals("scales");
  if (n.has("height_scale")) listed = {1, 1, n.real("height_scale", 1), n.real("width_scale", 1)};
  const Expr scales = listed.empty()
                          ? n[1]
                          : n.region().tensor(float_tensor(float32, {std::ssize(listed)}, listed));
  return {resized(n, style, by_scales(n[0], identity_order(n[0].rank()), scales))};
}

Items resize(Call& n) {
  if (n.opset() < 11) return upsample(n);
  const Style style{
      n.choice("mode", {"nearest", "linear", "cubic"}),
      n.choice("coordinate_transformation_mode",
               {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
      n.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      n.real("cubic_coeff_a", -0.75),
      n.flag("exclude_outside"),
      n.flag("antialias")};
  const int rank = n[0].rank();
  const Axes axes = n.has("axes") ? normal_axes(n.integers("axes"), rank) : identity_order(rank);
  std::vector<Stretch> stretches =
      n.has(3) && n[3].count() != 0 ? by_sizes(n, axes) : by_scales(n[0], axes, n[2]);
  if (style.transform == "tf_crop_and_resize") {
    const Exprs box = elements_of(n[1].cast(float64).of_shape({2 * std::ssize(axes)}));
    for (std::size_t i = 0; i < axes.size(); ++i) {
      stretches[i].crop_start = box[i];
      stretches[i].crop_end = box[i + axes.size()];
    }
  }
  return {resized(n, style, stretches)};
}

}  // namespace

Operators resize_operators() {
  return {
      {"Resize", 4, resize,
       "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
       "extrapolation_value keep_aspect_ratio_policy mode nearest_mode"},
      {"Upsample", 2, upsample, "height_scale mode scales width_scale"},
  };
}

}  // namespace tinforge::importer
