// The log's sections. Scripts search these lines, so they keep trtexec's words.
#include <fmt/ranges.h>
#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "cli/trtexec/console.hpp"
#include "cli/trtexec/report.hpp"
#include "engine/open.hpp"
#include "frontend/refit.hpp"

namespace tinforge::trtexec {
namespace {

using Part = double (Query::*)() const;

constexpr double kEnqueueBoundShare = 0.8;
constexpr double kUnstableVariation = 0.025;

std::string_view enabled(bool is_on) { return is_on ? "Enabled" : "Disabled"; }

double sum_of(std::span<const Query> queries, Part part) {
  return std::transform_reduce(queries.begin(), queries.end(), 0.0, std::plus(), std::mem_fn(part));
}

// Returns the median.
double print_statistics(std::string_view label, const BenchResult& result, Part part,
                        const std::vector<double>& percentiles) {
  const std::vector<double> times = result.sorted(part);
  const auto count = static_cast<double>(times.size());
  const double median = percentile_of(times, 0.5);
  std::string line =
      fmt::format("{}: min = {:g} ms, max = {:g} ms, mean = {:g} ms, median = {:g} ms", label,
                  1e3 * times.front(), 1e3 * times.back(),
                  1e3 * sum_of(result.queries, part) / count, 1e3 * median);
  for (const double percent : percentiles) {
    const double index = std::max(count - 1 - std::floor((100 - percent) * count / 100), 0.0);
    line += fmt::format(", percentile({:g}%) = {:g} ms", percent,
                        1e3 * times[static_cast<std::size_t>(index)]);
  }
  info("{}", line);
  return median;
}

void print_trace(const Options& options, const BenchResult& result) {
  info("Warmup completed {} queries over {:g} ms", result.warm_up_runs,
       1e3 * options.bench.warm_up_seconds);
  info("Timing trace has {} queries over {:g} s", result.queries.size(), result.wall_seconds);
  const std::size_t runs = options.runs_per_average;
  std::string lines = fmt::format("\n=== Trace details ===\nTrace averages of {} runs:\n", runs);
  for (std::size_t first = 0; first + runs <= result.queries.size(); first += runs) {
    const auto mean = [&](Part part) {
      return 1e3 * sum_of(std::span(result.queries).subspan(first, runs), part) / runs;
    };
    lines += fmt::format(
        "Average on {} runs - GPU latency: {:g} ms - Host latency: {:g} ms (enqueue {:g} ms)\n",
        runs, mean(&Query::compute), mean(&Query::latency), mean(&Query::enqueue));
  }
  info("{}", lines);
}

double variation_of_compute(const BenchResult& result) {
  const auto count = static_cast<double>(result.queries.size());
  const double mean = sum_of(result.queries, &Query::compute) / count;
  double squares = 0;
  for (const Query& query : result.queries) squares += std::pow(query.compute() - mean, 2);
  return std::sqrt(squares / count) / mean;
}

std::string describe_precision(const EngineOptions& engine) {
  std::string text = "FP32";
  if (engine.precision != Precision::fp32)
    text += engine.precision == Precision::fp16 ? "+FP16" : "+BF16";
  if (engine.quantization == Quantization::none) return text;
  return text + (engine.quantization == Quantization::int8 ? "+INT8" : "+FP8");
}

void print_profiles(const std::vector<Profile>& profiles) {
  for (std::size_t number = 0; number < profiles.size(); ++number) {
    for (const auto& [name, range] : profiles[number]) {
      info("Input build shape (profile {}): {}={}+{}+{}", number, name, fmt::join(range.min, "x"),
           fmt::join(range.opt, "x"), fmt::join(range.max, "x"));
    }
  }
}

void print_build_options(const Options& options) {
  const EngineOptions& engine = options.engine;
  info("=== Build Options ===");
  info("Precision: {}", describe_precision(engine));
  info("TF32: {}", engine.tf32 ? "Enabled on a GPU (--noTF32 turns it off)" : "Disabled");
  info("Calibration: {}", engine.calibration.cache);
  info("Memory Pools: workspace: {}",
       engine.workspace_limit ? fmt::format("{:g} MiB", mebibytes(*engine.workspace_limit))
                              : "default");
  info("Builder Optimization Level: {}", engine.optimization_level.value());
  info("Build route: {}", to_string(Route(engine.knobs.begin(), engine.knobs.end())));
  info("timingCacheFile: {}", options.engine.tactics.load_timing_cache);
  info("Strip weights: {}", enabled(options.strips_weights()));
  info("Save engine: {}", options.save_engine);
  print_profiles(engine.profiles);
}

void print_inference_options(const Options& options) {
  const BenchOptions& bench = options.bench;
  info("=== Inference Options ===");
  for (const auto& [name, shape] : options.shapes) {
    info("Input inference shape : {}={}", name, fmt::join(shape, "x"));
  }
  info("Iterations: {}", bench.iterations);
  info("Duration: {:g}s (+ {:g}ms warm up)", bench.seconds, 1e3 * bench.warm_up_seconds);
  info("Sleep time: {:g}ms", 1e3 * bench.delay_seconds);
  info("Idle time: {:g}ms", 1e3 * bench.idle_seconds);
  info("Inference Streams: {}", bench.streams);
  info("ExposeDMA: {}", enabled(!bench.queues_ahead));
  info("Data transfers: {}", enabled(bench.includes_transfers));
  info("Multithreading: {}", enabled(bench.has_thread_per_stream));
  info("CUDA Graph: {}", enabled(bench.allows_replays));
  info("Optimization Profile Index: {}", *bench.profile);
  info("=== Reporting Options ===");
  info("Averages: {} inferences", options.runs_per_average);
  info("Percentiles: {:g}", fmt::join(options.percentiles, ","));
}

}  // namespace

void print_options(const Options& options) {
  info("=== Model Options ===");
  info("Model: {}", options.onnx);
  info("Load engine: {}", options.load_engine);
  info("Refit from: {}", options.refit_from);
  if (options.load_engine.empty()) print_build_options(options);
  info("=== System Options ===");
  info("Device: {}", device_of(options.engine));
  print_inference_options(options);
}

void print_timings(const Options& options, const BenchResult& result, const DeviceInfo& device) {
  print_trace(options, result);
  const auto statistics = [&](std::string_view label, Part part) {
    return print_statistics(label, result, part, options.percentiles);
  };
  info("=== Performance summary ===");
  info("Throughput: {:g} qps", result.runs_per_second());
  statistics("Latency", &Query::latency);
  const double enqueue = statistics("Enqueue Time", &Query::enqueue);
  const double upload = statistics("H2D Latency", &Query::upload);
  const double compute = statistics("GPU Compute Time", &Query::compute);
  const double download = statistics("D2H Latency", &Query::download);
  info("Total Host Walltime: {:g} s", result.wall_seconds);
  info("Total GPU Compute Time: {:g} s", sum_of(result.queries, &Query::compute));

  // On a CPU the call that starts a run also does it.
  if (!device.uses_host_memory && enqueue > kEnqueueBoundShare * compute) {
    warn("* Throughput may be bound by Enqueue Time rather than GPU Compute.");
  }
  if (upload >= compute) warn("* Throughput may be bound by host-to-device transfers.");
  if (download >= compute) warn("* Throughput may be bound by device-to-host transfers.");
  if (const double variation = variation_of_compute(result); variation > kUnstableVariation) {
    warn("* GPU compute time is unstable, with coefficient of variance = {:g}%.", 100 * variation);
  }
}

void print_profile(const BenchResult& result) {
  LayerTime total{.name = "Total"};
  for (const LayerTime& layer : result.layers) {
    total.seconds += layer.seconds;
    total.mean_seconds += layer.mean_seconds;
  }
  const auto print_row = [&](const LayerTime& layer) {
    info("{:>11.2f}{:>13.4f}{:>13.4f}{:>10.1f}   {}",
         1e3 * layer.mean_seconds * result.profiled_runs, 1e3 * layer.mean_seconds,
         1e3 * layer.seconds,
         total.mean_seconds > 0 ? 100 * layer.mean_seconds / total.mean_seconds : 0, layer.name);
  };
  info("\n=== Profile ({} iterations ) ===", result.profiled_runs);
  info("   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer");
  std::ranges::for_each(result.layers, print_row);
  print_row(total);

  const DeviceLimits& limits = result.limits;
  info("\n=== Achieved rates ===\nMeasured limits of the device: {:.1f} GFLOP/s, {:.1f} GB/s",
       limits.flops_per_second / 1e9, limits.bytes_per_second / 1e9);
  info("    GFLOP/s  of limit        GB/s  of limit   Precision  Layer [tactic]");
  for (const LayerTime& layer : result.layers) {
    const double flops = layer.flops / layer.seconds;
    const double bytes = layer.bytes / layer.seconds;
    info("{:>11.1f}{:>9.0f}%{:>12.1f}{:>9.0f}%   {:<9}  {} [{}]", flops / 1e9,
         100 * flops / limits.flops_per_second, bytes / 1e9, 100 * bytes / limits.bytes_per_second,
         layer.precision, layer.name, layer.tactic);
  }
}

void print_weights(const Source& source) {
  for (const NamedWeight& weight : weights_of(source)) {
    info("Refittable weight: {} {}{}", weight.name, weight.type, to_string(weight.shape));
  }
}

void print_engine(const Options& options, const EngineCore& engine) {
  const EngineInfo facts = engine.info();
  info("=== Device Information ===\nSelected Device: {} ({})", facts.device_description,
       facts.device);
  if (options.has("dumpOptimizationProfile")) {
    info("Optimization profiles: {}", engine.profile_count());
    print_profiles(engine.settings().profiles);
  }
  if (options.has("dumpRefit")) print_weights(engine.source());
  if (options.has("weightStreamingBudget")) {
    info(
        "Weight streaming: {} bytes stay on the device, and {} bytes pass through a buffer of {} "
        "bytes",
        facts.weight_bytes, facts.streamed_bytes, facts.staging_bytes);
  }
  if (options.has("monitorMemory")) {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    info("Peak host memory: {:g} MiB", mebibytes(usage.ru_maxrss * 1024));
    info("Total Weights Memory: {} bytes", facts.weight_bytes);
    info("Total Activation Memory: {} bytes", facts.activation_bytes);
  }
}

}  // namespace tinforge::trtexec
