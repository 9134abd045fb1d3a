#include "compiler/compile.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "base/error.hpp"
#include "compiler/knobs.hpp"
#include "compiler/tuner.hpp"
#include "compiler/weights.hpp"
#include "passes/pipeline.hpp"

namespace tinforge {
namespace {

// For sizes that depend on data.
constexpr std::int64_t kGuessedSize = 16;
constexpr std::size_t kMostSourcesInName = 6;

std::string name_from_sources(const Layer& layer) {
  const Sources& sources = layer.sources;
  if (sources.empty()) return summary_of(layer);
  if (sources.size() <= kMostSourcesInName) return fmt::to_string(fmt::join(sources, " + "));
  return fmt::format("{} + ... + {}", sources.front(), sources.back());
}

class Compiler {
 public:
  Compiler(std::shared_ptr<Backend> backend, const CompileOptions& options, Sizes typical)
      : backend_(std::move(backend)), options_(options), typical_(std::move(typical)) {}

  std::shared_ptr<const Plan> run(LayerGraph graph, TuningCache& tuning_cache) {
    const std::shared_ptr<Plan> root = add_plan(std::move(graph));
    LayeredTuningCache used(&tuning_cache);
    choose_tactics(problems_, *backend_, options_, constant_bytes_, used);
    root->choices = used.entries();
    root->timed_layers = static_cast<int>(std::ranges::count_if(problems_, &Problem::was_timed));
    WeightStore own_store(backend_);
    WeightStore& store = options_.weights != nullptr ? *options_.weights : own_store;
    store.forget_unused();
    WeightLoader weights(backend_->info(), store, options_.controls.weight_budget, constant_bytes_);
    for (Draft& draft : drafts_) finish(draft, weights);
    return root;
  }

 private:
  struct Draft {
    std::shared_ptr<Plan> plan;
    /// -1 for a host step.
    std::vector<int> problem_of_layer;
  };

  // Subplans come before their parents in `drafts_`.
  std::shared_ptr<Plan> add_plan(LayerGraph graph) {
    Draft draft{std::make_shared<Plan>(Plan{backend_, std::move(graph), {}, typical_})};
    Plan& plan = *draft.plan;
    for (const Buffer& buffer : plan.graph.buffers) constant_bytes_ += buffer.value.bytes();
    const SymbolSet refused = refused_symbols(plan.graph);
    for (Layer& layer : plan.graph.layers) {
      Step& step = plan.steps.emplace_back();
      step.name = unique_name(layer);
      for (const auto& subgraph : std::exchange(layer.subgraphs, {})) {
        step.subplans.push_back(add_plan(*subgraph));
      }
      draft.problem_of_layer.push_back(
          layer.is_host_step() ? -1 : add_problem(plan.graph, layer, refused));
      if (options_.controls.replay && !layer.is_host_step()) {
        replay(step.name, problems_[draft.problem_of_layer.back()]);
      }
    }
    return drafts_.emplace_back(std::move(draft)).plan;
  }

  std::string unique_name(const Layer& layer) {
    const std::string stem = name_from_sources(layer);
    std::string name = stem;
    while (uses_of_name_[name]++ > 0) name = fmt::format("{} ({})", stem, uses_of_name_[stem]);
    return name + options_.name_suffix;
  }

  void replay(const std::string& name, Problem& problem) const {
    const TacticReplay& tactics = *options_.controls.replay;
    if (!tactics.contains(name)) {
      fail<InputError>("the replay has no tactic for the layer '{}'; is it of another build?",
                       name);
    }
    if (problem.replayed.value_or(tactics.at(name)) != tactics.at(name)) {
      fail<InputError>("the replay gives the layer '{}' another tactic than an equal one", name);
    }
    problem.replayed = tactics.at(name);
  }

  Sizes typical_of(const SymbolSet& symbols) const {
    Sizes sizes;
    for (const std::string& name : symbols) {
      sizes[name] = typical_.contains(name) ? typical_.at(name) : kGuessedSize;
    }
    return sizes;
  }

  SymbolSet refused_symbols(const LayerGraph& graph) const {
    SymbolSet refused;
    for (const Check& check : graph.checks) {
      SymbolSet symbols;
      collect_symbols({check.left, check.right}, symbols);
      if (!check.holds(typical_of(symbols))) refused.merge(symbols);
    }
    return refused;
  }

  int add_problem(const LayerGraph& graph, const Layer& layer, const SymbolSet& refused) {
    const auto [entry, is_new] =
        problem_by_text_.try_emplace(to_string(layer), static_cast<int>(problems_.size()));
    if (is_new) {
      SymbolSet symbols;
      collect_symbols(layer, symbols);
      for (const auto* operands : {&layer.inputs, &layer.outputs}) {
        for (const Operand& operand : *operands) {
          collect_symbols(graph.buffers[operand.buffer].type.shape, symbols);
        }
      }
      const bool is_valid =
          std::ranges::none_of(symbols, [&](const auto& name) { return refused.contains(name); });
      problems_.push_back({&graph, &layer, typical_of(symbols), is_valid});
    }
    return entry->second;
  }

  void finish(const Draft& draft, WeightLoader& weights) {
    Plan& plan = *draft.plan;
    weights.start(plan);
    for (int index = 0; index < std::ssize(plan.steps); ++index) {
      if (options_.progress) options_.progress("loading weights", index, std::ssize(plan.steps));
      if (const int problem = draft.problem_of_layer[index]; problem >= 0) {
        plan.steps[index].config = problems_[problem].config;
        plan.steps[index].tactic = problems_[problem].tactic;
      }
      weights.load(plan, index);
    }
  }

  std::shared_ptr<Backend> backend_;
  const CompileOptions& options_;
  Sizes typical_;
  std::vector<Draft> drafts_;
  std::vector<Problem> problems_;
  std::unordered_map<std::string, int> problem_by_text_;
  std::map<std::string, int> uses_of_name_;
  std::size_t constant_bytes_ = 0;
};

}  // namespace

std::shared_ptr<const Plan> compile(Graph graph, const std::shared_ptr<Backend>& backend,
                                    const CompileOptions& options, TuningCache& tuning_cache) {
  if (options.progress) options.progress("simplifying", 0, 1);
  Sizes typical = guess_input_sizes(graph, options.typical);
  PassOptions pass_options{backend->capabilities(), options.precision};
  apply_to_passes(options.knobs, pass_options);
  LayerGraph layers = to_layers(std::exchange(graph, {}), pass_options);
  return Compiler(backend, options, std::move(typical)).run(std::move(layers), tuning_cache);
}

}  // namespace tinforge
