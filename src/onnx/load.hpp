#pragma once

#include <string>
#include <vector>

#include "onnx/import.hpp"

namespace tinforge {

struct LoadOptions {
  /// In place of the model's own folder.
  std::string external_data_folder;
  /// Such a model can be inspected, edited and saved, but not run.
  bool ignores_external_data = false;
  /// The nodes' documentation and metadata, and the training information, which no engine needs.
  bool keeps_notes = false;
};

struct OnnxFiles {
  OnnxModel model;
  /// The paths of the external data that it was read from.
  std::vector<std::string> data_files;
};

/// `load_onnx`, with options.
OnnxFiles load_onnx_files(const std::string& path, const LoadOptions& options);

}  // namespace tinforge
