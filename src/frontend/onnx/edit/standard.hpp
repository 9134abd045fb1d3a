#pragma once

#include <optional>
#include <string>

#include "frontend/onnx/edit/model.hpp"

#pragma GCC visibility push(default)

/// What ONNX's own library knows about its operators.
namespace tinforge::edit {

/// Declares the types and shapes that follow from those that are declared, as far as it can. It
/// also sorts the nodes. Returns false, after a warning, if it had to stop.
bool infer_shapes(Model& model);

/// Whether the node's op is in the standard, or one of the model's functions.
bool is_defined(const Model& model, const Node& node);

/// The first thing that ONNX's checker objects to.
std::optional<std::string> find_model_violation(const Model& model);
/// How the last node breaks its op's definition, if it does: by its attributes, or by the types and
/// shapes of its operands.
std::optional<std::string> find_violation(const Model& model);

/// Which of a node's inputs and outputs may be float16. Nothing if its op is not in the standard.
struct HalfForm {
  std::vector<bool> inputs;
  std::vector<bool> outputs;
};
std::optional<HalfForm> half_form_of(const Model& model, const Node& node);

}  // namespace tinforge::edit

#pragma GCC visibility pop
