#include "jit/settings.hpp"

#include "base/error.hpp"
#include "compiler/knobs.hpp"

namespace tinforge {

BuildSettings overridden(BuildSettings settings, const EngineOptions& options) {
  const auto take = [](auto& setting, const auto& option) {
    if (option.is_set()) setting = option;
  };
  const auto take_list = [](auto& setting, const auto& list, bool is_cleared) {
    if (is_cleared || !list.empty()) setting = list;
  };
  take(settings.precision, options.precision);
  take(settings.tf32, options.tf32);
  take(settings.optimization_level, options.optimization_level);
  take(settings.quantization, options.quantization);
  take(settings.obeys_layer_precisions, options.obeys_layer_precisions);
  take_list(settings.input_shapes, options.input_shapes, options.clears.input_shapes);
  take_list(settings.profiles, options.profiles, options.clears.profiles);
  take_list(settings.layer_precisions, options.layer_precisions, options.clears.layer_precisions);
  if (options.workspace_limit) settings.workspace_limit = options.workspace_limit;
  if (options.clears.knobs) settings.knobs.clear();
  for (const auto& [name, value] : options.knobs) settings.knobs[name] = value;
  settings.knobs = without_defaults(std::move(settings.knobs));
  if (settings.optimization_level < 0 || settings.optimization_level > 5) {
    fail<InputError>("the optimisation level must be from 0 to 5, not {}",
                     settings.optimization_level);
  }
  return settings;
}

PrecisionPolicy policy_of(const BuildSettings& settings) {
  PrecisionPolicy policy{.ranges = settings.findings.ranges,
                         .widenings = settings.findings.widenings,
                         .obeys_requests = settings.obeys_layer_precisions};
  if (settings.precision == Precision::fp16) policy.storage_type = DataType::float16;
  if (settings.precision == Precision::bf16) policy.storage_type = DataType::bfloat16;
  if (settings.quantization == Quantization::int8) policy.quantized_type = DataType::int8;
  if (settings.quantization == Quantization::fp8) policy.quantized_type = DataType::float8_e4m3fn;
  for (const auto& [pattern, type] : settings.layer_precisions) {
    policy.requests.emplace_back(pattern, type);
  }
  return policy;
}

}  // namespace tinforge
