#pragma once

#include <string>
#include <vector>

#include "frontend/onnx/named_weights.hpp"
#include "frontend/source.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// What a refit can replace.
std::vector<NamedWeight> weights_of(const Source& source);

/// `source` with the weights of one ONNX model of the same nodes, or with those that safetensors
/// files name. Throws ModelError if they do not fit.
Source refitted(const Source& source, const std::vector<std::string>& paths);

/// `source` without the bytes of its large weights.
Source stripped(Source source);
/// Throws ModelError if stripped weights have not been given again.
void require_weights(const Source& source);

}  // namespace tinforge

#pragma GCC visibility pop
