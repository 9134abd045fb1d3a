#include <algorithm>
#include <numeric>

#include "frontend/formulas.hpp"
#include "frontend/onnx/import/operators.hpp"
#include "frontend/onnx/import/windows.hpp"
#include "ir/windows.hpp"

namespace tinforge::importer {
namespace {

PaddedWindow pool_window(const Call& n) {
  if (!n.has("kernel_shape")) fail<ModelError>("attribute 'kernel_shape' is missing");
  const Shape input = spatial_sizes(n[0]);
  return window_of(n, input, window_list(n, "kernel_shape", input.size(), 1), true);
}

// Some models pool a whole image by a window that is far larger than it. One axis at a time, the
// taps are few, and an average does not underflow 16 bits before it is corrected.
bool is_huge(const Window& window) {
  constexpr double kMostTaps = 4096;
  return std::reduce(window.kernel.begin(), window.kernel.end(), 1.0,
                     [](double a, double b) { return a * b; }) > kMostTaps;
}

Expr pool(Expr x, const Window& window, bool is_max) {
  return emit(op::Pool{window, is_max}, {x.move_axis(1, -1)}).move_axis(-1, 1);
}

// The core op divides by all taps; this corrects for those of one axis that do not count, if any.
Expr correction(const Call& n, const PaddedWindow& window, int axis) {
  const bool counts_pads = n.flag("count_include_pad");
  // Before opset 19, ONNX Runtime counts all of a window that is larger than the input as padding.
  const bool is_cut =
      n.flag("ceil_mode") || (window.may_overhang && (!counts_pads || n.opset() >= 19));
  const Dim& before = window.pads_before[axis];
  const Dim& after = window.pads_after[axis];
  if (!is_cut && (counts_pads || (before == 0 && after == 0))) return {};
  const Expr at = tap_positions(n.region(), window, axis);
  const Dim end = n[0].dim(axis + 2) + (counts_pads ? after : 0);
  const Expr counts =
      ((at >= (counts_pads ? -before : 0)) & (at < end)).cast(compute_type(n[0].dtype())).sum({1});
  return (window.kernel[axis] / maximum(counts, 1)).along(axis + 2, n[0].rank());
}

Items average_pool(Call& n) {
  const PaddedWindow window = pool_window(n);
  Expr y = is_huge(window) ? n[0].widened() : pool(n[0], window, false);
  Expr factor;
  for (int axis = 0; axis < y.rank() - 2; ++axis) {
    const Expr ratio = correction(n, window, axis);
    if (is_huge(window)) {
      y = pool(y, along_axis(window, spatial_sizes(y), axis), false);
      if (ratio) y = y * ratio;
    } else if (ratio) {
      factor = factor ? factor * ratio : ratio;
    }
  }
  return {(factor ? y.widened() * factor : y).cast(n[0].dtype())};
}

// Every window spelt out, as [batch, channel, (output, tap)...].
struct WindowTaps {
  Expr values;  // In the padding, the nearest element.
  Expr is_inside;
  Expr places;  // In the flattened image.
  Axes axes;
};

WindowTaps taps_of(Expr x, const Window& window) {
  Region& region = x.region();
  const Shape image = spatial_sizes(x);
  const int spatial = static_cast<int>(image.size());
  WindowTaps taps{x, region.number(DataType::boolean, 1), region.size(0)};
  for (int i = 0; i < spatial; ++i) {
    Expr at = tap_positions(region, window, i);
    taps.values = taps.values.take(2 + 2 * i, clamp(at, 0, image[i] - 1));
    while (at.rank() < 2 * (spatial - i)) at = at.unsqueeze(-1);
    taps.is_inside = taps.is_inside & (at >= 0) & (at < image[i]);
    taps.places = taps.places * image[i] + at;
    taps.axes.push_back(3 + 2 * i);
  }
  return taps;
}

// The flat position in `x` of the first maximum of each window.
Expr maximum_positions(Expr x, Expr maxima, const Window& window, bool is_column_major) {
  Region& region = x.region();
  const Shape image = spatial_sizes(x);
  const int spatial = static_cast<int>(image.size());
  const int rank = 2 + 2 * spatial;
  const WindowTaps taps = taps_of(x, window);
  for (const int axis : taps.axes) maxima = maxima.unsqueeze(axis);
  const Expr is_maximum = equal(taps.values, maxima) | ~equal(taps.values, taps.values);
  Expr place = select(taps.is_inside & is_maximum, taps.places, product(image) - 1).min(taps.axes);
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
  Expr y = is_huge(window) ? n[0] : pool(n[0], window, true);
  for (int axis = 0; is_huge(window) && axis < y.rank() - 2; ++axis)
    y = pool(y, along_axis(window, spatial_sizes(y), axis), true);
  if (!n.wants(1)) return {y};
  return {y, maximum_positions(n[0], y, window, n.flag("storage_order")).reshape(y.shape())};
}

Items lp_pool(Call& n) {
  const Window window = pool_window(n);
  const WindowTaps taps = taps_of(n[0], window);
  const Expr norms = lp_norm(select(taps.is_inside, taps.values, 0), taps.axes, n.real("p", 2));
  Shape shape{n[0].dim(0), n[0].dim(1)};
  shape.insert(shape.end(), window.output.begin(), window.output.end());
  return {norms.cast(n[0].dtype()).reshape(shape)};
}

Axes spatial_axes(Expr x) { return axes_between(2, x.of_rank_at_least(2).rank()); }

Items global_average_pool(Call& n) { return {n[0].mean(spatial_axes(n[0]))}; }

Items global_max_pool(Call& n) { return {n[0].max(spatial_axes(n[0]))}; }

Items global_lp_pool(Call& n) {
  return {lp_norm(n[0], spatial_axes(n[0]), n.real("p", 2)).cast(n[0].dtype())};
}

// The coordinate on one axis of flat positions in a tensor of that shape.
Expr coordinates(Expr indices, const Shape& shape, int axis) {
  const Expr outer = indices / max(dense_strides(shape)[axis], 1);
  return axis == 0 ? outer : outer % max(shape[axis], 1);
}

// Whether each index, as a position in a tensor of that shape, lies in the window that it is for.
Expr lie_in_windows(Expr indices, const Shape& shape, const Window& window) {
  Region& region = indices.region();
  Expr fits = region.number(DataType::boolean, 1);
  for (int axis = 0; axis < indices.rank(); ++axis) {
    Expr start = region.positions(indices.dim(axis), axis, indices.rank());
    if (axis >= 2) start = start * window.strides[axis - 2] - window.pads_before[axis - 2];
    const Expr offset = coordinates(indices, shape, axis) - start;
    fits = fits & (offset >= 0) & (offset < (axis >= 2 ? window.kernel[axis - 2] : 1));
  }
  return fits.flat().min({0}).scalar();
}

// MaxPool's indices count in its input, which has the `wanted` shape. ONNX's reference counts them
// in the `inferred` one and pads; indices that make sense only so are converted.
Expr in_wanted_shape(Expr indices, const Shape& inferred, const Shape& wanted,
                     const Window& window) {
  if (wanted == inferred) return indices;
  Expr converted = indices.region().size(0);
  Dim pads = 1;
  for (int axis = 0; axis < indices.rank(); ++axis) {
    converted = converted * wanted[axis] + coordinates(indices, inferred, axis);
    pads = min(pads, Dim(1) - is_less(wanted[axis], inferred[axis]));
  }
  const Expr converts = indices.region().size(pads).cast(DataType::boolean) &
                        lie_in_windows(indices, inferred, window) &
                        ~lie_in_windows(indices, wanted, window);
  return select(converts, converted, indices);
}

Items max_unpool(Call& n) {
  const Expr x = n[0];
  const std::size_t rank = spatial_sizes(x).size();
  const Ints pads = window_list(n, "pads", 2 * rank, 0);
  const Window window{.kernel = window_list(n, "kernel_shape", rank, 1),
                      .strides = window_list(n, "strides", rank, 1),
                      .pads_before = to_shape(pads)};
  Shape inferred = x.shape();
  for (std::size_t i = 0; i < rank; ++i) {
    inferred[i + 2] =
        (x.shape()[i + 2] - 1) * window.strides[i] - pads[i] - pads[i + rank] + window.kernel[i];
  }
  const Shape wanted = n.has(2) ? read_sizes(n[2].of_shape({x.rank()})) : inferred;
  const Expr indices =
      in_wanted_shape(from_front(n[1].of_shape(x.shape())), inferred, wanted, window);
  const Expr zeros = n.region().zeros(x.dtype(), wanted);
  return {scatter_rows(zeros.flat(), indices.checked(zeros.count()), x).reshape(wanted)};
}

}  // namespace

Operators pooling_operators() {
  return {
      {"AveragePool", 1, average_pool,
       "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
      {"GlobalAveragePool", 1, global_average_pool},
      {"GlobalLpPool", 1, global_lp_pool, "p"},
      {"GlobalMaxPool", 1, global_max_pool},
      {"LpPool", 1, lp_pool, "auto_pad ceil_mode dilations kernel_shape p pads strides"},
      {"MaxPool", 1, max_pool,
       "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
      {"MaxUnpool", 3, max_unpool, "kernel_shape pads strides",
       "Indices count in `output_shape`, as MaxPool's do, unless only the inferred shape puts them "
       "in their windows."},
  };
}

}  // namespace tinforge::importer
