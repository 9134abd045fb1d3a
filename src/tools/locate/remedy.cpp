// Builds the culprit again, alone or in the whole model, to reproduce its fault and to avoid it.
#include <algorithm>

#include "base/error.hpp"
#include "compiler/knobs.hpp"
#include "engine/open.hpp"
#include "frontend/onnx/edit/extract.hpp"
#include "jit/context_core.hpp"
#include "tools/compare/compare.hpp"
#include "tools/locate/locate.hpp"

namespace tinforge {
namespace {

// A layer's output is stored in 16 bits only if another layer reads it, so readers may be needed.
constexpr int kMostGrowth = 2;

struct Attempt {
  Remedy remedy;
  BuildSettings settings;
  std::string device;
};

Attempt as_built(const EngineCore& engine) {
  return {{}, engine.settings(), engine.backend().info().name};
}

TensorMap run_built(const Case& subject, const Attempt& attempt, const Reproducer* part) {
  EngineFile file = file_of(*subject.engine);
  file.settings = attempt.settings;
  if (part != nullptr) {
    file.source.model = part->model;
    file.settings.input_shapes.clear();
    file.settings.profiles.clear();
  }
  // A notice that the engine is being re-targeted would only puzzle.
  const std::shared_ptr<Backend> backend = open_backend(attempt.device, subject.threads);
  file.target = {backend->info().description, backend->info().fingerprint, "", build_of(*backend)};
  const EngineOptions options{
      .device = attempt.device, .threads = subject.threads, .cache = {.mode = CacheMode::off}};
  return ContextCore(open_core(file, options), std::nullopt)
      .run(part != nullptr ? part->inputs : subject.inputs);
}

// Nothing if it cannot be built or run.
std::optional<bool> is_right(const Case& subject, const Diagnosis& diagnosis,
                             const Attempt& attempt, const Reproducer* part) {
  const Culprit& culprit = *diagnosis.culprit;
  try {
    return std::ranges::all_of(run_built(subject, attempt, part), [&](const auto& output) {
      const auto expected = subject.reference.find(output.first);
      if (expected == subject.reference.end()) return true;
      if (expected->second.shape() != output.second.shape()) return false;
      const Difference difference(output.second, expected->second);
      return culprit.fault == Blame::not_finite
                 ? difference.candidate_nonfinite == 0
                 : difference.error() <= diagnosis.layers[culprit.layer].limit;
    });
  } catch (const RangeError&) {
    return false;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<Reproducer> cut_out(const Case& subject, const std::set<std::size_t>& nodes) {
  edit::Graph graph = edit::subgraph_of(subject.model.graph, nodes);
  std::erase_if(graph.outputs,
                [&](const auto& one) { return !subject.reference.contains(one.name); });
  if (graph.outputs.empty()) return std::nullopt;
  Reproducer part;
  for (const edit::Declaration& input : edit::true_inputs(graph)) {
    const TensorMap& values =
        subject.inputs.contains(input.name) ? subject.inputs : subject.reference;
    if (!values.contains(input.name)) return std::nullopt;
    part.inputs[input.name] = values.at(input.name);
  }
  for (const auto& output : graph.outputs)
    part.outputs[output.name] = subject.reference.at(output.name);
  edit::declare_like(graph, part.inputs);
  edit::declare_like(graph, part.outputs);
  part.nodes = graph.nodes.size();
  part.model = edit::to_onnx(edit::with_graph(subject.model, std::move(graph)));
  return part;
}

Attempt in_float32(const Case& subject, const Diagnosis& diagnosis) {
  Attempt attempt = as_built(*subject.engine);
  attempt.settings.obeys_layer_precisions = true;
  attempt.remedy.added = {"--precision-constraints", "obey", "--layer-precisions"};
  for (int i = 0; i < std::ssize(diagnosis.layers); ++i) {
    const LayerError& layer = diagnosis.layers[i];
    if ((!layer.is_bad() && i != diagnosis.culprit->layer) || layer.nodes.empty()) continue;
    for (const std::size_t node : layer.nodes) {
      const std::string label = subject.model.graph.nodes[node].label();
      attempt.settings.layer_precisions.push_back({label, DataType::float32});
      attempt.remedy.added.push_back(label + ":float32");
    }
  }
  return attempt;
}

// From the least to the most costly.
std::vector<Attempt> attempts_for(const Case& subject, const Diagnosis& diagnosis) {
  const Attempt base = as_built(*subject.engine);
  const BuildSettings& settings = base.settings;
  std::vector<Attempt> attempts;
  const auto add = [&](Remedy remedy) -> Attempt& {
    return attempts.emplace_back(std::move(remedy), settings, base.device);
  };
  const bool is_quantized = settings.quantization != Quantization::none;
  if (is_reduced(settings)) attempts.push_back(in_float32(subject, diagnosis));
  if (is_quantized) {
    add({{}, fmt::format("--{}", name_of(settings.quantization))}).settings.quantization =
        Quantization::none;
  }
  if (settings.precision != Precision::fp32) {
    add({{}, fmt::format("--{}", name_of(settings.precision))}).settings.precision =
        Precision::fp32;
  }
  if (settings.weight_bits != 0) add({{}, "--weight-bits"}).settings.weight_bits = 0;
  if (settings.tf32) add({{}, "--tf32"}).settings.tf32 = false;
  if (settings.optimization_level > 0)
    add({{"--optimization-level", "0"}}).settings.optimization_level = 0;
  for (const Knob& knob : all_knobs()) {
    for (const std::string& value : knob.values) {
      if (value == knob.default_value) continue;
      add({{"--knobs", fmt::format("{}={}", knob.name, value)}}).settings.knobs[knob.name] = value;
    }
  }
  if (base.device.starts_with("cuda")) add({{"--device", "cpu"}}).device = "cpu";
  add({{"--device", "reference"}}).device = "reference";
  return attempts;
}

}  // namespace

std::optional<Reproducer> make_reproducer(const Case& subject, const Diagnosis& diagnosis) {
  const std::vector<LayerError>& layers = diagnosis.layers;
  std::set<int> included(diagnosis.culprit->unmeasured.begin(),
                         diagnosis.culprit->unmeasured.end());
  std::set<int> newest{diagnosis.culprit->layer};
  std::optional<Reproducer> smallest;
  for (int growth = 0; growth <= kMostGrowth && !newest.empty(); ++growth) {
    subject.progress("reproducing", growth, kMostGrowth + 1);
    included.insert(newest.begin(), newest.end());
    std::set<std::size_t> nodes;
    for (const int i : included) nodes.insert(layers[i].nodes.begin(), layers[i].nodes.end());
    std::optional<Reproducer> part = cut_out(subject, nodes);
    if (!part) break;
    part->reproduces = is_right(subject, diagnosis, as_built(*subject.engine), &*part) == false;
    if (part->reproduces) return part;
    if (!smallest) smallest = std::move(part);
    const std::set<int> read = std::exchange(newest, {});
    for (int i = 0; i < std::ssize(layers); ++i) {
      if (std::ranges::find_first_of(layers[i].feeders, read) != layers[i].feeders.end())
        newest.insert(i);
    }
  }
  return smallest;
}

std::optional<Remedy> find_remedy(const Case& subject, const Diagnosis& diagnosis,
                                  const std::optional<Reproducer>& reproducer) {
  const Reproducer* part = reproducer && reproducer->reproduces ? &*reproducer : nullptr;
  const bool tries_whole = !diagnosis.outputs_pass();
  if (diagnosis.culprit->fault == Blame::not_finite || (part == nullptr && !tries_whole))
    return std::nullopt;
  const std::vector<Attempt> attempts = attempts_for(subject, diagnosis);
  for (int tried = 0; const Attempt& attempt : attempts) {
    subject.progress("trying flags", tried++, std::ssize(attempts));
    // The small model spares most builds of the whole, but lacks some nodes that precisions name.
    const bool names_nodes =
        attempt.settings.layer_precisions != subject.engine->settings().layer_precisions;
    const bool tries_part = part != nullptr && !(names_nodes && tries_whole);
    if (tries_part && is_right(subject, diagnosis, attempt, part) != true) continue;
    if (!tries_whole || is_right(subject, diagnosis, attempt, nullptr) == true)
      return attempt.remedy;
  }
  return std::nullopt;
}

}  // namespace tinforge
