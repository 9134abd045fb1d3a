#pragma once

#include "generation/model.hpp"

namespace tinforge::generation {

/// The engines of a checkpoint, with the ports of network.hpp.
struct CheckpointEngines {
  Engine decoder;
  std::optional<Engine> encoder;
  /// The most tokens that one run reads.
  std::int64_t chunk;
};

std::unique_ptr<Decoder> make_cached_decoder(const CheckpointEngines& engines,
                                             const ModelFacts& facts, Queue& queue);

}  // namespace tinforge::generation
