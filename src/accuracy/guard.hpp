#pragma once

#include "accuracy/judge.hpp"

namespace tinforge {

/// Told the error of an engine that misses its bound, before anything is widened. It may throw.
using FailureHandler = std::function<void(const Judge& judge, double error)>;

/// The largest error that an engine may have unless another is asked for.
double default_max_error(const Source& source, const BuildSettings& settings,
                         const Findings& findings);

struct Verdict {
  /// With the errors and the widenings.
  Findings findings;
  /// The tuned engine that they hold for, if one was built.
  std::shared_ptr<EngineCore> engine;
  /// Why nothing could be checked, if so.
  std::string obstacle;
};

/// Finds widenings with which the error on the samples is within the findings' bound, and no NaN or
/// infinity is new. Throws Error if there are none. With a `context`, it builds and measures the
/// tuned engine there, and otherwise only untimed stand-ins.
Verdict run_guard(const Workbench& bench, const Guard& guard, const Samples& samples,
                  Findings findings, const BuildContext* context, const FailureHandler& on_failure);

}  // namespace tinforge
