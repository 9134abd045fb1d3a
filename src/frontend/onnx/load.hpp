#pragma once

#include <string>
#include <vector>

#include "base/file_changes.hpp"
#include "frontend/onnx/import.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

struct OnnxLoadOptions {
  /// In place of the model's own folder.
  std::string external_data_folder;
  /// Such a model can be inspected, edited and saved, but not run.
  bool ignores_external_data = false;
  /// The nodes' documentation and metadata, and the training information, which no engine needs.
  bool keeps_notes = false;
};

/// `load_onnx`, with options.
OnnxModel load_onnx(const std::string& path, const OnnxLoadOptions& options);

/// The paths that a model gives for its external data, which is not read.
std::vector<std::string> external_data_of(const std::string& path);

/// The files that the weights are mapped from.
MappedFiles files_of(const std::vector<OnnxModel::Weight>& weights);

}  // namespace tinforge

#pragma GCC visibility pop
