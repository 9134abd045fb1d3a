#include <algorithm>

#include "onnx/import/formulas.hpp"
#include "onnx/import/operators.hpp"
#include "onnx/import/windows.hpp"

namespace tinforge::importer {
namespace {

PaddedWindow pool_window(const Call& n) {
  if (!n.has("kernel_shape")) fail<ModelError>("attribute 'kernel_shape' is missing");
  const Shape input = spatial_sizes(n[0]);
  return window_of(n, input, window_list(n, "kernel_shape", input.size(), 1));
}

Expr pool(Expr x, const Window& window, bool is_max) {
  return emit(op::Pool{window, is_max}, {x.move_axis(1, -1)}).move_axis(-1, 1);
}

Items average_pool(Call& n) {
  const PaddedWindow window = pool_window(n);
  const bool counts_pads = n.flag("count_include_pad");
  const Expr y = pool(n[0], window, false);
  // The core op divides by all taps; this corrects for those that do not count.
  Expr factor;
  for (int axis = 0; axis < y.rank() - 2; ++axis) {
    const Dim& before = window.pads_before[axis];
    const Dim& after = window.pads_after[axis];
    if (!n.flag("ceil_mode") && (counts_pads || (before == 0 && after == 0))) continue;
    const Expr at = tap_positions(n.region(), window, axis);
    const Dim end = n[0].dim(axis + 2) + (counts_pads ? after : 0);
    const Expr counts =
        ((at >= (counts_pads ? -before : 0)) & (at < end)).cast(compute_type(y.dtype())).sum({1});
    const Expr ratio = (window.kernel[axis] / maximum(counts, 1)).along(axis + 2, y.rank());
    factor = factor ? factor * ratio : ratio;
  }
  return {factor ? (y.widened() * factor).cast(y.dtype()) : y};
}

// The flat position in `x` of the first maximum of each window.
Expr maximum_positions(Expr x, Expr maxima, const Window& window, bool is_column_major) {
  Region& region = x.region();
  const Shape image = spatial_sizes(x);
  const int spatial = static_cast<int>(image.size());
  const int rank = 2 + 2 * spatial;
  Expr taps = x;
  Expr is_inside = region.number(DataType::boolean, 1);
  Expr place = region.size(0);
  Axes tap_axes;
  for (int i = 0; i < spatial; ++i) {
    Expr at = tap_positions(region, window, i);
    taps = taps.take(2 + 2 * i, clamp(at, 0, image[i] - 1));
    maxima = maxima.unsqueeze(3 + 2 * i);
    while (at.rank() < rank - 2 - 2 * i) at = at.unsqueeze(-1);
    is_inside = is_inside & (at >= 0) & (at < image[i]);
    place = place * image[i] + at;
    tap_axes.push_back(3 + 2 * i);
  }
  const Expr is_maximum = equal(taps, maxima) | ~equal(taps, taps);
  place = select(is_inside & is_maximum, place, product(image) - 1).min(tap_axes);
  if (is_column_major) {
    Expr turned = region.size(0);
    for (int i = spatial; i-- > 0; place = place / image[i]) {
      turned = turned * image[i] + place % image[i];
    }
    place = turned;
  }
  const Expr planes =
      region.positions(x.dim(0), 0, rank) * x.dim(1) + region.positions(x.dim(1), 1, rank);
  return planes * product(image) + place;
}

Items max_pool(Call& n) {
  const Window window = pool_window(n);
  const Expr y = pool(n[0], window, true);
  if (!n.wants(1)) return {y};
  return {y, maximum_positions(n[0], y, window, n.flag("storage_order")).reshape(y.shape())};
}

Expr to_the(Expr x, double power) {
  if (power == 1) return x;
  return power == 2 ? x * x : power == 0.5 ? sqrt(x) : binary(Opcode::pow, x, power);
}

Items lp_pool(Call& n) {
  const Window window = pool_window(n);
  const double p = n.real("p", 2);
  return {to_the(pool(to_the(abs(n[0]), p), window, false) * element_count(window.kernel), 1 / p)};
}

Axes spatial_axes(Expr x) { return axes_between(2, x.of_rank_at_least(2).rank()); }

Items global_average_pool(Call& n) { return {n[0].mean(spatial_axes(n[0]))}; }

Items global_max_pool(Call& n) { return {n[0].max(spatial_axes(n[0]))}; }

Items global_lp_pool(Call& n) {
  const double p = n.real("p", 2);
  return {to_the(to_the(abs(n[0]), p).sum(spatial_axes(n[0])), 1 / p)};
}

Items max_unpool(Call& n) {
  const Expr x = n[0];
  const std::size_t rank = spatial_sizes(x).size();
  const Ints kernel = window_list(n, "kernel_shape", rank, 1);
  const Ints strides = window_list(n, "strides", rank, 1);
  const Ints pads = window_list(n, "pads", 2 * rank, 0);
  Shape shape = x.shape();
  for (std::size_t i = 0; i < rank; ++i) {
    shape[i + 2] = (shape[i + 2] - 1) * strides[i] - pads[i] - pads[i + rank] + kernel[i];
  }
  const Expr zeros = n.region().zeros(x.dtype(), shape);
  Expr y = scatter_rows(zeros.flat(), n[1].checked(zeros.count()), x).reshape(shape);
  const Shape wanted = n.has(2) ? read_sizes(n[2].of_shape({x.rank()})) : shape;
  for (int axis = 0; axis < x.rank(); ++axis) y = y.pad(axis, 0, wanted[axis] - shape[axis]);
  return {y};
}

}  // namespace

Operators pooling_operators() {
  return {
      {"AveragePool", 1, average_pool,
       "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
      {"GlobalAveragePool", 1, global_average_pool},
      {"GlobalLpPool", 1, in_float32<global_lp_pool>, "p"},
      {"GlobalMaxPool", 1, global_max_pool},
      {"LpPool", 1, in_float32<lp_pool>,
       "auto_pad ceil_mode dilations kernel_shape p pads strides"},
      {"MaxPool", 1, max_pool,
       "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
      {"MaxUnpool", 3, max_unpool, "kernel_shape pads strides"},
  };
}

}  // namespace tinforge::importer
