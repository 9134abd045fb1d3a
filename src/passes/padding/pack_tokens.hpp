#pragma once

#include "passes/pipeline.hpp"

namespace tinforge {

/// The symbol for the number of packed tokens.
inline constexpr const char* kTokenCount = "#tokens";

/// Runs a transformer's layers only on the tokens that can reach an output, and gives the zeros of
/// PassOptions::zeroes_padding. Attention must be recovered, and other composites expanded.
Graph pack_tokens(Graph graph, const PassOptions& options);

}  // namespace tinforge
