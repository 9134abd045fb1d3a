#pragma once

#include <optional>

#include "accuracy/guard.hpp"
#include "accuracy/ranges.hpp"

namespace tinforge {

/// Calibration and the guard, for one opening of a model. Each returns findings.
class Accuracy {
 public:
  /// Checks the options and reads the samples. The first three arguments must outlive it.
  Accuracy(const Source& source, const BuildSettings& settings, const EngineOptions& options,
           const BuildContext& context, const Findings& known = {});
  Accuracy(const Accuracy&) = delete;
  Accuracy& operator=(const Accuracy&) = delete;

  /// What was known, with a bound, and with the ranges that quantisation needs.
  Findings calibrate();
  /// Of the guard's samples, where they are given.
  std::optional<std::string> digest_of_samples() const;
  /// As run_guard, where the guard is on and there is something to guard.
  Verdict guard(const Findings& findings, const BuildContext* context);

 private:
  bool needs_ranges() const;
  /// Null if there are none.
  const Samples* real_samples() const;
  Samples guard_samples(const Findings& findings) const;
  void refuse_unsuited_cache(Findings findings, const Judge& judge, double error) const;

  const EngineOptions& options_;
  Workbench bench_;
  Findings known_;
  std::optional<Samples> calibration_samples_;
  std::optional<Samples> guard_samples_;
  std::optional<RangeFinder> range_finder_;
};

/// Call it once the engine is built, which shows that the obstacle was no fault of the settings.
/// Throws InputError if a largest error was asked for, and warns otherwise.
void report_obstacle(const Verdict& verdict);

/// Throws InputError for options of calibration and the guard that are out of range or at odds.
void check_accuracy_options(const EngineOptions& options);

/// Warns of what is wrong with an engine's precision, however the engine was come by.
void review_accuracy(const EngineCore& engine);

}  // namespace tinforge
