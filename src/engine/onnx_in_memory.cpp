#include "engine/onnx_in_memory.hpp"

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "engine/open.hpp"
#include "frontend/onnx/edit/constants.hpp"
#include "frontend/onnx/lift_weights.hpp"

namespace tinforge {
namespace {

Tensor external_bytes(const TensorMap& locations, const ExternalData& data) {
  const auto found = locations.find(data.location);
  if (found == locations.end()) {
    fail<FileError>("tensor '{}' is in the external data '{}', which was not given", data.tensor,
                    data.location);
  }
  const std::string_view all = bytes_of(found->second);
  if (data.offset > all.size() || data.length.value_or(0) > all.size() - data.offset) {
    fail<FileError>("the external data '{}' has {} bytes, and tensor '{}' needs {} at offset {}",
                    data.location, all.size(), data.tensor, data.length.value_or(0), data.offset);
  }
  return byte_tensor(all.substr(data.offset, data.length.value_or(all.size())),
                     std::make_shared<Tensor>(found->second));
}

}  // namespace

int onnx_code_of(DataType type) { return edit::code_of(type); }
DataType type_of_onnx_code(int code) { return syntax::element_type(code); }

OnnxModel parse_onnx_in_memory(const OnnxInMemory& model) {
  if (model.external_data.empty()) return parse_onnx(model.bytes);
  const auto outside = [&](const ExternalData& data) {
    return external_bytes(model.external_data, data);
  };
  OnnxModel parsed = lift_weights(model.bytes, {syntax::copy_bytes, outside});
  edit::check_structure(parsed.structure);
  return parsed;
}

Engine open_engine_in_memory(const OnnxInMemory& model, const EngineOptions& options) {
  if (!options.graph_version.empty())
    fail<InputError>("graph_version is only for a graph that is built in code");
  return Engine(open_core({SourceKind::onnx, parse_onnx_in_memory(model)}, "", options));
}

}  // namespace tinforge
