#pragma once

#include <string>
#include <vector>

#include "frontend/onnx/import.hpp"

namespace tinforge {

/// Marks the nodes, and ends the names of the tensors, that `with_port_formats` adds to a model.
inline constexpr std::string_view kPortMark = "/tinforge.port";

/// A tensor that a model stores: an initializer, or an attribute under its node's first output.
struct NamedWeight {
  std::string name;
  std::string type;
  Ints shape;
  /// Whether it was stripped.
  bool is_missing = false;
};

std::vector<NamedWeight> named_weights(const OnnxModel& model);

/// `model` with all the weights of `donor`. Throws ModelError, naming the first difference, unless
/// both have the same nodes, and weights of the same types and shapes.
OnnxModel with_weights_of(const OnnxModel& model, const OnnxModel& donor);

/// `model` with some weights replaced. Throws ModelError for a wrong name, type or shape.
OnnxModel with_weights(const OnnxModel& model, const TensorMap& tensors);

/// Throws ModelError unless `given` has the weight's type and shape.
void require_alike(const NamedWeight& weight, const NamedWeight& given);

}  // namespace tinforge
