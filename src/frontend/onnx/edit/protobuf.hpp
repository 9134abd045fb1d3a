#pragma once

#include <onnx/onnx_pb.h>

#include "frontend/onnx/edit/model.hpp"

/// For the few files that need ONNX's own classes, which are slow to compile.
namespace tinforge::edit {

namespace pb = ::ONNX_NAMESPACE;

/// Takes `proto` apart. Its large tensors refer to `weights`, as in an OnnxModel.
Model decode(pb::ModelProto& proto, const std::vector<OnnxModel::Weight>& weights);
void encode(const Model& model, pb::ModelProto& proto, std::vector<OnnxModel::Weight>& weights);

}  // namespace tinforge::edit
