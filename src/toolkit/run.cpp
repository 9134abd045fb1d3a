#include "toolkit/run.hpp"

#include <algorithm>
#include <chrono>

#include "engine/context_core.hpp"
#include "engine/open.hpp"

namespace tinforge {
namespace {

RunnerResults run_all(std::string runner, const std::shared_ptr<EngineCore>& engine,
                      const std::vector<TensorMap>& inputs) {
  ContextCore context(engine, std::nullopt);
  RunnerResults results{std::move(runner)};
  for (const TensorMap& iteration : inputs) {
    const auto start = std::chrono::steady_clock::now();
    TensorMap outputs = context.run(iteration);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    results.iterations.push_back({std::move(outputs), elapsed.count()});
  }
  return results;
}

double error_limit(const EngineCore& engine, DataType output) {
  const BuildSettings& settings = engine.settings();
  const Precision precision =
      engine.backend().capabilities().gains_from_half ? settings.precision : Precision::fp32;
  if (precision == Precision::bf16 || output == DataType::bfloat16) return 1e-1;
  if (precision == Precision::fp16 || output == DataType::float16) return 3e-2;
  return settings.tf32 && !engine.backend().info().uses_host_memory ? 3e-2 : 1e-4;
}

}  // namespace

bool RunReport::passed() const {
  return std::ranges::all_of(verdicts, [](const OutputVerdict& one) { return one.verdict.passed; });
}

RunReport run_and_compare(const Session& session, const RunOptions& options) {
  const std::shared_ptr<EngineCore>& engine = session.engine();
  const std::vector<TensorMap> inputs = session.inputs();
  RunReport report;
  if (options.uses_engine) report.results.push_back(run_all("trt", engine, inputs));
  if (options.uses_reference) {
    const bool is_open = engine->backend().info().name == "reference";
    const EngineOptions plain{.device = "reference", .cache = {.mode = CacheMode::off}};
    report.results.push_back(
        run_all("reference", is_open ? engine : open_core(engine->source(), "", plain), inputs));
  }
  for (int i = 0; report.results.size() == 2 && i < std::ssize(inputs); ++i) {
    for (const OnnxSignature::Port& port : engine->declared().outputs) {
      const Tensor& reference = report.results[1].iterations[i].outputs.at(port.name);
      const Rule rule{options.elementwise, error_limit(*engine, reference.type())};
      report.verdicts.push_back(
          {i, port.name,
           judge(report.results[0].iterations[i].outputs.at(port.name), reference, rule)});
    }
  }
  return report;
}

}  // namespace tinforge
