#pragma once

#include <map>
#include <mutex>
#include <string>

#include "tinforge/engine.hpp"
#include "triton.hpp"

namespace tinforge::triton {

/// Triton's name for the type, such as "FP32". Throws UnsupportedError if it has none.
const char* triton_name_of(DataType type);

/// One version of a model in the repository.
class Model {
 public:
  /// Opens it, and checks its configuration, which it completes if the server allows that.
  explicit Model(ModelHandle* handle);

  /// Instances on one device share an engine.
  Engine engine_for(InstanceKind kind, int gpu);

  /// Whether requests have a batch axis.
  bool has_batches = false;
  /// Whether several of them may run as one.
  bool joins_requests = false;

 private:
  std::string path_;
  EngineOptions options_;
  std::mutex mutex_;
  std::map<std::string, Engine> engines_;
};

}  // namespace tinforge::triton
