#include "backends/cuda/nvidia_library.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "base/error.hpp"

namespace tinforge::cuda {
namespace {

namespace fs = std::filesystem;

SharedLibrary load_found(const FoundLibrary& found) {
  if (found.path.empty()) throw DeviceError(found.absence);
  if (const auto library = SharedLibrary::open(found.path)) return *library;
  fail<DeviceError>("{} cannot be loaded: {}", found.name, SharedLibrary::last_error());
}

}  // namespace

NvidiaLibrary::NvidiaLibrary(const FoundLibrary& found)
    : NvidiaLibrary(load_found(found), found.path.filename()) {}

NvidiaLibrary NvidiaLibrary::of_driver() {
  const std::string file = "libcuda.so.1";
  if (const auto library = SharedLibrary::open(file)) return {*library, file};
  fail<DeviceError>(
      "{} was not found: install NVIDIA's driver, or add its folder to LD_LIBRARY_PATH", file);
}

bool NvidiaLibrary::load_neighbour(const std::string& file) const {
  return SharedLibrary::open(library_.path().replace_filename(file)).has_value();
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

void* NvidiaLibrary::address_of(const char* name, const char* older) const {
  void* address = library_.address_of(name);
  if (address == nullptr && older != nullptr) address = library_.address_of(older);
  if (address == nullptr) fail<DeviceError>("{} is too old: it lacks {}", file_, name);
  return address;
}

}  // namespace tinforge::cuda
