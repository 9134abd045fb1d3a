#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/backend.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

struct Plan;
class OffloadedWeights;

/// How one layer runs.
struct Step {
  TacticConfig config;
  std::shared_ptr<const Tactic> tactic;  ///< Null for a host step.
  /// One for each input; empty but for constants. The operand's offset does not apply to a weight
  /// that the tactic has derived.
  struct Weight {
    std::shared_ptr<const void> memory;
    bool is_derived = false;
    /// In place of `memory`, its number among the plan's offloaded weights.
    std::optional<int> offload_index;
  };
  std::vector<Weight> weights;
  /// The plans of the layer's subgraphs.
  std::vector<std::shared_ptr<const Plan>> subplans;
  /// Made of the names of its source nodes. No other layer of the engine's profiles has it.
  std::string name;
};

/// A loaded Executable. It never changes, so any number of threads may run it, each with an
/// Executor.
struct Plan {
  std::shared_ptr<Backend> backend;
  /// Its constants have no values here: `steps` holds them.
  LayerGraph graph;
  /// One for each layer.
  std::vector<Step> steps;
  /// The sizes that it was tuned for.
  Sizes typical;
  /// The weights that are streamed, if any are.
  std::shared_ptr<const OffloadedWeights> offloaded;
  std::size_t streamed_bytes = 0;
  /// The device memory into which an Executor copies them: the most that one layer has.
  std::size_t staging_bytes = 0;

  bool has_host_steps() const;
};

/// The values of the plan's input symbols. `shapes` follows `graph.inputs`. Throws InputError,
/// naming the input, if they do not fit, and AssumptionFailed as check.hpp says.
Sizes bind_input_sizes(const Plan& plan, std::span<const Ints> shapes);

/// Gives a value to each symbol of `declared` that has none. Returns the first axis on which the
/// shapes then differ, if any. The ranks must be equal.
std::optional<int> bind_sizes(const Shape& declared, const Ints& actual, Sizes& sizes);
/// Throws InputError or AssumptionFailed unless the check holds.
void enforce(const Check& check, const LayerGraph& graph, const Sizes& sizes);

/// The bytes of activations that a run at these sizes needs, up to the first host step whose sizes
/// have no bound, or the first check that they fail, as guessed sizes may.
std::size_t activation_bytes(const Plan& plan, Sizes sizes);

}  // namespace tinforge

#pragma GCC visibility pop
