#include "engine/streaming.hpp"

#include <algorithm>
#include <charconv>

#include "base/error.hpp"

namespace tinforge {

WeightBudget parse_weight_budget(std::string_view text) {
  if (text == "-1" || text == "-2") return {};
  if (!text.ends_with('%')) return {.bytes = parse_byte_count(text)};
  double percent = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), percent);
  if (error != std::errc() || end + 1 != text.end() || !(percent >= 0 && percent <= 100)) {
    fail<InputError>("'{}' is not a share from 0% to 100%", text);
  }
  return {.share = percent / 100};
}

StreamedWeights streamed_weights(const EngineCore& engine) {
  StreamedWeights streamed;
  for (int profile = 0; profile < engine.profile_count(); ++profile) {
    if (const auto& plan = engine.plan_of_profile(profile)) {
      streamed.bytes += plan->streamed_bytes;
      streamed.buffer_bytes = std::max(streamed.buffer_bytes, plan->staging_bytes);
    }
  }
  return streamed;
}

}  // namespace tinforge
