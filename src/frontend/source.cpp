#include "frontend/source.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.hpp"
#include "collectives/collective.hpp"
#include "frontend/builder/calls.hpp"
#include "frontend/external_ops.hpp"
#include "frontend/onnx/load.hpp"

namespace tinforge {
namespace {

template <class Import>
auto with_external_ops(const Source& source, ImportOptions options, const Import& import) {
  const SourceOps ops(source.plugins);
  options.external_ops = &ops;
  try {
    return import(source.model, options);
  } catch (const NeedsInputs&) {
    throw;
  } catch (const ModelError& error) {
    if (source.plugins || source.plugin_names.empty()) throw;
    fail<UnsupportedError>(
        "the engine was built with the plugin '{}', which must be named again: {}",
        fmt::join(source.plugin_names, "' and '"), error.what());
  }
}

}  // namespace

std::vector<Dimension> dimensions_of(const Shape& shape) {
  std::vector<Dimension> dimensions;
  for (const Dim& dim : shape) {
    dimensions.push_back(dim.is_constant() ? Dimension(dim.value()) : Dimension(to_string(dim)));
  }
  return dimensions;
}

OnnxSignature signature_of(const Source& source) {
  return source.kind == SourceKind::onnx ? signature_of(source.model)
                                         : with_external_ops(source, {}, signature_of_calls);
}

Graph import_source(const Source& source, const ImportOptions& options) {
  return while_unchanged(files_of(source), [&] {
    return with_external_ops(source, options,
                             source.kind == SourceKind::onnx ? import_onnx : import_calls);
  });
}

std::vector<Tensor> weight_bytes_of(const Source& source) {
  std::vector<Tensor> bytes;
  bytes.reserve(source.model.weights.size());
  for (const OnnxModel::Weight& weight : source.model.weights) bytes.push_back(weight.bytes);
  return bytes;
}

// A model that only mentions the name is merely built once for each number of ranks.
bool has_collectives(const Source& source) {
  return source.model.structure.find(kCollectiveOp) != std::string::npos;
}

MappedFiles files_of(const Source& source) { return files_of(source.model.weights); }

void require_unchanged(const Source& source) { require_unchanged(files_of(source)); }

}  // namespace tinforge
