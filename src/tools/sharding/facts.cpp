#include "tools/sharding/facts.hpp"

#include <algorithm>

#include "frontend/external_ops.hpp"
#include "frontend/onnx/edit/extract.hpp"
#include "ir/folding.hpp"

namespace tinforge {
namespace {

bool has_entropy(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const auto& node) {
    if (const auto* loop = std::get_if<op::Loop>(&node->op)) return has_entropy(*loop->body);
    if (const auto* branch = std::get_if<op::If>(&node->op)) {
      return has_entropy(*branch->then_branch) || has_entropy(*branch->else_branch);
    }
    return is_any<op::Entropy>(node->op);
  });
}

// All but the large weights, whose shapes need no import.
std::vector<edit::Declaration> tensors_of(const edit::Graph& graph) {
  edit::Names names = edit::computed_tensors(graph);
  for (const edit::Declaration& input : edit::true_inputs(graph)) names.push_back(input.name);
  for (const edit::Node& node : graph.nodes) {
    if (node.is("Constant")) names.insert(names.end(), node.outputs.begin(), node.outputs.end());
  }
  for (const edit::Constant& constant : graph.initializers) {
    if (element_count(constant.shape) <= kMaxSizeValues) names.push_back(constant.name);
  }
  std::vector<edit::Declaration> tensors;
  edit::NameSet seen;
  for (const std::string& name : names) {
    if (seen.insert(name).second) tensors.push_back({name});
  }
  return tensors;
}

}  // namespace

TensorFacts::TensorFacts(edit::Model model, const std::map<std::string, int>& ranks,
                         const edit::Names& plugins) {
  edit::remove_unused(model.graph);
  for (const edit::Constant& constant : model.graph.initializers) {
    shapes_[constant.name] = to_shape(constant.shape);
  }
  for (edit::Declaration& input : model.graph.inputs) {
    if (input.type.shape || !ranks.contains(input.name)) continue;
    input.type.shape = edit::Dimensions(ranks.at(input.name), -1);
  }
  model.graph.outputs = tensors_of(model.graph);
  const Graph graph =
      import_source({SourceKind::onnx, edit::to_onnx(model), load_plugins(plugins)}, {});
  draws_random_numbers_ = has_entropy(graph);
  for (const auto& [name, value] : graph.outputs) {
    shapes_[name] = value.shape();
    if (!is_integer(value.dtype())) continue;
    if (const auto known = known_sizes(value)) elements_[name] = *known;
  }
}

std::optional<Shape> TensorFacts::elements(const std::string& tensor) const {
  const auto found = elements_.find(tensor);
  return found == elements_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Ints> TensorFacts::integers(const edit::Node& node, std::string_view attribute,
                                          std::size_t input) const {
  if (const edit::Attribute* given = node.find(attribute)) return given->integers;
  if (input >= node.inputs.size() || node.inputs[input].empty()) return Ints();
  const std::optional<Shape> known = elements(node.inputs[input]);
  return known && is_static(*known) ? std::optional(evaluate(*known)) : std::nullopt;
}

}  // namespace tinforge
