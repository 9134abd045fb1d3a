#pragma once

#include "jit/findings.hpp"
#include "passes/precision/policy.hpp"
#include "tinforge/options.hpp"

namespace tinforge {

/// The options that decide what is built from a source.
struct BuildSettings {
  Precision precision = Precision::fp32;
  bool tf32 = false;
  int optimization_level = EngineOptions().optimization_level;
  ShapeMap input_shapes;
  std::vector<Profile> profiles;
  std::optional<std::uint64_t> workspace_limit;
  Quantization quantization = Quantization::none;
  std::vector<LayerPrecision> layer_precisions;
  bool obeys_layer_precisions = false;
  std::map<std::string, std::string> knobs;
  Findings findings;

  bool operator==(const BuildSettings&) const = default;
};

/// `settings` with every option that is set in its place.
BuildSettings overridden(BuildSettings settings, const EngineOptions& options);

PrecisionPolicy policy_of(const BuildSettings& settings);

}  // namespace tinforge
