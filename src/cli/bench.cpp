#include "toolkit/bench.hpp"

#include <fmt/ranges.h>

#include <numeric>

#include "cli/model_flags.hpp"
#include "cli/terminal.hpp"
#include "cli/verbs.hpp"
#include "formats/json.hpp"

namespace tinforge {
namespace {

struct BenchFlags : ModelFlags {
  BenchOptions bench;
  bool has_duration = false;
};

double runs_per_second(const BenchResult& result) {
  return static_cast<double>(result.seconds.size()) / result.wall_seconds;
}

std::string brief_sources(const std::vector<std::string>& sources) {
  if (sources.size() <= 1) return sources.empty() ? "" : sources[0];
  return fmt::format("{} +{}", sources[0], sources.size() - 1);
}

void print_layers(const std::vector<LayerTime>& layers) {
  double total = 0;
  for (const LayerTime& layer : layers) total += layer.seconds;
  Table rows{{"us", "share", "layer", "output", "tactic", "inputs", "sources"}};
  for (const LayerTime& layer : layers) {
    rows.push_back({fmt::format("{:.2f}", layer.seconds * 1e6),
                    fmt::format("{:.1f}%", 100 * layer.seconds / total),
                    layer.summary + (layer.launches > 1 ? fmt::format(" x{}", layer.launches) : ""),
                    layer.output, layer.tactic, fmt::to_string(fmt::join(layer.inputs, " ")),
                    brief_sources(layer.sources)});
  }
  rows.push_back({fmt::format("{:.2f}", total * 1e6), "", fmt::format("{} layers", layers.size())});
  print_table(rows, "rr");
  fmt::println("");
}

void print_result(const BenchResult& result, const EngineInfo& info, const TensorMap& inputs) {
  if (!result.layers.empty()) print_layers(result.layers);
  Table rows;
  for (const auto& [name, tensor] : inputs) {
    rows.push_back(
        {"input", fmt::format("{}: {}{}", name, tensor.type(), to_string(tensor.shape()))});
  }
  const auto at = [&](double share) { return describe_seconds(result.percentile(share)); };
  rows.push_back({"device", fmt::format("{} ({}), {}", info.device, info.device_description,
                                        name_of(info.precision))});
  rows.push_back({"latency", fmt::format("median {}; min {}, p90 {}, p99 {}, max {}", at(0.5),
                                         at(0), at(0.9), at(0.99), at(1))});
  rows.push_back({"throughput", fmt::format("{:.1f} runs/s, over {} runs", runs_per_second(result),
                                            result.seconds.size())});
  print_table(rows);
}

void print_json(const BenchResult& result, const Engine& engine, const TensorMap& inputs) {
  const auto at = [&](double share) { return result.percentile(share) * 1e3; };
  const double mean = std::reduce(result.seconds.begin(), result.seconds.end()) /
                      static_cast<double>(result.seconds.size());
  const EngineInfo info = engine.info();
  Json summary = {{"device", info.device},
                  {"device_description", info.device_description},
                  {"precision", name_of(info.precision)},
                  {"cache", format_as(engine.cache_report().status)},
                  {"layers", info.layers},
                  {"input_shapes", Json::object()},
                  {"iterations", result.seconds.size()},
                  {"throughput", runs_per_second(result)},
                  {"latency_ms",
                   {{"min", at(0)},
                    {"median", at(0.5)},
                    {"mean", mean * 1e3},
                    {"p90", at(0.9)},
                    {"p99", at(0.99)},
                    {"max", at(1)}}}};
  for (const auto& [name, tensor] : inputs) summary["input_shapes"][name] = tensor.shape();
  for (const LayerTime& layer : result.layers) {
    summary["profile"].push_back({{"summary", layer.summary},
                                  {"sources", layer.sources},
                                  {"inputs", layer.inputs},
                                  {"output", layer.output},
                                  {"tactic", layer.tactic},
                                  {"launches", layer.launches},
                                  {"ms", layer.seconds * 1e3}});
  }
  fmt::println("{}", to_text(summary));
}

int run_bench(const BenchFlags& flags) {
  if (flags.bench.iterations && flags.has_duration) {
    fail<UsageError>("--iterations and --duration exclude each other");
  }
  const Session session = flags.open();
  const std::vector<TensorMap> inputs = session.inputs();
  if (inputs.size() > 1) print_message("notice", "only the first set of inputs is timed");
  const BenchResult result = bench(session.engine(), inputs[0], flags.bench);
  const Engine engine(session.engine());
  if (flags.prints_json) {
    print_json(result, engine, inputs[0]);
  } else {
    print_result(result, engine.info(), inputs[0]);
  }
  return 0;
}

}  // namespace

void add_bench(Command root) {
  const auto flags = std::make_shared<BenchFlags>();
  Command command = root.verb("bench", "Time runs whose inputs and outputs stay on the device",
                              [flags] { return run_bench(*flags); });
  command.flag("--profile", flags->bench.profiles_layers, "Also time each layer");
  command.option("--duration", "SECONDS", "How long to measure [2]",
                 [flags](const std::string& text) {
                   flags->bench.seconds = parse_amount(text);
                   flags->has_duration = true;
                 });
  command.option(
      "--iterations", "N", "Measure exactly this many runs",
      [flags](const std::string& text) { flags->bench.iterations = parse_integer(text, 1); });
  command.option(
      "--warm-up", "N", "Runs before those that count [as many as take 0.2 s]",
      [flags](const std::string& text) { flags->bench.warm_up = parse_integer(text, 0); });
  flags->add_to(command);
}

}  // namespace tinforge
