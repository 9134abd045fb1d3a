// The frequencies of rotary embedding, and the ways of stretching them to longer contexts.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "generation/network.hpp"

namespace tinforge::generation {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

double positive(const Config& config, const std::string& key,
                std::optional<double> otherwise = {}) {
  const double value = config.number(key, otherwise);
  if (value <= 0) fail<ModelError>("'{}' of rotary embedding must be positive, not {}", key, value);
  return value;
}

// `share` is 0 for a frequency that is divided by the factor, and 1 for one that is kept.
double blended(double frequency, double factor, double share) {
  return std::lerp(frequency / factor, frequency, std::clamp(share, 0.0, 1.0));
}

// By the number of turns that a frequency makes over the original context.
void scale_as_llama3(Rope& rope, const Config& scaling, double original) {
  const double factor = positive(scaling, "factor");
  const double low = positive(scaling, "low_freq_factor");
  const double high = positive(scaling, "high_freq_factor");
  for (double& frequency : rope.frequencies) {
    const double turns = original * frequency / kTurn;
    frequency =
        blended(frequency, factor, high > low ? (turns - low) / (high - low) : turns >= low);
  }
}

// YaRN ramps by the pair's index, between those that make `beta_fast` and `beta_slow` turns.
void scale_as_yarn(Rope& rope, const Config& scaling, double theta, double original,
                   double positions) {
  const double factor = positive(scaling, "factor", positions / original);
  const auto pairs = static_cast<double>(rope.frequencies.size());
  const auto index_of_turns = [&](double turns) {
    return pairs * std::log(original / (turns * kTurn)) / std::log(theta);
  };
  double first = index_of_turns(positive(scaling, "beta_fast", 32));
  double last = index_of_turns(positive(scaling, "beta_slow", 1));
  if (scaling.flag("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  if (first == last) last += 1e-3;
  for (double index = 0; double& frequency : rope.frequencies)
    frequency = blended(frequency, factor, 1 - (index++ - first) / (last - first));

  const auto growth = [&](double weight) {
    return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1;
  };
  const double weight = scaling.number("mscale", 0);
  const double weight_of_all = scaling.number("mscale_all_dim", 0);
  rope.amplitude = scaling.number("attention_factor", weight != 0 && weight_of_all != 0
                                                          ? growth(weight) / growth(weight_of_all)
                                                          : growth(1));
  rope.reach = static_cast<std::int64_t>(std::min(original * factor, 0x1p40));
}

}  // namespace

Rope rope_of(const Config& config, std::int64_t head_size) {
  constexpr std::int64_t kLargestHead = 1 << 16;
  // Release 5 of transformers renamed it, and moved `rope_theta` into it.
  const std::string key = config.has("rope_scaling") ? "rope_scaling" : "rope_parameters";
  const Config scaling = config.section(key);
  if (scaling.has("full_attention") || scaling.has("sliding_attention"))
    fail<UnsupportedError>("{} for each kind of layer is not supported", key);
  if (scaling.number("partial_rotary_factor", config.number("partial_rotary_factor", 1)) != 1)
    fail<UnsupportedError>("a partial_rotary_factor is not supported");
  if (head_size % 2 != 0 || head_size > kLargestHead)
    fail<ModelError>("rotary embedding cannot have a head size of {}", head_size);
  const double theta = positive(scaling, "rope_theta", positive(config, "rope_theta", 1e4));
  Rope rope;
  for (std::int64_t i = 0; i < head_size; i += 2)
    rope.frequencies.push_back(
        std::pow(theta, -static_cast<double>(i) / static_cast<double>(head_size)));

  const double positions = positive(config, "max_position_embeddings", 2048);
  const double original =
      positive(config, "original_max_position_embeddings",
               positive(scaling, "original_max_position_embeddings", positions));
  const std::string kind = scaling.text(
      "rope_type", scaling.text("type", scaling.has("factor") ? "unnamed" : "default"));
  if (kind == "linear") {
    for (double& frequency : rope.frequencies) frequency /= positive(scaling, "factor");
  } else if (kind == "llama3") {
    scale_as_llama3(rope, scaling, original);
  } else if (kind == "yarn") {
    scale_as_yarn(rope, scaling, theta, original, positions);
  } else if (kind != "default" && kind != "dynamic") {
    // Dynamic scaling changes nothing within max_position_embeddings, which is the context.
    fail<UnsupportedError>(
        "the {} '{}' is not supported; default, linear, dynamic, llama3 and yarn are", key, kind);
  }
  return rope;
}

}  // namespace tinforge::generation
