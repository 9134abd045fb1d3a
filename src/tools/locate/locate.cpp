#include "tools/locate/locate.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "frontend/onnx/edit/fold.hpp"
#include "frontend/onnx/edit/graph.hpp"
#include "jit/context_core.hpp"
#include "tools/compare/rules.hpp"
#include "tools/external/onnx_runtime.hpp"
#include "tools/session/runners.hpp"

namespace tinforge {
namespace {

std::vector<int> unmeasured_before(const std::vector<LayerError>& layers, int layer) {
  std::set<int> found;
  for (std::vector<int> open{layer}; !open.empty();) {
    const LayerError& reader = layers[open.back()];
    open.pop_back();
    for (const int feeder : reader.feeders) {
      if (!layers[feeder].is_measured() && found.insert(feeder).second) open.push_back(feeder);
    }
  }
  return {found.begin(), found.end()};
}

// Follows NaNs and infinities back from the outputs, as masks hold harmless ones.
std::optional<int> source_of_nonfinite(const Diagnosis& diagnosis) {
  const std::vector<LayerError>& layers = diagnosis.layers;
  const auto is_spoilt_output = [&](const LayerError& layer) {
    return layer.nans + layer.infinities > 0 && layer.is_measured() &&
           diagnosis.outputs.outputs.contains(layer.tensors[0]);
  };
  const auto output = std::ranges::find_if(layers, is_spoilt_output);
  if (output == layers.end()) return std::nullopt;
  for (int at = static_cast<int>(output - layers.begin());;) {
    const std::set<int>& feeders = layers[at].feeders;
    auto before = std::ranges::find_if(feeders, [&](int i) { return layers[i].nans > 0; });
    if (before == feeders.end()) {
      before = std::ranges::find_if(feeders, [&](int i) { return layers[i].infinities > 0; });
    }
    if (before == feeders.end()) return at;
    at = *before;
  }
}

// The tensors that random numbers reach, up to where they have had no effect.
edit::NameSet random_tensors(edit::Graph graph, const std::vector<LayerError>& layers) {
  edit::NameSet agreeing;
  for (const LayerError& layer : layers) {
    if (layer.total <= layer.limit) agreeing.insert(layer.tensors.begin(), layer.tensors.end());
  }
  edit::NameSet random;
  edit::sort_nodes(graph);
  for (const edit::Node& node : graph.nodes) {
    const auto is_random = [&](const std::string& name) { return random.contains(name); };
    if (!edit::draws_random_numbers(node) &&
        std::ranges::none_of(edit::names_read(node), is_random))
      continue;
    for (const std::string& name : node.outputs) {
      if (!agreeing.contains(name)) random.insert(name);
    }
  }
  return random;
}

void excuse_random_layers(const edit::Graph& graph, Diagnosis& diagnosis) {
  const edit::NameSet random = random_tensors(graph, diagnosis.layers);
  for (LayerError& layer : diagnosis.layers) {
    if (!layer.is_bad() || !random.contains(layer.tensors[0])) continue;
    layer.tensors.clear();
    ++diagnosis.random_layers;
  }
}

std::optional<Culprit> find_culprit(const Diagnosis& diagnosis) {
  const std::vector<LayerError>& layers = diagnosis.layers;
  const auto blame = [&](auto layer, Blame fault) {
    const int index = static_cast<int>(layer - layers.begin());
    return Culprit{index, fault, unmeasured_before(layers, index)};
  };
  const auto bad = std::ranges::find_if(layers, &LayerError::is_bad);
  if (bad != layers.end()) return blame(bad, Blame::own_error);
  if (!diagnosis.outputs_pass() && !layers.empty() && diagnosis.random_layers == 0) {
    return blame(std::ranges::max_element(layers, {}, &LayerError::own), Blame::accumulated);
  }
  const std::optional<int> source = source_of_nonfinite(diagnosis);
  return source ? std::optional(Culprit{*source, Blame::not_finite}) : std::nullopt;
}

}  // namespace

edit::Model model_of(const EngineCore& engine) {
  if (engine.source().kind != SourceKind::onnx) {
    fail<UnsupportedError>("layers can be measured only in an engine that was built from ONNX");
  }
  return edit::from_onnx(engine.source().model);
}

TensorMap reference_values(const Case& subject,
                           const std::optional<std::vector<std::string>>& providers) {
  constexpr std::string_view kStage = "running the reference";
  subject.progress(kStage, 0, 1);
  edit::Model marked = subject.model;
  choose_outputs(marked, {.all = true});
  std::erase_if(marked.graph.outputs,
                [](const edit::Declaration& one) { return !one.is_tensor(); });
  if (!providers) {
    const Source source{SourceKind::onnx, edit::to_onnx(marked), subject.engine->source().plugins};
    ContextCore context(open_reference(source), std::nullopt);
    Executor& executor = context.executor_for(subject.inputs);
    executor.set_observer([&](const Plan& plan, int layer, const DeviceTensor& /*output*/,
                              const std::function<void()>& launch) {
      if (&plan == &executor.plan()) subject.progress(kStage, layer, std::ssize(plan.steps));
      launch();
    });
    return context.run(subject.inputs);
  }
  OnnxRuntime runtime(*providers, subject.threads);
  runtime.load(edit::to_onnx(marked));
  return runtime.run(subject.inputs).outputs;
}

bool Diagnosis::outputs_pass() const {
  return std::ranges::all_of(verdicts, &OutputVerdict::passed);
}

Diagnosis diagnose(const Case& subject, std::optional<double> limit) {
  Diagnosis diagnosis{measure_layers(subject.engine, subject.model, subject.inputs,
                                     subject.reference, limit, subject.progress)};
  if (!diagnosis.layers.empty() &&
      std::ranges::none_of(diagnosis.layers, &LayerError::is_measured)) {
    fail<InputError>("the reference has no tensor of the name and size of any layer's output");
  }
  try {
    diagnosis.outputs.outputs = ContextCore(subject.engine, std::nullopt).run(subject.inputs);
  } catch (const InputError& error) {
    diagnosis.verdicts.push_back({"the run", "", false, error.what()});
  }
  const CompareOptions rule{.rule = CompareRule::relative_l2,
                            .max_error = limit.value_or(error_limit(*subject.engine))};
  // These fail, but show no error that the layers could have added up to.
  std::vector<OutputVerdict> all_nan;
  for (const auto& [name, found] : diagnosis.outputs.outputs) {
    if (!subject.reference.contains(name)) continue;
    const Tensor& wanted = subject.reference.at(name);
    (is_all_nan(found) && is_all_nan(wanted) ? all_nan : diagnosis.verdicts)
        .push_back(compare({{{name, found}}}, {{{name, wanted}}}, rule)[0]);
  }
  excuse_random_layers(subject.model.graph, diagnosis);
  diagnosis.culprit = find_culprit(diagnosis);
  diagnosis.verdicts.insert(diagnosis.verdicts.end(), all_nan.begin(), all_nan.end());
  return diagnosis;
}

}  // namespace tinforge
