// Channel padding across layers, as pruned and mobile networks need. No op on the way mixes
// channels, and the spare ones are set to zero wherever they may be stored, so it assumes nothing
// of values.

#include "passes/pad_channels.hpp"

#include <algorithm>
#include <ranges>

#include "ir/windows.hpp"
#include "passes/rewriter.hpp"

namespace tinforge {
namespace {

// Fewer are better read as neighbouring pixels.
constexpr std::int64_t kFewestChannels = 5;

bool is_weighted_by_constants(const Node& node) {
  const auto is_constant = [](Value x) { return x.node().is_foldable; };
  return is_any<op::Conv, op::MatMul>(node.op) && !node.is_foldable &&
         std::ranges::all_of(std::span(node.inputs).subspan(1), is_constant);
}

bool is_depthwise(const Node& node) {
  const auto* conv = std::get_if<op::Conv>(&node.op);
  return conv != nullptr && is_weighted_by_constants(node) && conv->groups > 1 &&
         node.inputs[0].dim(-1) == conv->groups && node.output().dim(-1) == conv->groups;
}

class ChannelPadder {
 public:
  ChannelPadder(const Graph& graph, const PassOptions& options)
      : options_(options),
        multiple_(options.capabilities.channel_multiple),
        can_be_wide_(graph.nodes.size()),
        is_wide_(graph.nodes.size()),
        wide_(graph.nodes.size()) {
    const std::vector<int> uses = count_uses(graph);
    // A norm over the channels would no longer be one layer.
    std::vector<bool> is_normalized(graph.nodes.size());
    for (const auto& node : graph.nodes) {
      const auto* reduce = std::get_if<op::Reduce>(&node->op);
      if (reduce != nullptr && std::ranges::count(reduce->axes, node->output().rank() - 1) > 0)
        is_normalized[node->id] = true;
    }
    for (const auto& node : graph.nodes) {
      const auto is_statistic = [&](Value x) { return is_normalized[x.node().id]; };
      if (is_any<op::Pointwise>(node->op) && std::ranges::any_of(node->inputs, is_statistic))
        is_normalized[node->id] = node->output().rank() > 0 && node->output().dim(-1) == 1;
      can_be_wide_[node->id] = uses[node->id] > 0 && has_uneven_channels(*node) &&
                               std::ranges::none_of(node->inputs, is_statistic) &&
                               (is_dense(*node) || keeps_channels_apart(*node));
    }
    for (const auto& node : std::views::reverse(graph.nodes)) {
      if (uses[node->id] == 0 || !(is_wide_[node->id] || is_dense(*node))) continue;
      for (const Value& input : node->inputs) {
        if (can_be_wide_[input.node().id]) is_wide_[input.node().id] = true;
      }
    }
  }

  bool has_work() const { return std::ranges::count(is_wide_, true) > 0; }

  std::optional<Value> operator()(Rewriter& r, const Node& node) {
    if (!is_wide_[node.id])
      return is_dense(node) && wide_of(node.inputs[0]) ? std::optional(multiply(r, node))
                                                       : std::nullopt;
    const Value result = node.output();
    const std::int64_t channels = result.dim(-1).value();
    Value wide = is_weighted_by_constants(node) ? multiply(r, node) : on_wide_operands(r, node);
    if (may_leave_garbage(r, node)) {
      const Value position = r.iota(wide.dim(-1), wide.rank() - 1, wide.rank());
      wide = r.select(r.binary(Opcode::less, position, static_cast<double>(channels)), wide,
                      r.scalar(wide.dtype(), 0));
    }
    wide_[node.id] = wide;
    return r.slice(wide, wide.rank() - 1, 0, channels);
  }

 private:
  Value wide_of(Value old) const { return wide_[old.node().id]; }

  bool has_uneven_channels(const Node& node) const {
    if (node.outputs.size() != 1 || node.is_foldable || node.output().rank() < 2) return false;
    const DataType type = node.outputs[0].dtype;
    const Dim& channels = node.output().dim(-1);
    return (type == DataType::boolean || type == DataType::float32 || is_half(type)) &&
           channels.is_constant() && channels.value() >= kFewestChannels &&
           !channels.is_multiple_of(multiple_);
  }

  bool is_dense(const Node& node) const {
    const auto* conv = std::get_if<op::Conv>(&node.op);
    return is_weighted_by_constants(node) &&
           options_.precision.has_16_bits(node.inputs[0].dtype(), node.sources) &&
           (conv != nullptr ? conv->groups == 1 : node.output().rank() == 2);
  }

  bool keeps_channels_apart(const Node& node) const {
    const auto is_wide = [&](Value x) { return can_be_wide_[x.node().id]; };
    const auto fits = [&](Value x) { return is_wide(x) || x.node().is_foldable || x.dim(-1) == 1; };
    if (const auto* pointwise = std::get_if<op::Pointwise>(&node.op))
      return !fault_of(pointwise->opcode) && std::ranges::any_of(node.inputs, is_wide) &&
             std::ranges::all_of(node.inputs, fits);
    if (node.inputs.empty() || !is_wide(node.inputs[0]) ||
        node.inputs[0].dim(-1) != node.output().dim(-1))
      return false;
    if (const auto* reduce = std::get_if<op::Reduce>(&node.op))
      return reduce->kind == ReduceKind::sum;
    if (const auto* gather = std::get_if<op::Gather>(&node.op))
      return gather->axis + 1 < node.inputs[0].rank();
    if (const auto* pool = std::get_if<op::Pool>(&node.op))
      return !pool->is_max || always_covers_a_pixel(pool->window, node.inputs[0].shape());
    return is_any<op::Reshape>(node.op) || is_depthwise(node);
  }

  // The other ops make zeros of zeros. A value within a chain of pointwise steps is not stored.
  bool may_leave_garbage(const Rewriter& r, const Node& node) const {
    if (!is_dense(node) && !is_any<op::Pointwise>(node.op)) return false;
    const auto goes_on = [&](const auto& self, Value x) -> bool {
      return std::ranges::all_of(r.users(x), [&](const Node* user) {
        return is_wide_[user->id] &&
               (is_any<op::Pointwise>(user->op) ||
                (is_any<op::Reshape>(user->op) && self(self, user->output())));
      });
    };
    return !goes_on(goes_on, node.output()) || (!is_dense(node) && !r.has_one_use(node.output()));
  }

  Value with_zeros(Rewriter& r, Value x, int axis) const {
    Shape after(x.rank(), 0);
    after[axis] = round_up(x.dim(axis).value(), multiple_) - x.dim(axis);
    return r.pad(x, Shape(x.rank(), 0), after, r.scalar(x.dtype(), 0));
  }

  Value multiply(Rewriter& r, const Node& node) const {
    Op operation = node.op;
    auto* conv = std::get_if<op::Conv>(&operation);
    Values operands = r.mapped(node.inputs);
    Value& weights = operands[operand::kWeights];
    if (const Value wide = wide_of(node.inputs[0])) {
      operands[0] = wide;
      if (is_depthwise(node))
        conv->groups = wide.dim(-1).value();
      else
        weights = with_zeros(r, weights, conv != nullptr ? weights.rank() - 1 : 0);
    }
    if (is_wide_[node.id]) {
      weights = with_zeros(r, weights, conv != nullptr ? 0 : 1);
      if (node.has_bias()) operands[operand::kBias] = with_zeros(r, operands[operand::kBias], 0);
    }
    return r.emit(operation, operands);
  }

  Value on_wide_operands(Rewriter& r, const Node& node) const {
    const std::int64_t channels = node.output().dim(-1).value();
    const std::int64_t width = round_up(channels, multiple_);
    Values operands = r.mapped(node.inputs);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      Value& x = operands[i];
      if (wide_of(node.inputs[i])) {
        x = wide_of(node.inputs[i]);
      } else if (is_any<op::Pointwise>(node.op) && x.dim(-1) != 1) {
        // Copies keep a constant's range, from which that of the results is proved.
        const Value last = r.slice(x, x.rank() - 1, channels - 1, 1);
        Values parts(width - channels + 1, last);
        parts[0] = x;
        x = r.concat(parts, x.rank() - 1);
      }
    }
    Op operation = node.op;
    if (auto* reshape = std::get_if<op::Reshape>(&operation)) reshape->shape.back() = width;
    return r.emit(operation, operands);
  }

  const PassOptions& options_;
  std::int64_t multiple_;
  std::vector<bool> can_be_wide_;
  /// Whether it also leads to a convolution or matmul.
  std::vector<bool> is_wide_;
  Values wide_;
};

}  // namespace

Graph pad_channels(Graph graph, const PassOptions& options) {
  if (!options.capabilities.gains_from_half) return graph;
  ChannelPadder padder(graph, options);
  return padder.has_work() ? Rewriter::apply(graph, options.capabilities, std::ref(padder))
                           : std::move(graph);
}

}  // namespace tinforge
