#pragma once

#include <optional>
#include <string>
#include <vector>

#include "frontend/onnx/edit/model.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

struct Refusal {
  /// The position of the node that is, or holds, what is refused. None for an input or an output.
  std::optional<std::size_t> node;
  std::string reason;
};

/// What the importer refuses in a model whose nodes are sorted.
std::vector<Refusal> find_refusals(edit::Model model, const edit::Names& plugins);

/// Nodes in a row that are all supported, or all not.
struct Partition {
  std::size_t first;
  std::size_t last;
  bool is_supported;
  edit::Model model;
};

std::vector<Partition> partition_model(const edit::Model& model,
                                       const std::vector<Refusal>& refusals);

}  // namespace tinforge

#pragma GCC visibility pop
