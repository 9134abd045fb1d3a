#pragma once

#include <functional>

#include "frontend/source.hpp"
#include "jit/settings.hpp"
#include "runtime/plan.hpp"

namespace tinforge {

/// Visits the layers of a plan and its subplans, each with typical values for its symbols.
void each_layer(const Plan& plan, const std::function<void(const Layer&, const Sizes&)>& visit);

/// `plan` may be null.
PrecisionReport report_precision(const BuildSettings& settings, const Findings& findings,
                                 const Plan* plan);

}  // namespace tinforge
