#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/mapped_file.hpp"
#include "frontend/onnx/import.hpp"
#include "tinforge/options.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

class Plugins;

enum class SourceKind : std::uint8_t { onnx, calls };

/// A model as the user gave it, before any pass. The structure of a graph in code is its calls.
struct Source {
  SourceKind kind;
  OnnxModel model;
  /// The ops of the plugin libraries that the caller named, or null.
  std::shared_ptr<const Plugins> plugins;
  /// The file names of those that it was built with, which only errors use.
  std::vector<std::string> plugin_names;
};

std::vector<Dimension> dimensions_of(const Shape& shape);

OnnxSignature signature_of(const Source& source);
Graph import_source(const Source& source, const ImportOptions& options);

/// The bytes of each large weight, in the order that a WeightReference counts them.
std::vector<Tensor> weight_bytes_of(const Source& source);
bool has_collectives(const Source& source);

/// The files that the weights are mapped from.
std::vector<const MappedFile*> files_of(const Source& source);
/// Throws FileError if one of them has been written to since, so that its weights are lost.
void require_unchanged(const Source& source);

}  // namespace tinforge

#pragma GCC visibility pop
