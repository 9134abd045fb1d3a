#pragma once

#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <vector>

#include "runtime/executable.hpp"
#include "runtime/plan.hpp"
#include "runtime/weight_store.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Told of each stage of a build, on the thread that started it. It may throw to stop it.
using Progress = std::function<void(std::string_view stage, int done, int total)>;

/// How much of a plan's weights stays on the device. The rest is copied there for each launch.
struct WeightBudget {
  double share = 1;
  std::uint64_t bytes = std::numeric_limits<std::uint64_t>::max();
};

/// One for each of an Executable's choices.
using Tactics = std::vector<std::shared_ptr<const Tactic>>;

/// Takes the kernels from `tuning_cache`, and times nothing. Gives nothing if the device no longer
/// has one of the tactics, as when a library is gone.
std::optional<Tactics> make_tactics(const Executable& executable, Backend& backend,
                                    TuningCache& tuning_cache);

struct LoadOptions {
  /// The bytes of the model's own weights, for constants that have only a recipe.
  std::span<const Tensor> weights;
  /// Shares weights with other plans, if it is set.
  WeightStore* store = nullptr;
  WeightBudget budget;
  Progress progress;
};

/// Packs the weights and puts them on the device, as far as the budget goes. The executable loses
/// each constant's value as it is used, so that two forms of all weights never coexist, and learns
/// which are prepacked, so serialise it afterwards.
std::shared_ptr<const Plan> load(Executable& executable, const Tactics& tactics,
                                 const std::shared_ptr<Backend>& backend,
                                 const LoadOptions& options = {});

}  // namespace tinforge

#pragma GCC visibility pop
