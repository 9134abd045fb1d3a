#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace tinforge::cuda {

enum class Library : std::uint8_t { nvrtc, cublas, cudnn };

/// One of NVIDIA's libraries on this machine.
struct FoundLibrary {
  std::string_view name;
  /// Empty if it was not found.
  std::filesystem::path path;
  /// Changes with its version, and is the same on every machine. Empty if it was not found.
  std::string stamp;
  /// Why it was not found.
  std::string absence;
  /// For pip: its wheel for this driver.
  std::string requirement;
};

/// Searches once, and loads nothing.
const FoundLibrary& find_library(Library library);

/// 13000 for CUDA 13.0, and 0 with no driver. It starts no GPU.
int driver_version();
/// The major versions of CUDA whose code the driver runs, the newest first. With no driver, all.
std::vector<int> usable_cuda_versions();

}  // namespace tinforge::cuda
