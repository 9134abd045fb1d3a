#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/tensor.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

inline constexpr std::size_t kLongestSafetensorsHeader = 100'000'000;

struct Safetensors {
  TensorMap tensors;
  std::map<std::string, std::string> metadata;
};

/// The tensors refer to `file`, its bytes, where they are aligned. Throws FileError.
Safetensors parse_safetensors(const Tensor& file);

/// The files that hold the weights of `path`: itself, or the shards that a `.json` index names.
std::vector<std::string> safetensors_files(const std::string& path);

/// Maps several files or indexes. Tensor names must be unique; for metadata the first file wins.
Safetensors load_safetensors(const std::vector<std::string>& paths);

std::string serialize_safetensors(const TensorMap& tensors);

}  // namespace tinforge

#pragma GCC visibility pop
