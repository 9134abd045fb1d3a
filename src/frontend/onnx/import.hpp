#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/claims.hpp"
#include "ir/graph.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

class ExternalOps;

/// An ONNX model with its large tensors apart from the protobuf, which stays out of this header.
struct OnnxModel {
  /// A serialised ModelProto. Each large tensor in it is external data whose location is its
  /// position in `weights`, in decimal.
  std::string structure;
  struct Weight {
    std::string name;
    /// The bytes as ONNX stores them, as uint8, mapped from their file where that is possible. They
    /// may start at any address.
    Tensor bytes;
  };
  std::vector<Weight> weights;
};

/// Reads a model and finds its external data, without copying weights. Throws FileError.
OnnxModel load_onnx(const std::string& path);
/// The same for a model in memory that has no external data. It keeps no reference to `bytes`.
OnnxModel parse_onnx(std::string_view bytes);

/// What a model declares. Each blank dimension of an input has a symbol of its own.
struct OnnxSignature {
  struct Port {
    std::string name;
    std::optional<DataType> dtype;  ///< Always there for an input.
    std::optional<Shape> shape;
  };
  std::vector<Port> inputs;  ///< Leaves out those that have an initializer.
  std::vector<Port> outputs;
  std::int64_t nodes = 0;
};

OnnxSignature signature_of(const OnnxModel& model);

struct ImportOptions {
  bool exact_broadcasts = false;
  /// Shapes in place of the declared ones: to fix sizes, or where no rank is declared.
  std::map<std::string, Shape> input_shapes;
  /// Inputs to treat as these constants. They stay inputs of the graph, unused.
  std::map<std::string, Tensor> input_values;
  /// Ops beside the built-in ones, or null.
  const ExternalOps* external_ops = nullptr;
  /// Unless set, a size that a Reshape computes from other sizes is assumed not to be one of the
  /// codes 0 and -1, which keeps shapes simple. A run where it is throws AssumptionFailed.
  bool exact_reshapes = false;
  /// Those of the back end that the graph is for.
  Claims claims;
};

/// The graph's structure depends on some inputs, so it can be imported only once a run shows them.
class NeedsInputs : public UnsupportedError {
 public:
  NeedsInputs(const std::string& message, std::vector<std::string> for_values,
              std::vector<std::string> for_shapes)
      : UnsupportedError(message), values(std::move(for_values)), shapes(std::move(for_shapes)) {}

  std::vector<std::string> values;  ///< To add to ImportOptions::input_values.
  std::vector<std::string> shapes;  ///< To add to ImportOptions::input_shapes, with fixed sizes.
};

/// Inputs and outputs follow the signature. Throws NeedsInputs; ModelError, naming the node; or one
/// UnsupportedError that names every unsupported node, its op and the reason.
Graph import_onnx(const OnnxModel& model, const ImportOptions& options = {});

}  // namespace tinforge

#pragma GCC visibility pop
