// Only nesting, which is limited, recurses.
#include "frontend/onnx/import/model_index.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "frontend/onnx/edit/graph.hpp"
#include "frontend/onnx/lift_weights.hpp"

namespace tinforge::importer {
namespace {

constexpr std::int64_t kMaxNodes = 2'000'000;

using Producers = std::unordered_map<std::string_view, std::size_t>;

Producers producers_of(ModelIndex& index, const edit::Graph& graph) {
  Producers producers;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& name : graph.nodes[i].outputs) {
      if (name.empty() || producers.emplace(name, i).second) continue;
      fail<ModelError>("nodes '{}' and '{}' both write '{}'", graph.nodes[producers[name]].label(),
                       graph.nodes[i].label(), name);
    }
  }
  // A node that writes an input's name, and reads it too, would otherwise look like a cycle.
  for (const edit::Declaration& input : index.inputs(graph)) {
    if (!producers.contains(input.name)) continue;
    fail<ModelError>("node '{}' writes '{}', which is an input",
                     graph.nodes[producers[input.name]].label(), input.name);
  }
  return producers;
}

// Appends, after what they depend on, those of `roots` and their ancestors that are not there yet.
std::vector<std::size_t> depth_first(ModelIndex& index, const edit::Graph& graph,
                                     const Producers& producers,
                                     const std::vector<std::size_t>& roots) {
  enum class State : std::uint8_t { unseen, open, done };
  std::vector<State> states(graph.nodes.size(), State::unseen);
  std::vector<std::size_t> order;
  for (std::vector<std::size_t> stack(roots.rbegin(), roots.rend()); !stack.empty();) {
    const std::size_t node = stack.back();
    if (states[node] != State::unseen) {
      if (states[node] == State::open) order.push_back(node);
      states[node] = State::done;
      stack.pop_back();
      continue;
    }
    states[node] = State::open;
    for (const std::string_view name : index.names_read(graph.nodes[node])) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) continue;
      if (states[producer->second] == State::open) {
        fail<ModelError>("the graph has a cycle through node '{}' and its input '{}'",
                         graph.nodes[node].label(), name);
      }
      if (states[producer->second] == State::unseen) stack.push_back(producer->second);
    }
  }
  return order;
}

class SizeCounter {
 public:
  explicit SizeCounter(const ModelIndex& index) : index_(index) {}

  std::int64_t count(const edit::Graph& graph, int depth) {
    if (depth > kMaxNesting) refuse_nesting();
    std::int64_t total = 0;
    for (const edit::Node& node : graph.nodes) {
      total += 1 + count_callee(node, depth);
      for (const edit::Attribute& attribute : node.attributes) {
        for (const edit::Graph& inner : attribute.graphs) total += count(inner, depth + 1);
      }
      if (total > kMaxNodes) {
        fail<UnsupportedError>("the model has more than {} nodes, with its functions expanded",
                               kMaxNodes);
      }
    }
    return total;
  }

 private:
  std::int64_t count_callee(const edit::Node& node, int depth) {
    constexpr std::int64_t kBeingCounted = -1;
    const edit::Function* function = index_.callee(node);
    if (function == nullptr) return 0;
    const auto [size, is_new] = sizes_.emplace(function, kBeingCounted);
    if (is_new) size->second = count(function->body, depth + 1);
    if (size->second == kBeingCounted)
      fail<ModelError>("function '{}' calls itself", node.full_op());
    return size->second;
  }

  const ModelIndex& index_;
  std::map<const edit::Function*, std::int64_t> sizes_;
};

}  // namespace

std::optional<std::int64_t> version_of(const std::vector<edit::Opset>& opsets,
                                       std::string_view domain) {
  std::optional<std::int64_t> highest;
  // Where a domain is listed twice, ONNX binds nodes to the highest version.
  for (const auto& [listed, version] : opsets) {
    if (listed != domain && !(domain.empty() && listed == "ai.onnx")) continue;
    highest = std::max(highest.value_or(0), version);
  }
  return highest;
}

ModelIndex::ModelIndex(const edit::Model& model) : model_(model) {
  for (const edit::Function& function : model.functions) {
    functions_[{edit::full_name(function.domain, function.name), function.overload}] = &function;
  }
}

const edit::Function* ModelIndex::callee(const edit::Node& node) const {
  const auto found = functions_.find({node.full_op(), node.overload});
  return found == functions_.end() ? nullptr : found->second;
}

const ModelIndex::Definitions& ModelIndex::definitions_in(const edit::Graph& graph) {
  const auto [entry, is_new] = definitions_.try_emplace(&graph);
  if (!is_new) return entry->second;
  entry->second.inputs = edit::true_inputs(graph);
  for (const edit::Constant& one : graph.initializers) entry->second.initializers[one.name] = &one;
  return entry->second;
}

const Tensor& ModelIndex::decoded(const auto& part) {
  if (const auto known = tensors_.find(&part); known != tensors_.end()) return known->second;
  return tensors_.emplace(&part, edit::stored_form(part).value()).first->second;
}

const std::vector<edit::Declaration>& ModelIndex::inputs(const edit::Graph& graph) {
  return definitions_in(graph).inputs;
}

const Tensor* ModelIndex::initializer(const edit::Graph& graph, std::string_view name) {
  const auto& all = definitions_in(graph).initializers;
  const auto found = all.find(name);
  return found == all.end() ? nullptr : &decoded(*found->second);
}

const Tensor& ModelIndex::tensor(const edit::Attribute& attribute) { return decoded(attribute); }

const edit::Names& ModelIndex::names_read(const edit::Node& node) {
  const auto is_flat = [](const edit::Attribute& one) { return one.graphs.empty(); };
  if (std::ranges::all_of(node.attributes, is_flat)) return node.inputs;
  const auto [entry, is_new] = names_read_.try_emplace(&node);
  if (is_new) entry->second = edit::names_read(node);
  return entry->second;
}

std::vector<const edit::Node*> ModelIndex::schedule(const edit::Graph& graph) {
  const Producers producers = producers_of(*this, graph);
  std::vector<std::size_t> roots;
  for (const edit::Declaration& output : graph.outputs) {
    if (producers.contains(output.name)) roots.push_back(producers.at(output.name));
  }
  std::vector<std::size_t> needed = depth_first(*this, graph, producers, roots);
  std::ranges::sort(needed);
  std::vector<const edit::Node*> nodes;
  for (const std::size_t node : depth_first(*this, graph, producers, needed)) {
    nodes.push_back(&graph.nodes[node]);
  }
  return nodes;
}

std::int64_t ModelIndex::expanded_size() const { return SizeCounter(*this).count(model_.graph, 0); }

}  // namespace tinforge::importer
