#include "accuracy/requests.hpp"

#include <algorithm>

#include "accuracy/model_names.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "ir/printer.hpp"
#include "jit/precision_report.hpp"

namespace tinforge {

void check_requests(const BuildSettings& settings) {
  const PrecisionPolicy policy = policy_of(settings);
  for (const auto& [pattern, type] : settings.layer_precisions) {
    if (size_of(type) >= 4 || type == policy.storage_type || type == policy.quantized_type)
      continue;
    fail<InputError>("the layers '{}' are to be {}, but the build does not permit that precision",
                     pattern, type);
  }
}

void verify_requests(const EngineCore& engine) {
  const BuildSettings& settings = engine.settings();
  if (settings.layer_precisions.empty()) return;
  const PrecisionPolicy policy = policy_of(settings, engine.findings());
  std::vector<std::string> faults;
  Sources sources;
  const auto verify = [&](const Layer& layer, const Sizes& /*sizes*/) {
    sources.insert(sources.end(), layer.sources.begin(), layer.sources.end());
    const std::optional<DataType> request = policy.request_for(layer.sources);
    // Only these multiply in low precision. All else computes in float32 whatever is asked.
    if (!request || (!layer.is_matmul_or_conv() && !layer.as<op::Attention>())) return;
    const DataType type = is_byte(layer.inputs[0].dtype) ? DataType::int8 : layer.inputs[0].dtype;
    if (size_of(*request) >= 4 ? size_of(type) >= 4 : type == *request) return;
    faults.push_back(
        fmt::format("{} is {}, not {}", describe_sources(layer.sources), type, *request));
  };
  if (const auto& plan = engine.plan_of_profile(0)) each_layer(*plan, verify);
  const ModelNames names(engine.source());
  for (const LayerPrecision& request : settings.layer_precisions) {
    const auto matches = [&](const std::string& name) {
      return matches_pattern(request.pattern, name);
    };
    if (names.has_node(request.pattern) || std::ranges::any_of(sources, matches)) continue;
    faults.insert(faults.begin(), fmt::format("no node is named '{}'", request.pattern));
  }
  if (faults.empty()) return;
  const std::string more =
      faults.size() > 1 ? fmt::format(" (and {} more)", faults.size() - 1) : "";
  if (settings.obeys_layer_precisions) {
    fail<InputError>("the layer precisions cannot be obeyed: {}{}", faults[0], more);
  }
  log(LogLevel::warning, "a layer precision was not followed: {}{}", faults[0], more);
}

}  // namespace tinforge
