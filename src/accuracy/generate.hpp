#pragma once

#include <cstdint>

#include "jit/engine_core.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Seeded inputs that the model accepts: indices stay inside their tables and masks hide nothing.
/// Sizes that `shapes` leaves open are those that the engine was tuned for.
TensorMap generate_inputs(const EngineCore& engine, const ShapeMap& shapes, std::uint32_t seed);

}  // namespace tinforge

#pragma GCC visibility pop
