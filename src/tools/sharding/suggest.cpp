// Finds what a hints file lists.
#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "frontend/onnx/edit/graph.hpp"
#include "tools/sharding/attention.hpp"
#include "tools/sharding/facts.hpp"
#include "tools/sharding/shard.hpp"

namespace tinforge {
namespace {

TensorFacts facts_if_any(const edit::Model& model, const std::optional<int>& input_rank,
                         const edit::Names& plugins) {
  std::map<std::string, int> ranks;
  for (const edit::Declaration& input : model.graph.inputs) {
    if (input_rank) ranks[input.name] = *input_rank;
  }
  try {
    return {model, ranks, plugins};
  } catch (const ModelError& error) {
    log(LogLevel::warning, "the axes of the sequence were not looked for: {}", error.what());
    return {};
  }
}

class Suggester {
 public:
  Suggester(const edit::Model& model, const HintOptions& options, const edit::Names& plugins)
      : graph_(model.graph),
        options_(options),
        layers_(find_attention(graph_)),
        facts_(facts_if_any(model, options.input_rank, plugins)) {}

  ShardHints run() {
    ShardHints hints = options_.hints;
    edit::NameSet listed;
    for (const AttentionLayer& layer : layers_) {
      if (listed.insert(layer.queries).second) {
        hints.layers.push_back({layer.queries, options_.gathers_keys});
      }
      note_rows(layer.queries);
      note_rows(layer.values);
    }
    describe_keys(hints);
    hints.inputs.emplace();
    if (!options_.lists_ports) return hints;
    const edit::NameSet before = upstream();
    for (const edit::Declaration& input : edit::true_inputs(graph_)) {
      if (!before.contains(input.name)) continue;
      const auto port = port_of(input, options_.input_axis, options_.input_rank);
      if (port) hints.inputs->push_back(*port);
    }
    const edit::NameSet after = downstream();
    for (const edit::Declaration& output : graph_.outputs) {
      if (!after.contains(output.name)) continue;
      const auto port = port_of(output, options_.output_axis, options_.output_rank);
      if (port) hints.outputs.push_back(*port);
    }
    return hints;
  }

 private:
  bool has_matrices(const std::string& tensor) const {
    return facts_.has(tensor) && facts_.rank(tensor) >= 2;
  }

  void note_rows(const std::string& tensor) {
    if (!has_matrices(tensor)) return;
    const int axis = sequence_axes_[tensor] = facts_.rank(tensor) - 2;
    const Dim& length = facts_.shape(tensor)[axis];
    if (length != 1 && std::ranges::count(lengths_, length) == 0) lengths_.push_back(length);
  }

  void describe_keys(ShardHints& hints) {
    hints.key_rank = options_.key_rank;
    for (const AttentionLayer& layer : layers_) {
      if (!has_matrices(layer.keys) || !has_matrices(layer.values)) continue;
      hints.key_rank = facts_.rank(layer.keys);
      hints.key_axis = *hints.key_rank - (layer.scores == layer.result ? 2 : 1);
      hints.value_axis = facts_.rank(layer.values) - 2;
      sequence_axes_.emplace(layer.keys, hints.key_axis);
    }
    hints.key_axis = options_.key_axis.value_or(hints.key_axis);
    hints.value_axis = options_.value_axis.value_or(hints.value_axis);
  }

  edit::NameSet upstream() const {
    std::vector<bool> is_needed(graph_.nodes.size());
    for (const AttentionLayer& layer : layers_) is_needed[layer.result] = true;
    edit::NameSet names;
    for (std::size_t i = graph_.nodes.size(); i-- > 0;) {
      const edit::Node& node = graph_.nodes[i];
      const auto is_read = [&](const std::string& name) { return names.contains(name); };
      if (!is_needed[i] && std::ranges::none_of(node.outputs, is_read)) continue;
      for (const std::string& name : edit::names_read(node)) names.insert(name);
    }
    return names;
  }

  edit::NameSet downstream() const {
    edit::NameSet names;
    for (const AttentionLayer& layer : layers_) {
      names.insert(graph_.nodes[layer.result].outputs.begin(),
                   graph_.nodes[layer.result].outputs.end());
    }
    const auto is_reached = [&](const std::string& name) { return names.contains(name); };
    for (const edit::Node& node : graph_.nodes) {
      if (std::ranges::none_of(edit::names_read(node), is_reached)) continue;
      names.insert(node.outputs.begin(), node.outputs.end());
    }
    return names;
  }

  // Of several axes with a sequence's length, the rows of a matrix are the likeliest.
  std::optional<int> axis_by_length(const std::string& tensor) const {
    if (sequence_axes_.contains(tensor)) return sequence_axes_.at(tensor);
    const Shape& shape = facts_.shape(tensor);
    const int rank = facts_.rank(tensor);
    Axes candidates = rank >= 2 ? Axes{rank - 2} : Axes();
    for (int axis = rank; axis-- > 0;) candidates.push_back(axis);
    for (const int axis : candidates) {
      if (std::ranges::count(lengths_, shape[axis]) > 0) return axis;
    }
    return std::nullopt;
  }

  // Nothing for a tensor that is known to have no sequence.
  std::optional<ShardHints::Port> port_of(const edit::Declaration& declared,
                                          std::optional<int> axis, std::optional<int> rank) const {
    const std::string& name = declared.name;
    if (const auto& shape = declared.type.shape) {
      rank = static_cast<int>(shape->size());
      const auto named = std::ranges::find_if(*shape, [](const Dimension& size) {
        return size.name == "seq_len" || size.name == "sequence_length";
      });
      if (named != shape->end()) axis = static_cast<int>(named - shape->begin());
    }
    if (facts_.has(name)) {
      rank = facts_.rank(name);
      if (!axis) axis = axis_by_length(name);
      if (!axis || *axis >= *rank) return std::nullopt;
    }
    return ShardHints::Port{name, axis.value_or(0), rank};
  }

  const edit::Graph& graph_;
  const HintOptions& options_;
  std::vector<AttentionLayer> layers_;
  TensorFacts facts_;
  Shape lengths_;
  std::map<std::string, int> sequence_axes_;
};

}  // namespace

ShardHints suggest_hints(edit::Model model, const HintOptions& options,
                         const edit::Names& plugins) {
  edit::sort_nodes(model.graph);
  edit::remove_unused(model.graph);
  return Suggester(model, options, plugins).run();
}

}  // namespace tinforge
