#pragma once

#include "passes/pipeline.hpp"

namespace tinforge {

/// Between two convolutions or matmuls in 16 bits, tensors of an uneven number of channels get
/// spare ones, so that every layer on the way loads and stores whole vectors.
Graph pad_channels(Graph graph, const PassOptions& options);

}  // namespace tinforge
