#pragma once

#include <string>
#include <vector>

#include "ir/layer.hpp"

namespace tinforge {

/// A run of launches with no host step among them. If a layer follows it, that is a host step.
struct Segment {
  /// An activation that no other segment and no host step uses.
  struct Local {
    int buffer;
    int first_layer;
    int last_layer;
  };

  int first_layer = 0;
  int end_layer = 0;
  /// All the symbols that its layers, buffers and checks hold.
  std::vector<std::string> symbols;
  /// Those that can be decided here and no earlier.
  std::vector<const Check*> checks;
  std::vector<Local> locals;
  /// Activations that start here and outlive it.
  std::vector<int> kept;
  /// Positions in the graph's outputs of those that start here.
  std::vector<int> outputs;
  /// Every buffer that it uses, but for locals and constants.
  std::vector<int> externals;
  /// The symbols that have values when it runs, if the host step after it has subgraphs.
  SymbolSet known;
};

/// One segment or more. `outer` holds the symbols that enclosing graphs have bound.
std::vector<Segment> schedule(const LayerGraph& graph, SymbolSet outer);

/// The symbols that a host step binds, if they have no value yet.
std::vector<std::string> symbols_bound_by(const Layer& layer);
/// Gives those their upper bounds, and says whether the host step has any.
bool bind_to_bounds(const Layer& layer, Sizes& sizes);

}  // namespace tinforge
