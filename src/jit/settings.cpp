#include "jit/settings.hpp"

#include <fmt/ranges.h>

#include "base/data_type.hpp"
#include "base/tensor.hpp"

namespace tinforge {

PrecisionPolicy policy_of(const BuildSettings& settings, const Findings& findings) {
  PrecisionPolicy policy{.ranges = findings.ranges,
                         .widenings = findings.widenings,
                         .obeys_requests = settings.obeys_layer_precisions,
                         .weight_bits = settings.weight_bits};
  if (settings.precision == Precision::fp16) policy.storage_type = DataType::float16;
  if (settings.precision == Precision::bf16) policy.storage_type = DataType::bfloat16;
  if (settings.quantization == Quantization::int8) policy.quantized_type = DataType::int8;
  if (settings.quantization == Quantization::fp8) policy.quantized_type = DataType::float8_e4m3fn;
  for (const auto& [pattern, type] : settings.layer_precisions) {
    policy.requests.emplace_back(pattern, type);
  }
  return policy;
}

std::string key_text(const ShapeMap& shapes) {
  std::vector<std::string> parts;
  for (const auto& [name, shape] : shapes)
    parts.push_back(fmt::format("{:?}:{}", name, to_string(shape)));
  return fmt::to_string(fmt::join(parts, " "));
}

std::string key_text(const std::vector<Profile>& profiles) {
  std::vector<std::string> parts;
  for (const Profile& profile : profiles) {
    parts.emplace_back("profile");
    for (const auto& [name, range] : profile) {
      parts.push_back(fmt::format("{:?}:{}/{}/{}", name, to_string(range.min), to_string(range.opt),
                                  to_string(range.max)));
    }
  }
  return fmt::to_string(fmt::join(parts, " "));
}

std::string key_text(const std::vector<LayerPrecision>& requests) {
  std::vector<std::string> parts;
  parts.reserve(requests.size());
  for (const auto& [pattern, type] : requests)
    parts.push_back(fmt::format("{:?}:{}", pattern, type));
  return fmt::to_string(fmt::join(parts, " "));
}

bool is_reduced(const BuildSettings& settings) {
  return settings.precision != Precision::fp32 || settings.quantization != Quantization::none ||
         settings.weight_bits != 0;
}

}  // namespace tinforge
