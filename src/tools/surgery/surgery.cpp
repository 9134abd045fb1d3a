#include "tools/surgery/surgery.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "frontend/onnx/edit/bounds.hpp"
#include "frontend/onnx/edit/constants.hpp"
#include "frontend/onnx/edit/extract.hpp"
#include "frontend/onnx/edit/insert.hpp"
#include "frontend/onnx/edit/standard.hpp"
#include "tools/session/model_file.hpp"
#include "tools/surgery/sampler.hpp"

namespace tinforge {
namespace {

// Returns the names of those that are still open.
edit::Names fill_in(std::vector<edit::Declaration>& ports, const auto& type_of) {
  edit::Names open;
  for (edit::Declaration& port : ports) {
    const edit::Declaration known = type_of(port.name);
    if (port.type.code == edit::kUnknown) port.type.code = known.type.code;
    if (!port.type.shape) port.type.shape = known.type.shape;
    const bool is_open = port.type.code == edit::kUnknown || !port.type.shape;
    if (is_open && known.is_tensor()) open.push_back(port.name);
  }
  return open;
}

class Boundary {
 public:
  Boundary(const edit::Graph& graph, const ExtractOptions& options)
      : inputs(options.inputs), outputs(options.outputs) {
    if (outputs.empty()) {
      for (const std::string& name : edit::names_of(graph.outputs)) outputs.push_back({name});
    }
    const edit::NameSet defined = edit::names_defined(graph);
    for (const std::string& name : open()) edit::require_tensor(defined, name);
  }

  void learn(const auto& type_of) {
    open_ = fill_in(inputs, type_of);
    for (const std::string& name : fill_in(outputs, type_of)) {
      if (std::ranges::count(*open_, name) == 0) open_->push_back(name);
    }
  }
  void learn_from(const edit::Graph& graph) {
    learn([known = edit::Declarations(graph)](const std::string& name) { return known[name]; });
  }
  edit::Names open() {
    if (!open_) learn([](const std::string& name) { return edit::Declaration{name}; });
    return *open_;
  }

  std::vector<edit::Declaration> inputs;
  std::vector<edit::Declaration> outputs;

 private:
  std::optional<edit::Names> open_;
};

void learn_from_run(Boundary& ports, edit::Model& model, const ExtractOptions& options) {
  log(LogLevel::notice, "running the model for the type and shape of '{}', so its sizes are fixed",
      ports.open()[0]);
  try {
    const TensorMap values =
        sample_tensors(model, ports.open(), sample_inputs(model, options.data));
    // The outputs' fixed sizes hold only for the inputs of this run.
    if (options.always_runs) edit::declare_like(model.graph, values);
    ports.learn([&](const std::string& name) {
      return edit::Declaration{
          name, values.contains(name) ? edit::type_of(values.at(name)) : edit::Type()};
    });
  } catch (const Error& error) {
    for (const edit::Declaration& input : ports.inputs) {
      if (input.type.code != edit::kUnknown) continue;
      fail<InputError>(
          "give the type of '{0}', as in {0}:[1,3]:float32; the model does not run: {1}",
          input.name, error.what());
    }
    log(LogLevel::warning, "the model does not run, so that is left open: {}", error.what());
  }
}

void declare_from_run(edit::Model& model, const SessionOptions& data) {
  TensorMap values =
      sample_tensors(model, edit::computed_tensors(model.graph), sample_inputs(model, data));
  edit::Graph& graph = model.graph;
  edit::declare_like(graph, values);
  for (const auto* ports : {&graph.inputs, &graph.outputs}) {
    for (const edit::Declaration& port : *ports) values.erase(port.name);
  }
  std::erase_if(graph.values, [&](const auto& declared) { return values.contains(declared.name); });
  for (const auto& [name, value] : values) graph.values.push_back({name, edit::type_of(value)});
}

// In Polygraphy, any tensor that is given a shape becomes an input.
void cut_at_inner_tensors(edit::Model& model,
                          const std::map<std::string, edit::Dimensions>& shapes) {
  std::vector<edit::Declaration> inputs = edit::true_inputs(model.graph);
  const std::size_t count = inputs.size();
  const auto producers = edit::producers_in(model.graph);
  for (const auto& [name, shape] : shapes) {
    if (!producers.contains(name)) continue;
    log(LogLevel::warning, "'{}' is no input of the model, so it becomes one", name);
    inputs.push_back({name});
  }
  if (inputs.size() == count) return;
  edit::infer_shapes(model);
  edit::extract(model.graph, inputs, model.graph.outputs);
}

}  // namespace

void extract_model(edit::Model& model, const ExtractOptions& options) {
  Boundary ports(model.graph, options);
  if (!options.always_runs) {
    ports.learn_from(model.graph);
    if (options.infers_shapes && !ports.open().empty()) {
      edit::Model inferred = model;
      declare_inferred_shapes(inferred);
      ports.learn_from(inferred.graph);
    }
  }
  if (!ports.open().empty()) learn_from_run(ports, model, options);
  const edit::Names asked = edit::names_of(ports.inputs);
  edit::extract(model.graph, ports.inputs, ports.outputs);
  for (const edit::Declaration& input : edit::true_inputs(model.graph)) {
    if (asked.empty() || std::ranges::count(asked, input.name) > 0) continue;
    log(LogLevel::warning, "the outputs also need the input '{}', so it stays", input.name);
  }
  edit::sort_nodes(model.graph);
  // A cut of another type or shape than the tensor had changes all that follows it.
  if (std::ranges::any_of(options.inputs,
                          [](const auto& one) { return one.type != edit::Type(); })) {
    edit::correct_declarations(model);
  }
}

std::vector<std::int64_t> sanitize_model(edit::Model& model, const SanitizeOptions& options) {
  const std::vector<edit::Declaration> outputs = model.graph.outputs;
  std::map<std::string, edit::Dimensions> shapes = options.open_shapes;
  for (const auto& [name, shape] : options.data.input_shapes)
    shapes[name] = {shape.begin(), shape.end()};
  if (options.data.forgives_inputs) cut_at_inner_tensors(model, shapes);
  edit::override_input_shapes(model.graph, shapes);
  if (!options.upper_bounds.empty()) edit::bound_sizes(model, options.upper_bounds);
  if (options.sorts) edit::for_each_graph(model.graph, edit::sort_nodes);
  if (options.cleans_up || !shapes.empty()) edit::remove_unused(model.graph);
  if (options.runs_for_shapes) declare_from_run(model, options.data);
  std::vector<std::int64_t> counts;
  if (std::optional<edit::FoldOptions> folding = options.folding) {
    folding->infers_shapes &= options.infers_shapes && !options.runs_for_shapes;
    folding->evaluate = [](const edit::Model& part) { return run_plainly(part, {}, "reference"); };
    counts = edit::fold_constants(model, *folding);
  }
  if (options.infers_shapes && !options.runs_for_shapes) declare_inferred_shapes(model);
  edit::restore_output_ranks(model.graph, outputs);
  return counts;
}

}  // namespace tinforge
