#include "backends/cuda/nvidia_library.hpp"

#include <fcntl.h>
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
  // In a wheel, this module lies a folder or two below site-packages.
  fs::path above =
      SharedLibrary::file_holding(reinterpret_cast<void*>(&search_folders)).parent_path();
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

SharedLibrary search_for(const std::string& file, const std::string& package) {
  if (const auto library = SharedLibrary::open(file)) return *library;
  for (const fs::path& folder : search_folders()) {
    if (const auto library = SharedLibrary::open(folder / file)) return *library;
  }
  fail<DeviceError>("{} was not found: install {}, or add its folder to LD_LIBRARY_PATH", file,
                    package);
}

}  // namespace

NvidiaLibrary::NvidiaLibrary(const std::string& file, const std::string& package)
    : NvidiaLibrary(search_for(file, package), file) {}

void NvidiaLibrary::load_neighbour(const std::string& file) const {
  SharedLibrary::open(library_.path().replace_filename(file));
}

// The loader knows a library by its file, so only another file gives another instance.
std::optional<NvidiaLibrary> NvidiaLibrary::separate_copy() const {
  std::error_code error;
  std::string name = fs::temp_directory_path(error) / ("tinforge-XXXXXX-" + file_);
  const int file =
      error ? -1 : mkostemps(name.data(), static_cast<int>(file_.size()) + 1, O_CLOEXEC);
  if (file < 0) return std::nullopt;
  // Unnamed from here on, so that a killed process leaves nothing behind.
  unlink(name.c_str());
  const std::string unnamed = fmt::format("/proc/self/fd/{}", file);
  const bool is_copied =
      fs::copy_file(library_.path(), unnamed, fs::copy_options::overwrite_existing, error);
  const auto copy = is_copied ? SharedLibrary::open(unnamed) : std::nullopt;
  // It stays open, because the loader also knows the library by this name.
  if (copy) return NvidiaLibrary(*copy, file_);
  close(file);
  return std::nullopt;
}

void* NvidiaLibrary::address_of(const char* name) const {
  void* address = library_.address_of(name);
  if (address == nullptr) fail<DeviceError>("{} is too old: it lacks {}", file_, name);
  return address;
}

}  // namespace tinforge::cuda
