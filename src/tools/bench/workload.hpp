#pragma once

#include <memory>
#include <vector>

#include "runtime/executor.hpp"

namespace tinforge {

/// An executor of its own, with inputs and outputs that stay in device memory. It has run once.
class Workload {
 public:
  /// The inputs follow the plan's.
  Workload(std::shared_ptr<Executor> executor, std::vector<Tensor> inputs);
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;
  ~Workload();

  Executor& executor() { return *executor_; }
  Sizes sizes() const;

  /// None of these waits for the device.
  void upload();
  void enqueue();
  void download();

 private:
  struct Output {
    std::shared_ptr<void> memory;
    std::size_t capacity = 0;
    std::size_t bytes = 0;
    std::vector<std::byte> on_host;
  };

  void* output_address(int port, const Ints& shape);

  std::shared_ptr<Executor> executor_;
  std::vector<Tensor> host_inputs_;
  std::vector<std::shared_ptr<void>> input_memory_;
  std::vector<DeviceTensor> inputs_;
  std::vector<Output> outputs_;
};

}  // namespace tinforge
