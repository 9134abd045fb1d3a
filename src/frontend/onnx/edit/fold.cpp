#include "frontend/onnx/edit/fold.hpp"

#include <algorithm>

#include "base/convert.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "frontend/onnx/edit/constants.hpp"
#include "frontend/onnx/edit/graph.hpp"
#include "frontend/onnx/edit/standard.hpp"

namespace tinforge::edit {
namespace {

constexpr std::int64_t kFirstOpsetWithAnyConstant = 9;

using Types = std::unordered_map<std::string, Type>;
using Constants = std::vector<Constant>;

std::int64_t count_nodes(Graph& graph) {
  std::int64_t count = 0;
  for_each_graph(graph, [&](const Graph& one) { count += std::ssize(one.nodes); });
  return count;
}

bool is_output(const Graph& graph, const std::string& name) {
  return std::ranges::count(graph.outputs, name, &Declaration::name) > 0;
}

bool may_fold(const Node& node) {
  const bool has_graphs = std::ranges::any_of(
      node.attributes, [](const Attribute& attribute) { return !attribute.graphs.empty(); });
  return node.is_standard() && !has_graphs && !node.op.ends_with("uantizeLinear") &&
         !draws_random_numbers(node) && node.op != "Dropout" && node.op != "DistCollective";
}

// Leaves out loop bodies, whose shapes may change with each trip.
void collect_types(const Graph& graph, const NameSource& names, Types& types) {
  const Declarations known(graph);
  for (const std::string& name : names_defined(graph)) {
    if (!names.is_shared(name)) types[name] = known[name].type;
  }
  for (const Node& node : graph.nodes) {
    if (!node.is("If")) continue;
    for (const Attribute& attribute : node.attributes) {
      for (const Graph& branch : attribute.graphs) collect_types(branch, names, types);
    }
  }
}

// Declared shapes are often those of the one input that the model was exported with, so they count
// only where inference has no rule.
Types infer_types(Model model, bool infers_shapes) {
  if (infers_shapes) {
    forget_shapes(model.graph, [&](const Node& node) { return is_defined(model, node); });
    infer_shapes(model);
  }
  Types types;
  collect_types(model.graph, NameSource(model.graph), types);
  return types;
}

class Pass {
 public:
  Pass(Model& model, const FoldOptions& options)
      : model_(model),
        options_(options),
        names_(model.graph),
        types_(infer_types(model, options.infers_shapes)) {}

  bool run() {
    fold_graph(model_.graph, {});
    remove_unused(model_.graph);
    return has_changed_;
  }

 private:
  struct Scope {
    std::unordered_map<std::string, Constant> constants;
    /// The results of Shape nodes, with -1 for the sizes that are not fixed.
    std::unordered_map<std::string, Constant> partial_shapes;
  };

  void fold_graph(Graph& graph, Scope scope) {
    for (const std::string& name : names_defined(graph)) {
      scope.constants.erase(name);
      scope.partial_shapes.erase(name);
    }
    lift_constant_nodes(graph);
    for (const Constant& constant : graph.initializers) scope.constants[constant.name] = constant;
    if (&graph != &model_.graph) {
      for (const Declaration& input : graph.inputs) scope.constants.erase(input.name);
    }
    for (Node& node : std::exchange(graph.nodes, {})) {
      for (Attribute& attribute : node.attributes) {
        for (Graph& inner : attribute.graphs) fold_graph(inner, scope);
      }
      if (node.is("If") && inline_branch(node, scope, graph)) continue;
      const std::optional<Constants> results = results_of(node, scope);
      for (const Constant& result : results.value_or(Constants())) {
        scope.constants[result.name] = result;
      }
      if (!results || (node.is("Constant") && is_output(graph, node.outputs.at(0)))) {
        graph.nodes.push_back(std::move(node));
      } else {
        for (const Constant& result : *results) add_constant(graph, result);
      }
    }
  }

  // Not every runtime takes an initializer as an output, but an old Constant holds only floats.
  void add_constant(Graph& graph, const Constant& constant) {
    has_changed_ = true;
    const bool is_old = std::ranges::any_of(model_.opsets, [](const Opset& opset) {
      return opset.domain.empty() && opset.version < kFirstOpsetWithAnyConstant;
    });
    if (is_old || !is_output(graph, constant.name)) return graph.initializers.push_back(constant);
    graph.nodes.push_back({.op = "Constant",
                           .outputs = {constant.name},
                           .attributes = {{.name = "value", .tensors = {constant}}}});
  }

  std::optional<Constants> results_of(const Node& node, Scope& scope) const {
    if (!may_fold(node) || node.outputs.empty()) return std::nullopt;
    const bool reads_shape = (node.is("Shape") || node.is("Size")) && node.inputs.size() == 1;
    if (reads_shape) return options_.folds_shapes ? fold_shape(node, scope) : std::nullopt;
    Graph alone{.nodes = {node}};
    bool is_partial = false;
    for (const std::string& name : names_read(node)) {
      if (scope.constants.contains(name)) {
        alone.initializers.push_back(scope.constants.at(name));
      } else if (scope.partial_shapes.contains(name) && picks_from(node, name)) {
        alone.initializers.push_back(scope.partial_shapes.at(name));
        is_partial = true;
      } else {
        return std::nullopt;
      }
    }
    if (node.is("Identity") && !alone.initializers.empty()) {
      alone.initializers[0].name = node.outputs[0];
      return alone.initializers;
    }
    std::optional<Constants> results = evaluate(std::move(alone));
    if (results && is_partial && has_unknown_size(results->at(0))) return std::nullopt;
    return results;
  }

  static bool picks_from(const Node& node, const std::string& name) {
    return (node.is("Gather") || node.is("Slice")) && node.inputs[0] == name &&
           std::ranges::count(node.inputs, name) == 1;
  }

  static bool has_unknown_size(const Constant& sizes) {
    return std::ranges::count(to_vector<std::int64_t>(value_of(sizes)), -1) > 0;
  }

  std::optional<Constants> fold_shape(const Node& node, Scope& scope) const {
    const std::string& input = node.inputs[0];
    const Type type = scope.constants.contains(input) ? type_of(scope.constants.at(input))
                      : types_.contains(input)        ? types_.at(input)
                                                      : Type();
    if (!type.shape) return std::nullopt;
    if (node.is("Size")) {
      const std::optional<Ints> shape = fixed_shape(type);
      if (!shape) return std::nullopt;
      return Constants{make_constant(node.outputs[0],
                                     integer_tensor(DataType::int64, {}, {element_count(*shape)}))};
    }
    const std::int64_t rank = std::ssize(*type.shape);
    const auto place = [&](std::int64_t axis) {
      return std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
    };
    Ints sizes;
    for (auto i = place(node.integer("start", 0)); i < place(node.integer("end", rank)); ++i) {
      sizes.push_back((*type.shape)[i].size);
    }
    const Constant result =
        make_constant(node.outputs[0], integer_tensor(DataType::int64, {std::ssize(sizes)}, sizes));
    if (!has_unknown_size(result)) return Constants{result};
    scope.partial_shapes[result.name] = result;
    return std::nullopt;
  }

  bool is_too_large(const Constant& result) const {
    return static_cast<std::uint64_t>(stored_size(result).value_or(0)) > options_.largest_result;
  }

  std::optional<Constants> evaluate(Graph alone) const {
    const std::string label = alone.nodes[0].label();
    for (const std::string& name : alone.nodes[0].outputs) {
      if (name.empty()) continue;
      alone.outputs.push_back({name});
      const Type type = types_.contains(name) ? types_.at(name) : Type();
      if (is_too_large({name, type.code, fixed_shape(type).value_or(Ints{0})})) return std::nullopt;
    }
    try {
      Constants results;
      for (const auto& [name, value] :
           options_.evaluate({std::move(alone), {}, model_.opsets, model_.rest})) {
        if (is_too_large(results.emplace_back(make_constant(name, value)))) return std::nullopt;
      }
      return results;
    } catch (const Error& error) {
      log(LogLevel::debug, "node '{}' is not folded: {}", label, error.what());
      return std::nullopt;
    }
  }

  bool inline_branch(const Node& node, const Scope& scope, Graph& graph) {
    if (node.inputs.size() != 1 || !scope.constants.contains(node.inputs[0])) return false;
    const Ints condition = to_vector<std::int64_t>(value_of(scope.constants.at(node.inputs[0])));
    if (condition.size() != 1) return false;
    const Attribute* chosen = node.find(condition[0] != 0 ? "then_branch" : "else_branch");
    if (chosen == nullptr || chosen->graphs.size() != 1) return false;
    Graph branch = chosen->graphs[0];
    if (branch.outputs.size() != node.outputs.size()) return false;
    make_names_unique(branch);
    std::ranges::move(branch.initializers, std::back_inserter(graph.initializers));
    std::ranges::move(branch.nodes, std::back_inserter(graph.nodes));
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      graph.nodes.push_back(
          {.op = "Identity", .inputs = {branch.outputs[i].name}, .outputs = {node.outputs[i]}});
    }
    has_changed_ = true;
    return true;
  }

  void make_names_unique(Graph& branch) {
    Renaming renaming;
    const auto rename = [&](std::string& name) {
      if (name.empty() || !names_.is_shared(name)) return;
      std::string& fresh = renaming[name];
      fresh = names_.fresh(name);
      name = fresh;
    };
    for (Constant& constant : branch.initializers) rename(constant.name);
    for (Node& node : branch.nodes) {
      rename_reads(node, renaming);
      std::ranges::for_each(node.outputs, rename);
      if (!node.name.empty() && names_.is_shared(node.name)) node.name = names_.fresh(node.name);
    }
    for (Declaration& output : branch.outputs) {
      if (renaming.contains(output.name)) output.name = renaming.at(output.name);
    }
  }

  Model& model_;
  const FoldOptions& options_;
  NameSource names_;
  Types types_;
  bool has_changed_ = false;
};

}  // namespace

bool draws_random_numbers(const Node& node) {
  for (const Attribute& attribute : node.attributes) {
    for (const Graph& inner : attribute.graphs) {
      if (std::ranges::any_of(inner.nodes, draws_random_numbers)) return true;
    }
  }
  const bool may_train = node.is("Dropout") && node.inputs.size() > 2;
  return may_train || node.op.starts_with("Random") || node.is("Bernoulli") ||
         node.is("Multinomial");
}

void lift_constant_nodes(Graph& graph) {
  for (Node& node : std::exchange(graph.nodes, {})) {
    const Attribute* value = node.is("Constant") ? node.find("value") : nullptr;
    if (value == nullptr || value->tensors.size() != 1 || node.outputs.size() != 1 ||
        is_output(graph, node.outputs[0])) {
      graph.nodes.push_back(std::move(node));
    } else {
      graph.initializers.emplace_back(value->tensors[0]).name = node.outputs[0];
    }
  }
}

std::vector<std::int64_t> fold_constants(Model& model, const FoldOptions& options) {
  std::vector<std::int64_t> counts{count_nodes(model.graph)};
  for_each_graph(model.graph, sort_nodes);
  remove_unused(model.graph);
  for (bool has_changed = true; has_changed && std::ssize(counts) - 1 != options.passes;) {
    has_changed = Pass(model, options).run();
    counts.push_back(count_nodes(model.graph));
  }
  return counts;
}

}  // namespace tinforge::edit
