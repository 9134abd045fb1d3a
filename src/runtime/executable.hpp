#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backends/tactic.hpp"
#include "ir/recipe.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// What the compiler makes of a graph, as plain data. It holds for one build of Tinforge and one
/// kind of device. Its kernels lie beside it, in TuningEntries.
struct Executable {
  /// The way to run all layers that print alike.
  struct Choice {
    TacticConfig config;
    Sizes typical;  ///< For their symbols.
  };
  struct Step {
    static constexpr int kHostStep = -1;
    int choice = kHostStep;
    std::string name;
    /// The routines that stand for the layer's subgraphs.
    std::vector<int> callees;
    /// For each input, one of the model's weights that is already packed as the tactic wants it.
    std::vector<std::optional<int>> prepacked;
  };
  /// A graph with one step for each layer. Each constant has its value, its recipe, or both.
  struct Routine {
    LayerGraph graph;
    std::vector<Step> steps;
  };

  /// Callees come first, so the last is the model's own graph.
  std::vector<Routine> routines;
  std::vector<Choice> choices;
  /// The sizes that it was tuned for.
  Sizes typical;
  bool allows_tf32 = false;
  int optimization_level = 0;
  bool runs_once = false;
  /// Whether every constant has a recipe, and no layer runs code from outside.
  bool can_be_stored = false;
};

/// Leaves out the constants' values. Equal executables give equal bytes.
std::string serialize_executable(const Executable& executable);
/// The bytes must be of this build. Throws FileError.
Executable parse_executable(std::string_view bytes);

}  // namespace tinforge

#pragma GCC visibility pop
