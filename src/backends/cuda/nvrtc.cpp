#include "backends/cuda/nvrtc.hpp"

#include <nvrtc.h>

#include <algorithm>
#include <future>
#include <list>
#include <mutex>
#include <vector>

#include "backends/cuda/nvidia_library.hpp"
#include "backends/cuda_module.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"

namespace tinforge::cuda {
namespace {

struct Nvrtc {
  explicit Nvrtc(NvidiaLibrary loaded) : library(std::move(loaded)) {
    int major = 0;
    int minor = 0;
    nvrtcVersion(&major, &minor);
    library.load_neighbour(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
  }

  NvidiaLibrary library;
  TINFORGE_IMPORT(nvrtcVersion);
  TINFORGE_IMPORT(nvrtcCreateProgram);
  TINFORGE_IMPORT(nvrtcDestroyProgram);
  TINFORGE_IMPORT(nvrtcCompileProgram);
  TINFORGE_IMPORT(nvrtcGetErrorString);
  TINFORGE_IMPORT(nvrtcGetProgramLogSize);
  TINFORGE_IMPORT(nvrtcGetProgramLog);
  TINFORGE_IMPORT(nvrtcGetCUBINSize);
  TINFORGE_IMPORT(nvrtcGetCUBIN);
  TINFORGE_IMPORT(nvrtcGetPTXSize);
  TINFORGE_IMPORT(nvrtcGetPTX);
  TINFORGE_IMPORT(nvrtcAddNameExpression);
  TINFORGE_IMPORT(nvrtcGetLoweredName);
};

class Compilation {
 public:
  Compilation(const Nvrtc& api, const std::string& source, const std::string& name)
      : api_(api),
        result_(
            api.nvrtcCreateProgram(&program_, source.c_str(), name.c_str(), 0, nullptr, nullptr)) {}
  Compilation(const Compilation&) = delete;
  Compilation& operator=(const Compilation&) = delete;
  ~Compilation() { api_.nvrtcDestroyProgram(&program_); }

  nvrtcProgram program() const { return program_; }

  bool run(const std::vector<const char*>& options) {
    if (result_ == NVRTC_SUCCESS) {
      result_ =
          api_.nvrtcCompileProgram(program_, static_cast<int>(options.size()), options.data());
    }
    return result_ == NVRTC_SUCCESS;
  }

  std::string messages() const {
    const std::string log = get(api_.nvrtcGetProgramLogSize, api_.nvrtcGetProgramLog);
    return fmt::format("{}\n{}", api_.nvrtcGetErrorString(result_),
                       trimmed(log.substr(0, log.find('\0'))));
  }
  std::string cubin() const { return get(api_.nvrtcGetCUBINSize, api_.nvrtcGetCUBIN); }
  std::string ptx() const { return get(api_.nvrtcGetPTXSize, api_.nvrtcGetPTX); }

 private:
  std::string get(decltype(&nvrtcGetPTXSize) measure, decltype(&nvrtcGetPTX) copy) const {
    std::size_t bytes = 0;
    measure(program_, &bytes);
    std::string content(bytes, '\0');
    copy(program_, content.data());
    return content;
  }

  const Nvrtc& api_;
  nvrtcProgram program_ = nullptr;
  nvrtcResult result_;
};

std::string compile_with(const Nvrtc& api, const std::string& source,
                         const std::string& architecture) {
  Compilation compilation(api, source, "layer.cu");
  // NVRTC's own cache would only hold a second copy of what the tuning cache holds.
  if (!compilation.run({architecture.c_str(), "--std=c++20", "--device-as-default-execution-space",
                        "--minimal", "--no-cache", "--disable-warnings"})) {
    fail<DeviceError>("a generated kernel does not compile: {}", compilation.messages());
  }
  return compilation.cubin();
}

// NVRTC sets itself up in its first compile, which therefore runs alone.
const Nvrtc* start(NvidiaLibrary library, const std::string& architecture) {
  const auto* api = new Nvrtc(std::move(library));
  compile_with(*api, "__global__ void first(float* x) { *x = erfcf(*x); }", architecture);
  return api;
}

const Nvrtc& started_nvrtc(const char* architecture) {
  static const Nvrtc* const api =
      start({"libnvrtc.so.13", "NVRTC 13 (the wheel nvidia-cuda-nvrtc, or the CUDA toolkit)"},
            architecture);
  return *api;
}

// NVRTC parses under one lock, which takes an eighth of a compile or more. So a build that keeps
// many cores waiting for it loads further copies of the library.
class Compilers {
 public:
  std::string compile(const std::string& source, const std::string& architecture) {
    const Nvrtc& first = started_nvrtc(architecture.c_str());
    std::unique_lock lock(mutex_);
    if (copies_.empty()) copies_.push_back({&first});
    if (++compiles_ > kCompilesBeforeCopying && copies_tried_ < kMostCopies &&
        users_ >= kUsersOfOne * (copies_tried_ + 1)) {
      ++copies_tried_;
      lock.unlock();
      const std::optional<NvidiaLibrary> library = first.library.separate_copy();
      const Nvrtc* api = library ? start(*library, architecture) : nullptr;
      lock.lock();
      if (api != nullptr) copies_.push_back({api});
    }
    Copy& copy = *std::ranges::min_element(copies_, {}, &Copy::users);
    ++copy.users, ++users_;
    lock.unlock();
    const std::shared_ptr<void> leaving(nullptr, [&](void* /*nothing*/) {
      const std::scoped_lock again(mutex_);
      --copy.users, --users_;
    });
    return compile_with(*copy.api, source, architecture);
  }

 private:
  static constexpr int kCompilesBeforeCopying = 32;
  static constexpr int kUsersOfOne = 4;
  static constexpr int kMostCopies = 3;

  struct Copy {
    const Nvrtc* api;
    int users = 0;
  };

  std::mutex mutex_;
  std::list<Copy> copies_;
  std::int64_t compiles_ = 0;
  int copies_tried_ = 0;
  int users_ = 0;
};

std::string run_nvrtc(const std::string& source, const std::string& architecture) {
  static Compilers compilers;
  return compilers.compile(source, architecture);
}

CompiledKernel compile_source(const CudaSource& source) {
  const Nvrtc& api = started_nvrtc("-arch=sm_80");
  Compilation compilation(api, source.text, source.path);
  api.nvrtcAddNameExpression(compilation.program(), source.function.c_str());
  std::vector<const char*> options;
  for (const std::string& option : source.options) options.push_back(option.c_str());
  if (!compilation.run(options)) throw FileError(compilation.messages());
  const char* symbol = nullptr;
  if (api.nvrtcGetLoweredName(compilation.program(), source.function.c_str(), &symbol) !=
      NVRTC_SUCCESS) {
    fail<FileError>("'{}' is not a kernel", source.function);
  }
  int major = 0;
  int minor = 0;
  api.nvrtcVersion(&major, &minor);
  return {compilation.cubin(), compilation.ptx(), symbol, fmt::format("NVRTC {}.{}", major, minor)};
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

std::string compile_kernels(const std::string& source, const GpuTarget& target,
                            TuningCache& tuning_cache) {
  const std::string architecture =
      fmt::format("-arch=sm_{}{}", target.architecture, target.has_wgmma() ? "a" : "");
  const std::string key = digest(fmt::format("cubin {}\n{}", architecture, source));
  if (auto known = tuning_cache.find(key)) return std::move(*known);
  const std::string cubin = compile_once(key, source, architecture).get();
  tuning_cache.put(key, cubin);
  return cubin;
}

}  // namespace tinforge::cuda

extern "C" [[gnu::visibility("default")]] tinforge::CompileCudaSource tinforge_compile_cuda_source;

void tinforge_compile_cuda_source(const tinforge::CudaSource& source,
                                  tinforge::CompiledKernel& compiled) {
  compiled = tinforge::cuda::compile_source(source);
}
