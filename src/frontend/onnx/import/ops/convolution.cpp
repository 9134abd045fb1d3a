#include <algorithm>

#include "frontend/formulas.hpp"
#include "frontend/onnx/import/operators.hpp"
#include "frontend/onnx/import/windows.hpp"

namespace tinforge::importer {
namespace {

Items conv(Call& n) { return {with_bias(convolve(n, n[0], n[1]), n.optional(2))}; }

// A transposed convolution as plain ones. Output position q * stride + r sums
// x[q - t] * w[t * stride + r], so each phase r has a filter of its own, and no work is done on
// inserted zeros. No zero enters the weights either: it would spread a NaN that no tap reads.
struct Polyphase {
  Expr x;
  Ints strides;
  Ints dilations;  // 1 wherever the stride is not.
  std::int64_t groups;

  int spatial() const { return x.rank() - 2; }

  // From weights [group, channel, filter, (tap, phase)...] to [batch, (position, phase)..., group,
  // filter].
  Expr convolved(Expr weights) const {
    Window window{.strides = Ints(spatial(), 1), .dilations = dilations};
    Axes order{0};
    for (int i = 0; i < spatial(); ++i) {
      window.kernel.push_back(weights.dim(3 + 2 * i).value());
      window.pads_before.push_back(Dim(window.kernel[i] - 1) * dilations[i]);
      window.output.push_back(x.dim(2 + i) + window.pads_before[i]);
      order.push_back(4 + 2 * i);
    }
    order.insert(order.end(), {2, 1});
    for (int i = 0; i < spatial(); ++i) order.push_back(3 + 2 * i);
    weights = weights.transpose(order);
    const Shape channels(weights.shape().begin(), weights.shape().begin() + spatial() + 2);
    // [batch, position..., group, phase..., filter].
    const Expr y = convolve(x, weights.merge_axes(0, spatial() + 2), window, groups)
                       .move_axis(1, -1)
                       .split_axis(-1, channels);
    order = {0};
    for (int i = 0; i < spatial(); ++i) order.insert(order.end(), {1 + i, spatial() + 2 + i});
    order.insert(order.end(), {spatial() + 1, y.rank() - 1});
    return y.transpose(order);
  }

  // The same, where the spatial axes from `i` on are not yet split into taps and phases. Unless the
  // stride divides the kernel, the first phases have one tap more, and a convolution of their own.
  Expr by_phases(Expr weights, int i) const {
    if (i == spatial()) return convolved(weights);
    const int axis = 3 + 2 * i;
    const std::int64_t kernel = weights.dim(axis).value();
    const std::int64_t stride = strides[i];
    const std::int64_t taps = ceil_div(kernel, stride);
    const std::int64_t longer = kernel - (taps - 1) * stride;
    weights = weights.pad(axis, 0, stride - longer).split_axis(axis, {taps, stride});
    const auto part = [&](std::int64_t first, std::int64_t phases, std::int64_t count) {
      return by_phases(weights.slice(axis, 0, count).slice(axis + 1, first, phases).reversed(axis),
                       i + 1);
    };
    const Expr y = part(0, longer, taps);
    if (longer == stride || taps == 1) return y.pad(2 + 2 * i, 0, stride - longer);
    return concat({y, part(longer, stride - longer, taps - 1).pad(1 + 2 * i, 0, 1)}, 2 + 2 * i);
  }
};

// The transposed convolution with nothing cut off, and perhaps zeros added at the end.
Expr full_transposed_convolution(Expr x, Expr weights, Ints strides, const Ints& dilations,
                                 std::int64_t groups) {
  const int spatial = x.rank() - 2;
  // The convolutions double with each axis.
  constexpr int kMostAxesWithPhases = 3;
  for (int i = 0; i < spatial; ++i) {
    if (dilations[i] == 1 && i < kMostAxesWithPhases) continue;
    x = x.unsqueeze(3 + i).pad(3 + i, 0, strides[i] - 1).merge_axes(2 + i, 2);
    strides[i] = 1;
  }
  Expr y = Polyphase{x, strides, dilations, groups}.by_phases(
      weights.split_axis(0, {groups, floor_div(weights.dim(0), groups)}), 0);
  for (int axis = 1; axis <= spatial + 1; ++axis) y = y.merge_axes(axis, 2);
  return y.move_axis(-1, 1);
}

Items conv_transpose(Call& n) {
  const Shape input = spatial_sizes(n[0]);
  const std::size_t rank = input.size();
  const Ints kernel = kernel_of(n, n[1].of_rank(n[0].rank()));
  const Ints strides = window_list(n, "strides", rank, 1);
  const Ints dilations = window_list(n, "dilations", rank, 1);
  const Ints pads = window_list(n, "pads", 2 * rank, 0);
  const Ints extra = window_list(n, "output_padding", rank, 0);
  const Ints wanted = n.integers("output_shape");
  if (!wanted.empty() && wanted.size() < rank) fail<ModelError>("output_shape is too short");
  const std::string_view mode =
      n.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  Expr y = full_transposed_convolution(n[0], n[1], strides, dilations, n.positive("group", 1));
  for (std::size_t i = 0; i < rank; ++i) {
    const Dim full = (input[i] - 1) * strides[i] + extra[i] + (kernel[i] - 1) * dilations[i] + 1;
    Dim before = pads[i];
    Dim output = full - pads[i] - pads[i + rank];
    if (!wanted.empty() || mode.starts_with("SAME")) {
      output = wanted.empty() ? input[i] * strides[i] : wanted[wanted.size() - rank + i];
      const Dim total = max(full - output, 0);
      before = floor_div(mode == "SAME_UPPER" ? total : total + 1, 2);
    }
    const int axis = 2 + static_cast<int>(i);
    y = provably_at_most(before + output, y.dim(axis))
            ? y.slice(axis, before, output)
            : y.pad(axis, -before, output + before - y.dim(axis));
  }
  return {with_bias(y, n.optional(2))};
}

Items column_to_image(Call& n) {
  Region& region = n.region();
  const Ints block = fixed_integers(n[2], "the block's shape");
  const Shape image = read_sizes(n[1]);
  if (std::ranges::any_of(block, [](auto size) { return size < 1; }) || block.empty()) {
    fail<ModelError>("the block cannot have shape {}", to_string(block));
  }
  const Window window = window_of(n, image, block);
  // Where each tap of each block lands, as [taps, blocks]; -1 in the padding.
  Expr places = region.zeros(DataType::int64, {1, 1});
  for (int axis = 0; axis < std::ssize(image); ++axis) {
    const Expr at = tap_positions(region, window, axis).transpose({1, 0}).unsqueeze(1);
    const Expr outer = places.unsqueeze(1).unsqueeze(3);
    places = select((outer >= 0) & (at >= 0) & (at < image[axis]), outer * image[axis] + at, -1);
    places = places.merge_axes(2, 2).merge_axes(0, 2);
  }
  const Expr x = n[0].of_rank(3);
  const Dim channels = floor_div(x.dim(1), places.dim(0));
  const Expr updates = x.of_shape({x.dim(0), channels * places.dim(0), places.dim(1)})
                           .split_axis(1, {channels, places.dim(0)})
                           .transpose({2, 3, 0, 1});
  const Expr sums = scatter_rows(region.zeros(x.dtype(), {product(image) + 1, x.dim(0), channels}),
                                 places + 1, updates, ReduceKind::sum);
  return {sums.slice(0, 1, product(image)).transpose({1, 2, 0}).split_axis(2, image)};
}

}  // namespace

Operators convolution_operators() {
  return {
      {"Col2Im", 3, in_float32<column_to_image>, "dilations pads strides",
       "Specialises on `block_shape`."},
      {"Conv", 3, conv, "auto_pad dilations group kernel_shape pads strides"},
      {"ConvTranspose", 3, conv_transpose,
       "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
  };
}

}  // namespace tinforge::importer
