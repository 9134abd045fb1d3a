#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "engine/engine_core.hpp"

namespace tinforge {

/// A model or an engine file, how to build it, and what to feed it.
struct SessionOptions {
  std::string path;
  EngineOptions engine;
  std::vector<std::string> input_files;
  /// For generated inputs.
  ShapeMap input_shapes;
  std::uint32_t seed = 1;
};

/// An open engine with inputs for it.
class Session {
 public:
  /// A model is tuned for the inputs' shapes. An engine file stays as it was tuned.
  explicit Session(const SessionOptions& options);

  const std::shared_ptr<EngineCore>& engine() const { return engine_; }
  bool has_loaded_inputs() const { return !loaded_.empty(); }
  /// One set for each iteration: those that were loaded, or else one that is generated.
  std::vector<TensorMap> inputs() const;
  /// The files that it reads, which must not be written over.
  std::vector<std::string> source_paths() const;

 private:
  void load_inputs_for(const OnnxSignature& model);

  SessionOptions options_;
  std::shared_ptr<EngineCore> engine_;
  std::vector<TensorMap> loaded_;
};

}  // namespace tinforge
