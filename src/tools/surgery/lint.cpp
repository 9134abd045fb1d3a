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

constexpr const char* kLoader = "onnx_loader";
constexpr const char* kChecker = "onnx_checker";
constexpr const char* kStructure = "onnx_graphsurgeon";

std::string on_one_line(std::string text) {
  std::erase(text, '\n');
  return text;
}

// The checker wants every output to have a shape, which runtimes do not.
void declare_output_ranks(edit::Graph& graph) {
  for (edit::Declaration& output : graph.outputs) {
    if (!output.type.shape) output.type.shape.emplace(1, -1);
  }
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
  Linter(edit::Model model, const edit::Names& plugins, bool guesses_results)
      : model_(std::move(model)),
        graph_(model_.graph),
        sampler_(plugins),
        guesses_results_(guesses_results) {
    set_plugin_nodes_apart(model_, plugins);
  }

  LintReport run(const SessionOptions& data) {
    check_names();
    edit::Model checked = model_;
    declare_output_ranks(checked.graph);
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
    for (const std::string& name : report_.failing) std::erase(report_.passing, name);
    return report_;
  }

 private:
  void add(bool is_exception, std::string_view source, std::string message,
           const edit::Node* node = nullptr) {
    LintEntry& entry = report_.entries.emplace_back(is_exception, std::string(source),
                                                    on_one_line(std::move(message)));
    if (node == nullptr) return;
    entry.nodes = {node->name};
    entry.op = node->op;
    edit::Names& list = is_exception ? report_.failing : report_.passing;
    if (std::ranges::count(list, node->name) == 0) list.push_back(node->name);
  }

  void name_nodes() {
    edit::NameSet taken;
    for (const edit::Node& node : graph_.nodes) taken.insert(node.name);
    int suffix = 0;
    for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
      std::string& name = graph_.nodes[i].name;
      if (!name.empty()) continue;
      const std::string plain = name = fmt::format("polygraphy_unnamed_node_{}", i);
      while (!taken.insert(name).second) name = fmt::format("{}_{}", plain, suffix++);
    }
  }

  void check_names() {
    name_nodes();
    std::map<std::string, std::vector<std::size_t>> positions;
    for (std::size_t i = 0; i < graph_.nodes.size(); ++i)
      positions[graph_.nodes[i].name].push_back(i);
    for (const auto& [name, found] : positions) {
      if (found.size() == 1) continue;
      add(true, kStructure,
          fmt::format("Duplicate node name: '{}' for nodes with topological IDs: [{}] found.", name,
                      fmt::join(found, ", ")),
          &graph_.nodes[found[0]]);
    }
  }

  void check_uses() {
    const std::vector<bool> is_needed = edit::find_needed(graph_);
    std::set<std::string> unread;
    std::map<std::string, const edit::Node*> unused;
    for (const edit::Declaration& input : edit::true_inputs(graph_)) unread.insert(input.name);
    for (const edit::Declaration& output : graph_.outputs) unread.erase(output.name);
    for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
      const edit::Node& node = graph_.nodes[i];
      if (!is_needed[i]) unused[node.name] = &node;
      for (const std::string& name : is_needed[i] ? edit::names_read(node) : edit::Names())
        unread.erase(name);
    }
    for (const std::string& name : unread)
      add(false, kStructure,
          fmt::format("Input: '{}' does not affect outputs, can be removed.", name));
    for (const auto& [name, node] : unused) {
      add(false, kStructure, "Does not affect outputs, can be removed.", node);
      if (runs_whole_) std::erase(report_.passing, name);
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
      failure = cause_in(error.what());
    }
    if (!failure) {
      runs_whole_ = true;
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
        add(true, kChecker, fmt::format("Nothing defines its input '{}'.", *missing), &node);
      } else if (std::ranges::all_of(reads, [&](const auto& name) { return is_ready(name); })) {
        check_node(node, known);
      }
    }
  }

  bool is_ready(const std::string& name) const {
    return values_.contains(name) || constants_.contains(name) || deferred_.contains(name);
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
    edit::Names deferred;
    for (const std::string& name : node.outputs) {
      if (numeric_.contains(name)) part.graph.outputs.push_back({name});
      if (!numeric_.contains(name) && !name.empty()) deferred.push_back(name);
    }
    // ONNX Runtime has the same checks, and scripts know its words.
    const bool checks_itself = sampler_.has_onnx_runtime() && !part.graph.outputs.empty();
    if (const auto violation = checks_itself ? std::nullopt : edit::find_violation(part)) {
      const bool is_unfit = violation->find("InferenceError") != std::string::npos;
      return add(!is_unknown_op(*violation), is_unfit ? sampler_.runner() : kChecker, *violation,
                 &node);
    }
    try {
      if (!part.graph.outputs.empty()) values_.merge(sampler_.run(part, inputs));
      report_.passing.push_back(node.name);
    } catch (const Error& error) {
      const bool lacks_kernel =
          dynamic_cast<const UnsupportedError*>(&error) != nullptr || is_unknown_op(error.what());
      add(!lacks_kernel, sampler_.runner(), cause_in(error.what()), &node);
      if (!lacks_kernel || !guesses_results_) return;
      for (const edit::Declaration& output : part.graph.outputs) {
        if (const auto value = stand_in(known[output.name].type)) values_[output.name] = *value;
      }
    }
    for (const std::string& name : deferred) deferred_[name] = &node;
  }

  static bool is_unknown_op(std::string_view message) {
    return message.find("not a registered function") != std::string_view::npos ||
           message.find("No opset import for domain") != std::string_view::npos;
  }

  edit::Model model_;
  edit::Graph& graph_;
  Sampler sampler_;
  bool guesses_results_;
  bool runs_whole_ = false;
  LintReport report_;
  TensorMap values_;
  edit::NameSet numeric_;
  std::unordered_map<std::string, const edit::Constant*> constants_;
  std::unordered_map<std::string, const edit::Node*> deferred_;
};

}  // namespace

bool LintReport::passed() const { return std::ranges::none_of(entries, &LintEntry::is_exception); }

LintReport lint_model(const std::string& path, const ModelRequest& request,
                      const SessionOptions& data, bool guesses_results) {
  LoadedModel loaded;
  try {
    loaded = load_model(path, request);
  } catch (const Error& error) {
    // Such a file parses, so in Polygraphy it gets as far as the checker.
    const bool lacks_opsets = std::string_view(error.what()).ends_with("names no operator set");
    return {.entries = {{true, lacks_opsets ? kChecker : kLoader, error.what()}}};
  }
  if (loaded.model.graph.nodes.empty())
    return {.entries = {{false, kLoader, "ONNX model has no nodes"}}};
  return while_unchanged(files_of(loaded.weights_read), [&] {
    return Linter(std::move(loaded.model), data.engine.plugins, guesses_results).run(data);
  });
}

std::string to_json(const LintReport& report) {
  Json entries = Json::array();
  for (const auto& [is_exception, source, message, nodes, op] : report.entries) {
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
