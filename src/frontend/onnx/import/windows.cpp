#include "frontend/onnx/import/windows.hpp"

#include <algorithm>

namespace tinforge::importer {
namespace {

constexpr std::int64_t kLargest = 1 << 30;

// Until a run shows otherwise, a pool is taken to fit its input, which keeps shapes simple.
bool may_be_negative(const Call& n, const Dim& room) {
  if (provably_at_most(0, room)) return false;
  if (room.is_constant() || n.exact_reshapes()) return true;
  n.region().note_assumption();
  n.region().require(is_less(room, 0), Relation::equal, 0, "a pool was taken to fit its input");
  return false;
}

}  // namespace

Ints window_list(const Call& n, std::string_view name, std::size_t count, std::int64_t lowest) {
  Ints values = n.integers(name);
  if (values.empty()) values.resize(count, lowest);
  if (values.size() != count ||
      std::ranges::any_of(values, [&](auto value) { return value < lowest || value > kLargest; })) {
    fail<ModelError>("attribute '{}' needs {} values from {} to 2^30, not {}", name, count, lowest,
                     to_string(values));
  }
  return values;
}

PaddedWindow window_of(const Call& n, const Shape& input, const Ints& kernel, bool is_pool) {
  const std::size_t rank = input.size();
  if (kernel.size() != rank) fail<ModelError>("the kernel does not have {} spatial axes", rank);
  PaddedWindow window{
      {kernel, window_list(n, "strides", rank, 1), window_list(n, "dilations", rank, 1)}};
  const std::string_view mode =
      n.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  const Ints pads = mode == "NOTSET" ? window_list(n, "pads", 2 * rank, 0) : Ints(2 * rank, 0);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const Dim stride = window.strides[axis];
    const Dim reach = Dim(kernel[axis] - 1) * window.dilations[axis] + 1;
    Dim before = pads[axis];
    Dim after = pads[axis + rank];
    const Dim room = input[axis] + before + after - reach;
    Dim output = floor_div(room, stride) + 1;
    // Rounding up already gives an output to a window that is a little too large.
    const bool overhangs = is_pool && !mode.starts_with("SAME") &&
                           (reach - before - after).value() > 1 &&
                           may_be_negative(n, n.flag("ceil_mode") ? room + stride - 1 : room);
    if (mode.starts_with("SAME")) {
      output = ceil_div(input[axis], stride);
      const Dim total = max((output - 1) * stride + reach - input[axis], 0);
      before = floor_div(mode == "SAME_UPPER" ? total : total + 1, 2);
      after = total - before;
    } else if (n.flag("ceil_mode")) {
      output = ceil_div(room, stride) + 1;
      // No window starts in the padding at the end.
      if ((reach - after - stride).value() < 0) {
        output = min(output, ceil_div(input[axis] + before, stride));
      }
    } else if (overhangs) {
      output = floor_div(room + (stride - 1) * is_less(room, 0), stride) + 1;
    }
    n.region().require(overhangs ? 0 : 1, Relation::at_most, output,
                       "the input is too small for the kernel");
    if (overhangs) n.region().require(1, Relation::at_most, input[axis], "the input is empty");
    window.may_overhang |= overhangs;
    window.pads_before.push_back(before);
    window.pads_after.push_back(after);
    window.output.push_back(output);
  }
  return window;
}

Shape spatial_sizes(Expr x) { return {x.of_rank_at_least(3).shape().begin() + 2, x.shape().end()}; }

Ints kernel_of(const Call& n, Expr weights) {
  Ints kernel;
  for (const Dim& size : spatial_sizes(weights)) {
    kernel.push_back(fixed_size(n.region(), size, "the kernel's size"));
    if (kernel.back() < 1 || kernel.back() > kLargest) {
      fail<ModelError>("the kernel cannot have size {}", kernel.back());
    }
  }
  if (!n.integers("kernel_shape").empty() && n.integers("kernel_shape") != kernel) {
    fail<ModelError>("kernel_shape is {}, but the weights have {}",
                     to_string(n.integers("kernel_shape")), to_string(kernel));
  }
  return kernel;
}

Expr tap_positions(Region& region, const Window& window, int axis) {
  return region.positions(window.output[axis], 0, 2) * window.strides[axis] +
         (region.positions(window.kernel[axis], 1, 2) * window.dilations[axis] -
          window.pads_before[axis]);
}

Expr convolve(Expr x, Expr weights, const Window& window, std::int64_t groups) {
  if (size_of(x.dtype()) == 1) fail<ModelError>("it is not defined for {}", x.dtype());
  Shape shape = x.shape();
  shape.at(1) = weights.dim(1) * groups;
  Region& region = x.region();
  x = region.wrap(region.with_shape(x, shape, "the input's channels must match the weights'"));
  const Dim filters = floor_div(weights.dim(0), groups) * groups;
  shape = weights.shape();
  shape[0] = filters;
  return emit(op::Conv{window, groups},
              {x.move_axis(1, -1), weights.of_shape(shape).move_axis(1, -1)})
      .move_axis(-1, 1);
}

Expr convolve(const Call& n, Expr x, Expr weights) {
  return convolve(x, weights, window_of(n, spatial_sizes(x), kernel_of(n, weights)),
                  n.positive("group", 1));
}

Expr with_bias(Expr x, Expr bias) { return bias ? x + bias.along(1, x.rank()) : x; }

}  // namespace tinforge::importer
