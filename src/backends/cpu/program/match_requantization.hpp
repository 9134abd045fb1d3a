#pragma once

#include <optional>

#include "backends/cpu/simd/requantize.hpp"

#pragma GCC visibility push(default)

namespace tinforge::cpu {

/// Nothing unless the chain computes just that.
std::optional<Requantization> match_requantization(std::span<const Link> links);

}  // namespace tinforge::cpu

#pragma GCC visibility pop
