#pragma once

#include <string>
#include <vector>

#include "jit/engine_core.hpp"
#include "tools/bench/workload.hpp"

namespace tinforge {

struct LayerTime {
  std::string name;
  std::string summary;
  std::vector<std::string> sources;
  std::vector<std::string> inputs;  ///< Types and shapes.
  std::string output;
  std::string tactic;
  DataType precision;
  /// These are of one run, in which a layer inside a loop has several launches.
  int launches = 0;
  double seconds = 0;  ///< The median.
  double mean_seconds = 0;
  /// What the layer has to compute and move at least; 0 where sizes depend on data.
  double flops = 0;
  double bytes = 0;
};

struct LayerProfile {
  std::vector<LayerTime> layers;
  int runs = 0;
};

/// Times each layer over several runs, and over more if they fit in `seconds`.
LayerProfile profile_layers(Workload& workload, double seconds);

/// The type that a matmul, convolution or attention multiplies in, or else that of the result.
DataType precision_of(const Layer& layer);

/// What the device reaches on one large matmul in the engine's precision, and one large sum.
struct DeviceLimits {
  double flops_per_second = 0;
  double bytes_per_second = 0;
};

DeviceLimits measure_limits(const std::shared_ptr<Backend>& backend, const BuildSettings& settings);

}  // namespace tinforge
