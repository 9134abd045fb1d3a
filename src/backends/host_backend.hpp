#pragma once

#include "backends/backend.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// The memory and the queue of back ends that compute on the host.
class HostBackend : public Backend {
 public:
  std::shared_ptr<void> allocate(std::size_t bytes) override;
  std::shared_ptr<const void> upload(const Tensor& tensor) override;
  std::unique_ptr<Queue> create_queue() override;
};

}  // namespace tinforge

#pragma GCC visibility pop
