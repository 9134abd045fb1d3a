#include "accuracy/selections.hpp"

#include <algorithm>
#include <ranges>
#include <set>

namespace tinforge {
namespace {

std::optional<Opcode> opcode_of(const Node& node) {
  const auto* pointwise = std::get_if<op::Pointwise>(&node.op);
  return pointwise == nullptr ? std::nullopt : std::optional(pointwise->opcode);
}

std::vector<const Graph*> subgraphs_of(const Node& node) {
  if (const auto* loop = std::get_if<op::Loop>(&node.op)) return {loop->body.get()};
  const auto* branch = std::get_if<op::If>(&node.op);
  if (branch == nullptr) return {};
  return {branch->then_branch.get(), branch->else_branch.get()};
}

// Whether the results are integers of sizes that the operands give, as in the loop of an NMS.
bool gives_only_positions(const Node& node) {
  SymbolSet known;
  for (const Value& input : node.inputs) collect_symbols(input.shape(), known);
  return std::ranges::all_of(node.outputs, [&](const TensorType& type) {
    SymbolSet own;
    collect_symbols(type.shape, own);
    const bool is_whole = is_integer(type.dtype) || type.dtype == DataType::boolean;
    return is_whole && std::ranges::includes(known, own);
  });
}

}  // namespace

Selections::Selections(const Graph& graph, const std::vector<bool>& inexact_inputs)
    : facts_(graph.nodes.size()) {
  note_uses(graph);
  for (std::size_t i = 0; i < inexact_inputs.size(); ++i) {
    facts_[graph.inputs.at(i).value.node().id].is_inexact = inexact_inputs[i];
  }
  const std::vector<int> uses = count_uses(graph);
  for (const auto& node : graph.nodes) {
    if (uses[node->id] == 0 || node->is_foldable) continue;
    Facts& own = facts_[node->id];
    for (const Value& input : node->inputs) own.is_inexact |= is_inexact(input);
    own.is_selection = is_any<op::Entropy>(node->op) || (own.is_inexact && selects(*node));
    if (is_any<op::If, op::Loop>(node->op)) note_control_flow(*node);
    if (is_any<op::MatMul, op::Conv, op::Attention>(node->op)) own.is_inexact = has_matmuls_ = true;
    if (own.is_selection) own.is_inexact = false;
    has_any_ |= own.is_selection || own.has_some_inside;
  }
}

void Selections::note_uses(const Graph& graph) {
  for (const Port& output : graph.outputs) facts_[output.value.node().id].decides = true;
  for (const auto& node : std::views::reverse(graph.nodes)) {
    Facts& own = facts_[node->id];
    const std::optional<Opcode> opcode = opcode_of(*node);
    bool quantizes = false;
    bool decides = true;
    if (opcode || is_view(node->op)) {
      const DataType type = node->outputs[0].dtype;
      own.is_being_quantized |= opcode == Opcode::cast && is_integer(type) && size_of(type) <= 2;
      // What comes before the scale is not being quantised yet.
      quantizes = own.is_being_quantized && opcode != Opcode::mul && opcode != Opcode::div;
      decides = type == DataType::boolean ? own.decides : !is_float(type);
    }
    for (const Value& input : node->inputs) {
      facts_[input.node().id].is_being_quantized |= quantizes;
      facts_[input.node().id].decides |= decides;
    }
  }
}

bool Selections::selects(const Node& node) const {
  if (is_any<op::TopK>(node.op)) return true;
  const Facts& own = facts_[node.id];
  const std::optional<Opcode> opcode = opcode_of(node);
  if (!opcode || own.is_being_quantized) return false;
  switch (*opcode) {
    case Opcode::floor:
    case Opcode::ceil:
    case Opcode::round: return true;
    case Opcode::equal:
    case Opcode::less:
    case Opcode::less_equal: return own.decides;
    case Opcode::cast:
      if (node.outputs[0].dtype == DataType::boolean) return own.decides;
      return is_integer(node.outputs[0].dtype) && is_float(node.inputs[0].dtype());
    default: return false;
  }
}

void Selections::note_control_flow(const Node& node) {
  Facts& own = facts_[node.id];
  bool has_matmuls = false;
  for (const Graph* subgraph : subgraphs_of(node)) {
    const Selections inner = inside(node, *subgraph);
    own.has_some_inside |= inner.has_any_;
    has_matmuls |= inner.has_matmuls_;
  }
  has_matmuls_ |= has_matmuls;
  own.is_inexact |= has_matmuls;
  if (own.has_some_inside && !has_matmuls && gives_only_positions(node)) {
    own.is_selection = true;
    own.has_some_inside = false;
  }
}

Selections Selections::inside(const Node& node, const Graph& subgraph) const {
  // An If's operands are its condition and the inputs. A Loop's body takes the trip in place of
  // two.
  std::vector<bool> inputs;
  for (const Value& input : node.inputs | std::views::drop(1)) inputs.push_back(is_inexact(input));
  const auto* loop = std::get_if<op::Loop>(&node.op);
  if (loop != nullptr) inputs[0] = false;
  while (true) {
    Selections inner(subgraph, inputs);
    bool is_settled = true;
    for (int i = 1; loop != nullptr && i <= loop->carried; ++i) {
      if (inputs[i] || !inner.is_inexact(subgraph.outputs[i].value)) continue;
      inputs[i] = true;
      is_settled = false;
    }
    if (is_settled) return inner;
  }
}

Values Selections::floats_read_by(const Node& node) const {
  Values floats;
  for (const Value& input : node.inputs) {
    // ArgMax compares a tensor with its own maximum, which tells nothing more.
    if (input.as<op::Reduce>() != nullptr && std::ranges::count(node.inputs, input.input(0)) > 0)
      continue;
    const Values behind = floats_behind(input);
    floats.insert(floats.end(), behind.begin(), behind.end());
  }
  return floats;
}

Values Selections::floats_behind(Value x) const {
  Values floats;
  Values waiting{x};
  std::set<const Node*> visited;
  while (!waiting.empty()) {
    const Value next = waiting.back();
    waiting.pop_back();
    if (!is_inexact(next)) continue;
    if (is_float(next.dtype())) {
      floats.push_back(next);
    } else if (visited.insert(&next.node()).second) {
      waiting.insert(waiting.end(), next.node().inputs.begin(), next.node().inputs.end());
    }
  }
  return floats;
}

}  // namespace tinforge
