#include "tools/bench/bench.hpp"

#include <fmt/ranges.h>

#include <array>
#include <numeric>

#include "base/stopwatch.hpp"
#include "cli/common/model_flags.hpp"
#include "cli/common/terminal.hpp"
#include "cli/verbs/verbs.hpp"
#include "engine/open.hpp"
#include "formats/json.hpp"
#include "tools/bench/trace.hpp"
#include "tools/report/page.hpp"

namespace tinforge {
namespace {

struct BenchFlags : ModelFlags {
  BenchOptions bench;
  bool has_duration = false;
  bool has_iterations = false;
  bool skips_graphs = false;
  std::string trace;
  std::string report;
};

constexpr std::array kParts{std::pair("enqueue", &Query::enqueue), std::pair("h2d", &Query::upload),
                            std::pair("compute", &Query::compute),
                            std::pair("d2h", &Query::download)};

std::string describe_spread(const std::vector<double>& seconds) {
  const auto at = [&](double share) { return describe_seconds(percentile_of(seconds, share)); };
  return fmt::format("median {}; min {}, p90 {}, p99 {}, max {}", at(0.5), at(0), at(0.9), at(0.99),
                     at(1));
}

Json milliseconds_of(const std::vector<double>& seconds) {
  const auto at = [&](double share) { return percentile_of(seconds, share) * 1e3; };
  const double mean =
      std::reduce(seconds.begin(), seconds.end()) / static_cast<double>(seconds.size());
  return {{"min", at(0)},   {"median", at(0.5)}, {"mean", mean * 1e3},
          {"p90", at(0.9)}, {"p99", at(0.99)},   {"max", at(1)}};
}

std::string brief_sources(const std::vector<std::string>& sources) {
  if (sources.size() <= 1) return sources.empty() ? "" : sources[0];
  return fmt::format("{} +{}", sources[0], sources.size() - 1);
}

void print_layers(const std::vector<LayerTime>& layers) {
  double total = 0;
  for (const LayerTime& layer : layers) total += layer.seconds;
  Table rows{{"us", "share", "GFLOP/s", "GB/s", "layer", "output", "tactic", "inputs", "sources"}};
  for (const LayerTime& layer : layers) {
    rows.push_back({fmt::format("{:.2f}", layer.seconds * 1e6),
                    fmt::format("{:.1f}%", 100 * layer.seconds / total),
                    fmt::format("{:.1f}", layer.flops / layer.seconds / 1e9),
                    fmt::format("{:.1f}", layer.bytes / layer.seconds / 1e9),
                    layer.summary + (layer.launches > 1 ? fmt::format(" x{}", layer.launches) : ""),
                    layer.output, layer.tactic, fmt::to_string(fmt::join(layer.inputs, " ")),
                    brief_sources(layer.sources)});
  }
  rows.push_back(
      {fmt::format("{:.2f}", total * 1e6), "", "", "", fmt::format("{} layers", layers.size())});
  print_table(rows, "rrrr");
  fmt::println("");
}

void print_summary(const BenchFlags& flags, const BenchResult& result, const EngineCore& engine,
                   const TensorMap& inputs) {
  const EngineInfo info = engine.info();
  if (!result.layers.empty()) print_layers(result.layers);
  Table rows;
  for (const auto& [name, tensor] : inputs) {
    rows.push_back(
        {"input", fmt::format("{}: {}{}", name, tensor.type(), to_string(tensor.shape()))});
  }
  rows.push_back({"device", fmt::format("{} ({}), {}", info.device, info.device_description,
                                        name_of(info.precision))});
  if (flags.bench.measures_limits) {
    rows.push_back({"limits", fmt::format("{:.1f} GFLOP/s and {:.1f} GB/s, as measured",
                                          result.limits.flops_per_second / 1e9,
                                          result.limits.bytes_per_second / 1e9)});
  }
  if (info.streamed_bytes > 0) {
    rows.push_back(
        {"weights",
         fmt::format("{} stay on the device, and {} pass through a buffer of {}",
                     describe_bytes(info.weight_bytes), describe_bytes(info.streamed_bytes),
                     describe_bytes(info.staging_bytes))});
  }
  rows.push_back({"latency", describe_spread(result.seconds)});
  for (const auto& [name, part] : kParts) {
    if (flags.bench.includes_transfers)
      rows.push_back({name, describe_spread(result.sorted(part))});
  }
  rows.push_back({"throughput", fmt::format("{:.1f} runs/s, over {} runs", result.runs_per_second(),
                                            result.seconds.size())});
  print_table(rows);
}

void print_json(const BenchResult& result, const EngineCore& engine, const TensorMap& inputs,
                double open_seconds) {
  const EngineInfo info = engine.info();
  Json summary = {{"device", info.device},
                  {"device_description", info.device_description},
                  {"precision", name_of(info.precision)},
                  {"cache", format_as(engine.cache_report.status)},
                  {"layers", info.layers},
                  {"input_shapes", Json::object()},
                  {"iterations", result.seconds.size()},
                  {"throughput", result.runs_per_second()},
                  {"open_ms", open_seconds * 1e3},
                  {"weight_bytes", info.weight_bytes},
                  {"streamed_bytes", engine.info().streamed_bytes},
                  {"latency_ms", milliseconds_of(result.seconds)}};
  for (const auto& [name, part] : kParts)
    summary[std::string(name) + "_ms"] = milliseconds_of(result.sorted(part));
  if (result.limits.flops_per_second > 0) {
    summary["limits"] = {{"flops_per_second", result.limits.flops_per_second},
                         {"bytes_per_second", result.limits.bytes_per_second}};
  }
  for (const auto& [name, tensor] : inputs) summary["input_shapes"][name] = tensor.shape();
  for (const LayerTime& layer : result.layers) {
    summary["profile"].push_back({{"name", layer.name},
                                  {"summary", layer.summary},
                                  {"sources", layer.sources},
                                  {"inputs", layer.inputs},
                                  {"output", layer.output},
                                  {"tactic", layer.tactic},
                                  {"precision", name_of(layer.precision)},
                                  {"launches", layer.launches},
                                  {"flops", layer.flops},
                                  {"bytes", layer.bytes},
                                  {"ms", layer.seconds * 1e3}});
  }
  fmt::println("{}", to_text(summary));
}

int run_bench(BenchFlags& flags) {
  if (flags.has_iterations && flags.has_duration) {
    fail<UsageError>("--iterations and --duration exclude each other");
  }
  flags.bench.allows_replays = !flags.skips_graphs;
  flags.bench.profiles_layers =
      flags.bench.measures_limits || !flags.trace.empty() || !flags.report.empty();
  const Stopwatch clock;
  const Session session = flags.open();
  const double open_seconds = clock.seconds();
  const std::vector<TensorMap> inputs = session.inputs();
  if (inputs.size() > 1) print_message("notice", "only the first set of inputs is timed");
  BenchResult result;
  explain_generated(flags.session, session.engine()->declared().inputs,
                    [&] { result = bench(session.engine(), inputs[0], flags.bench); });
  if (!flags.trace.empty()) save_trace(flags.trace, result);
  if (!flags.report.empty()) {
    ReportPage page("tinforge bench " + flags.session.path);
    page.add_engine(*session.engine());
    page.add_fact("Throughput", fmt::format("{:.1f} runs/s", result.runs_per_second()));
    page.add_timing(result);
    page.save(flags.report);
  }
  if (flags.prints_json) {
    print_json(result, *session.engine(), inputs[0], open_seconds);
  } else {
    print_summary(flags, result, *session.engine(), inputs[0]);
  }
  return 0;
}

void add_load_flags(Command command, BenchFlags& flags) {
  BenchOptions& bench = flags.bench;
  command.option(
      "--streams", "N", "Contexts that run side by side [1]",
      [&](const std::string& text) { bench.streams = parse_integer(text, 1, kMostStreams); });
  command.flag("--stream-threads", bench.has_thread_per_stream, "Drive each from its own thread");
  command.flag("--transfers", bench.includes_transfers, "Copy inputs and outputs in each run");
  command.flag("--no-cuda-graph", flags.skips_graphs, "Launch each kernel from the host");
  command.option("--idle", "SECONDS", "A gap between runs",
                 [&](const std::string& text) { bench.idle_seconds = parse_amount(text); });
}

}  // namespace

void add_bench(Command root) {
  const auto flags = std::make_shared<BenchFlags>();
  Command command = root.verb("bench", "Time runs of a model, and of each of its layers",
                              [flags] { return run_bench(*flags); });
  command.flag("--profile", flags->bench.measures_limits,
               "Also time each layer, and measure the device's limits");
  command.output("--trace", "FILE", "Save runs and layers for Perfetto or chrome://tracing",
                 flags->trace);
  command.output("--report", "FILE.html", "A page with the latency, and times and fusions by layer",
                 flags->report);
  command.option("--duration", "SECONDS", "How long to measure [2]",
                 [flags](const std::string& text) {
                   flags->bench.seconds = parse_amount(text);
                   flags->has_duration = true;
                 });
  command.option("--iterations", "N", "Measure exactly this many runs on each stream",
                 [flags](const std::string& text) {
                   flags->bench.iterations = parse_integer(text, 1);
                   flags->bench.seconds = 0;
                   flags->has_iterations = true;
                 });
  command.option("--warm-up", "N", "Runs before those that count [as many as take 0.2 s]",
                 [flags](const std::string& text) {
                   flags->bench.warm_up_runs = parse_integer(text, 0);
                   flags->bench.warm_up_seconds = 0;
                 });
  add_load_flags(command.group("LOAD"), *flags);
  flags->add_to(command);
}

}  // namespace tinforge
