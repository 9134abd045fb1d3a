#include <charconv>
#include <filesystem>

#include "backends/backend.hpp"
#include "backends/cpu/cpu_backend.hpp"
#include "backends/cuda_module.hpp"
#include "backends/reference/reference_backend.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/shared_library.hpp"

namespace tinforge {
namespace {

std::shared_ptr<Backend> open_cuda(int ordinal) {
  std::shared_ptr<Backend> backend;
  reinterpret_cast<OpenCudaBackend*>(find_in_cuda_module("tinforge_open_cuda_backend"))(ordinal,
                                                                                        backend);
  return backend;
}

bool has_nvidia_gpu() {
  std::error_code ignored;
  return std::filesystem::exists("/dev/nvidiactl", ignored) ||
         std::filesystem::exists("/dev/dxg", ignored);
}

std::optional<int> cuda_ordinal(std::string_view device) {
  if (device == "cuda") return 0;
  if (!device.starts_with("cuda:")) return std::nullopt;
  int ordinal = -1;
  const auto [end, error] = std::from_chars(device.begin() + 5, device.end(), ordinal);
  if (error != std::errc() || end != device.end() || ordinal < 0) return std::nullopt;
  return ordinal;
}

}  // namespace

void* find_in_cuda_module(const char* entry) {
  std::filesystem::path self = SharedLibrary::file_holding(reinterpret_cast<void*>(&open_cuda));
  const auto module = SharedLibrary::open(self.replace_filename("libtinforge_cuda.so"));
  void* address = module ? module->address_of(entry) : nullptr;
  if (address == nullptr) {
    fail<DeviceError>("the CUDA module cannot be loaded: {}", SharedLibrary::last_error());
  }
  return address;
}

std::shared_ptr<Backend> open_backend(std::string_view device, int threads) {
  if (device == "reference") return make_reference_backend();
  if (const auto ordinal = cuda_ordinal(device)) return open_cuda(*ordinal);
  if (device != "auto" && device != "cpu") {
    fail<InputError>("there is no device '{}': use auto, cpu, cuda, cuda:N or reference", device);
  }
  if (device == "auto" && has_nvidia_gpu()) {
    try {
      return open_cuda(0);
    } catch (const DeviceError& error) {
      log(LogLevel::warning, "using the CPU, because {}", error.what());
    }
  }
  return make_cpu_backend(threads);
}

}  // namespace tinforge
