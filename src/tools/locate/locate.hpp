#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "formats/tensor_files.hpp"
#include "tools/locate/layer_errors.hpp"

#pragma GCC visibility push(default)

/// Finds where an engine goes wrong.
namespace tinforge {

/// An engine, its model, one set of inputs, and the right values of the model's tensors for them.
struct Case {
  std::shared_ptr<EngineCore> engine;
  edit::Model model;
  TensorMap inputs;
  TensorMap reference;
  /// For the engines that are built beside it, and for ONNX Runtime. 0 is the default.
  int threads = 0;
  Progress progress = [](std::string_view /*stage*/, int /*done*/, int /*total*/) {};
};

/// Every tensor of the model, from the reference back end or, with providers, from ONNX Runtime.
TensorMap reference_values(const Case& subject,
                           const std::optional<std::vector<std::string>>& providers);

/// Throws UnsupportedError if the engine was not built from ONNX.
edit::Model model_of(const EngineCore& engine);

enum class Blame : std::uint8_t {
  own_error,    ///< The layer exceeds its limit when its inputs are right.
  accumulated,  ///< No layer does, but the outputs are wrong, and this one adds the most.
  not_finite,   ///< The reference too gives NaNs or infinities, which start here.
};

struct Culprit {
  int layer;
  Blame fault;
  /// Layers before it that could not be measured, so that its error includes theirs.
  std::vector<int> unmeasured;
};

struct Diagnosis {
  std::vector<LayerError> layers;
  /// The engine's outputs in an undisturbed run, and their verdicts.
  Iteration outputs;
  std::vector<OutputVerdict> verdicts;
  std::optional<Culprit> culprit;
  /// How many layers differ after random numbers, and so count as not measured.
  int random_layers = 0;

  bool outputs_pass() const;
};

Diagnosis diagnose(const Case& subject, std::optional<double> limit = std::nullopt);

/// The culprit's nodes as a model, with the reference's values as its inputs and outputs.
struct Reproducer {
  OnnxModel model;
  std::size_t nodes;
  TensorMap inputs;
  TensorMap outputs;
  /// Whether it goes wrong when it is built as the engine was.
  bool reproduces = false;
};

/// Nothing if the reference lacks a tensor that it would need.
std::optional<Reproducer> make_reproducer(const Case& subject, const Diagnosis& diagnosis);

/// Flags that were tried, and gave right outputs. `dropped` names a flag to leave out.
struct Remedy {
  std::vector<std::string> added;
  std::string dropped;
};

/// Nothing if no flag helps.
std::optional<Remedy> find_remedy(const Case& subject, const Diagnosis& diagnosis,
                                  const std::optional<Reproducer>& reproducer);

}  // namespace tinforge

#pragma GCC visibility pop
