#pragma once

#include "jit/findings.hpp"
#include "passes/precision/policy.hpp"
#include "tinforge/options.hpp"

#pragma GCC visibility push(default)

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
  bool skip_padding = false;
  int weight_bits = 0;

  bool operator==(const BuildSettings&) const = default;
};

PrecisionPolicy policy_of(const BuildSettings& settings, const Findings& findings = {});

/// For keys. Names are quoted, so that no two settings read alike.
std::string key_text(const ShapeMap& shapes);
std::string key_text(const std::vector<Profile>& profiles);
std::string key_text(const std::vector<LayerPrecision>& requests);

/// Whether the settings permit any precision below float32.
bool is_reduced(const BuildSettings& settings);

}  // namespace tinforge

#pragma GCC visibility pop
