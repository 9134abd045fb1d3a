#pragma once

#include <optional>
#include <string>

#include "tinforge/engine.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Why requests cannot be joined along the first axis of every input and output. Nothing if the
/// graph proves that each row's results depend on that row alone. It reads the model's files again.
std::optional<std::string> find_batching_obstacle(const Engine& engine);

}  // namespace tinforge

#pragma GCC visibility pop
