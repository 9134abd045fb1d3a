#include "backends/cuda/nvrtc.hpp"

#include <nvrtc.h>

#include <array>
#include <future>
#include <memory>

#include "backends/cuda/shared_library.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"

namespace tinforge::cuda {
namespace {

struct Nvrtc {
  Nvrtc() {
    int major = 0;
    int minor = 0;
    nvrtcVersion(&major, &minor);
    library.load_neighbour(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
  }

  SharedLibrary library{"libnvrtc.so.13",
                        "NVRTC 13 (the wheel nvidia-cuda-nvrtc, or the CUDA toolkit)"};
  TINFORGE_IMPORT(nvrtcVersion);
  TINFORGE_IMPORT(nvrtcCreateProgram);
  TINFORGE_IMPORT(nvrtcDestroyProgram);
  TINFORGE_IMPORT(nvrtcCompileProgram);
  TINFORGE_IMPORT(nvrtcGetErrorString);
  TINFORGE_IMPORT(nvrtcGetProgramLogSize);
  TINFORGE_IMPORT(nvrtcGetProgramLog);
  TINFORGE_IMPORT(nvrtcGetCUBINSize);
  TINFORGE_IMPORT(nvrtcGetCUBIN);
};

std::string compile_with(const Nvrtc& api, const std::string& source,
                         const std::string& architecture) {
  nvrtcProgram program = nullptr;
  nvrtcResult result =
      api.nvrtcCreateProgram(&program, source.c_str(), "layer.cu", 0, nullptr, nullptr);
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(
      &program, api.nvrtcDestroyProgram);
  // NVRTC's own cache would only hold a second copy of what the memo holds.
  const std::array options{
      architecture.c_str(), "--std=c++20", "--device-as-default-execution-space",
      "--minimal",          "--no-cache",  "--disable-warnings"};
  if (result == NVRTC_SUCCESS)
    result = api.nvrtcCompileProgram(program, options.size(), options.data());
  std::size_t bytes = 0;
  if (result != NVRTC_SUCCESS) {
    api.nvrtcGetProgramLogSize(program, &bytes);
    std::string messages(bytes, '\0');
    api.nvrtcGetProgramLog(program, messages.data());
    fail<DeviceError>("a generated kernel does not compile: {}\n{}",
                      api.nvrtcGetErrorString(result), messages.c_str());
  }
  api.nvrtcGetCUBINSize(program, &bytes);
  std::string cubin(bytes, '\0');
  api.nvrtcGetCUBIN(program, cubin.data());
  return cubin;
}

// NVRTC sets itself up in its first compile, which therefore runs alone.
std::string run_nvrtc(const std::string& source, const std::string& architecture) {
  static const Nvrtc& api = [&]() -> const Nvrtc& {
    const Nvrtc& loaded = *new Nvrtc;
    compile_with(loaded, "__global__ void first(float* x) { *x = erfcf(*x); }", architecture);
    return loaded;
  }();
  return compile_with(api, source, architecture);
}

// Candidates that are compiled side by side often share a kernel.
std::shared_future<std::string> compile_once(const std::string& key, const std::string& source,
                                             const std::string& architecture) {
  constexpr std::size_t kMostKept = 256;
  static std::mutex mutex;
  static std::map<std::string, std::shared_future<std::string>> recent;
  const std::scoped_lock lock(mutex);
  if (recent.size() >= kMostKept) recent.clear();
  std::shared_future<std::string>& cubin = recent[key];
  if (!cubin.valid()) cubin = std::async(std::launch::deferred, run_nvrtc, source, architecture);
  return cubin;
}

}  // namespace

std::string compile_kernels(const std::string& source, const Target& target, Memo& memo) {
  const std::string architecture =
      fmt::format("-arch=sm_{}{}", target.architecture, target.has_warpgroup_products() ? "a" : "");
  const std::string key = digest(fmt::format("cubin {}\n{}", architecture, source));
  if (auto known = memo.find(key)) return std::move(*known);
  const std::string cubin = compile_once(key, source, architecture).get();
  memo.put(key, cubin);
  return cubin;
}

}  // namespace tinforge::cuda
