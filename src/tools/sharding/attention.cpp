#include "tools/sharding/attention.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "frontend/onnx/edit/graph.hpp"

namespace tinforge {
namespace {

constexpr int kLongestChain = 12;
constexpr auto kOpsBetween = std::to_array<std::string_view>(
    {"Add", "Cast", "CastLike", "Clip", "DequantizeLinear", "Div", "Dropout", "Identity", "Max",
     "Min", "Mul", "QuantizeLinear", "Reshape", "Sub", "Tanh", "Where"});

using Positions = std::vector<std::size_t>;

class Finder {
 public:
  explicit Finder(const edit::Graph& graph)
      : nodes_(graph.nodes),
        producers_(edit::producers_in(graph)),
        constants_(edit::constant_names(graph)) {
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      const edit::Node& node = nodes_[i];
      for (const std::string& name : node.inputs) {
        if (!node.is("MatMul") || name == node.inputs[0]) readers_[name].push_back(i);
      }
    }
  }

  std::optional<AttentionLayer> layer_at(std::size_t position) const {
    const edit::Node& node = nodes_[position];
    if (node.is("Attention") && node.inputs.size() >= 3) {
      return AttentionLayer{position, position, node.inputs[0], node.inputs[1], node.inputs[2]};
    }
    if (!node.is("Softmax")) return std::nullopt;
    const auto scores = nearest_product(position, &Finder::before);
    const auto result = nearest_product(position, &Finder::after);
    if (!scores || !result) return std::nullopt;
    const edit::Names& operands = nodes_[*scores].inputs;
    // That would be a classifier, or a router of experts.
    if (constants_.contains(operands[1])) return std::nullopt;
    return AttentionLayer{*scores, *result, operands[0], operands[1], nodes_[*result].inputs[1]};
  }

 private:
  Positions before(const edit::Node& node) const {
    Positions found;
    for (const std::string& name : node.inputs) {
      if (producers_.contains(name)) found.push_back(producers_.at(name));
    }
    return found;
  }

  Positions after(const edit::Node& node) const {
    if (node.outputs.empty() || !readers_.contains(node.outputs[0])) return {};
    return readers_.at(node.outputs[0]);
  }

  std::optional<std::size_t> nearest_product(std::size_t start,
                                             Positions (Finder::*neighbours)(const edit::Node&)
                                                 const) const {
    std::set<std::size_t> seen;
    Positions front{start};
    for (int depth = 0; depth < kLongestChain; ++depth) {
      for (const std::size_t position : std::exchange(front, {})) {
        for (const std::size_t next : (this->*neighbours)(nodes_[position])) {
          const edit::Node& node = nodes_[next];
          if (node.is("MatMul") && node.inputs.size() == 2) return next;
          const bool is_between =
              node.is_standard() && std::ranges::count(kOpsBetween, node.op) > 0;
          if (is_between && seen.insert(next).second) front.push_back(next);
        }
      }
    }
    return std::nullopt;
  }

  const std::vector<edit::Node>& nodes_;
  std::unordered_map<std::string, std::size_t> producers_;
  std::unordered_map<std::string, Positions> readers_;
  edit::NameSet constants_;
};

}  // namespace

std::vector<AttentionLayer> find_attention(const edit::Graph& graph) {
  const Finder finder(graph);
  std::vector<AttentionLayer> layers;
  for (std::size_t position = 0; position < graph.nodes.size(); ++position) {
    if (const auto layer = finder.layer_at(position)) layers.push_back(*layer);
  }
  return layers;
}

}  // namespace tinforge
