#pragma once

#include <optional>

#include "frontend/onnx/edit/model.hpp"
#include "tools/sharding/hints.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

struct HintOptions {
  /// Its ranks, groups and reduction are kept.
  ShardHints hints;
  bool gathers_keys = true;
  bool lists_ports = true;
  /// What is not given here is found in the model.
  std::optional<int> input_axis;
  std::optional<int> output_axis;
  std::optional<int> key_axis;
  std::optional<int> value_axis;
  /// For tensors whose rank the model does not show.
  std::optional<int> input_rank;
  std::optional<int> output_rank;
  std::optional<int> key_rank;
};

/// Lists the attention layers, and the inputs and outputs that carry their sequence.
ShardHints suggest_hints(edit::Model model, const HintOptions& options, const edit::Names& plugins);

struct ShardReport {
  int scatters = 0;
  int gathers = 0;
  /// The nodes that mix positions of a split tensor, so that each rank runs them on all of it.
  edit::Names unsplit_nodes;
};

/// Splits the work along the sequence. Every rank takes the model's inputs and gives its outputs.
/// Throws InputError or ModelError if the model would not compute the same.
ShardReport shard_model(edit::Model& model, ShardHints hints, const edit::Names& plugins);

}  // namespace tinforge

#pragma GCC visibility pop
