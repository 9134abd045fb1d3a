#pragma once

#include <vector>

#include "frontend/onnx/import.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// The inputs that have an initializer, which the signature leaves out. Each is a constant, unless
/// ImportOptions gives it a shape or a value. Those are inputs of the graph, after all the others
/// and in this order.
std::vector<OnnxSignature::Port> optional_inputs_of(const OnnxModel& model);

}  // namespace tinforge

#pragma GCC visibility pop
