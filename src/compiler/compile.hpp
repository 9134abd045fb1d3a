#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "compiler/controls.hpp"
#include "passes/precision/policy.hpp"
#include "runtime/load.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

struct CompileOptions {
  PrecisionPolicy precision;
  bool allows_tf32 = false;
  bool zeroes_padding = false;
  /// 0 times nothing, and 5 tries the most candidates.
  int optimization_level = 3;
  /// The sizes to tune for. Symbols that it lacks are guessed. The plan runs at any sizes.
  Sizes typical;
  Progress progress;
  /// Tactics that need more scratch memory than this at the typical sizes are passed over.
  std::optional<std::uint64_t> workspace_limit;
  std::map<std::string, std::string> knobs;
  CompileControls controls;
  /// Ends each layer's name.
  std::string name_suffix;
  /// The weights of the engine's other plans, if any, whose packings tactics may have to share.
  const WeightStore* store = nullptr;
  /// The bytes of the model's own weights. With them, the Executable is made ready to be stored.
  std::optional<std::span<const Tensor>> weights;
};

struct Compilation {
  Executable executable;
  /// The tuner's winners, which need not be made again.
  Tactics tactics;
  /// The tactic choices and kernels in use. With them in its TuningCache, `compile` gives the same
  /// again, and neither times nor compiles anything.
  TuningEntries choices;
  /// How many distinct layers were timed.
  int timed_layers = 0;
};

/// Simplifies and fuses the graph, and chooses each layer's tactic. Choices and kernels are taken
/// from `tuning_cache` where it has them, and put there otherwise.
Compilation compile(Graph graph, Backend& backend, const CompileOptions& options,
                    TuningCache& tuning_cache);

/// Compiles and loads a graph that belongs to no engine.
std::shared_ptr<const Plan> build_plan(Graph graph, const std::shared_ptr<Backend>& backend,
                                       const CompileOptions& options, TuningCache& tuning_cache);

/// Values for all the graph's input symbols, with those of `given`, that pass its checks if any
/// that it tries do. A symbol that only leads shapes, as a batch size does, is 1 by preference.
Sizes guess_input_sizes(const Graph& graph, const Sizes& given);

}  // namespace tinforge

#pragma GCC visibility pop
