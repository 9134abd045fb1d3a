#include "tinforge/tools.hpp"

#include <cmath>

#include "base/error.hpp"
#include "engine/open.hpp"
#include "frontend/onnx/edit/messages.hpp"
#include "tools/bench/bench.hpp"
#include "tools/session/runners.hpp"

namespace tinforge {

std::vector<TensorMap> make_inputs(const std::string& path, const InputOptions& options) {
  const bool generates = !options.ranges.empty() || options.iterations != 1;
  if (generates + !options.files.empty() + !options.script.empty() > 1 || options.iterations < 1) {
    fail<InputError>(
        "inputs come from files, from a script, or from one or more generated iterations");
  }
  SessionOptions session{.path = path,
                         .input_files = options.files,
                         .input_shapes = options.shapes,
                         .seed = options.seed,
                         .iterations = options.iterations,
                         .data_loader_script = options.script,
                         .coerces_inputs = options.like_polygraphy,
                         .forgives_inputs = options.like_polygraphy};
  if (options.like_polygraphy) session.generator = InputGenerator::random_state;
  session.engine.plugins = options.plugins;
  for (const auto& [name, range] : options.ranges) {
    if (!(range.first <= range.second))
      fail<InputError>("the range [{}, {}] is empty", range.first, range.second);
    session.value_ranges[name] = {range.first, range.second};
  }
  // No runner is started. An engine file's shapes are those that it was tuned for.
  const RunnerKind kind = is_engine_file(path) ? RunnerKind::engine : RunnerKind::onnx_runtime;
  return Runners(session, {.kinds = {kind}}).inputs();
}

Benchmark benchmark(const Engine& engine, const TensorMap& inputs,
                    const BenchmarkOptions& options) {
  if (options.iterations < 1 || !(options.seconds >= 0) || std::isinf(options.seconds)) {
    fail<InputError>("a benchmark needs 1 or more iterations, and 0 or more seconds");
  }
  const BenchResult result = bench(core_of(engine), inputs,
                                   {.iterations = options.iterations,
                                    .seconds = options.seconds,
                                    .profiles_layers = options.profiles_layers});
  Benchmark found{result.seconds, result.runs_per_second()};
  for (const LayerTime& layer : result.layers) {
    found.layers.push_back({layer.summary, layer.sources, layer.tactic, layer.seconds});
  }
  return found;
}

std::vector<std::pair<std::string, std::string>> metadata_of(const Engine& engine) {
  const Source& source = core_of(engine)->source();
  return edit::metadata_in(
      source.kind == SourceKind::onnx ? std::string_view(source.model.structure) : "");
}

}  // namespace tinforge
