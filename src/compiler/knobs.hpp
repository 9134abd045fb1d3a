#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backends/tactic.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

struct PassOptions;

/// Values by name. A knob that is left out has its default.
using Knobs = std::map<std::string, std::string>;

/// A choice that the compiler makes by rule of thumb. Engine files store names and values.
struct Knob {
  std::string name;
  std::string default_value;
  /// Empty for one that takes any whole number from 0.
  std::vector<std::string> values;
  std::string help;
};

std::span<const Knob> all_knobs();

/// These throw InputError, naming what is allowed.
const Knob& knob_named(std::string_view name, std::span<const Knob> knobs = all_knobs());
void check_value(const Knob& knob, std::string_view value);
Knobs without_defaults(Knobs knobs);

void apply_to_passes(const Knobs& knobs, PassOptions& options);

bool is_in_library(const TacticConfig& config);
bool restricts_tactics(const Knobs& knobs);
/// Those of a layer's candidates that the knobs leave, which are never none.
std::vector<TacticConfig> allowed_tactics(const Knobs& knobs, std::vector<TacticConfig> configs);
/// The most forms in which an engine's plans hold a weight, or 0 for any number.
int most_packings(const Knobs& knobs);
/// The most samples of each finalist among a layer's tactics.
int timing_samples(const Knobs& knobs);

}  // namespace tinforge

#pragma GCC visibility pop
