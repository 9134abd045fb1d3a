#pragma once

#include <set>

#include "accuracy/workbench.hpp"

namespace tinforge {

/// Runs the model in float32 once, and then measures engines against those results.
class Judge {
 public:
  Judge(const Workbench& bench, const Guard& guard, const Samples& samples, bool reports_progress);

  /// Whether the engine itself gives all that is compared, at all the samples' shapes.
  bool can_measure(const EngineCore& engine) const;
  /// An engine like one with these findings that can be measured.
  std::shared_ptr<EngineCore> stand_in(Findings findings) const;
  /// Infinite for an output with a new NaN or infinity.
  Errors measure(const std::shared_ptr<EngineCore>& engine) const;
  /// The plan that the engine runs the first sample with.
  std::shared_ptr<const Plan> plan_of(EngineCore& engine) const;

 private:
  const Workbench& bench_;
  const Guard& guard_;
  const Samples& samples_;
  Samples expected_;
  std::set<std::string> judged_;
  bool has_selections_ = false;
};

/// The largest, or 0.
double worst_of(const Errors& errors);

}  // namespace tinforge
