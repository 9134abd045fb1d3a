#include "jit/made_up.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"

namespace tinforge {

bool is_only_for_timing(const BuildSettings& settings, const Findings& findings) {
  return settings.quantization != Quantization::none && !findings.made_up_samples.empty();
}

std::string digest_of_sample(const TensorMap& inputs) {
  std::string parts;
  for (const auto& [name, tensor] : inputs) {
    parts += to_string(tensor.shape()) + digest(bytes_of(tensor));
  }
  return digest(parts);
}

void require_calibrated_for(const EngineCore& engine, const TensorMap* inputs) {
  const BuildSettings& settings = engine.settings();
  // The reference back end quantises nothing.
  if (!is_only_for_timing(settings, engine.findings()) ||
      !engine.backend().capabilities().optimizes)
    return;
  const std::vector<std::string>& known = engine.findings().made_up_samples;
  if (inputs != nullptr && std::ranges::count(known, digest_of_sample(*inputs)) > 0) return;
  fail<InputError>(
      "the engine was calibrated on made-up inputs, so it is only for timing and gives no results "
      "for others. Calibrate it on real data with --{} --load-inputs (calibration_data), or give "
      "a calibration cache",
      name_of(settings.quantization));
}

}  // namespace tinforge
