#pragma once

#include "frontend/onnx/edit/model.hpp"

#pragma GCC visibility push(default)

namespace tinforge::edit {

/// Makes float32 weights and inner tensors float16, wherever the op allows it. Inputs and outputs
/// keep their types, and weights beyond the type's range become its largest number.
void convert_to_float16(Model& model);

}  // namespace tinforge::edit

#pragma GCC visibility pop
