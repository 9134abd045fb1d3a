#pragma once

#include <string>

#include "tinforge/results.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Judges two tensors of one shape by the settings for the output `name`.
OutputVerdict judge(const std::string& name, const Tensor& candidate, const Tensor& reference,
                    const CompareOptions& options);

/// False for an empty tensor.
bool is_all_nan(const Tensor& tensor);

/// As Polygraphy fits an array: transposed if its sizes are those of `shape` in another order, and
/// otherwise reshaped.
Tensor transposed_or_reshaped(const Tensor& tensor, const std::vector<std::int64_t>& shape);

/// The outputs, with those that `options.top` names replaced by their indices.
Iteration postprocessed(Iteration iteration, const CompareOptions& options);

}  // namespace tinforge

#pragma GCC visibility pop
