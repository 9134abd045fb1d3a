// For programs that hold ONNX graphs of their own, and hand Tinforge all of one or a part.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tinforge/engine.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// An element type's number in ONNX.
int onnx_code_of(DataType type);
/// The type with that number. Throws ModelError if Tinforge has none.
DataType type_of_onnx_code(int code);

/// A model whose external data is in memory too, so it may be larger than a protobuf.
struct OnnxInMemory {
  /// A serialised ModelProto. Nothing keeps a reference to it.
  std::string_view bytes;
  /// The content of each location that it names. An engine shares these, so they must not change.
  TensorMap external_data;
};

Engine open_engine_in_memory(const OnnxInMemory& model, const EngineOptions& options = {});

struct UnsupportedNode {
  /// Its position in the main graph; for a node in a subgraph, that of the node which holds it.
  /// None if the cause is the opset, an input or an output.
  std::optional<std::size_t> index;
  std::string name;
  std::string op;
  std::string reason;
};

/// The nodes that Tinforge refuses or finds invalid, without compiling. Of the options, only
/// `plugins` counts. A node that depends on a refused one, or on an input of undeclared rank, is
/// judged only by its operator and attributes.
std::vector<UnsupportedNode> find_unsupported_nodes(const std::string& path,
                                                    const EngineOptions& options = {});
std::vector<UnsupportedNode> find_unsupported_nodes(const OnnxInMemory& model,
                                                    const EngineOptions& options = {});

}  // namespace tinforge

#pragma GCC visibility pop
