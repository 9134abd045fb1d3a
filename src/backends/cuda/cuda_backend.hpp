#pragma once

#include "ir/capabilities.hpp"

namespace tinforge::cuda {

/// The same on every GPU.
inline constexpr Capabilities kCapabilities{.max_attention_depth = 160,
                                            .mask_tile = 64,
                                            .wants_transposed_weights = true,
                                            .channel_multiple = 8,
                                            .wants_convolutions_as_products = true,
                                            .gains_from_half = true};

}  // namespace tinforge::cuda
