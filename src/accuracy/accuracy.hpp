#pragma once

#include <optional>

#include "accuracy/guard.hpp"
#include "accuracy/ranges.hpp"
#include "engine/cache_key.hpp"

namespace tinforge {

/// Calibration and the guard, for one opening of a model.
class Accuracy {
 public:
  /// Reads the samples. Gives `settings` a bound, and the ranges that its quantisation needs,
  /// unless it has them.
  Accuracy(const Source& source, const EngineOptions& options, std::shared_ptr<Backend> device,
           std::shared_ptr<Cache> cache, BuildSettings& settings);
  Accuracy(const Accuracy&) = delete;
  Accuracy& operator=(const Accuracy&) = delete;

  /// What an engine depends on beyond its settings.
  const CacheKey& cache_key() const { return cache_key_; }
  /// Builds under the guard, where that is on and there is something to guard.
  std::shared_ptr<EngineCore> build(const BuildSettings& settings, const Build& build_with);

 private:
  const Workbench& bench();
  /// Null if there are none.
  const Samples* real_samples() const;
  Samples guard_samples(const BuildSettings& settings);
  void refuse_unsuited_cache(const BuildSettings& settings, const Judge& judge, double error) const;

  const EngineOptions& options_;
  Workbench bench_;
  std::optional<Samples> calibration_samples_;
  std::optional<Samples> guard_samples_;
  std::optional<RangeFinder> range_finder_;
  CacheKey cache_key_;
};

/// Whether the settings permit any type narrower than float32.
bool is_reduced(const BuildSettings& settings);

/// Throws InputError for options of calibration and the guard that are out of range or at odds.
void check_accuracy_options(const EngineOptions& options);

/// Warns of what is wrong with an engine's precision, however the engine was come by.
void review_accuracy(const EngineCore& engine);

}  // namespace tinforge
