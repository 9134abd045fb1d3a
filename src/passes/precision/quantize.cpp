// Static post-training quantisation to int8 or float8: symmetric, with a scale for each activation
// and each output channel, SmoothQuant's factors and bias correction. It assumes that activations
// stay in their calibrated range: finite values beyond it saturate, and others fail the run.

#include "passes/precision/quantize.hpp"

#include <algorithm>
#include <cmath>

#include "base/convert.hpp"
#include "base/error.hpp"
#include "ir/folding.hpp"
#include "ir/printer.hpp"
#include "passes/precision/integer_matmul.hpp"
#include "passes/precision/range_checks.hpp"

namespace tinforge {
namespace {

using enum DataType;

// A convolution over an image's few colours gains little, and its input has few bits to spare.
constexpr std::int64_t kFewestChannels = 8;
constexpr float kLargestFloat8 = 448;
constexpr float kLargestInt8 = 127;
constexpr float kLargestUint8 = 255;

bool is_never_negative(Value x, int depth = 0) {
  constexpr int kDeepest = 12;
  const Node& node = x.node();
  if (const std::optional<double> scalar = scalar_of(x)) return *scalar >= 0;
  const auto holds = [&](Value input) {
    return depth < kDeepest && is_never_negative(input, depth + 1);
  };
  if (is_pointwise(x, Opcode::max)) return holds(x.input(1)) || holds(x.input(0));
  if (is_pointwise(x, Opcode::sigmoid)) return true;
  if (is_view(node.op) || is_any<op::Pool, op::Reduce, op::Gather>(node.op))
    return holds(x.input(0));
  const bool combines = is_any<op::Concat, op::Pad>(node.op) || is_pointwise(x, Opcode::min) ||
                        is_pointwise(x, Opcode::mul) || is_pointwise(x, Opcode::div);
  return combines && std::ranges::all_of(node.inputs, holds);
}

// Adding and subtracting a number whose last place is float8's last place rounds to it.
Value rounded_to_float8(Builder& b, Value x) {
  constexpr double kSmallestNormal = 0x1p-6;
  constexpr std::int64_t kExponentBits = 0x7f800000;
  const Value size = b.binary(Opcode::max, b.unary(Opcode::abs, x), kSmallestNormal);
  const Value power =
      b.binary(Opcode::bit_and, b.bitcast(size, int32), b.integer(int32, kExponentBits));
  const Value rounder = b.mul(b.bitcast(power, float32), 0x1.8p20);
  return b.sub(b.add(x, rounder), rounder);
}

Value vector_of(Builder& b, const std::vector<float>& values) {
  return b.constant(float_tensor(float32, {std::ssize(values)}, {values.begin(), values.end()}));
}

op::Constant weights_of(const Node& node) {
  return derive(op::Pointwise{Opcode::cast, float32}, {fold_constants(node.inputs[1])});
}

// Combines each weight with the value of its channel along `axis`.
op::Constant by_channel(Opcode opcode, const op::Constant& weights, std::size_t axis,
                        const std::vector<float>& values) {
  Ints shape(weights.value.shape().size(), 1);
  shape[axis] = std::ssize(values);
  return derive(op::Pointwise{opcode, float32},
                {weights, {float_tensor(float32, shape, {values.begin(), values.end()})}});
}

class Quantizer {
 public:
  Quantizer(const Graph& graph, const Capabilities& capabilities, const PrecisionPolicy& policy)
      : is_float8_(policy.quantized_type != int8),
        held_type_(!is_float8_                      ? int8
                   : capabilities.multiplies_float8 ? float8_e4m3fn
                                                    : float32) {
    for (const Node* node : quantizable_nodes(graph)) {
      const auto source = std::ranges::find_if(
          node->sources, [&](const std::string& name) { return policy.ranges.contains(name); });
      if (source == node->sources.end() || policy.widening_of(node->sources) != Widening::none)
        continue;
      const ActivationRange& range = policy.ranges.at(*source);
      for (const std::int64_t count : {std::ssize(range.divisors), std::ssize(range.means)}) {
        if (count == 0 || node->inputs[0].dim(-1) == count) continue;
        fail<InputError>("{} has {} input channels, but its calibration is for {}",
                         describe_sources(node->sources), node->inputs[0].dim(-1), count);
      }
      ranges_[node] = &range;
      if (is_any<op::Conv>(node->op)) convolved_[&node->inputs[0].node()] = &range;
    }
  }

  std::optional<Value> rewrite(Rewriter& r, const Node& node) {
    if (ranges_.contains(&node)) return multiply(r, node, *ranges_.at(&node));
    return is_pointwise(node.output(), Opcode::add) ? add_shortcut(r, node) : std::nullopt;
  }

 private:
  struct QuantizedTensor {
    Value values;
    std::vector<float> steps;  ///< What 1 stands for: in each channel, or in all.
  };

  // Readers of a tensor with the same range share one quantised copy.
  QuantizedTensor quantize_once(Rewriter& r, Value x, const ActivationRange& range,
                                bool is_pooled = false) {
    auto& known = quantized_[{&x.node(), x.index()}];
    for (const auto& [other, quantized] : known) {
      if (*other == range) return quantized;
    }
    return known.emplace_back(&range, emit_quantize(r, x, range, is_pooled)).second;
  }

  QuantizedTensor emit_quantize(Rewriter& r, Value x, const ActivationRange& range,
                                bool is_pooled) {
    const auto is_quantized = [&](const Node* user) { return ranges_.contains(user); };
    // Quantising is monotonic, so it commutes with a max pool, which then moves fewer bytes.
    if (const auto* pool = x.as<op::Pool>(); pool != nullptr && pool->is_max && !is_float8_ &&
                                             pools_bytes(x.node(), r.capabilities()) &&
                                             std::ranges::all_of(r.users(x), is_quantized)) {
      QuantizedTensor quantized = quantize_once(r, x.input(0), range, true);
      quantized.values = r.emit(*pool, {quantized.values});
      return quantized;
    }
    const bool is_unsigned = !is_float8_ && is_never_negative(x);
    const float top = is_float8_ ? kLargestFloat8 : is_unsigned ? kLargestUint8 : kLargestInt8;
    QuantizedTensor quantized{.steps =
                                  range.divisors.empty() ? std::vector<float>{1} : range.divisors};
    std::vector<float> factors;
    for (float& step : quantized.steps) factors.push_back(1 / (step *= range.high / top));
    Value scaled = r.mul(r.cast(r.mapped(x), float32), vector_of(r, factors));
    if (!is_always_finite(r.mapped(x))) {
      // Models pad a pool's input with -inf.
      if (is_pooled) scaled = r.binary(Opcode::max, scaled, -top);
      scaled = r.unary(Opcode::checked_finite, scaled);
    }
    if (held_type_ == float8_e4m3fn) {
      quantized.values = r.bitcast(r.unary(Opcode::to_float8, scaled), held_type_);
      return quantized;
    }
    // A GPU folds an explicit bound into its saturating conversion, at no cost.
    if (!is_unsigned || r.capabilities().fuses_quantize)
      scaled = r.binary(Opcode::max, scaled, is_unsigned ? 0 : -top);
    scaled = r.binary(Opcode::min, scaled, top);
    quantized.values = is_float8_
                           ? rounded_to_float8(r, scaled)
                           : r.cast(r.unary(Opcode::round, scaled), is_unsigned ? uint8 : int8);
    return quantized;
  }

  // A residual connection reads the quantised values too, so that the tensor is stored only once.
  std::optional<Value> add_shortcut(Rewriter& r, const Node& node) {
    for (const int side : {0, 1}) {
      const Value x = node.inputs[side];
      if (is_float8_ || !convolved_.contains(&x.node()) || x.index() != 0) continue;
      const QuantizedTensor quantized = quantize_once(r, x, *convolved_.at(&x.node()));
      const Value dequantized =
          r.mul(r.cast(quantized.values, float32), vector_of(r, quantized.steps));
      return r.add(r.mapped(node.inputs[1 - side]), r.cast(dequantized, x.dtype()));
    }
    return std::nullopt;
  }

  struct QuantizedWeights {
    op::Constant quantized;
    /// For each output channel: the scale, and the mean error that quantising brings to the result.
    std::vector<float> scales;
    std::vector<float> losses;
  };

  QuantizedWeights quantize_weights(const op::Constant& stored, const WeightLayout& layout,
                                    const std::vector<float>& steps,
                                    const std::vector<float>& means) const {
    const std::size_t input_axis = layout.is_conv ? stored.value.shape().size() - 1 : 0;
    op::Constant scaled = by_channel(Opcode::mul, stored, input_axis, steps);
    std::vector<float> scales(layout.outputs);
    const float* weights = scaled.value.values<float>().data();
    layout.each([&](std::int64_t position, std::int64_t /*input*/, std::int64_t output) {
      scales[output] = std::max(scales[output], std::abs(weights[position]));
    });
    const float top = is_float8_ ? kLargestFloat8 : kLargestInt8;
    for (float& scale : scales) scale = std::max(scale / top, std::numeric_limits<float>::min());
    scaled = by_channel(Opcode::div, scaled, layout.is_conv ? 0 : 1, scales);

    const auto apply = [](Opcode opcode, DataType type, const op::Constant& x) {
      return derive(op::Pointwise{opcode, type}, {x});
    };
    const op::Constant bits = is_float8_ ? apply(Opcode::to_float8, uint8, scaled) : op::Constant();
    const op::Constant rounded = is_float8_ ? apply(Opcode::from_float8, float32, bits)
                                            : apply(Opcode::round, float32, scaled);
    std::vector<float> losses(layout.outputs);
    if (!means.empty()) {
      const float* exact = scaled.value.values<float>().data();
      const float* levels = rounded.value.values<float>().data();
      layout.each([&](std::int64_t position, std::int64_t input, std::int64_t output) {
        losses[output] +=
            (exact[position] - levels[position]) * scales[output] * (means[input] / steps[input]);
      });
    }
    return {held_type_ == float8_e4m3fn ? apply(Opcode::bitcast, held_type_, bits)
                                        : apply(Opcode::cast, held_type_, rounded),
            std::move(scales), std::move(losses)};
  }

  std::optional<Value> multiply(Rewriter& r, const Node& node, const ActivationRange& range) {
    const op::Constant stored = weights_of(node);
    const WeightLayout layout(node);
    QuantizedTensor left = quantize_once(r, node.inputs[0], range);
    left.steps.resize(layout.inputs, float{left.steps[0]});
    const auto is_usable = [most = std::ranges::max(left.steps)](float x) {
      return std::isfinite(x * most);
    };
    if (!std::ranges::all_of(stored.value.values<float>(), is_usable)) return std::nullopt;
    const QuantizedWeights weights = quantize_weights(stored, layout, left.steps, range.means);
    Value bias = vector_of(r, weights.losses);
    if (node.has_bias()) bias = r.add(bias, r.mapped(node.inputs[2]));
    const Value accumulators =
        r.cast(r.emit(node.op, {left.values, r.constant(weights.quantized)}), float32);
    return r.cast(r.add(r.mul(accumulators, vector_of(r, weights.scales)), bias),
                  node.outputs[0].dtype);
  }

  bool is_float8_;
  /// The type of the weights' quantised values.
  DataType held_type_;
  std::map<const Node*, const ActivationRange*> ranges_;
  /// The operands of quantised convolutions.
  std::map<const Node*, const ActivationRange*> convolved_;
  std::map<std::pair<const Node*, int>,
           std::vector<std::pair<const ActivationRange*, QuantizedTensor>>>
      quantized_;
};

}  // namespace

std::vector<const Node*> quantizable_nodes(const Graph& graph) {
  // 2^31 / (255 * 127): up to this K, an int32 accumulator cannot overflow.
  constexpr std::int64_t kLargestK = 66311;
  const std::vector<int> uses = count_uses(graph);
  std::vector<const Node*> nodes;
  for (const auto& node : graph.nodes) {
    if (uses[node->id] == 0 || !has_byte_form(*node) || !is_float(node->outputs[0].dtype) ||
        !node->inputs[1].node().is_foldable || node->sources.empty()) {
      continue;
    }
    const WeightLayout layout(*node);
    if (layout.inputs >= kFewestChannels && layout.size / layout.outputs <= kLargestK) {
      nodes.push_back(node.get());
    }
  }
  return nodes;
}

WeightSummary summarize_weights(const Node& node) {
  const WeightLayout layout(node);
  const Tensor stored = weights_of(node).value;
  const auto weights = stored.values<float>();
  WeightSummary summary{layout.size / layout.inputs / layout.outputs,
                        std::vector<float>(layout.outputs * layout.inputs),
                        std::vector<double>(layout.inputs)};
  layout.each([&](std::int64_t position, std::int64_t input, std::int64_t output) {
    float& largest = summary.largest[output * layout.inputs + input];
    largest = std::max(largest, std::abs(weights[position]));
    summary.squares[input] += double{weights[position]} * weights[position];
  });
  return summary;
}

Graph quantize(const Graph& graph, const Capabilities& capabilities,
               const PrecisionPolicy& policy) {
  Quantizer quantizer(graph, capabilities, policy);
  return Rewriter::apply(graph, capabilities, [&](Rewriter& r, const Node& node) {
    return node.outputs.size() == 1 ? quantizer.rewrite(r, node) : std::nullopt;
  });
}

}  // namespace tinforge
