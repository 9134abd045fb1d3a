#pragma once

#include <string>

#include "tinforge/results.hpp"

namespace tinforge {

/// Judges two tensors of one shape by the settings for the output `name`.
OutputVerdict judge(const std::string& name, const Tensor& candidate, const Tensor& reference,
                    const CompareOptions& options);

/// The outputs, with those that `options.top` names replaced by their indices.
Iteration postprocessed(Iteration iteration, const CompareOptions& options);

}  // namespace tinforge
