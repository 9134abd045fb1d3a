#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "declared_shapes.hpp"
#include "host_graph.hpp"
#include "tinforge/engine.hpp"

namespace tinforge::ort {

/// Runs one fused node, for any number of threads.
class Kernel : public OrtNodeComputeInfo {
 public:
  /// It copies the part's weights. Its tensors are in host memory, or `are_on_gpu`, which is then
  /// the options' device. `log` is told of each engine that it opens.
  Kernel(Part part, Ort::ConstNode fused, const EngineOptions& options, bool are_on_gpu,
         std::function<void(const std::string&)> log);
  ~Kernel();

 private:
  /// An input or output of the part, and its index in the fused node.
  struct Port {
    std::string name;
    DataType type;
    std::size_t index;
  };
  struct Build;
  class Worker;

  std::shared_ptr<const Build> open(const DeclaredShapes& declared) const;
  void compute(Ort::KernelContext call);

  Part part_;
  EngineOptions options_;
  bool are_on_gpu_;
  std::function<void(const std::string&)> log_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;

  std::mutex mutex_;
  /// Null until the inputs' ranks are known.
  std::shared_ptr<const Build> build_;
  /// All of them run `build_`.
  std::vector<std::unique_ptr<Worker>> idle_;
};

}  // namespace tinforge::ort
