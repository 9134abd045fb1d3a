#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "frontend/onnx/import.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

struct OnnxSaveOptions {
  /// A file in the model's folder for its weights; if empty, one that is named for the model.
  /// Without it, only a model above 2 GB has external data.
  std::optional<std::string> external_data;
  /// Smaller tensors stay in the model.
  std::uint64_t external_threshold = 1024;
  /// Gives each external tensor a file of its own, numbered after that name.
  bool splits_external_data = false;
  /// The weights that edited ones were computed from. Their files must not have changed.
  std::vector<OnnxModel::Weight> weights_read;

  bool is_default() const {
    return !external_data && external_threshold == OnnxSaveOptions().external_threshold &&
           !splits_external_data;
  }
};

/// Streams the weights, and may replace the file that they are mapped from. The model appears whole
/// or not at all. Its external data replaces no file that the command uses. Returns the paths of
/// that data. Throws FileError.
std::vector<std::string> save_onnx(const OnnxModel& model, const std::string& path,
                                   const OnnxSaveOptions& options = {});

}  // namespace tinforge

#pragma GCC visibility pop
