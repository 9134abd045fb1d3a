#pragma once

#include <optional>

#include "ir/layer.hpp"
#include "passes/fusion/program_writer.hpp"

namespace tinforge {

/// As WrittenProgram.
struct WrittenMask {
  MaskProgram mask;
  Values inputs;
  std::vector<const Node*> nodes;
};

/// The program for an Attention's mask, of nodes that `may_inline` accepts. It gives none if that
/// would only load a stored mask.
std::optional<WrittenMask> write_mask(const Node& attention,
                                      const std::function<bool(const Node&)>& may_inline);

}  // namespace tinforge
