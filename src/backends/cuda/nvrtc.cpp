#include "backends/cuda/nvrtc.hpp"

#include <nvrtc.h>

#include <algorithm>
#include <future>
#include <list>
#include <mutex>
#include <vector>

#include "backends/compiler_error.hpp"
#include "backends/cuda/nvidia_library.hpp"
#include "backends/cuda/signal_keeper.hpp"
#include "backends/cuda_module.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace tinforge::cuda {
namespace {

// The first to have mma.sync on float8, and the first to keep a cache of its own.
constexpr std::pair kOldestNvrtc{12, 4};
constexpr std::pair kFirstCachingNvrtc{12, 9};

struct Nvrtc {
  explicit Nvrtc(NvidiaLibrary loaded) : library(std::move(loaded)) {
    nvrtcVersion(&version.first, &version.second);
    if (version < kOldestNvrtc || version.first > usable_cuda_versions().front()) {
      fail<DeviceError>("NVRTC {} is too {}: pip install '{}'", version_text(),
                        version < kOldestNvrtc ? "old" : "new for the driver",
                        find_library(Library::nvrtc).requirement);
    }
    library.load_neighbour("libnvrtc-builtins.so." + version_text());
    int count = 0;
    nvrtcGetNumSupportedArchs(&count);
    architectures.resize(count);
    nvrtcGetSupportedArchs(architectures.data());
  }

  std::string version_text() const { return fmt::format("{}.{}", version.first, version.second); }

  std::pair<int, int> version;
  /// In ascending order.
  std::vector<int> architectures;
  NvidiaLibrary library;
  TINFORGE_IMPORT(nvrtcVersion);
  TINFORGE_IMPORT(nvrtcGetNumSupportedArchs);
  TINFORGE_IMPORT(nvrtcGetSupportedArchs);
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
      const SignalKeeper keeper(reinterpret_cast<const void*>(api_.nvrtcCompileProgram));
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
  std::vector options{architecture.c_str(), "--std=c++20", "--device-as-default-execution-space",
                      "--minimal", "--disable-warnings"};
  // NVRTC's own cache would only hold a second copy of what the tuning cache holds.
  if (api.version >= kFirstCachingNvrtc) options.push_back("--no-cache");
  if (!compilation.run(options))
    fail<DeviceError>("a generated kernel does not compile: {}", compilation.messages());
  return architecture.starts_with("-arch=sm_") ? compilation.cubin() : compilation.ptx();
}

// NVRTC sets itself up in its first compile, which therefore runs alone.
const Nvrtc* start(NvidiaLibrary library) {
  auto api = std::make_unique<Nvrtc>(std::move(library));
  compile_with(*api, "__global__ void first(float* x) { *x = erfcf(*x); }", "-arch=sm_80");
  return api.release();
}

const Nvrtc& started_nvrtc() {
  try {
    static const Nvrtc* const api = start(NvidiaLibrary(find_library(Library::nvrtc)));
    return *api;
  } catch (const DeviceError& error) {
    throw NoCompilerError(error.what());
  }
}

std::string architecture_option(const GpuTarget& target) {
  return fmt::format("-arch={}_{}{}", target.is_stood_in_for ? "compute" : "sm",
                     target.architecture, target.has_wgmma() ? "a" : "");
}

// A GPU that NVRTC does not know gets the PTX of the newest one before it.
std::string known_architecture_option(const Nvrtc& api, const GpuTarget& target) {
  const auto next = std::ranges::upper_bound(api.architectures, target.architecture);
  if (next == api.architectures.begin())
    fail<DeviceError>("NVRTC {} cannot compile for sm_{}", api.version_text(), target.architecture);
  const int known = *std::prev(next);
  if (known == target.architecture) return architecture_option(target);
  static std::once_flag once;
  std::call_once(once, [&] {
    log(LogLevel::notice,
        "NVRTC {} does not know sm_{}, so the driver compiles PTX for sm_{}, which is slower to "
        "load. To mend that: pip install --upgrade '{}'",
        api.version_text(), target.architecture, known, find_library(Library::nvrtc).requirement);
  });
  return fmt::format("-arch=compute_{}", known);
}

// NVRTC parses under one lock, which takes an eighth of a compile or more. So a build that keeps
// many cores waiting for it loads further copies of the library.
class Compilers {
 public:
  std::string compile(const std::string& source, const std::string& architecture) {
    const Nvrtc& first = started_nvrtc();
    std::unique_lock lock(mutex_);
    if (copies_.empty()) copies_.push_back({&first});
    if (++compiles_ > kCompilesBeforeCopying && copies_tried_ < kMostCopies &&
        users_ >= kUsersOfOne * (copies_tried_ + 1)) {
      ++copies_tried_;
      lock.unlock();
      const std::optional<NvidiaLibrary> library = first.library.separate_copy();
      const Nvrtc* api = library ? start(*library) : nullptr;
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
  const Nvrtc& api = started_nvrtc();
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
  return {compilation.cubin(), compilation.ptx(), symbol, "NVRTC " + api.version_text()};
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
  // A driver loads no code of a later major version. The cache's keys add the exact one.
  const auto key_for = [&](int cuda) {
    return digest(fmt::format("cubin {} {}\n{}", cuda, architecture_option(target), source));
  };
  for (const int cuda : usable_cuda_versions()) {
    if (auto known = tuning_cache.find(key_for(cuda))) return std::move(*known);
  }
  if (const FoundLibrary& nvrtc = find_library(Library::nvrtc);
      nvrtc.path.empty() && tuning_cache.find(key_for(13))) {
    fail<NoCompilerError>(
        "the kernels are for CUDA 13, and the driver for CUDA 12. Update the driver to 580 or "
        "later, build with NVRTC 12, or compile them here: {}",
        nvrtc.absence);
  }
  const Nvrtc& api = started_nvrtc();
  const std::string key = key_for(api.version.first);
  const std::string cubin = compile_once(key, source, known_architecture_option(api, target)).get();
  tuning_cache.put(key, cubin);
  return cubin;
}

std::string nvrtc_version() { return started_nvrtc().version_text(); }

}  // namespace tinforge::cuda

extern "C" [[gnu::visibility("default")]] tinforge::CompileCudaSource tinforge_compile_cuda_source;

void tinforge_compile_cuda_source(const tinforge::CudaSource& source,
                                  tinforge::CompiledKernel& compiled) {
  compiled = tinforge::cuda::compile_source(source);
}
