#pragma once

#include "accuracy/model_names.hpp"
#include "accuracy/workbench.hpp"

namespace tinforge {

/// Runs the model in float32 on the samples, and finds a scale for each activation that can be
/// multiplied in 8 bits.
CalibrationTable calibrate(const Workbench& bench, const ModelNames& names, const Samples& samples,
                           CalibrationMethod method, double percentile);

}  // namespace tinforge
