#pragma once

#include <optional>

#include "frontend/onnx/edit/fold.hpp"
#include "tools/session/session.hpp"

#pragma GCC visibility push(default)

/// The edits that may have to run the model. `data` gives the inputs for that.
namespace tinforge {

struct ExtractOptions {
  /// If empty, the model's own. What they leave open comes from the model, from shape inference,
  /// and then from a run.
  std::vector<edit::Declaration> inputs;
  std::vector<edit::Declaration> outputs;
  bool infers_shapes = true;
  bool always_runs = false;
  SessionOptions data;
};

void extract_model(edit::Model& model, const ExtractOptions& options);

struct SanitizeOptions {
  bool infers_shapes = true;
  /// Declares every tensor as a run shows it.
  bool runs_for_shapes = false;
  bool cleans_up = false;
  bool sorts = false;
  std::optional<edit::FoldOptions> folding;
  /// Its `input_shapes` become the model's, as do these, which have open sizes.
  SessionOptions data;
  std::map<std::string, edit::Dimensions> open_shapes;
  /// By tensor, and under "" for all others whose size depends on data.
  std::map<std::string, std::int64_t> upper_bounds;
};

/// Returns what `fold_constants` does, if it folds.
std::vector<std::int64_t> sanitize_model(edit::Model& model, const SanitizeOptions& options);

}  // namespace tinforge

#pragma GCC visibility pop
