#include "accuracy/model_names.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "frontend/onnx/edit/graph.hpp"

namespace tinforge {
namespace {

// Stands before a node's name where the operand has none of its own.
constexpr std::string_view kOperandMark = "(Operand of) ";

}  // namespace

ModelNames::ModelNames(const Source& source) {
  if (source.kind != SourceKind::onnx) {
    const Graph graph = import_source(source, {});
    for (const auto& node : graph.nodes) {
      nodes_.insert(node->sources.begin(), node->sources.end());
    }
    is_quantized_ = has_node("quantize_*");
    return;
  }
  const edit::Model model = edit::from_onnx(source.model);
  std::set<std::string> computed;
  for (const edit::Declaration& input : edit::true_inputs(model.graph)) computed.insert(input.name);
  for (const edit::Node& node : model.graph.nodes) {
    computed.insert(node.outputs.begin(), node.outputs.end());
  }
  for (const std::string& name : computed) tensors_.insert(calibration_name(name));
  for (const edit::Node& node : model.graph.nodes) {
    // Nodes that share a name cannot be told apart later.
    if (!nodes_.insert(node.label()).second) {
      operands_.erase(node.label());
    } else if (!node.inputs.empty() && (node.is("Conv") || node.is("MatMul") || node.is("Gemm"))) {
      operands_[node.label()] = calibration_name(node.inputs[0]);
    }
    is_quantized_ |= node.op.ends_with("QuantizeLinear") && !node.inputs.empty() &&
                     computed.contains(node.inputs[0]);
  }
}

bool ModelNames::has_node(std::string_view pattern) const {
  return nodes_.contains(std::string(pattern)) ||
         std::ranges::any_of(nodes_,
                             [&](const auto& node) { return matches_pattern(pattern, node); });
}

std::optional<std::string> ModelNames::first_node(const Sources& sources) const {
  auto found =
      std::ranges::find_if(sources, [&](const auto& one) { return operands_.contains(one); });
  if (found == sources.end()) {
    found = std::ranges::find_if(sources, [&](const auto& one) { return nodes_.contains(one); });
  }
  return found == sources.end() ? std::nullopt : std::optional(*found);
}

std::string ModelNames::operand_of(const std::string& node) const {
  if (operands_.contains(node)) return operands_.at(node);
  return fmt::format("{}{:?}", kOperandMark, node);
}

ActivationRanges ModelNames::ranges_from(const CalibrationTable& table,
                                         const std::string& path) const {
  ActivationRanges ranges;
  std::set<std::string> known = tensors_;
  for (const std::string& node : nodes_) {
    const auto found = table.entries.find(operand_of(node));
    if (found == table.entries.end()) continue;
    known.insert(found->first);
    const float high = found->second.range();
    if (std::isnormal(found->second.scale) && std::isfinite(high)) {
      ranges[node] = {high, found->second.divisors, found->second.means};
    }
  }
  // TensorRT adds tensors of its own, so only most names need to be the model's.
  std::vector<std::string> strangers;
  std::size_t named = 0;
  for (const auto& [name, entry] : table.entries) {
    if (name.starts_with("(Unnamed") || name.starts_with("ONNXTRT_")) continue;
    ++named;
    if (!known.contains(name)) strangers.push_back(name);
  }
  if (2 * strangers.size() >= named && !strangers.empty()) {
    fail<InputError>(
        "the calibration cache '{}' is for another model: {} of its {} tensors, such as '{}', are "
        "not in this one. Remove it to calibrate again",
        path, strangers.size(), named, strangers[0]);
  }
  return ranges;
}

}  // namespace tinforge
