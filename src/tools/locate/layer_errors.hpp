#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "frontend/onnx/edit/model.hpp"
#include "jit/engine_core.hpp"

namespace tinforge {

struct LayerError {
  std::string name;
  std::string summary;
  std::vector<std::string> sources;
  std::string tactic;
  /// The narrowest type that it computes with.
  DataType precision = DataType::float32;
  /// The positions of its nodes in the model, and of the layers that it reads in the plan.
  std::set<std::size_t> nodes;
  std::set<int> feeders;
  std::int64_t nans = 0;
  std::int64_t infinities = 0;

  /// The model's tensors that its output stands for. If there are none, nothing below was measured.
  std::vector<std::string> tensors;
  /// Relative L2 errors: with right inputs, and in an undisturbed run.
  double own = 0;
  double total = 0;
  double limit = 0;
  std::vector<std::int64_t> histogram;  ///< Of its own errors, as `error_histogram` gives it.

  bool is_measured() const { return !tensors.empty(); }
  bool is_bad() const { return is_measured() && own > limit; }
};

/// Measures each layer of the engine as it was built. After each launch it reads the output, and to
/// part a layer's own error from what it inherits, it then writes the reference's values there.
/// `reference` holds tensors of `model` by name. `limit` is by default what each precision allows.
std::vector<LayerError> measure_layers(const std::shared_ptr<EngineCore>& engine,
                                       const edit::Model& model, const TensorMap& inputs,
                                       const TensorMap& reference, std::optional<double> limit,
                                       const Progress& progress);

}  // namespace tinforge
