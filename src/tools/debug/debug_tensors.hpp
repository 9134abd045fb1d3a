#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "jit/engine_core.hpp"

/// For engines of ONNX models.
namespace tinforge {

/// The model's tensors at which the engine's layers end, in the model's order.
std::vector<std::string> unfused_tensors(const std::shared_ptr<EngineCore>& engine,
                                         const TensorMap& inputs, std::optional<int> profile);

/// The values of any of the model's tensors. They come from a second build with the engine's
/// settings and those tensors as further outputs, on the device and cache of `options`.
TensorMap debug_tensors(const EngineCore& engine, const EngineOptions& options,
                        const std::vector<std::string>& names, const TensorMap& inputs,
                        std::optional<int> profile);

}  // namespace tinforge
