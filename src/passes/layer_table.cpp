// Bufferisation: gives each stored value a buffer, and folds constants into theirs. Also the
// lowering without fusion, one layer for each node. Neither assumes anything of values.

#include "passes/layer_table.hpp"

#include "ir/folding.hpp"
#include "passes/lower_loop.hpp"

namespace tinforge {

LayerTable::LayerTable(const Graph& graph, const PassOptions& options)
    : graph_(graph), options_(options) {
  result.checks = graph.checks;
  result.assumes_equal_sizes = graph.assumes_equal_sizes;
  result.outputs.resize(graph.outputs.size());
  for (const Port& input : graph.inputs) {
    const int buffer = buffer_of(input.value);
    result.buffers[buffer].kind = Buffer::Kind::input;
    result.inputs.push_back({input.name, buffer, input.value.type()});
  }
}

int LayerTable::add_buffer(const TensorType& type) {
  result.buffers.push_back({Buffer::Kind::activation, type});
  return static_cast<int>(result.buffers.size()) - 1;
}

int LayerTable::buffer_of(Value value) {
  const auto [entry, is_new] = buffer_by_value_.try_emplace({value.node().id, value.index()});
  if (!is_new) return entry->second;
  entry->second = add_buffer(value.type());
  if (value.as<op::Constant>() || (value.node().is_foldable && options_.capabilities.optimizes)) {
    result.buffers.back() = constant_buffer(fold_constants(value));
  }
  return entry->second;
}

Operand LayerTable::operand_of(Value value) { return operand_of(buffer_of(value)); }

Operand LayerTable::operand_of(int buffer) const {
  Operand operand = dense_operand(buffer, result.buffers[buffer].type);
  operand.is_constant = result.buffers[buffer].kind == Buffer::Kind::constant;
  return operand;
}

Layer LayerTable::layer_of(const Node& node, std::vector<Operand> inputs) {
  Layer layer{.anchor = node.op,
              .anchor_inputs = static_cast<int>(node.inputs.size()),
              .inputs = std::move(inputs),
              .sources = node.sources};
  if (!node.outputs.empty()) layer.anchor_type = node.outputs[0];
  for (int i = 0; i < std::ssize(node.outputs); ++i) {
    layer.outputs.push_back(operand_of(node.output(i)));
  }
  if (!is_any<op::If, op::Loop>(node.op)) return layer;
  PassOptions inner = options_;
  inner.capabilities.packs_tokens = inner.zeroes_padding = false;
  if (auto* branch = std::get_if<op::If>(&*layer.anchor)) {
    for (auto* subgraph : {&branch->then_branch, &branch->else_branch}) {
      layer.subgraphs.push_back(std::make_shared<LayerGraph>(to_layers(**subgraph, inner)));
      subgraph->reset();
    }
  }
  if (auto* loop = std::get_if<op::Loop>(&*layer.anchor)) {
    layer.subgraphs.push_back(std::make_shared<LayerGraph>(lower_loop(*loop, inner)));
    loop->body.reset();
  }
  return layer;
}

std::optional<Layer> LayerTable::publish(int port, Value holder) {
  const Port& output = graph_.outputs[port];
  int buffer = buffer_of(holder);
  std::optional<Layer> copy;
  if (result.buffers[buffer].kind != Buffer::Kind::activation || is_host_step(holder.node().op)) {
    const int source = buffer;
    buffer = add_buffer(holder.type());
    copy = copy_layer(operand_of(source), operand_of(buffer), holder.node().sources);
  }
  result.buffers[buffer].kind = Buffer::Kind::output;
  result.outputs[port] = {output.name, buffer, output.value.type()};
  return copy;
}

Layer copy_layer(const Operand& source, const Operand& target, Sources sources) {
  const Instruction load{.kind = Instruction::Kind::load,
                         .type = compute_type(source.dtype),
                         .affine = {0, {1}},
                         .input = 0};
  return {
      .program = Program{.extents = {product(source.shape)}, .steps = {load}, .store = {0, {1}}},
      .inputs = {source},
      .outputs = {target},
      .sources = std::move(sources)};
}

LayerGraph lower_plainly(const Graph& graph, const PassOptions& options) {
  LayerTable table(graph, options);
  const std::vector<int> uses = count_uses(graph);
  for (const auto& node : graph.nodes) {
    if (uses[node->id] == 0 || is_any<op::Input, op::Constant>(node->op)) continue;
    std::vector<Operand> inputs;
    for (const Value& input : node->inputs) inputs.push_back(table.operand_of(input));
    table.result.layers.push_back(table.layer_of(*node, std::move(inputs)));
  }
  for (int port = 0; port < std::ssize(graph.outputs); ++port) {
    if (auto copy = table.publish(port, graph.outputs[port].value)) {
      table.result.layers.push_back(std::move(*copy));
    }
  }
  return std::move(table.result);
}

}  // namespace tinforge
