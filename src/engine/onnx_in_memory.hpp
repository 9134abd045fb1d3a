#pragma once

#include "frontend/onnx/import.hpp"
#include "tinforge/onnx.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// `parse_onnx`, with external data, which the result shares.
OnnxModel parse_onnx_in_memory(const OnnxInMemory& model);

}  // namespace tinforge

#pragma GCC visibility pop
