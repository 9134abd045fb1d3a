// Orders a graph's nodes and bounds a model's size. Only nesting, which is limited, recurses.
#include <algorithm>
#include <unordered_map>

#include "base/error.hpp"
#include "frontend/onnx/syntax.hpp"

namespace tinforge::syntax {
namespace {

constexpr std::int64_t kMaxNodes = 2'000'000;

using Producers = std::unordered_map<std::string_view, std::size_t>;

Producers producers_of(const Graph& graph) {
  Producers producers;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& name : graph.nodes[i].outputs) {
      if (name.empty() || producers.emplace(name, i).second) continue;
      fail<ModelError>("nodes '{}' and '{}' both write '{}'", graph.nodes[producers[name]].name,
                       graph.nodes[i].name, name);
    }
  }
  // A node that writes an input's name, and reads it too, would otherwise look like a cycle.
  for (const Declaration& input : graph.inputs) {
    if (!producers.contains(input.name)) continue;
    fail<ModelError>("node '{}' writes '{}', which is an input",
                     graph.nodes[producers[input.name]].name, input.name);
  }
  return producers;
}

// Appends, after what they depend on, those of `roots` and their ancestors that are not there yet.
std::vector<std::size_t> depth_first(const Graph& graph, const Producers& producers,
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
    for (const std::string_view name : names_read(graph.nodes[node])) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) continue;
      if (states[producer->second] == State::open) {
        fail<ModelError>("the graph has a cycle through node '{}' and its input '{}'",
                         graph.nodes[node].name, name);
      }
      if (states[producer->second] == State::unseen) stack.push_back(producer->second);
    }
  }
  return order;
}

class SizeCounter {
 public:
  explicit SizeCounter(const Model& model) : model_(model) {}

  std::int64_t count(const Graph& graph, int depth) {
    if (depth > kMaxNesting) refuse_nesting();
    std::int64_t total = 0;
    for (const Node& node : graph.nodes) {
      total += 1 + count_callee(node, depth);
      for (const Attribute& attribute : node.attributes) {
        if (attribute.graph() != nullptr) total += count(*attribute.graph(), depth + 1);
      }
      if (total > kMaxNodes) {
        fail<UnsupportedError>("the model has more than {} nodes, with its functions expanded",
                               kMaxNodes);
      }
    }
    return total;
  }

 private:
  std::int64_t count_callee(const Node& node, int depth) {
    constexpr std::int64_t kBeingCounted = -1;
    const auto function = model_.functions.find(node.callee);
    if (function == model_.functions.end()) return 0;
    const auto [size, is_new] = sizes_.emplace(node.callee, kBeingCounted);
    if (is_new) size->second = count(function->second.body, depth + 1);
    if (size->second == kBeingCounted) fail<ModelError>("function '{}' calls itself", node.op);
    return size->second;
  }

  const Model& model_;
  std::map<std::string, std::int64_t> sizes_;
};

}  // namespace

void refuse_nesting() {
  fail<UnsupportedError>("subgraphs and functions are nested more than {} deep", kMaxNesting);
}

std::vector<std::string_view> names_read(const Node& node) {
  std::vector<std::string_view> names(node.inputs.begin(), node.inputs.end());
  for (const Attribute& attribute : node.attributes) {
    if (const Graph* graph = attribute.graph()) {
      names.insert(names.end(), graph->outer_names.begin(), graph->outer_names.end());
    }
  }
  return names;
}

std::vector<const Node*> schedule(const Graph& graph) {
  const Producers producers = producers_of(graph);
  std::vector<std::size_t> roots;
  for (const Declaration& output : graph.outputs) {
    if (producers.contains(output.name)) roots.push_back(producers.at(output.name));
  }
  std::vector<std::size_t> needed = depth_first(graph, producers, roots);
  std::ranges::sort(needed);
  std::vector<const Node*> nodes;
  for (const std::size_t node : depth_first(graph, producers, needed)) {
    nodes.push_back(&graph.nodes[node]);
  }
  return nodes;
}

std::int64_t expanded_size(const Model& model) { return SizeCounter(model).count(model.graph, 0); }

}  // namespace tinforge::syntax
