#include <mutex>

#include "backends/backend.hpp"
#include "engine/open.hpp"
#include "tinforge/device.hpp"

namespace tinforge {

struct DeviceMemory::Core {
  std::shared_ptr<Backend> backend;
  std::unique_ptr<Queue> queue = backend->create_queue();
  std::mutex mutex;
};

DeviceMemory::DeviceMemory(const std::string& device)
    : core_(std::make_shared<Core>(open_backend(device_of({.device = device}), 1))) {
  core_->queue->use_stream(nullptr);
}

const std::string& DeviceMemory::device() const { return core_->backend->info().name; }

std::shared_ptr<void> DeviceMemory::allocate(std::size_t bytes) const {
  return core_->backend->allocate(bytes);
}

void DeviceMemory::copy(void* target, const void* source, std::size_t bytes) const {
  const std::scoped_lock lock(core_->mutex);
  core_->queue->copy(target, source, bytes);
  core_->queue->synchronize();
}

}  // namespace tinforge
