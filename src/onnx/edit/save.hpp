#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "onnx/import.hpp"

namespace tinforge {

struct SaveOptions {
  /// A file in the model's folder for its weights; if empty, one that is named for the model.
  /// Without it, only a model above 2 GB has external data.
  std::optional<std::string> external_data;
  /// Smaller tensors stay in the model.
  std::uint64_t external_threshold = 1024;
  /// Gives each external tensor a file of its own, numbered after that name.
  bool splits_external_data = false;
  /// External data that another model relies on. None of it is written over.
  std::vector<std::string> files_in_use;
  /// The model that was read, which only the new model may replace.
  std::string source;
};

/// Streams the weights, and may replace the file that they are mapped from. The model appears whole
/// or not at all. Returns the paths of its external data. Throws FileError.
std::vector<std::string> save_onnx(const OnnxModel& model, const std::string& path,
                                   const SaveOptions& options = {});

}  // namespace tinforge
