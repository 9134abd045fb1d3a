// Finds NVRTC, cuBLASLt and cuDNN without loading them: their versions are part of the cache's
// keys, and a hit must not pay for them.
#include "backends/cuda/library_search.hpp"

#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <iterator>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/shared_library.hpp"
#include "base/text.hpp"

namespace tinforge::cuda {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

constexpr std::array kPrefixVariables{"VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"};
// cuDNN's first file is smaller, so all of it counts. The others differ in size too.
constexpr std::size_t kStampedBytes = 256 << 10;

struct Distribution {
  std::string_view file;
  std::string_view wheel_folder;
  std::string_view requirement;
};

struct LibraryFacts {
  std::string_view name;
  const char* variable;
  Distribution for_12;
  Distribution for_13;

  const Distribution& of(int cuda) const { return cuda == 12 ? for_12 : for_13; }
};

// In the order of Library. The requirements are those of pyproject.toml's extras.
constexpr std::array<LibraryFacts, 3> kLibraries{
    {{"NVRTC",
      "TINFORGE_NVRTC_LIBRARY",
      {"libnvrtc.so.12", "nvidia/cuda_nvrtc/lib", "nvidia-cuda-nvrtc-cu12>=12.4,<13"},
      {"libnvrtc.so.13", "nvidia/cu13/lib", "nvidia-cuda-nvrtc>=13,<14"}},
     {"cuBLASLt",
      "TINFORGE_CUBLASLT_LIBRARY",
      {"libcublasLt.so.12", "nvidia/cublas/lib", "nvidia-cublas-cu12>=12.4,<13"},
      {"libcublasLt.so.13", "nvidia/cu13/lib", "nvidia-cublas>=13,<14"}},
     {"cuDNN",
      "TINFORGE_CUDNN_LIBRARY",
      {"libcudnn.so.9", "nvidia/cudnn/lib", "nvidia-cudnn-cu12>=9,<10"},
      {"libcudnn.so.9", "nvidia/cudnn/lib", "nvidia-cudnn-cu13>=9,<10"}}}};

Paths prefixes() {
  Paths found;
  for (const char* variable : kPrefixVariables) {
    const char* prefix = std::getenv(variable);
    if (prefix != nullptr && *prefix != '\0') found.emplace_back(prefix);
  }
  return found;
}

fs::path own_file() { return SharedLibrary::file_holding(reinterpret_cast<void*>(&own_file)); }

Paths package_folders() {
  Paths folders;
  // In a wheel, this module lies a folder or two below site-packages.
  fs::path above = own_file().parent_path();
  for (int level = 0; level < 3; ++level) folders.push_back(above = above.parent_path());
  for (const fs::path& prefix : prefixes()) {
    std::error_code ignored;
    for (const auto& entry : fs::directory_iterator(prefix / "lib", ignored)) {
      if (entry.path().filename().string().starts_with("python3"))
        folders.push_back(entry.path() / "site-packages");
    }
  }
  return folders;
}

// LD_LIBRARY_PATH, this module's run path, and the system's folders.
Paths loader_folders() {
  Paths folders;
  void* module = dlopen(own_file().c_str(), RTLD_LAZY | RTLD_NOLOAD);
  Dl_serinfo sizes{};
  if (module == nullptr || dlinfo(module, RTLD_DI_SERINFOSIZE, &sizes) != 0) return folders;
  std::vector<Dl_serinfo> memory(sizes.dls_size / sizeof sizes + 1, sizes);
  if (dlinfo(module, RTLD_DI_SERINFO, memory.data()) != 0) return folders;
  const Dl_serpath* paths = memory.data()->dls_serpath;
  for (unsigned i = 0; i < sizes.dls_cnt; ++i) folders.emplace_back(paths[i].dls_name);
  return folders;
}

// ldconfig's cache holds each path as a C string.
Paths registered_paths(std::string_view file) {
  std::ifstream stream("/etc/ld.so.cache", std::ios::binary);
  const std::string cache(std::istreambuf_iterator<char>(stream), {});
  const std::string ending = fmt::format("/{}", file);
  Paths paths;
  for (const std::string_view text : split(cache, '\0')) {
    if (text.starts_with('/') && text.ends_with(ending)) paths.emplace_back(text);
  }
  return paths;
}

fs::path first_file(const Paths& places, const fs::path& below = {}) {
  for (const fs::path& place : places) {
    const fs::path path = below.empty() ? place : place / below;
    if (std::error_code ignored; fs::is_regular_file(path, ignored)) return path;
  }
  return {};
}

// A process has one library of each name, so a loaded one comes first. Wheels come next: PyTorch
// asks for its own by name later, and would be given ours.
fs::path locate(const Distribution& wanted) {
  const std::string file(wanted.file);
  if (SharedLibrary::is_loaded(file)) return SharedLibrary::open(file).value().path();
  fs::path path = first_file(package_folders(), fs::path(wanted.wheel_folder) / file);
  if (path.empty()) path = first_file(loader_folders(), file);
  if (path.empty()) path = first_file(registered_paths(file));
  for (const char* folder : {"lib", "lib64"}) {
    if (path.empty()) path = first_file(prefixes(), fs::path(folder) / file);
  }
  return path.empty() ? first_file({"/usr/local/cuda/lib64"}, file) : path;
}

std::string stamp_of(const fs::path& path) {
  std::string head(kStampedBytes, '\0');
  std::ifstream(path, std::ios::binary).read(head.data(), std::ssize(head));
  std::error_code ignored;
  return digest(head + std::to_string(fs::file_size(path, ignored))).substr(0, 8);
}

FoundLibrary search(const LibraryFacts& facts) {
  const std::vector<int> versions = usable_cuda_versions();
  const Distribution& newest = facts.of(versions.front());
  FoundLibrary found{.name = facts.name, .requirement = std::string(newest.requirement)};
  if (const char* named = std::getenv(facts.variable); named != nullptr && *named != '\0') {
    found.path = first_file({fs::absolute(named)});
    found.absence =
        fmt::format("{} was not found: {} names '{}'", facts.name, facts.variable, named);
  } else {
    for (const int version : versions) {
      if (found.path.empty()) found.path = locate(facts.of(version));
    }
    found.absence = fmt::format("{} ({}) was not found: pip install '{}'", facts.name, newest.file,
                                newest.requirement);
  }
  if (found.path.empty()) return found;
  found.absence.clear();
  found.stamp = stamp_of(found.path);
  return found;
}

}  // namespace

const FoundLibrary& find_library(Library library) {
  static const auto& all =
      *new std::array{search(kLibraries[0]), search(kLibraries[1]), search(kLibraries[2])};
  return all.at(static_cast<std::size_t>(library));
}

int driver_version() {
  static const int version = [] {
    const auto driver = SharedLibrary::open("libcuda.so.1");
    void* ask = driver ? driver->address_of("cuDriverGetVersion") : nullptr;
    int answer = 0;
    if (ask != nullptr) reinterpret_cast<int (*)(int*)>(ask)(&answer);
    return answer;
  }();
  return version;
}

std::vector<int> usable_cuda_versions() {
  return driver_version() / 1000 == 12 ? std::vector{12} : std::vector{13, 12};
}

}  // namespace tinforge::cuda
