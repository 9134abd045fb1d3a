// Resizing works on one axis at a time: each output is a weighted sum of a few inputs.
#include <array>
#include <cmath>

#include "base/convert.hpp"
#include "ir/folding.hpp"
#include "onnx/import/formulas.hpp"
#include "onnx/import/operators.hpp"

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

struct Stretch {
  int axis;
  Dim size;
  Expr scale;
  Expr length;  // The size before it was made whole.
  Expr crop_start;
  Expr crop_end;
};

std::optional<double> known_number(Expr x) {
  const std::optional<Tensor> value = constant_value(x);
  return value ? std::optional(to_vector<double>(*value).at(0)) : std::nullopt;
}

// floor(size * scale) for the simplest fraction that rounds to the scale: 0.7f is a little below
// 7/10, yet whoever wrote it expects 10 to become 7.
Dim scaled_size(const Dim& size, double scale) {
  if (!(scale > 1e-9 && scale < 1e9)) fail<ModelError>("a scale cannot be {}", scale);
  std::array<std::int64_t, 2> top{0, 1};
  std::array<std::int64_t, 2> bottom{1, 0};
  for (double rest = scale;; rest = 1 / (rest - std::floor(rest))) {
    const auto whole = static_cast<std::int64_t>(rest);
    top = {top[1], whole * top[1] + top[0]};
    bottom = {bottom[1], whole * bottom[1] + bottom[0]};
    const double fraction = static_cast<double>(top[1]) / static_cast<double>(bottom[1]);
    if (static_cast<float>(fraction) == static_cast<float>(scale)) break;
  }
  return floor_div(size * top[1], bottom[1]);
}

// Where each output lies in the input.
Expr source_positions(const Style& style, const Stretch& stretch, const Dim& input) {
  const Expr at = stretch.scale.region().positions(stretch.size).cast(float32);
  const Expr& length = stretch.length;
  if (style.transform == "asymmetric") return at / stretch.scale;
  if (style.transform == "tf_half_pixel_for_nn") return (at + 0.5) / stretch.scale;
  if (style.transform == "align_corners")
    return select(length > 1, at * (input - 1) / (length - 1), 0);
  if (style.transform == "tf_crop_and_resize") {
    const Expr span = (stretch.crop_end - stretch.crop_start) * (input - 1);
    return select(length > 1, at * span / (length - 1), span * 0.5) +
           stretch.crop_start * (input - 1);
  }
  const Expr centered = (at + 0.5) / stretch.scale - 0.5;
  if (style.transform == "pytorch_half_pixel") return centered * is_less(1, stretch.size);
  if (style.transform == "half_pixel") return centered;
  return centered + (1 - stretch.size / length) * input * 0.5;
}

Expr nearest(const Style& style, Expr at, Expr scale) {
  if (style.rounding == "round_prefer_floor") return ceil(at - 0.5);
  if (style.rounding == "round_prefer_ceil") return floor(at + 0.5);
  if (style.rounding == "legacy") return select(scale < 1, ceil(at), floor(at));
  return style.rounding == "floor" ? floor(at) : ceil(at);
}

// Whether nearest-neighbour resizing by a whole factor just repeats each element.
bool repeats(const Style& style) {
  if (style.transform == "asymmetric")
    return style.rounding == "floor" || style.rounding == "legacy";
  return style.transform.ends_with("half_pixel") && style.rounding.starts_with("round");
}

Expr pick_nearest(const Style& style, Expr x, const Stretch& stretch, Expr at) {
  const int axis = stretch.axis;
  const std::optional<double> scale = known_number(stretch.scale);
  const std::optional<Dim> factor = exact_div(stretch.size, x.dim(axis));
  if (repeats(style) && scale && factor && factor->is_constant() &&
      static_cast<double>(factor->value()) == *scale) {
    Shape shape = x.shape();
    shape.insert(shape.begin() + axis + 1, *factor);
    return x.unsqueeze(axis + 1).broadcast_to(shape).merge_axes(axis, 2);
  }
  return x.take(axis, clamped_index(nearest(style, at, stretch.scale), x.dim(axis)));
}

Expr interpolate(const Style& style, Expr x, const Stretch& stretch, Expr at) {
  const int axis = stretch.axis;
  const Dim& input = x.dim(axis);
  const int support = style.mode == "linear" ? 1 : 2;
  const Expr squeeze = style.antialiases ? minimum(stretch.scale, 1) : Expr();
  const Dim reach = squeeze ? read_count(ceil(support / squeeze).cast(int64)) : support;
  const Expr taps =
      floor(at).unsqueeze(1) + (x.region().positions(reach * 2) + (Dim(1) - reach)).cast(float32);
  Expr distance = abs(taps - at.unsqueeze(1));
  if (squeeze) distance = distance * squeeze;
  Expr weights = support == 1 ? maximum(1 - distance, 0) : cubic_weight(distance, style.cubic_a);
  if (style.excludes_outside) weights = select((taps >= 0) & (taps < input), weights, 0);
  if (style.excludes_outside || squeeze) weights = weights / weights.sum({1});
  weights = weights.cast(x.dtype());
  const Expr index = clamped_index(taps, input);
  if (squeeze) {
    while (weights.rank() <= x.rank() - axis) weights = weights.unsqueeze(-1);
    return (x.take(axis, index) * weights).sum({axis + 1}).squeeze(axis + 1);
  }
  Expr sum;
  for (int tap = 0; tap < 2 * support; ++tap) {
    const Expr term = x.take(axis, index.at(1, tap)) * weights.at(1, tap).along(axis, x.rank());
    sum = sum ? sum + term : term;
  }
  return sum;
}

Expr resized(const Call& n, const Style& style, const std::vector<Stretch>& stretches) {
  const DataType type = n[0].dtype();
  const bool picks = style.mode == "nearest";
  Expr x = picks            ? n[0]
           : is_float(type) ? n[0].widened()
                            : n[0].cast(size_of(type) > 2 ? float64 : float32);
  Expr is_outside;
  for (const Stretch& stretch : stretches) {
    const Dim& input = x.dim(stretch.axis);
    if (stretch.size == input && !stretch.crop_start && known_number(stretch.scale) == 1) continue;
    const Expr at = source_positions(style, stretch, input);
    x = picks ? pick_nearest(style, x, stretch, at) : interpolate(style, x, stretch, at);
    if (!stretch.crop_start) continue;
    const Expr misses = ((at < 0) | (at > input - 1)).along(stretch.axis, x.rank());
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
    const Dim& input = x.dim(axes[i]);
    const Expr length = factors[i] * input;
    const std::optional<double> scale = known_number(factors[i]);
    const Dim size = scale ? scaled_size(input, *scale) : read_count(length.cast(int64));
    stretches.push_back({axes[i], size, factors[i], length});
  }
  return stretches;
}

std::vector<Stretch> by_sizes(const Call& n, const Axes& axes) {
  Region& region = n.region();
  const Shape sizes = read_sizes(n[3].of_shape({std::ssize(axes)}));
  const std::string_view policy =
      n.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  std::vector<Stretch> stretches;
  Expr common;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Expr length = region.size(sizes[i]).cast(float32);
    const Expr scale = length / n[0].dim(axes[i]);
    stretches.push_back({axes[i], sizes[i], scale, length});
    common =
        common ? binary(policy == "not_larger" ? Opcode::min : Opcode::max, common, scale) : scale;
  }
  if (policy == "stretch") return stretches;
  for (Stretch& stretch : stretches) {
    const Expr length = common * n[0].dim(stretch.axis);
    stretch = {stretch.axis, read_count((length + 0.5).cast(int64)), common, length};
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
    const Exprs box = elements_of(n[1].cast(float32).of_shape({2 * std::ssize(axes)}));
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
       "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
       "With `align_corners` and `scales`, the output's length is not rounded, as in ONNX's "
       "tests."},
      {"Upsample", 2, upsample, "height_scale mode scales width_scale"},
  };
}

}  // namespace tinforge::importer
