#pragma once

#include <optional>

#include "accuracy/model_names.hpp"
#include "accuracy/workbench.hpp"

namespace tinforge {

/// A percentile alone asks for its method.
std::optional<CalibrationMethod> method_of(const Calibration& calibration);

/// Finds the activations' ranges: in a calibration cache, on samples, or on made-up inputs.
class RangeFinder {
 public:
  /// `samples` may be null. All the arguments must outlive it.
  RangeFinder(const Workbench& bench, const Calibration& calibration, const Samples* samples);

  /// `findings` with new ranges, and with what they say of their origin.
  Findings find(Findings findings);
  /// Whether `find` took them from the calibration cache.
  bool has_read_cache() const { return has_read_cache_; }
  /// Those that the samples give, whatever the calibration cache holds.
  ActivationRanges from_samples() const;
  /// If the ranges are what made-up inputs give, the digests of those.
  std::vector<std::string> recognize_made_up(const ActivationRanges& ranges) const;

 private:
  struct Calibrated {
    CalibrationTable table;
    /// For made-up samples.
    std::vector<std::string> sample_digests;
  };

  bool has_real_samples() const { return samples_ != nullptr && !calibration_.samples_are_made_up; }
  bool suits_weights(const CalibrationTable& table) const;
  void take_cache(const CalibrationTable& table, Findings& findings);
  void write_cache(CalibrationTable table) const;
  Calibrated calibrate_once() const;

  const Workbench& bench_;
  const Calibration& calibration_;
  const Samples* samples_;
  ModelNames names_;
  bool has_read_cache_ = false;
};

}  // namespace tinforge
