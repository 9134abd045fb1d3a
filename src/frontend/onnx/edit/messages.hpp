#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "frontend/onnx/import.hpp"

#pragma GCC visibility push(default)

/// ONNX's messages that are no part of a graph.
namespace tinforge::edit {

/// The name, which may be empty, and the value of a serialised TensorProto. Throws Error.
std::pair<std::string, Tensor> parse_tensor(std::string_view bytes);

/// The `metadata_props` of a serialised ModelProto, or of a Model's `rest`, in their order.
std::vector<std::pair<std::string, std::string>> metadata_in(std::string_view model);
/// The `doc_string` of a Graph's `rest`.
std::string doc_string_in(std::string_view graph);

}  // namespace tinforge::edit

#pragma GCC visibility pop
