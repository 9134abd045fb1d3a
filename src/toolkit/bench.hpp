#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/engine_core.hpp"

namespace tinforge {

struct BenchOptions {
  /// Runs before those that count. By default, as many as fit in a fifth of a second.
  std::optional<int> warm_up;
  /// By default, as many as fit in `seconds`, and ten at least.
  std::optional<int> iterations;
  double seconds = 2;
  bool profiles_layers = false;
};

struct LayerTime {
  std::string summary;
  std::vector<std::string> sources;
  std::vector<std::string> inputs;  ///< Types and shapes.
  std::string output;
  std::string tactic;
  int launches;    ///< In one run; more than 1 inside a loop.
  double seconds;  ///< Of them all.
};

struct BenchResult {
  std::vector<double> seconds;  ///< Of each run on the device, ascending.
  double wall_seconds = 0;      ///< Of all those runs.
  std::vector<LayerTime> layers;

  /// Interpolated, for a `share` from 0 to 1.
  double percentile(double share) const;
};

/// Times runs whose inputs and outputs stay on the device.
BenchResult bench(const std::shared_ptr<EngineCore>& engine, const TensorMap& inputs,
                  const BenchOptions& options);

}  // namespace tinforge
