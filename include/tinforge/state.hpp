#pragma once

#include <map>
#include <memory>
#include <string>

#include "tinforge/engine.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// A context that carries outputs back to inputs from run to run, on the device: a decoder's cache,
/// or a streaming model's memory. Each is updated in place where the model allows it, and otherwise
/// alternates between two buffers, so its shape may change. For one thread at a time.
class State {
 public:
  /// `carried` names, for each such input, the output that replaces it. With an empty name, the
  /// input keeps what is `set`. An input of fixed shape starts as zeros, and any other must be
  /// `set`.
  State(const Engine& engine, const std::map<std::string, std::string>& carried);
  State(State&&) noexcept;
  State& operator=(State&&) noexcept;
  ~State();

  /// Copy from and to host memory.
  void set(const std::string& input, const Tensor& value);
  Tensor get(const std::string& input);
  /// Goes back to the start.
  void reset();

  /// Takes the other inputs and gives the other outputs, in host memory, and waits. If inputs are
  /// refused for their names, types or shapes, the state stays. If the run itself fails, what was
  /// updated in place is lost, and must be `set` or `reset`.
  TensorMap run(const TensorMap& inputs);

 private:
  class Core;
  std::unique_ptr<Core> core_;
};

}  // namespace tinforge

#pragma GCC visibility pop
