#include "tools/sharding/shard.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "collectives/collective.hpp"
#include "frontend/onnx/edit/extract.hpp"
#include "tools/sharding/attention.hpp"
#include "tools/sharding/flows.hpp"
#include "tools/sharding/shapes.hpp"

namespace tinforge {
namespace {

constexpr std::int64_t kFirstOpsetWithBroadcasting = 7;

std::int64_t opset_of(const edit::Model& model) {
  for (const auto& [domain, version] : model.opsets) {
    if (domain.empty() || domain == "ai.onnx") return version;
  }
  return 0;
}

// Also checks the groups and the reduction, as a build will.
int ranks_in(const ShardHints& hints) {
  try {
    return parse_collective({{"collective_operation", edit::Names{"reduce_scatter"}},
                             {"reduce_op", edit::Names{hints.scatter_op}},
                             {"group_size", Ints{hints.group_size}},
                             {"groups", Ints(hints.groups.begin(), hints.groups.end())}})
        .group_size;
  } catch (const ModelError& error) {
    fail<InputError>("the hints describe no valid collective: {}", error.what());
  }
}

class Sharder {
 public:
  Sharder(const edit::Model& model, const ShardHints& hints, const TensorFacts& facts)
      : graph_(model.graph),
        opset_(opset_of(model)),
        hints_(hints),
        facts_(facts),
        writer_(graph_, hints),
        parts_(graph_, facts, writer_, ranks_in(hints)) {}

  edit::Graph run(ShardReport& report) {
    match_layers();
    for (const ShardHints::Port& input : *hints_.inputs) scatter_input(input);
    for (std::size_t position = 0; position < graph_.nodes.size(); ++position) {
      const edit::Node& node = graph_.nodes[position];
      Flows flows = flows_of(node, facts_, opset_);
      const auto layer = layers_.find(position);
      if (layer != layers_.end()) steer_attention(layer->second, flows);
      if (add_shape_node(node, facts_, parts_, writer_) || add_split(node, flows)) continue;
      const auto is_split = [&](const std::string& name) { return parts_.find(name) != nullptr; };
      if (std::ranges::any_of(edit::names_read(node), is_split)) {
        report.unsplit_nodes.push_back(node.label());
      }
      parts_.add_whole(node);
    }
    for (const ShardHints::Port& output : hints_.outputs) check_output(output);
    for (const edit::Declaration& output : graph_.outputs) parts_.whole(output.name);
    edit::Graph sharded = graph_;
    std::erase_if(sharded.values, [&](const auto& one) { return parts_.find(one.name); });
    writer_.finish(sharded);
    return sharded;
  }

 private:
  struct Layer {
    AttentionLayer found;
    const ShardHints::Layer* hint = nullptr;
  };

  void match_layers() {
    for (const AttentionLayer& found : find_attention(graph_)) layers_[found.scores] = {found};
    for (const ShardHints::Layer& hint : hints_.layers) {
      edit::require_tensor(defined_, hint.queries);
      bool is_found = false;
      for (auto& [position, layer] : layers_) {
        if (layer.found.queries != hint.queries) continue;
        is_found = true;
        layer.hint = &hint;
        if (hint.gathers_keys) gathered_.insert({layer.found.keys, layer.found.values});
        if (hint.gathers_queries) gathered_.insert(hint.queries);
      }
      if (!is_found)
        fail<InputError>("'{}' is not the queries of an attention layer", hint.queries);
    }
  }

  void scatter_input(const ShardHints::Port& input) {
    const edit::Names inputs = edit::names_of(edit::true_inputs(graph_));
    if (std::ranges::count(inputs, input.name) == 0) {
      fail<InputError>("the hints split '{}', but the model's inputs are '{}'", input.name,
                       fmt::join(inputs, "', '"));
    }
    if (parts_.find(input.name) != nullptr)
      fail<InputError>("the hints list '{}' twice", input.name);
    const int rank = facts_.rank(input.name);
    if (input.axis < -rank || input.axis >= rank) {
      fail<InputError>("the hints split '{}' along axis {}, but it has {} axes", input.name,
                       input.axis, rank);
    }
    parts_.scatter(input.name, (input.axis + rank) % rank, hints_.scatter_op,
                   keeps_inputs() && !gathered_.contains(input.name));
  }

  bool keeps_inputs() const { return hints_.scatter_op == "max" || hints_.scatter_op == "min"; }

  void steer_attention(const Layer& layer, Flows& flows) {
    const AttentionLayer& found = layer.found;
    if (flows[0].size() < 2 || flows[1].size() < 2) return;
    const int rows = static_cast<int>(flows[0].size()) - 2;
    // Every query needs all keys. A matmul takes them transposed.
    const int keys = static_cast<int>(flows[1].size()) - (found.scores == found.result ? 2 : 1);
    flows[1][keys] = kMixes;
    if (layer.hint == nullptr) return;
    if (const Part* part = parts_.find(found.keys); part != nullptr && part->axis == keys) {
      if (!layer.hint->gathers_keys) {
        fail<UnsupportedError>(
            "without gather_kv, '{}' would meet only its own rank's keys; Tinforge has no ring or "
            "fused attention across ranks",
            found.queries);
      }
      correct("k_seq_len_idx", hints_.key_axis, found.keys);
      correct("v_seq_len_idx", hints_.value_axis, found.values);
    }
    if (layer.hint->gathers_queries) {
      flows[0][rows] = kMixes;
    } else if (parts_.find(found.queries) == nullptr && flows[0][rows] != kMixes &&
               facts_.shape(found.queries)[rows] != 1) {
      parts_.scatter(found.queries, rows, "max", true);
    }
  }

  void check_output(const ShardHints::Port& output) {
    if (std::ranges::count(graph_.outputs, output.name, &edit::Declaration::name) == 0) {
      fail<InputError>("the hints gather '{}', but the model's outputs are '{}'", output.name,
                       fmt::join(edit::names_of(graph_.outputs), "', '"));
    }
    correct(fmt::format("seq_len_idx of '{}'", output.name), output.axis, output.name);
  }

  void correct(const std::string& setting, int hinted, const std::string& tensor) {
    const Part* part = parts_.find(tensor);
    if (part == nullptr || part->axis == hinted || part->axis == hinted + facts_.rank(tensor))
      return;
    if (!corrected_.insert(setting).second) return;
    log(LogLevel::notice, "the {} is {}, but '{}' is split along axis {}, so that is gathered",
        setting, hinted, tensor, part->axis);
  }

  bool add_split(const edit::Node& node, const Flows& flows) {
    std::optional<Part> lead;
    const bool multiplies = node.is("MatMul") || node.is("Gemm") || node.is("Attention");
    for (std::size_t i = 0; i < flows.size(); ++i) {
      const Part* part = parts_.find(node.inputs[i]);
      if (part == nullptr || flows[i][part->axis] == kMixes) continue;
      if (lead && (multiplies || part->matmuls <= lead->matmuls)) continue;
      lead = *part;
      lead->axis = flows[i][part->axis];
      // A broadcast may have found a simpler way to write the length.
      if (facts_.shape(node.inputs[i])[part->axis] == part->length) {
        lead->length = facts_.shape(node.outputs[0])[lead->axis];
      }
    }
    if (!lead) return false;
    edit::Node rewritten = node;
    for (std::size_t i = 0; i < flows.size(); ++i) {
      const std::optional<std::string> operand = operand_for(node.inputs[i], flows[i], *lead);
      if (!operand) return false;
      rewritten.inputs[i] = *operand;
    }
    if (multiplies) ++lead->matmuls;
    parts_.add_split(node, std::move(rewritten), *lead);
    return true;
  }

  // The form of a tensor that goes with the result's part.
  std::optional<std::string> operand_for(const std::string& tensor, const Axes& flow,
                                         const Part& result) {
    const int axis = static_cast<int>(std::ranges::find(flow, result.axis) - flow.begin());
    if (axis == std::ssize(flow) || facts_.shape(tensor)[axis] == 1) return parts_.whole(tensor);
    if (result.outer == 1) return parts_.cut(tensor, axis).name;
    const Part* part = parts_.find(tensor);
    if (part != nullptr && part->axis == axis && part->outer == result.outer) return part->name;
    return std::nullopt;
  }

  const edit::Graph& graph_;
  edit::NameSet defined_ = edit::names_defined(graph_);
  std::int64_t opset_;
  const ShardHints& hints_;
  const TensorFacts& facts_;
  ShardWriter writer_;
  Parts parts_;
  /// By the position of the node that reads the queries.
  std::map<std::size_t, Layer> layers_;
  edit::NameSet gathered_;
  edit::NameSet corrected_;
};

// The split is right only for the ranks that it was made for, so the model comes to declare them.
void declare_ranks(edit::Graph& graph, const ShardHints& hints) {
  int least = 2;
  std::map<std::string, int> hinted;
  for (const ShardHints::Port& input : hints.inputs.value_or(std::vector<ShardHints::Port>())) {
    least = std::max(least, input.axis + 2);
    if (input.rank) hinted[input.name] = *input.rank;
  }
  const edit::Names inputs = edit::names_of(edit::true_inputs(graph));
  for (edit::Declaration& input : graph.inputs) {
    if (input.type.shape || std::ranges::count(inputs, input.name) == 0) continue;
    const auto [rank, is_guess] = hinted.try_emplace(input.name, hints.key_rank.value_or(least));
    input.type.shape = edit::Dimensions(rank->second, -1);
    if (!is_guess) continue;
    log(LogLevel::warning,
        "input '{}' declares no shape, so it is given {} axes; the hints can set its rank",
        input.name, rank->second);
  }
}

TensorFacts facts_for(const edit::Model& model, const edit::Names& plugins) {
  try {
    return {model, {}, plugins};
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>("the sequence cannot be followed through the model: {}", error.what());
  }
}

void refuse_unfit(edit::Model& model) {
  edit::for_each_graph(model.graph, [](const edit::Graph& graph) {
    if (std::ranges::count(graph.nodes, kCollectiveOp, &edit::Node::op) > 0) {
      fail<InputError>("the model is sharded already");
    }
  });
  if (opset_of(model) < kFirstOpsetWithBroadcasting) {
    fail<UnsupportedError>("only models from opset {} can be sharded", kFirstOpsetWithBroadcasting);
  }
}

void warn_of_duties(const ShardHints& hints) {
  if (hints.inputs->empty()) {
    log(LogLevel::notice,
        "the hints split no input, so the work is split at the queries; each "
        "rank still takes the whole inputs");
  } else if (hints.scatter_op != "max" && hints.scatter_op != "min") {
    log(LogLevel::warning,
        "the model will see the {} of all ranks' inputs, not what each is given; only max and min "
        "leave equal inputs exactly as they are",
        hints.scatter_op);
  }
}

}  // namespace

ShardReport shard_model(edit::Model& model, ShardHints hints, const edit::Names& plugins) {
  refuse_unfit(model);
  edit::sort_nodes(model.graph);
  edit::remove_unused(model.graph);
  declare_ranks(model.graph, hints);
  if (!hints.inputs) {
    const ShardHints found = suggest_hints(model, {}, plugins);
    hints.inputs = found.inputs;
    hints.key_axis = found.key_axis;
    hints.value_axis = found.value_axis;
  }
  const TensorFacts facts = facts_for(model, plugins);
  if (facts.draws_random_numbers()) {
    fail<UnsupportedError>("the model draws random numbers, which would differ between ranks");
  }
  ShardReport report;
  model.graph = Sharder(model, hints, facts).run(report);
  for (const edit::Node& node : model.graph.nodes) {
    if (!node.is(kCollectiveOp)) continue;
    ++(node.find("collective_operation")->strings[0] == "all_gather" ? report.gathers
                                                                     : report.scatters);
  }
  if (report.scatters == 0) {
    fail<InputError>(
        "nothing can be split: {}",
        report.unsplit_nodes.empty()
            ? "the hints name no input or attention layer that can"
            : fmt::format("node '{}' needs the whole sequence", report.unsplit_nodes[0]));
  }
  warn_of_duties(hints);
  return report;
}

}  // namespace tinforge
