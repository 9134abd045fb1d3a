#include "compiler/compile.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "base/error.hpp"
#include "compiler/knobs.hpp"
#include "compiler/tuner.hpp"
#include "compiler/weight_references.hpp"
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
  Compiler(const CompileOptions& options, Sizes typical)
      : options_(options),
        typical_(typical),
        executable_{.typical = std::move(typical),
                    .allows_tf32 = options.allows_tf32,
                    .optimization_level = options.optimization_level,
                    .runs_once = options.controls.runs_once} {}

  Compilation run(LayerGraph graph, Backend& backend, TuningCache& tuning_cache) {
    std::vector<Executable::Routine>& routines = executable_.routines;
    add_routine(std::move(graph));
    if (options_.weights) {
      executable_.can_be_stored = refer_to_weights(routines, *options_.weights);
    } else {
      drop_recipes(routines);
    }
    for (Executable::Routine& routine : routines) add_problems(routine);
    LayeredTuningCache used(&tuning_cache);
    choose_tactics(problems_, backend, options_, constant_bytes_, used);

    Compilation result{.choices = used.entries()};
    for (Problem& problem : problems_) {
      executable_.choices.push_back({std::move(problem.config), std::move(problem.typical)});
      result.tactics.push_back(std::move(problem.tactic));
      result.timed_layers += problem.was_timed ? 1 : 0;
    }
    result.executable = std::move(executable_);
    return result;
  }

 private:
  int add_routine(LayerGraph graph) {
    std::vector<Executable::Step> steps;
    for (Layer& layer : graph.layers) {
      Executable::Step step{.name = unique_name(layer)};
      step.prepacked.resize(layer.inputs.size());
      for (const auto& subgraph : std::exchange(layer.subgraphs, {}))
        step.callees.push_back(add_routine(*subgraph));
      steps.push_back(std::move(step));
    }
    executable_.routines.push_back({std::move(graph), std::move(steps)});
    return static_cast<int>(executable_.routines.size()) - 1;
  }

  void add_problems(Executable::Routine& routine) {
    const LayerGraph& graph = routine.graph;
    for (const Buffer& buffer : graph.buffers) constant_bytes_ += buffer.value.bytes();
    const auto bind = [&](const std::string& symbol, const Dim& most) {
      SymbolSet symbols;
      most.collect_symbols(symbols);
      typical_[symbol] = most.evaluate(typical_of(symbols));
    };
    if (graph.device_size) bind(graph.device_size->symbol, graph.device_size->most);
    for (const Layer& layer : graph.layers) {
      const auto* read = layer.as<op::ReadSizes>();
      for (std::size_t i = 0; read != nullptr && i < read->most.size(); ++i)
        bind(read->symbols[i], read->most[i]);
    }
    const SymbolSet refused = refused_symbols(graph);
    for (std::size_t i = 0; i < graph.layers.size(); ++i) {
      if (graph.layers[i].is_host_step()) continue;
      Executable::Step& step = routine.steps[i];
      step.choice = add_problem(graph, graph.layers[i], refused);
      if (options_.controls.replay) replay(step.name, problems_[step.choice]);
    }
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
      const auto given = typical_.find(name);
      sizes[name] = given != typical_.end() ? given->second : kGuessedSize;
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
    ++problems_[entry->second].layers;
    return entry->second;
  }

  const CompileOptions& options_;
  /// The inputs' symbols, and those that host steps bound.
  Sizes typical_;
  Executable executable_;
  std::vector<Problem> problems_;
  std::unordered_map<std::string, int> problem_by_text_;
  std::map<std::string, int> uses_of_name_;
  std::size_t constant_bytes_ = 0;
};

}  // namespace

Compilation compile(Graph graph, Backend& backend, const CompileOptions& options,
                    TuningCache& tuning_cache) {
  if (options.progress) options.progress("simplifying", 0, 1);
  Sizes typical = guess_input_sizes(graph, options.typical);
  PassOptions pass_options{.capabilities = backend.capabilities(),
                           .precision = options.precision,
                           .zeroes_padding = options.zeroes_padding,
                           .typical = typical};
  apply_to_passes(options.knobs, pass_options);
  LayerGraph layers = to_layers(std::exchange(graph, {}), pass_options);
  return Compiler(options, std::move(typical)).run(std::move(layers), backend, tuning_cache);
}

std::shared_ptr<const Plan> build_plan(Graph graph, const std::shared_ptr<Backend>& backend,
                                       const CompileOptions& options, TuningCache& tuning_cache) {
  Compilation compiled = compile(std::move(graph), *backend, options, tuning_cache);
  return load(compiled.executable, compiled.tactics, backend,
              {.budget = options.controls.weight_budget});
}

}  // namespace tinforge
