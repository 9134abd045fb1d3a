#pragma once

#include <optional>

#include "engine/accuracy/guard.hpp"
#include "engine/accuracy/model_names.hpp"
#include "engine/conditions.hpp"

namespace tinforge {

/// Calibration and the guard, for one opening of a model.
class Accuracy {
 public:
  /// Reads the samples. Gives `settings` the ranges that its quantisation needs, unless it has
  /// some and `options` brings no new ones.
  Accuracy(const Source& source, const EngineOptions& options, std::shared_ptr<Backend> device,
           std::shared_ptr<Cache> cache, BuildSettings& settings);

  /// What an engine depends on beyond its settings.
  const Conditions& conditions() const { return conditions_; }
  /// Builds under the guard, where that is on and there is something to guard.
  std::shared_ptr<EngineCore> build(const BuildSettings& settings, const Build& build_with);

 private:
  ActivationRanges find_ranges(const BuildSettings& settings);
  std::string calibrate_text(const BuildSettings& settings, const ModelNames& names);
  const Workbench& bench();
  Samples guard_samples(const BuildSettings& settings);

  const EngineOptions& options_;
  Workbench bench_;
  std::optional<Samples> calibration_samples_;
  std::optional<Samples> guard_samples_;
  Conditions conditions_;
};

/// Whether the settings permit any type narrower than float32.
bool is_reduced(const BuildSettings& settings);

/// Warns of what is wrong with an engine's precision, however the engine was come by.
void review_accuracy(const EngineCore& engine, const Guard& guard);

/// Gives a notice if an engine file keeps calibration ranges that the options might seem to change.
void mention_kept_ranges(const EngineOptions& options, const BuildSettings& settings);

/// Whether the options ask for calibration or a check that an engine file's findings cannot answer.
bool asks_for_new_findings(const EngineOptions& options);

}  // namespace tinforge
