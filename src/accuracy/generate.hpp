#pragma once

#include <cstdint>

#include "jit/engine_core.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Seeded inputs that the model accepts: indices stay inside their tables, masks hide nothing, and
/// a decoder's positions follow its cache. Sizes that `shapes` leaves open are those that the
/// engine was tuned for, or else the nearest that agree with each other.
TensorMap generate_inputs(const EngineCore& engine, const ShapeMap& shapes, std::uint32_t seed);

/// What to add to the error of a run on generated inputs: which to give, and with which flag.
std::string advice_on_generated(const Ports& inputs, std::string_view shapes_flag,
                                std::string_view values_flag);

}  // namespace tinforge

#pragma GCC visibility pop
