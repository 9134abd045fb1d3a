#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "passes/precision/policy.hpp"

namespace tinforge {

/// By the name of what was compared with float32.
using Errors = std::map<std::string, double>;

struct Interval {
  float low = 0;
  float high = 1;

  bool operator==(const Interval&) const = default;
};
using InputIntervals = std::map<std::string, Interval>;

/// What the guard holds an engine to, through refits and on other devices too.
struct Bound {
  /// Unset for the default.
  std::optional<double> max_error;
  bool is_on_real_inputs = false;
  bool is_by_metric = false;

  bool operator==(const Bound&) const = default;
};

/// What calibration and the guard found by running the model.
struct Findings {
  /// By the name of the node that multiplies the activation.
  ActivationRanges ranges;
  Widenings widenings;
  Errors errors;
  /// If the ranges come from made-up samples, the digest of each.
  std::vector<std::string> made_up_samples;
  /// Where real inputs lay, so that a later check without them can generate inputs of their scale.
  InputIntervals input_intervals;
  /// Unset if the guard was off.
  std::optional<Bound> bound;
  /// In a stripped engine file, the digest of the weights that all this was found for.
  std::string stripped_weights;
  /// Release 0.1.0 recorded only the ranges, widenings and errors.
  bool origin_is_unknown = false;

  bool operator==(const Findings&) const = default;
  bool depend_on_weights() const { return bound || !ranges.empty(); }
};

/// This is part of the engine file's source, so a member that is added needs a default.
nlohmann::json describe_findings(const Findings& findings);
Findings parse_findings(const nlohmann::json& description);

}  // namespace tinforge
