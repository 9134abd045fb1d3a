#include "tools/debug/debug_tensors.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "engine/open.hpp"
#include "frontend/onnx/edit/extract.hpp"
#include "jit/context_core.hpp"

namespace tinforge {
namespace {

edit::Model model_of(const EngineCore& engine) {
  if (engine.source().kind != SourceKind::onnx) {
    fail<InputError>(
        "only an ONNX model names its inner tensors, and this graph was built in code");
  }
  return edit::from_onnx(engine.source().model);
}

}  // namespace

std::vector<std::string> unfused_tensors(const std::shared_ptr<EngineCore>& engine,
                                         const TensorMap& inputs, std::optional<int> profile) {
  const edit::Graph graph = model_of(*engine).graph;
  ContextCore context(engine, profile);
  edit::NameSet ends;
  for (const Layer& layer : context.executor_for(inputs).plan().graph.layers) {
    const std::set<std::size_t> nodes = edit::find_nodes(graph, layer.sources);
    if (nodes.empty()) continue;
    const edit::Names& outputs = graph.nodes[*nodes.rbegin()].outputs;
    ends.insert(outputs.begin(), outputs.end());
  }
  edit::Names names = edit::computed_tensors(graph);
  std::erase_if(names, [&](const std::string& name) { return !ends.contains(name); });
  return names;
}

TensorMap debug_tensors(const EngineCore& engine, const EngineOptions& options,
                        const std::vector<std::string>& names, const TensorMap& inputs,
                        std::optional<int> profile) {
  edit::Model model = model_of(engine);
  edit::Names outputs = edit::names_of(model.graph.outputs);
  for (const std::string& name : names) {
    if (std::ranges::count(outputs, name) == 0) outputs.push_back(name);
  }
  edit::set_outputs(model.graph, outputs);
  EngineFile file = file_of(engine);
  file.source.model = edit::to_onnx(model);
  const EngineOptions how{
      .device = options.device, .threads = options.threads, .cache = options.cache};
  return ContextCore(open_core(file, how), profile).run(inputs);
}

}  // namespace tinforge
