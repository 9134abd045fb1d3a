#pragma once

#include <optional>

#include "frontend/onnx/edit/model.hpp"
#include "frontend/onnx/edit/save.hpp"
#include "tools/debug/rounds.hpp"
#include "tools/session/session.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

struct ReduceOptions {
  /// Tries every cut, which also finds a fault that later nodes hide.
  bool is_linear = false;
  bool reduces_outputs = true;
  bool reduces_inputs = true;
  /// The inputs of the run that gives shapes and the values of cut branches.
  SessionOptions data;
  /// Takes all shapes from that run.
  bool always_runs = false;
  OnnxSaveOptions saving;
};

struct ReducedModel {
  /// The smallest model that was bad, or the whole one if no round was.
  edit::Model bad;
  bool has_failed = false;
  /// Of the models that were good, the one nearest to it in size.
  std::optional<edit::Model> good;
};

/// Cuts nodes off the model's end, and then off its start, as long as the rounds stay bad.
ReducedModel reduce_model(edit::Model model, const ReduceOptions& options, Rounds& rounds);

}  // namespace tinforge

#pragma GCC visibility pop
