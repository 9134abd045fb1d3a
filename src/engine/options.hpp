#pragma once

#include <array>
#include <string_view>

#include "formats/json.hpp"
#include "jit/settings.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// How an option reaches the cache's key.
enum class Keying : std::uint8_t {
  /// It changes no engine, or the cache is bypassed when it would.
  none,
  by_value,
  /// By what comes of it: the device's fingerprint, the content of files, or calibration's ranges.
  by_effect,
  /// By value, in a build of reduced precision.
  if_reduced,
  /// By value, if the switch is on. Older tuning journals hold a digest of the key without it.
  if_on,
};

/// A row of the table of options.
struct Option {
  std::string_view name;
  Keying keying = Keying::none;
  /// Its names in the key and in an engine file, where they are others.
  std::string_view key_name = name;
  std::string_view stored_name = name;
  /// For a list: whether an empty one is given too.
  bool ClearedLists::* is_cleared = nullptr;
  /// For a switch: its texts in the key, off and on.
  std::array<std::string_view, 2> key_texts{"false", "true"};
};

/// The one table of the options that are plain data. It calls `field(option, o.member)` for each.
/// Those that an engine file stores come with that member of each of `settings` too.
void each_option(auto&& field, auto& o, auto&... settings) {
  using enum Keying;
  const auto list = [](std::string_view name, std::string_view key_name, auto is_cleared) {
    return Option{name, by_value, key_name, name, is_cleared};
  };
  field(Option{"device", by_effect}, o.device);
  field(Option{"target", by_effect}, o.targets);
  field(Option{"precision", by_value}, o.precision, settings.precision...);
  field(Option{"tf32", by_value}, o.tf32, settings.tf32...);
  field(Option{"threads", by_effect}, o.threads);
  field(Option{"optimization_level", by_value}, o.optimization_level,
        settings.optimization_level...);
  field(list("input_shapes", "shapes", &ClearedLists::input_shapes), o.input_shapes,
        settings.input_shapes...);
  field(list("profiles", "shapes", &ClearedLists::profiles), o.profiles, settings.profiles...);
  // An entry records it, and is built again if it needs more.
  field(Option{"workspace_limit"}, o.workspace_limit, settings.workspace_limit...);
  field(Option{"name", by_value}, o.name);
  field(Option{"graph_version", by_value}, o.graph_version);
  field(Option{"weights", by_effect}, o.weights);
  field(Option{"cache_dir"}, o.cache.directory);
  field(Option{"cache_mode"}, o.cache.mode);
  field(Option{"cache_policy"}, o.cache.policy);
  field(Option{"cache_max_bytes"}, o.cache.max_bytes);
  field(Option{"cache_cleaning_factor"}, o.cache.cleaning_factor);
  field(Option{"quantization", by_value}, o.quantization, settings.quantization...);
  field(Option{"calibration_method", by_effect}, o.calibration.method);
  field(Option{"calibration_percentile", by_effect}, o.calibration.percentile);
  field(Option{"calibration_cache", by_effect}, o.calibration.cache);
  field(Option{"obey_layer_precisions",
               by_value,
               "layer_precisions",
               "obeys_layer_precisions",
               nullptr,
               {"prefer", "obey"}},
        o.obeys_layer_precisions, settings.obeys_layer_precisions...);
  field(list("layer_precisions", "layer_precisions", &ClearedLists::layer_precisions),
        o.layer_precisions, settings.layer_precisions...);
  field(Option{"guard", if_reduced}, o.guard.enabled);
  field(Option{"max_error", if_reduced}, o.guard.max_error);
  field(Option{"plugins", by_effect}, o.plugins);
  field(list("knobs", "knobs", &ClearedLists::knobs), o.knobs, settings.knobs...);
  field(Option{"load_timing_cache"}, o.tactics.load_timing_cache);
  field(Option{"save_timing_cache"}, o.tactics.save_timing_cache);
  field(Option{"error_on_timing_cache_miss"}, o.tactics.fails_on_timing_cache_miss);
  field(Option{"load_tactics"}, o.tactics.load_tactics);
  field(Option{"save_tactics"}, o.tactics.save_tactics);
  field(Option{"ignore_tuned_knobs", by_effect}, o.tactics.ignores_tuned_knobs);
  field(Option{"retune"}, o.tactics.retunes);
  field(Option{"weight_streaming_budget"}, o.weight_streaming_budget);
  field(Option{"skip_padding", if_on}, o.skip_padding, settings.skip_padding...);
  field(Option{.name = "weight_bits", .keying = if_on, .key_texts{"0"}}, o.weight_bits,
        settings.weight_bits...);
}

/// Whether the caller has set it, even if to its default.
template <class Value>
bool is_given(const EngineOptions& options, const Option& option, const Value& value) {
  if constexpr (requires { value.is_set(); }) {
    return value.is_set();
  } else {
    return value != Value() || (option.is_cleared != nullptr && options.clears.*option.is_cleared);
  }
}

std::string_view name_of(CalibrationMethod method);
std::string_view name_of(CacheMode mode);
std::string_view name_of(EvictionPolicy policy);

/// `settings` with every option that is given in its place. Knobs are added to the others.
BuildSettings overridden(BuildSettings settings, const EngineOptions& options);

/// These are part of the engine file's source. A setting that a file lacks has its default.
Json describe_settings(const BuildSettings& settings);
BuildSettings parse_settings(const Json& description);

}  // namespace tinforge

#pragma GCC visibility pop
