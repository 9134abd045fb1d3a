#include "tools/surgery/lint.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/convert.hpp"
#include "base/log.hpp"
#include "collectives/collective.hpp"
#include "formats/json.hpp"
#include "frontend/external_ops.hpp"
#include "frontend/onnx/edit/constants.hpp"
#include "frontend/onnx/edit/extract.hpp"
#include "frontend/onnx/edit/standard.hpp"
#include "tools/plugins/nodes.hpp"
#include "tools/surgery/sampler.hpp"

namespace tinforge {
namespace {

constexpr const char* kChecker = "onnx_checker";
constexpr const char* kStructure = "onnx_graphsurgeon";

std::string on_one_line(std::string text) {
  std::ranges::replace(text, '\n', ' ');
  return text.erase(text.find_last_not_of(' ') + 1);
}

// Ones, since a zero could be divided by.
std::optional<Tensor> stand_in(const edit::Type& type) {
  const std::optional<DataType> element = edit::data_type_of(type.code);
  const std::optional<Ints> shape = edit::fixed_shape(type);
  if (!element || is_opaque(*element) || !shape) return std::nullopt;
  return integer_tensor(*element, *shape, Ints(element_count(*shape), 1));
}

// ONNX's checker refuses them in the standard domain. Returns whether there are any.
bool set_collectives_apart(edit::Model& model) {
  constexpr const char* kDomain = "tinforge.collective";
  bool has_any = false;
  edit::for_each_graph(model.graph, [&](edit::Graph& graph) {
    for (edit::Node& node : graph.nodes) {
      if (!node.is(kCollectiveOp)) continue;
      node.domain = kDomain;
      has_any = true;
    }
  });
  if (has_any) model.opsets.push_back({kDomain, 1});
  return has_any;
}

class Linter {
 public:
  Linter(edit::Model model, const edit::Names& plugins)
      : model_(std::move(model)), graph_(model_.graph), sampler_(plugins) {
    set_plugin_nodes_apart(model_, plugins);
  }

  LintReport run(const SessionOptions& data) {
    check_names();
    edit::Model checked = model_;
    const bool needs_ranks = set_collectives_apart(checked);
    const std::optional<std::string> violation = edit::find_model_violation(checked);
    // The nodes' own faults are found one by one.
    if (violation && (needs_ranks || violation->find("Bad node spec") == std::string::npos)) {
      add(true, kChecker, *violation);
    }
    try {
      edit::sort_nodes(graph_);
      if (needs_ranks) {
        check_import(data.engine.plugins);
      } else {
        check_runs(data, violation);
      }
    } catch (const ModelError& error) {
      add(!dynamic_cast<const UnsupportedError*>(&error), kStructure, error.what());
    }
    check_uses();
    return report_;
  }

 private:
  void add(bool is_exception, std::string_view source, std::string message,
           edit::Names nodes = {}) {
    report_.entries.push_back(
        {is_exception, std::string(source), on_one_line(std::move(message)), std::move(nodes)});
  }

  void check_names() {
    std::map<std::string, std::vector<std::size_t>> positions;
    for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
      std::string& name = graph_.nodes[i].name;
      if (name.empty()) name = fmt::format("polygraphy_unnamed_node_{}", i);
      positions[name].push_back(i);
    }
    for (const auto& [name, found] : positions) {
      if (found.size() == 1) continue;
      add(true, kStructure,
          fmt::format("Duplicate node name '{}' for nodes with topological IDs: [{}] found.", name,
                      fmt::join(found, ", ")),
          {name});
    }
  }

  void check_uses() {
    const std::vector<bool> is_needed = edit::find_needed(graph_);
    edit::NameSet read;
    edit::Names unused;
    for (const std::string& name : edit::names_of(graph_.outputs)) read.insert(name);
    for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
      if (!is_needed[i]) unused.push_back(graph_.nodes[i].name);
      for (const std::string& name :
           is_needed[i] ? edit::names_read(graph_.nodes[i]) : edit::Names()) {
        read.insert(name);
      }
    }
    for (const edit::Declaration& input : edit::true_inputs(graph_)) {
      if (read.contains(input.name)) continue;
      add(false, kStructure,
          fmt::format("Input: '{}' does not affect outputs, can be removed.", input.name));
    }
    for (const std::string& name : unused) {
      add(false, kStructure, "Does not affect outputs, can be removed.", {name});
    }
  }

  void check_import(const edit::Names& plugins) {
    log(LogLevel::notice, "a model with collectives needs its ranks, so it is checked but not run");
    try {
      import_source({SourceKind::onnx, edit::to_onnx(model_), load_plugins(plugins)}, {});
    } catch (const NeedsInputs& need) {
      return add(false, "tinforge", need.what());
    } catch (const ModelError& error) {
      return add(true, "tinforge", error.what());
    }
    for (const edit::Node& node : graph_.nodes) report_.passing.push_back(node.name);
  }

  void check_runs(const SessionOptions& data, const std::optional<std::string>& violation) {
    values_ = sample_inputs(model_, data);
    std::optional<std::string> failure = violation;
    try {
      if (!failure) sampler_.run(model_, values_);
    } catch (const Error& error) {
      failure = error.what();
    }
    if (!failure) {
      for (const edit::Node& node : graph_.nodes) report_.passing.push_back(node.name);
      return;
    }
    const std::size_t earlier = report_.entries.size();
    check_each_node();
    if (report_.entries.size() == earlier && report_.passed()) {
      add(true, violation ? kChecker : sampler_.runner(), *failure);
    }
  }

  void check_each_node() {
    edit::Model inferred = model_;
    edit::infer_shapes(inferred);
    const edit::Declarations known(inferred.graph);
    const edit::NameSet defined = edit::names_defined(graph_);
    for (const std::string& name : edit::computed_tensors(inferred.graph)) {
      const int code = known[name].type.code;
      if (code == edit::kUnknown || edit::data_type_of(code)) numeric_.insert(name);
    }
    for (const edit::Constant& constant : graph_.initializers)
      constants_[constant.name] = &constant;
    for (const edit::Node& node : graph_.nodes) {
      const edit::Names reads = edit::names_read(node);
      const auto missing =
          std::ranges::find_if(reads, [&](const auto& name) { return !defined.contains(name); });
      if (missing != reads.end()) {
        fail_node(node, kChecker, fmt::format("Nothing defines its input '{}'.", *missing));
      } else if (std::ranges::all_of(reads, [&](const auto& name) { return is_ready(name); })) {
        check_node(node, known);
      }
    }
  }

  bool is_ready(const std::string& name) const {
    return values_.contains(name) || constants_.contains(name) || deferred_.contains(name);
  }

  void fail_node(const edit::Node& node, std::string_view source, const std::string& message) {
    add(true, source, message, {node.name});
    report_.failing.push_back(node.name);
  }

  // Puts the node last, after the nodes whose results cannot be passed as arrays.
  void include(const edit::Node& node, edit::Graph& part, TensorMap& inputs) const {
    for (const std::string& name : edit::names_read(node)) {
      if (edit::names_defined(part).contains(name)) continue;
      if (deferred_.contains(name)) {
        include(*deferred_.at(name), part, inputs);
      } else if (constants_.contains(name)) {
        part.initializers.push_back(*constants_.at(name));
      } else {
        part.inputs.push_back({name, edit::type_of(inputs[name] = values_.at(name))});
      }
    }
    part.nodes.push_back(node);
  }

  void check_node(const edit::Node& node, const edit::Declarations& known) {
    edit::Model part = edit::with_graph(model_, {.name = graph_.name});
    TensorMap inputs;
    include(node, part.graph, inputs);
    if (const auto violation = edit::find_violation(part)) {
      // In Polygraphy, it is the run that finds unfit shapes and types.
      const bool is_unfit = violation->find("InferenceError") != std::string::npos;
      return fail_node(node, is_unfit ? sampler_.runner() : kChecker, *violation);
    }
    for (const std::string& name : node.outputs) {
      if (numeric_.contains(name)) part.graph.outputs.push_back({name});
      if (!numeric_.contains(name) && !name.empty()) deferred_[name] = &node;
    }
    try {
      if (!part.graph.outputs.empty()) values_.merge(sampler_.run(part, inputs));
    } catch (const Error& error) {
      if (!lacks_kernel(error)) return fail_node(node, sampler_.runner(), error.what());
      add(false, sampler_.runner(), error.what(), {node.name});
      for (const edit::Declaration& output : part.graph.outputs) {
        if (const auto value = stand_in(known[output.name].type)) values_[output.name] = *value;
      }
    }
    report_.passing.push_back(node.name);
  }

  static bool lacks_kernel(const Error& error) {
    return dynamic_cast<const UnsupportedError*>(&error) != nullptr ||
           std::string_view(error.what()).find("not a registered function") !=
               std::string_view::npos;
  }

  edit::Model model_;
  edit::Graph& graph_;
  Sampler sampler_;
  LintReport report_;
  TensorMap values_;
  edit::NameSet numeric_;
  std::unordered_map<std::string, const edit::Constant*> constants_;
  std::unordered_map<std::string, const edit::Node*> deferred_;
};

}  // namespace

bool LintReport::passed() const { return std::ranges::none_of(entries, &LintEntry::is_exception); }

LintReport lint_model(const std::string& path, const ModelRequest& request,
                      const SessionOptions& data) {
  LoadedModel loaded;
  try {
    loaded = load_model(path, request);
  } catch (const Error& error) {
    return {.entries = {{true, "onnx_loader", error.what()}}};
  }
  return while_unchanged(files_of(loaded.weights_read), [&] {
    return Linter(std::move(loaded.model), data.engine.plugins).run(data);
  });
}

std::string to_json(const LintReport& report) {
  Json entries = Json::array();
  for (const auto& [is_exception, source, message, nodes] : report.entries) {
    entries.push_back({{"level", is_exception ? "exception" : "warning"},
                       {"source", source},
                       {"message", message}});
    if (!nodes.empty()) entries.back()["nodes"] = nodes;
  }
  const Json whole = {{"summary", {{"passing", report.passing}, {"failing", report.failing}}},
                      {"lint_entries", entries}};
  return whole.dump(4, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace tinforge
