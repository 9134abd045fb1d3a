#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "tools/bench/layer_profile.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

inline constexpr int kMostStreams = 256;

struct BenchOptions {
  /// Each stream warms up, and then measures, until both its count and its time are reached.
  int warm_up_runs = 2;
  double warm_up_seconds = 0.2;
  int iterations = 10;
  double seconds = 2;

  /// Contexts that run side by side, from one thread or from one each.
  int streams = 1;
  bool has_thread_per_stream = false;
  /// Copies inputs and outputs in each run. Otherwise they stay on the device.
  bool includes_transfers = false;
  /// Whether a GPU may replay runs as graphs.
  bool allows_replays = true;
  /// Whether a stream's next run is queued while the device is still on the last.
  bool queues_ahead = true;
  double delay_seconds = 0;  ///< Before the first run.
  double idle_seconds = 0;   ///< Between runs.
  std::optional<int> profile;

  /// Both come after the timed runs.
  bool profiles_layers = false;
  bool measures_limits = false;
};

/// One run, in seconds from the start of the warm-up.
struct Query {
  int stream;
  /// On the host, around the call that starts the computation.
  double enqueue_start;
  double enqueue_end;
  /// On the device. The inputs are copied before the computation, and the outputs after it.
  double start;
  double compute_start;
  double compute_end;
  double end;

  double enqueue() const { return enqueue_end - enqueue_start; }
  double upload() const { return compute_start - start; }
  double compute() const { return compute_end - compute_start; }
  double download() const { return end - compute_end; }
  double latency() const { return end - start; }
};

struct BenchResult {
  /// Those after the warm-up, by their start. A million at most are kept, unless more are asked
  /// for.
  std::vector<Query> queries;
  std::vector<double> seconds;  ///< Their latencies, ascending.
  double wall_seconds = 0;      ///< From the first start to the last end.
  int warm_up_runs = 0;
  std::vector<LayerTime> layers;
  int profiled_runs = 0;
  DeviceLimits limits;

  /// Of the latency; interpolated, for a `share` from 0 to 1.
  double percentile(double share) const;
  /// One part of every query, ascending.
  std::vector<double> sorted(double (Query::*part)() const) const;
  /// The median.
  double compute_milliseconds() const;
  double runs_per_second() const { return static_cast<double>(queries.size()) / wall_seconds; }
};

/// Interpolated, for a `share` from 0 to 1.
double percentile_of(const std::vector<double>& ascending, double share);

BenchResult bench(const std::shared_ptr<EngineCore>& engine, const TensorMap& inputs,
                  const BenchOptions& options);

}  // namespace tinforge

#pragma GCC visibility pop
