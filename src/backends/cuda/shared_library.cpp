#include "backends/cuda/shared_library.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "base/error.hpp"

namespace tinforge::cuda {
namespace {

namespace fs = std::filesystem;

void add_wheel_folders(const fs::path& packages, std::vector<fs::path>& folders) {
  folders.push_back(packages / "nvidia/cu13/lib");
  folders.push_back(packages / "nvidia/cudnn/lib");
}

std::vector<fs::path> search_folders() {
  std::vector<fs::path> folders;
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&search_folders), &self);
  // In a wheel, this module lies a folder or two below site-packages.
  fs::path above = fs::path(self.dli_fname).parent_path();
  for (int level = 0; level < 3; ++level) add_wheel_folders(above = above.parent_path(), folders);
  for (const char* variable : {"CONDA_PREFIX", "VIRTUAL_ENV", "CUDA_HOME", "CUDA_PATH"}) {
    const char* prefix = std::getenv(variable);
    if (prefix == nullptr || *prefix == '\0') continue;
    folders.push_back(fs::path(prefix) / "lib");
    folders.push_back(fs::path(prefix) / "lib64");
    std::error_code ignored;
    for (const auto& entry : fs::directory_iterator(fs::path(prefix) / "lib", ignored)) {
      if (entry.path().filename().string().starts_with("python3")) {
        add_wheel_folders(entry.path() / "site-packages", folders);
      }
    }
  }
  folders.emplace_back("/usr/local/cuda/lib64");
  return folders;
}

}  // namespace

SharedLibrary::SharedLibrary(const std::string& file, const std::string& package)
    : handle_(dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL)), file_(file) {
  if (handle_ != nullptr) return;
  for (const fs::path& folder : search_folders()) {
    handle_ = dlopen((folder / file).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
  }
  fail<DeviceError>("{} was not found: install {}, or add its folder to LD_LIBRARY_PATH", file,
                    package);
}

std::string SharedLibrary::path() const {
  link_map* map = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : file_;
}

void SharedLibrary::load_neighbour(const std::string& file) const {
  dlopen(fs::path(path()).replace_filename(file).c_str(), RTLD_NOW | RTLD_LOCAL);
}

// The loader knows a library by its file, so only another file gives another instance.
std::optional<SharedLibrary> SharedLibrary::separate_copy() const {
  std::error_code error;
  std::string name = fs::temp_directory_path(error) / ("tinforge-XXXXXX-" + file_);
  const int file =
      error ? -1 : mkostemps(name.data(), static_cast<int>(file_.size()) + 1, O_CLOEXEC);
  if (file < 0) return std::nullopt;
  // Unnamed from here on, so that a killed process leaves nothing behind.
  unlink(name.c_str());
  const std::string unnamed = fmt::format("/proc/self/fd/{}", file);
  const bool is_copied =
      fs::copy_file(path(), unnamed, fs::copy_options::overwrite_existing, error);
  void* handle = is_copied ? dlopen(unnamed.c_str(), RTLD_NOW | RTLD_LOCAL) : nullptr;
  // It stays open, because the loader also knows the library by this name.
  if (handle != nullptr) return SharedLibrary(handle, file_);
  close(file);
  return std::nullopt;
}

void* SharedLibrary::address_of(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail<DeviceError>("{} is too old: it lacks {}", file_, name);
  return address;
}

}  // namespace tinforge::cuda
