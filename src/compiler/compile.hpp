#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "compiler/controls.hpp"
#include "passes/precision/policy.hpp"
#include "runtime/plan.hpp"
#include "runtime/weight_store.hpp"

namespace tinforge {

/// Told of each stage of a build, on the thread that called `compile`. It may throw to stop it.
using Progress = std::function<void(std::string_view stage, int done, int total)>;

struct CompileOptions {
  PrecisionPolicy precision;
  bool allows_tf32 = false;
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
  /// Shares weights with other plans, if it is set.
  WeightStore* weights = nullptr;
};

/// Simplifies and fuses the graph, chooses each layer's tactic, and puts the weights on the device.
/// Choices and kernels are taken from `tuning_cache` where it has them, and put there otherwise.
std::shared_ptr<const Plan> compile(Graph graph, const std::shared_ptr<Backend>& backend,
                                    const CompileOptions& options, TuningCache& tuning_cache);

/// Values for all the graph's input symbols, with those of `given`, that pass its checks if any
/// that it tries do. A symbol that only leads shapes, as a batch size does, is 1 by preference.
Sizes guess_input_sizes(const Graph& graph, const Sizes& given);

}  // namespace tinforge
