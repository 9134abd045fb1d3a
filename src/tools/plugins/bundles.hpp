#pragma once

#include <string>
#include <vector>

#include "plugins/bundle.hpp"

#pragma GCC visibility push(default)

/// Making and checking the kernel bundles of plugins. All throw FileError.
namespace tinforge {

inline constexpr const char* kManifestName = "bundle.json";
inline constexpr const char* kEmbeddingName = "bundle.cpp";

struct BundleRequest {
  /// JSON files that list kernels.
  std::vector<std::string> lists;
  std::vector<int> architectures;
  std::vector<std::string> include_folders;
  std::string folder;
};

/// Writes nothing unless every kernel compiles.
KernelBundle compile_bundle(const BundleRequest& request);

struct FoundBundle {
  /// The path, or that of a member of a wheel.
  std::string place;
  KernelBundle bundle;
  bool is_embedded;
};

/// The checked bundles of a bundle's folder, a library or a wheel: never none. It runs no code.
std::vector<FoundBundle> inspect_bundles(const std::string& path);

}  // namespace tinforge

#pragma GCC visibility pop
