#include "tools/debug/reduce.hpp"

#include <algorithm>
#include <ranges>

#include "base/error.hpp"
#include "base/log.hpp"
#include "frontend/onnx/edit/constants.hpp"
#include "frontend/onnx/edit/extract.hpp"
#include "frontend/onnx/edit/fold.hpp"
#include "frontend/onnx/edit/standard.hpp"
#include "tools/surgery/sampler.hpp"

namespace tinforge {
namespace {

using edit::Names;
using edit::NameSet;
using Positions = std::vector<std::size_t>;

// The tensors of one run of the whole model, which is made only if a cut needs it.
class ReferenceRun {
 public:
  ReferenceRun(edit::Model model, const SessionOptions& data)
      : model_(std::move(model)), data_(data) {}

  const TensorMap& values() {
    if (values_) return *values_;
    values_ = sample_inputs(model_, data_);
    try {
      values_ = sample_tensors(model_, reachable_tensors(), *values_);
    } catch (const Error& error) {
      log(LogLevel::warning, "the model does not run, so cut branches become inputs: {}",
          error.what());
    }
    return *values_;
  }

 private:
  // Nothing can compute what follows an unknown op.
  Names reachable_tensors() const {
    NameSet lost;
    for (const edit::Node& node : model_.graph.nodes) {
      const bool is_unknown = !edit::is_defined(model_, node) && node.domain != "com.microsoft";
      if (is_unknown || std::ranges::any_of(edit::names_read(node), [&](const auto& name) {
            return lost.contains(name);
          })) {
        lost.insert(node.outputs.begin(), node.outputs.end());
      }
    }
    Names names = edit::computed_tensors(model_.graph);
    std::erase_if(names, [&](const std::string& name) { return lost.contains(name); });
    return names;
  }

  edit::Model model_;
  const SessionOptions& data_;
  std::optional<TensorMap> values_;
};

// The positions of the nodes that depend on an input. The others stay with whatever reads them.
Positions live_nodes(const edit::Graph& graph) {
  const NameSet constants = edit::constant_names(graph);
  Positions nodes;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    const Names& results = graph.nodes[i].outputs;
    if (!results.empty() && !constants.contains(results[0])) nodes.push_back(i);
  }
  return nodes;
}

// The other nodes that compute something.
Positions constant_nodes(const edit::Graph& graph) {
  const Positions live = live_nodes(graph);
  Positions nodes;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    if (!graph.nodes[i].is("Constant") && !std::ranges::binary_search(live, i)) nodes.push_back(i);
  }
  return nodes;
}

// The tensors that depend on the inputs' values, and not only on their shapes.
NameSet data_tensors(const edit::Graph& graph) {
  NameSet names;
  for (const edit::Declaration& input : edit::true_inputs(graph)) names.insert(input.name);
  for (const edit::Node& node : graph.nodes) {
    if (node.is("Shape") || node.is("Size")) continue;
    if (std::ranges::any_of(edit::names_read(node),
                            [&](const auto& name) { return names.contains(name); })) {
      names.insert(node.outputs.begin(), node.outputs.end());
    }
  }
  return names;
}

class Reducer {
 public:
  Reducer(const edit::Model& model, const ReduceOptions& options, Rounds& rounds)
      : model_(model),
        options_(options),
        rounds_(rounds),
        reference_(model, options.data),
        bad_(model.graph) {
    for (const std::string& name : edit::computed_tensors(model.graph)) tensors_.insert(name);
    for (const edit::Declaration& input : edit::true_inputs(model.graph)) {
      model_inputs_.insert(input.name);
      tensors_.insert(input.name);
      for (const Dimension& size : input.type.shape.value_or(edit::Dimensions())) {
        if (!size.name.empty()) input_symbols_.insert(size.name);
      }
    }
  }

  ReducedModel run() {
    if (options_.reduces_outputs) {
      search("_outputs", live_nodes(bad_), std::bind_front(&Reducer::keep_first, this));
      try_last_node_alone();
    }
    if (options_.reduces_inputs) {
      search("_inputs", live_nodes(bad_), std::bind_front(&Reducer::keep_last, this));
      try_without_constant_nodes();
    }
    reduce_constant_part();
    if (!has_failed_) has_failed_ = !play("_whole", bad_);
    ReducedModel reduction{edit::with_graph(model_, bad_), has_failed_};
    if (nearest_good_) reduction.good = edit::with_graph(model_, *nearest_good_);
    return reduction;
  }

 private:
  using Cutter = std::function<std::optional<edit::Graph>(
      const edit::Graph& graph, const Positions& nodes, std::size_t kept)>;

  bool play(const std::string& stage, const edit::Graph& graph) {
    const auto write = [&](const std::string& path) {
      return save_onnx(edit::to_onnx(edit::with_graph(model_, graph)), path, options_.saving);
    };
    return rounds_.play({stage,
                         fmt::format("{} node(s)", graph.nodes.size()),
                         {{"num_nodes", std::ssize(graph.nodes)}},
                         write});
  }

  bool is_bad(const std::string& stage, const edit::Graph& graph) {
    if (play(stage, graph)) {
      const bool is_nearer =
          !nearest_good_ || is_stale_ || graph.nodes.size() > nearest_good_->nodes.size();
      if (is_nearer) nearest_good_ = graph;
      is_stale_ = false;
      return false;
    }
    has_failed_ = true;
    if (graph.nodes.size() <= bad_.nodes.size()) bad_ = graph;
    is_stale_ = nearest_good_ && nearest_good_->nodes.size() >= bad_.nodes.size();
    return true;
  }

  // A cut may be impossible, as through a sequence; then the next one that keeps more is taken.
  void search(const std::string& stage, const Positions& nodes, const Cutter& cut) {
    const edit::Graph whole = bad_;
    const std::size_t count = nodes.size();
    if (count == 0) return;
    if (options_.is_linear) {
      for (std::size_t kept = count - 1; kept > 0; --kept) {
        if (const std::optional<edit::Graph> part = cut(whole, nodes, kept)) is_bad(stage, *part);
      }
      return;
    }
    bisect(1, count, [&](std::size_t kept) {
      for (; kept < count; ++kept) {
        if (const std::optional<edit::Graph> part = cut(whole, nodes, kept))
          return is_bad(stage, *part);
      }
      return true;
    });
  }

  std::optional<edit::Graph> with_outputs(edit::Graph graph, const Names& names) {
    if (names.empty()) return std::nullopt;
    const edit::Declarations known(graph);
    std::vector<edit::Declaration> outputs;
    for (const std::string& name : names) {
      if (!tensors_.contains(name)) return std::nullopt;
      outputs.push_back(known[name]);
      const bool is_open = options_.always_runs || outputs.back().type.code == edit::kUnknown;
      if (is_open && reference_.values().contains(name)) {
        outputs.back().type = edit::type_of(reference_.values().at(name));
      }
    }
    edit::extract(graph, {}, outputs);
    return graph;
  }

  // All that the kept nodes give to the others becomes an output, so a fault on any branch shows.
  std::optional<edit::Graph> keep_first(const edit::Graph& graph, const Positions& live,
                                        std::size_t kept) {
    NameSet wanted;
    for (const std::string& name : edit::names_of(graph.outputs)) wanted.insert(name);
    for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
      if (std::ranges::binary_search(std::span(live).first(kept), i)) continue;
      for (const std::string& name : edit::names_read(graph.nodes[i])) wanted.insert(name);
    }
    Names outputs;
    for (std::size_t i = 0; i < kept; ++i) {
      std::ranges::copy_if(graph.nodes[live[i]].outputs, std::back_inserter(outputs),
                           [&](const std::string& name) { return wanted.contains(name); });
    }
    return with_outputs(graph, outputs);
  }

  void try_last_node_alone() {
    const Positions live = live_nodes(bad_);
    if (live.empty()) return;
    Names outputs = bad_.nodes[live.back()].outputs;
    std::erase(outputs, "");
    const std::optional<edit::Graph> part = with_outputs(bad_, outputs);
    if (part && part->nodes.size() < bad_.nodes.size()) is_bad("_outputs", *part);
  }

  // A node with constants alone would be folded, and its fault with it, so each keeps a live
  // operand. Other integers are frozen, since made-up indices and sizes would fail for reasons of
  // their own.
  NameSet choose_inputs(const edit::Graph& graph, std::span<const std::size_t> nodes,
                        const NameSet& crossing) const {
    const NameSet data = data_tensors(graph);
    const edit::Declarations known(graph);
    NameSet live;
    for (const std::size_t i : nodes) {
      const Names reads = edit::names_read(graph.nodes[i]);
      bool is_live =
          std::ranges::any_of(reads, [&](const auto& name) { return live.contains(name); });
      for (const std::string& name : reads) {
        if (!crossing.contains(name) || !data.contains(name)) continue;
        const bool is_real =
            is_float(edit::data_type_of(known[name].type.code).value_or(DataType::float32));
        const bool is_safe = is_real || model_inputs_.contains(name);
        if (is_live && !(is_safe && i == nodes[0])) continue;
        live.insert(name);
        is_live = true;
      }
      if (is_live) live.insert(graph.nodes[i].outputs.begin(), graph.nodes[i].outputs.end());
    }
    return live;
  }

  // The check can give a size that the model's own inputs name, but would have to guess any other.
  bool has_known_sizes(const edit::Type& type) const {
    return type.shape && std::ranges::all_of(*type.shape, [&](const Dimension& size) {
             return size.size >= 0 || input_symbols_.contains(size.name);
           });
  }

  std::optional<edit::Graph> keep_last(const edit::Graph& graph, const Positions& live,
                                       std::size_t kept) {
    const std::span nodes = std::span(live).last(kept);
    edit::Graph part = edit::subgraph_of(graph, {nodes.begin(), nodes.end()});
    if (!options_.reduces_outputs && part.outputs.size() < graph.outputs.size())
      return std::nullopt;
    const Names names = edit::names_of(edit::true_inputs(part));
    const NameSet chosen = choose_inputs(graph, nodes, {names.begin(), names.end()});
    const bool needs_run =
        options_.always_runs ||
        std::ranges::any_of(edit::true_inputs(part), [&](const edit::Declaration& input) {
          return !chosen.contains(input.name) || !has_known_sizes(input.type);
        });
    if (std::ranges::any_of(names, [&](const auto& name) { return !tensors_.contains(name); }))
      return std::nullopt;
    if (needs_run) {
      TensorMap frozen = reference_.values();
      edit::declare_like(part, frozen);
      std::erase_if(frozen, [&](const auto& entry) { return chosen.contains(entry.first); });
      const std::size_t before = part.inputs.size();
      edit::freeze_inputs(part, frozen);
      if (part.inputs.size() < before) mention_frozen_branch();
    }
    for (const edit::Declaration& input : edit::true_inputs(part)) {
      if (input.type.code == edit::kUnknown || !input.type.shape) return std::nullopt;
    }
    return part;
  }

  void try_without_constant_nodes() {
    edit::Graph lifted = bad_;
    edit::lift_constant_nodes(lifted);
    if (lifted.nodes.size() < bad_.nodes.size()) is_bad("_inputs", lifted);
  }

  void mention_frozen_branch() {
    if (!options_.data.generates() || std::exchange(has_mentioned_branch_, true)) return;
    log(LogLevel::warning,
        "a branch that is cut becomes a constant from generated inputs; if the check has inputs of "
        "its own, give them to this command too, before --check");
  }

  // All but the last `kept` of the nodes give way to their results.
  std::optional<edit::Graph> freeze_first(edit::Graph graph, const Positions& nodes,
                                          std::size_t kept) {
    for (const std::size_t i : std::span(nodes).first(nodes.size() - kept) | std::views::reverse) {
      for (const std::string& name : graph.nodes[i].outputs) {
        if (name.empty()) continue;
        if (!reference_.values().contains(name)) return std::nullopt;
        graph.initializers.push_back(edit::make_constant(name, reference_.values().at(name)));
      }
      graph.nodes.erase(graph.nodes.begin() + i);
    }
    edit::remove_unused(graph);
    return graph;
  }

  // The nodes that depend on no input come last, as a fault is seldom among them.
  void reduce_constant_part() {
    const Positions nodes = constant_nodes(bad_);
    if (nodes.empty()) return;
    if (!live_nodes(bad_).empty()) {
      const auto rest = options_.reduces_inputs ? freeze_first(bad_, nodes, 0) : std::nullopt;
      if (rest && is_bad("_constants", *rest)) return;
      const auto alone =
          options_.reduces_outputs ? keep_first(bad_, nodes, nodes.size()) : std::nullopt;
      if (alone) is_bad("_constants", *alone);
    }
    if (options_.reduces_outputs && live_nodes(bad_).empty())
      search("_constants", constant_nodes(bad_), std::bind_front(&Reducer::keep_first, this));
    if (!options_.reduces_inputs) return;
    search("_constants", constant_nodes(bad_), std::bind_front(&Reducer::freeze_first, this));
    try_without_constant_nodes();
  }

  const edit::Model& model_;
  const ReduceOptions& options_;
  Rounds& rounds_;
  ReferenceRun reference_;
  NameSet tensors_;  ///< Those that can be inputs and outputs.
  NameSet model_inputs_;
  NameSet input_symbols_;
  edit::Graph bad_;
  bool has_failed_ = false;
  bool has_mentioned_branch_ = false;
  std::optional<edit::Graph> nearest_good_;
  bool is_stale_ = false;  ///< Whether that is no smaller than the bad model any more.
};

}  // namespace

ReducedModel reduce_model(edit::Model model, const ReduceOptions& options, Rounds& rounds) {
  edit::sort_nodes(model.graph);
  edit::remove_unused(model.graph);
  return Reducer(model, options, rounds).run();
}

}  // namespace tinforge
