#pragma once

#include <memory>
#include <string>
#include <vector>

#include "compiler/compile.hpp"

namespace tinforge {

/// One distinct layer, and in the end the way to run it.
struct Problem {
  const LayerGraph* graph;
  const Layer* layer;
  /// Values for the layer's symbols.
  Sizes typical;
  /// Unset where the typical sizes are a guess that the graph's checks refuse.
  bool has_valid_sizes = true;
  /// The id of the tactic that a replay demands.
  std::optional<std::uint64_t> replayed;
  /// How many of the model's layers it stands for.
  int layers = 0;

  TacticConfig config;
  std::shared_ptr<const Tactic> tactic;
  bool was_timed = false;
};

/// Gives each problem its tactic: the one that `tuning_cache` names, or else the fastest that
/// agrees with another. `tuning_cache` gets the choices and their kernels.
void choose_tactics(std::vector<Problem>& problems, Backend& backend, const CompileOptions& options,
                    std::size_t weight_bytes, TuningCache& tuning_cache);

}  // namespace tinforge
