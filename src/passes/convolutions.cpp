// Convolution rewrites for matrix units: patch convolutions as matmuls, channel padding, and
// space-to-depth along the last axis for inputs of few channels. Kernels skip padding, which
// assumes finite weights, so other weights get an explicitly padded input.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "ir/folding.hpp"
#include "passes/patterns.hpp"

namespace tinforge {
namespace {

const op::Conv* as_dense_convolution(const Node& node) {
  const auto* conv = std::get_if<op::Conv>(&node.op);
  const bool suits = conv != nullptr && conv->groups == 1 && !node.is_foldable &&
                     is_static(node.inputs[1].shape()) &&
                     (compute_type(node.outputs[0].dtype) == DataType::float32 ||
                      size_of(node.inputs[0].dtype()) == 1);
  return suits ? conv : nullptr;
}

// It is depthwise as it is.
bool is_one_filter(const Node& conv) {
  return conv.inputs[0].dim(-1) == 1 && conv.output().dim(-1) == 1 &&
         is_float(conv.outputs[0].dtype);
}

bool walks_patches(const Window& window, Value x) {
  for (int axis = 0; axis < std::ssize(window.kernel); ++axis) {
    if (window.kernel[axis] != window.strides[axis] || window.pads_before[axis] != 0 ||
        (window.dilations[axis] != 1 && window.kernel[axis] > 1) ||
        !provably_at_most(window.output[axis] * window.kernel[axis], x.dim(axis + 1))) {
      return false;
    }
  }
  return true;
}

// Pads or crops the end of each axis to `shape`.
Value resized(Builder& b, Value x, const Shape& before, const Shape& shape) {
  const Value bits = is_opaque(x.dtype()) ? b.bitcast(x, DataType::uint8) : x;
  return b.bitcast(b.emit(op::Pad{before, shape}, {bits, b.scalar(bits.dtype(), 0)}), x.dtype());
}

// The back end's multiple counts 16-bit channels. This many of `type` fill the same bytes.
std::int64_t channel_multiple(const Rewriter& r, DataType type) {
  const std::int64_t multiple = r.capabilities().channel_multiple;
  return multiple > 1 ? ceil_div(2 * multiple, width_of(type)) : multiple;
}

std::optional<Value> pad_k(Rewriter& r, const Node& node) {
  const Value left = node.inputs[0];
  const std::int64_t multiple = channel_multiple(r, left.dtype());
  if (!is_8_bit_quantized(left.dtype()) || left.rank() != 2 || !node.inputs[1].node().is_foldable ||
      left.dim(1).is_multiple_of(multiple)) {
    return std::nullopt;
  }
  const std::int64_t k_size = round_up(left.dim(1).value(), multiple);
  const Value right = resized(r, r.mapped(node.inputs[1]), {0, 0}, {k_size, node.inputs[1].dim(1)});
  return r.emit(node.op, {resized(r, r.mapped(left), {0, 0}, {left.dim(0), k_size}),
                          r.constant(fold_constants(right))});
}

}  // namespace

Value pad_explicitly(Builder& b, Value x, Value fill, Window& window) {
  Shape before(x.rank(), 0);
  Shape shape = x.shape();
  for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
    before[axis + 1] = std::exchange(window.pads_before[axis], 0);
    const Dim reach = (window.output[axis] - 1) * window.strides[axis] +
                      (window.kernel[axis] - 1) * window.dilations[axis] + 1;
    shape[axis + 1] = max(reach, shape[axis + 1] + before[axis + 1]);
  }
  if (shape == x.shape()) return x;
  return b.emit(op::Pad{before, shape}, {x, b.reshape(b.cast(fill, x.dtype()), {})});
}

std::optional<Value> pad_for_any_weights(Rewriter& r, const Node& node) {
  const auto* conv = std::get_if<op::Conv>(&node.op);
  if (conv == nullptr || !is_float(node.inputs[1].dtype())) return std::nullopt;
  op::Conv unpadded = *conv;
  Values operands = r.mapped(node.inputs);
  const Value x = operands[0];
  operands[0] = pad_explicitly(r, x, r.scalar(x.dtype(), 0), unpadded.window);
  if (operands[0] == x ||
      (operands[1].node().is_foldable && std::isfinite(constant_bound(operands[1])))) {
    return std::nullopt;
  }
  return r.emit(unpadded, operands);
}

std::optional<Value> convolution_as_matmul(Rewriter& r, const Node& node) {
  const op::Conv* conv = as_dense_convolution(node);
  if (conv == nullptr || !r.capabilities().wants_convolutions_as_matmuls ||
      !walks_patches(conv->window, node.inputs[0])) {
    return std::nullopt;
  }
  const Window& window = conv->window;
  const int spatial = static_cast<int>(window.kernel.size());
  Values operands = r.mapped(node.inputs);
  Value x = operands[0];
  // A patch keeps the order in which the input is stored, so that gathering it reads whole runs.
  const bool is_channels_first = x.as<op::Transpose>() != nullptr;
  Shape split{x.dim(0)};
  Axes order{0};
  Axes within;
  for (int axis = 0; axis < spatial; ++axis) {
    x = r.slice(x, axis + 1, 0, window.output[axis] * window.kernel[axis]);
    split.insert(split.end(), {window.output[axis], window.kernel[axis]});
    order.push_back(1 + 2 * axis);
    within.push_back(2 + 2 * axis);
  }
  split.push_back(x.dim(-1));
  within.insert(is_channels_first ? within.begin() : within.end(), 1 + 2 * spatial);
  order.insert(order.end(), within.begin(), within.end());
  Axes weight_order = identity_order(spatial + 2);
  if (is_channels_first)
    std::rotate(weight_order.begin() + 1, weight_order.end() - 1, weight_order.end());

  const Dim k_size = x.dim(-1) * element_count(window.kernel);
  const Value weights = r.transpose(operands[1], weight_order);
  // A pixel needs no gathering, so its other readers share the copy that may put channels last.
  if (element_count(window.kernel) > 1) x = r.transpose(r.reshape(x, split), order);
  operands[0] = r.reshape(x, {x.dim(0) * product(window.output), k_size});
  operands[1] = r.transpose(r.reshape(weights, {weights.dim(0), k_size}), {1, 0});
  return r.reshape(r.emit(op::MatMul{}, operands), node.outputs[0].shape);
}

std::optional<Value> taps_as_channels(Rewriter& r, const Node& node,
                                      const PrecisionPolicy& policy) {
  const op::Conv* conv = as_dense_convolution(node);
  if (conv == nullptr || conv->window.kernel.empty() || is_one_filter(node) ||
      !r.capabilities().gains_from_half ||
      !policy.has_16_bits(node.inputs[0].dtype(), node.sources))
    return std::nullopt;
  const std::int64_t multiple = r.capabilities().channel_multiple;
  const std::int64_t channels = node.inputs[0].dim(-1).value();
  const auto padded = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(channels));
  op::Conv gathered = *conv;
  Window& window = gathered.window;
  const std::int64_t taps = window.kernel.back();
  const std::int64_t width = round_up(taps * padded, multiple);
  const Dim outputs = window.output.back();
  // The copy must be small beside the result, or beside the input.
  const bool is_small = width <= 2 * node.output().dim(-1).value() || outputs == 1;
  if (padded >= multiple || window.strides.back() > 1 || 5 * width > 3 * taps * multiple ||
      !is_small)
    return std::nullopt;
  Values operands = r.mapped(node.inputs);
  const int last = operands[0].rank() - 2;
  const auto widen = [&](Value x, const Dim& before, const Dim& pixels) {
    Shape offsets(x.rank(), 0);
    offsets[last] = before;
    Shape shape = x.shape();
    shape[last] = pixels;
    shape.back() = padded;
    return resized(r, x, offsets, shape);
  };
  const auto joined = [&](Value x, const Dim& pixels) {
    Shape shape(x.shape().begin(), x.shape().begin() + last);
    shape.insert(shape.end(), {pixels, width});
    return r.reshape(x, shape);
  };
  // The spare taps read a pixel of zeros, after all that the others reach.
  const Dim reach = max(outputs + (taps - 1) * window.dilations.back(),
                        operands[0].dim(last) + window.pads_before.back());
  const Value tap = r.iota(width / padded, 1, 2);
  const Value pixel = r.select(
      r.binary(Opcode::less, tap, static_cast<double>(taps)),
      r.add(r.iota(outputs, 0, 2), r.mul(tap, static_cast<double>(window.dilations.back()))),
      r.size_value(reach));
  operands[0] = joined(
      r.gather(widen(operands[0], window.pads_before.back(), reach + 1), pixel, last), outputs);
  operands[1] = joined(widen(operands[1], 0, width / padded), 1);
  window.kernel.back() = window.dilations.back() = 1;
  window.pads_before.back() = 0;
  return r.emit(gathered, operands);
}

std::optional<Value> widen_channels(Rewriter& r, const Node& node, const PrecisionPolicy& policy) {
  if (is_any<op::MatMul>(node.op)) return pad_k(r, node);
  const op::Conv* conv = as_dense_convolution(node);
  if (conv == nullptr || conv->window.kernel.empty() || is_one_filter(node)) return std::nullopt;
  DataType type = node.inputs[0].dtype();
  if (type == DataType::float32 && policy.widening_of(node.sources) != Widening::whole)
    type = policy.storage_type.value_or(type);
  const std::int64_t multiple = channel_multiple(r, type);
  if (node.inputs[0].dim(-1).is_multiple_of(multiple)) return std::nullopt;
  Values operands = r.mapped(node.inputs);
  op::Conv widened = *conv;
  Window& window = widened.window;
  const std::int64_t channels = operands[0].dim(-1).value();
  // With few channels, the pixels within one stride join as channels (space-to-depth), so fewer
  // zeros are needed. Not in float32: cuDNN runs that, and cannot leave channels unread.
  const bool joins_pixels = type != DataType::float32 && channels < multiple &&
                            window.dilations.back() == 1 && window.strides.back() > 1 &&
                            window.strides.back() <= window.kernel.back();
  const std::int64_t joined = joins_pixels ? window.strides.back() : 1;
  const std::int64_t padded = round_up(channels, multiple / std::gcd(multiple, joined));
  const int last = operands[0].rank() - 2;

  const auto widen = [&](Value x, const Dim& before, const Dim& pixels) {
    Shape offsets(x.rank(), 0);
    offsets[last] = before;
    Shape shape = x.shape();
    shape[last] = pixels * joined;
    shape.back() = padded;
    x = resized(r, x, offsets, shape);
    shape[last] = pixels;
    shape.back() = padded * joined;
    return r.reshape(x, shape);
  };
  widened.unread_channels =
      (round_up(window.kernel.back(), joined) - window.kernel.back()) * padded;
  window.kernel.back() = ceil_div(window.kernel.back(), joined);
  operands[1] = widen(operands[1], 0, window.kernel.back());
  if (joins_pixels) {
    operands[0] = widen(operands[0], window.pads_before.back(),
                        window.output.back() + window.kernel.back() - 1);
    window.pads_before.back() = 0;
    window.strides.back() = 1;
  } else {
    operands[0] = widen(operands[0], 0, operands[0].dim(last));
  }
  return r.emit(widened, operands);
}

}  // namespace tinforge
