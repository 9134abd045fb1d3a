#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "formats/tensor_files.hpp"
#include "tools/session/model_file.hpp"
#include "tools/session/session.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// `reference` is the model on the reference back end, in full precision.
enum class RunnerKind : std::uint8_t { engine, reference, onnx_runtime, tensorflow };

/// "trt", "reference", "onnxrt" or "tf".
std::string_view name_of(RunnerKind kind);

struct RunnerOptions {
  std::vector<RunnerKind> kinds;
  /// Its `outputs` are ONNX Runtime's. The reference has the engine's, or else those.
  ModelRequest model;
  OutputChoice engine_outputs;
  /// Hooks that edit the model before the engine is built from it.
  std::vector<std::string> network_scripts;
  std::vector<std::string> providers;
  std::optional<int> profile;
  int warm_up = 0;

  bool has(RunnerKind kind) const;
  bool chooses_outputs() const {
    return !engine_outputs.is_default() || !model.outputs.is_default() ||
           !model.tensorflow.outputs.empty();
  }
  const OutputChoice& reference_outputs() const {
    return engine_outputs.is_default() ? model.outputs : engine_outputs;
  }
};

/// The ways to run one model, and inputs that suit them all.
class Runners {
 public:
  /// Builds the engine, if it is one of the runners.
  Runners(SessionOptions session, RunnerOptions options);
  ~Runners();

  /// That of the engine runner, or else of the reference. Null if there is neither.
  std::shared_ptr<EngineCore> engine() const;
  const std::vector<TensorMap>& inputs() const { return inputs_; }
  /// The same, in the order of the model's inputs.
  std::vector<Iteration> ordered_inputs() const;
  /// The model with these outputs, as ONNX.
  LoadedModel onnx_model(const OutputChoice& outputs) const;

  RunnerResults run(RunnerKind kind);
  void mention_random_numbers() const;

 private:
  std::optional<Source> source_with(const OutputChoice& outputs) const;
  std::optional<Source> engine_source() const;
  std::vector<TensorMap> inputs_without_engine();
  std::function<Iteration(const TensorMap&)> start(RunnerKind kind);

  SessionOptions session_options_;
  RunnerOptions options_;
  ModelType type_;
  std::optional<Source> scripted_;
  std::optional<LoadedModel> loaded_;
  std::optional<Session> session_;
  std::unique_ptr<TensorFlowSession> tensorflow_;
  Ports ports_;
  std::vector<TensorMap> inputs_;
};

/// Warns if the model draws random numbers, which may be why a comparison has failed.
void mention_random_numbers(const Source& source);

/// The model on the reference back end, in full precision and outside the cache.
std::shared_ptr<EngineCore> open_reference(const Source& source);

/// Saved results do not hold their inputs, but their runners' names tell whether Polygraphy's
/// generator made those.
void follow_saved_results(const std::vector<RunnerResults>& loaded, SessionOptions& session);

/// The relative L2 error that the engine's precision may cause.
double error_limit(const EngineCore& engine);
double error_limit(const BuildSettings& settings, bool is_on_gpu);

}  // namespace tinforge

#pragma GCC visibility pop
