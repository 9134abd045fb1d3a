#include "engine/accuracy/workbench.hpp"

#include "engine/generate.hpp"

namespace tinforge {

std::shared_ptr<EngineCore> Workbench::on_device(BuildSettings settings, GraphEdit edit) const {
  settings.optimization_level = 0;
  settings.profiles.clear();
  settings.workspace_limit.reset();
  return std::make_shared<EngineCore>(source, std::move(settings), device, cache, MemoEntries(),
                                      Progress(), std::move(edit));
}

std::shared_ptr<EngineCore> Workbench::in_float32(const ShapeMap& shapes, GraphEdit edit,
                                                  bool runs_once) const {
  const BuildSettings settings{.optimization_level = 0, .input_shapes = shapes};
  return std::make_shared<EngineCore>(source, settings, host, cache, MemoEntries(), Progress(),
                                      std::move(edit), CompileControls{.runs_once = runs_once});
}

Samples Workbench::generate(const BuildSettings& settings, int count) const {
  // Only the inputs' shapes matter, so each output is replaced by nothing to compute.
  const auto hollow = [](Graph& graph) {
    if (graph.inputs.empty()) return;
    for (Port& output : graph.outputs) output.value = graph.inputs[0].value;
  };
  const BuildSettings shapes{.optimization_level = 0,
                             .input_shapes = settings.input_shapes,
                             .profiles = settings.profiles};
  const EngineCore engine(source, shapes, host, cache, {}, {}, hollow);
  Samples samples;
  for (int seed = 1; seed <= count; ++seed) samples.add(generate_inputs(engine, {}, seed));
  return samples;
}

void Workbench::report(std::string_view stage, std::size_t done, std::size_t total) const {
  if (progress) progress(stage, static_cast<int>(done), static_cast<int>(total));
}

}  // namespace tinforge
