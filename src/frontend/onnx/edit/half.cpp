#include "frontend/onnx/edit/half.hpp"

#include <algorithm>
#include <cmath>

#include "base/log.hpp"
#include "base/mapped_file.hpp"
#include "frontend/onnx/edit/constants.hpp"
#include "frontend/onnx/edit/fold.hpp"
#include "frontend/onnx/edit/graph.hpp"
#include "frontend/onnx/edit/standard.hpp"

namespace tinforge::edit {
namespace {

constexpr float kLargestHalf = 65504;

using Codes = std::unordered_map<std::string, int>;

Tensor as_half(const Constant& constant) {
  const Tensor wide = value_of(constant);
  Tensor half = uninitialised_tensor(DataType::float16, wide.shape());
  bool has_clamped = false;
  std::ranges::transform(wide.values<float>(), half.values<std::uint16_t>().begin(), [&](float x) {
    const bool is_beyond = std::isfinite(x) && std::abs(x) > kLargestHalf;
    has_clamped |= is_beyond;
    return float_to_float16(is_beyond ? std::copysign(kLargestHalf, x) : x);
  });
  release_mapped_pages(wide.data(), wide.bytes());
  if (has_clamped) log(LogLevel::warning, "'{}' is clamped to the range of float16", constant.name);
  return half;
}

// Each float32 tensor keeps its name in the type that it is made in, and gets a cast to the other
// when a reader wants that. Outputs, and what subgraphs read, keep their names in float32.
class Converter {
 public:
  Converter(const Model& model, NameSource& names, Graph& graph, Codes outer)
      : model_(model), names_(names), graph_(graph), codes_(std::move(outer)) {}

  void run() {
    lift_constant_nodes(graph_);
    const Declarations known(graph_);
    for (const std::string& name : names_defined(graph_)) codes_[name] = known[name].type.code;
    find_pinned();
    half_initializers();
    for (Node& node : std::exchange(graph_.nodes, {})) convert(std::move(node));
    for (Declaration& declared : graph_.values) {
      if (is_named_half(declared.name)) declared.type.code = kFloat16;
    }
  }

 private:
  int code_of(const std::string& name) const { return codes_.contains(name) ? codes_.at(name) : 0; }
  bool is_named_half(const std::string& name) const {
    return half_names_.contains(name) && half_names_.at(name) == name;
  }

  // Which of the node's operands and results go to float16.
  HalfForm plan(const Node& node) const {
    const HalfForm none{std::vector<bool>(node.inputs.size()),
                        std::vector<bool>(node.outputs.size())};
    // The standard defines it with a float32 constant inside.
    if (node.is("MeanVarianceNormalization")) return none;
    HalfForm form = half_form_of(model_, node).value_or(none);
    for (const Attribute& attribute : node.attributes) {
      if (!attribute.graphs.empty() || attribute.name.ends_with("type") ||
          (attribute.name == "to" && !node.is("Cast"))) {
        if (attribute.name != "stash_type") return none;
      }
    }
    const auto keep_floats = [&](const Names& tensors, std::vector<bool>& flags) {
      for (std::size_t i = 0; i < tensors.size(); ++i) {
        if (!tensors[i].empty() && code_of(tensors[i]) == kUnknown) return false;
        flags[i] = flags[i] && code_of(tensors[i]) == kFloat32;
      }
      return true;
    };
    if (!keep_floats(node.inputs, form.inputs) || !keep_floats(node.outputs, form.outputs))
      return none;
    // A cast to an integer must not round its operand first.
    if (node.is("Cast")) return {none.inputs, form.outputs};
    if (node.is("Resize") && node.inputs.size() > 2) form.inputs[1] = false;
    return std::ranges::count(form.inputs, true) > 0 ? form : none;
  }

  void find_pinned() {
    for (const Declaration& output : graph_.outputs) pinned_.insert(output.name);
    for (Node node : graph_.nodes) {
      node.inputs.clear();
      for (const std::string& name : names_read(node)) pinned_.insert(name);
    }
  }

  void half_initializers() {
    NameSet wanted_half;
    NameSet wanted_wide = pinned_;
    for (const Node& node : graph_.nodes) {
      const HalfForm form = plan(node);
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        (form.inputs[i] ? wanted_half : wanted_wide).insert(node.inputs[i]);
      }
    }
    for (Constant& constant : std::exchange(graph_.initializers, {})) {
      const std::string name = constant.name;
      if (wanted_half.contains(name)) {
        const Tensor value = as_half(constant);
        if (wanted_wide.contains(name)) {
          graph_.initializers.push_back(constant);
          constant.name = names_.fresh(name + "_float16");
        }
        assign(constant, value);
        half_names_[name] = constant.name;
      }
      graph_.initializers.push_back(std::move(constant));
    }
    for (Declaration& input : graph_.inputs) {
      if (is_named_half(input.name)) input.type.code = kFloat16;
    }
  }

  void add_cast(const std::string& from, const std::string& to, int code) {
    graph_.nodes.push_back({.name = names_.fresh(to + "_cast"),
                            .op = "Cast",
                            .inputs = {from},
                            .outputs = {to},
                            .attributes = {{.name = "to", .integers = {code}}}});
  }

  std::string operand(const std::string& name, bool as_half) {
    if (!as_half && !is_named_half(name)) return name;
    Renaming& casts = as_half ? half_names_ : wide_names_;
    if (!casts.contains(name)) {
      casts[name] = names_.fresh(name + (as_half ? "_float16" : "_float32"));
      add_cast(name, casts[name], as_half ? kFloat16 : kFloat32);
    }
    return casts[name];
  }

  void convert(Node node) {
    const HalfForm form = plan(node);
    for (Attribute& attribute : node.attributes) {
      for (Graph& inner : attribute.graphs) Converter(model_, names_, inner, codes_).run();
      if (node.is("Cast") && attribute.name == "to" && form.outputs.at(0)) {
        attribute.integers = {kFloat16};
      }
    }
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      node.inputs[i] = operand(node.inputs[i], form.inputs[i]);
    }
    Names widened;
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (!form.outputs[i]) continue;
      const std::string name = node.outputs[i];
      if (pinned_.contains(name))
        node.outputs[i] = names_.fresh(widened.emplace_back(name) + "_float16");
      half_names_[name] = node.outputs[i];
    }
    graph_.nodes.push_back(std::move(node));
    for (const std::string& name : widened) add_cast(half_names_[name], name, kFloat32);
  }

  const Model& model_;
  NameSource& names_;
  Graph& graph_;
  Codes codes_;
  NameSet pinned_;
  Renaming half_names_;
  Renaming wide_names_;
};

}  // namespace

void convert_to_float16(Model& model) {
  infer_shapes(model);
  NameSource names(model.graph);
  Converter(model, names, model.graph, {}).run();
}

}  // namespace tinforge::edit
