#pragma once

#include <vector>

#include "jit/engine_core.hpp"

namespace tinforge {

/// Shapes for all inputs that agree with `given` and with each other, the likeliest first: those
/// that the engine was tuned for, as far as they do agree. There is at least one set, which the
/// model may still refuse.
std::vector<ShapeMap> shapes_to_try(const EngineCore& engine, const ShapeMap& given);

/// A decoder's inputs, by their positions. Exporters declare no relation between their sizes.
struct DecoderInputs {
  std::optional<std::size_t> tokens;
  std::optional<std::size_t> cache;
  /// Over the cached tokens and the new ones.
  std::optional<std::size_t> mask;

  explicit DecoderInputs(const Ports& inputs);
  /// How many tokens come before the new ones.
  std::int64_t past(const Ports& inputs, const ShapeMap& shapes) const;
};

}  // namespace tinforge
