#pragma once

#include <cstdint>
#include <span>
#include <thread>
#include <vector>

#include "model.hpp"

namespace tinforge::triton {

/// Answers the batches that the server hands it, one at a time.
class Instance {
 public:
  Instance(InstanceHandle* handle, const Model& model, const Engine& engine);

  /// Answers and releases each request. One that is bad fails alone.
  void execute(std::span<RequestHandle*> handles) noexcept;

 private:
  struct Request;
  /// In nanoseconds of the steady clock.
  struct Times {
    std::uint64_t start = 0;
    std::uint64_t run_start = 0;
    std::uint64_t run_end = 0;
  };

  void run(std::span<Request> group);
  void answer_all(const std::vector<Request>& group, const TensorMap& outputs,
                  const std::vector<TensorMap>& shares, const Times& times);
  void answer(const Request& request, const TensorMap& outputs, Failure* failure,
              const Times& times);

  InstanceHandle* handle_;
  const Model& model_;
  Engine engine_;
  Context context_;
  std::jthread sender_;  ///< Last, so that it ends first.
};

}  // namespace tinforge::triton
