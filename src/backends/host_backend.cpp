#include "backends/host_backend.hpp"

#include <chrono>
#include <cstring>

#include "base/mapped_file.hpp"

namespace tinforge {
namespace {

class HostQueue final : public Queue {
 public:
  void copy(void* target, const void* source, std::size_t bytes) override {
    if (bytes > 0) std::memcpy(target, source, bytes);
  }
  void fill(void* target, std::uint8_t byte, std::size_t bytes) override {
    if (bytes > 0) std::memset(target, byte, bytes);
  }
  void synchronize() override {}
  double time(const std::function<void()>& work) override {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::int32_t* fault() override { return &fault_; }

 private:
  std::int32_t fault_ = 0;
};

}  // namespace

std::shared_ptr<void> HostBackend::allocate(std::size_t bytes) { return allocate_host(bytes); }

std::shared_ptr<const void> HostBackend::upload(const Tensor& tensor) {
  // A mapped file can be written over, which would change a running engine or crash it.
  if (reinterpret_cast<std::uintptr_t>(tensor.data()) % kBufferAlignment == 0 &&
      find_mapped_file(tensor.data(), tensor.bytes()) == nullptr) {
    return {std::make_shared<Tensor>(tensor), tensor.data()};
  }
  const std::shared_ptr<void> copy = allocate_host(tensor.bytes());
  std::memcpy(copy.get(), tensor.data(), tensor.bytes());
  release_mapped_pages(tensor.data(), tensor.bytes());
  return copy;
}

std::unique_ptr<Queue> HostBackend::create_queue() { return std::make_unique<HostQueue>(); }

}  // namespace tinforge
