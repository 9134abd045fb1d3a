#include "tools/bench/bench.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <future>
#include <span>
#include <thread>

#include "backends/timeline.hpp"
#include "base/stopwatch.hpp"
#include "collectives/job.hpp"
#include "jit/context_core.hpp"

namespace tinforge {
namespace {

constexpr int kMostKeptRuns = 1'000'000;
constexpr double kMostProfileSeconds = 1;

void pause(double seconds) { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }

std::shared_ptr<Executor> own_executor(const std::shared_ptr<EngineCore>& engine,
                                       const TensorMap& inputs, const BenchOptions& options) {
  const auto context = std::make_shared<ContextCore>(engine, options.profile);
  Executor& executor = context->executor_for(inputs);
  executor.set_replays(options.allows_replays);
  return {context, &executor};
}

class Stream {
 public:
  Stream(int number, const std::shared_ptr<EngineCore>& engine, const TensorMap& inputs,
         const BenchOptions& options)
      : workload(own_executor(engine, inputs, options),
                 order_inputs(engine->declared().inputs, inputs)),
        number_(number),
        options_(options) {
    if (engine->backend().info().uses_host_memory) return;
    // The second run is recorded, which no timed run should wait for.
    workload.enqueue();
    workload.executor().finish();
  }

  void begin(const Stopwatch& clock) {
    clock_ = clock;
    origin_ = clock_.seconds();
    timeline_ = timeline_of(workload.executor().queue());
  }

  bool is_done() const {
    return counted_ >= std::max(options_.iterations, 1) &&
           clock_.seconds() - first_counted_ >= options_.seconds;
  }

  void start_run() {
    const double now = clock_.seconds();
    const bool warms_up = warm_up_runs < options_.warm_up_runs || now < options_.warm_up_seconds;
    if (warms_up) ++warm_up_runs;
    if (!warms_up && counted_++ == 0) first_counted_ = now;
    Query query{number_};
    timeline_->mark();
    if (options_.includes_transfers) {
      workload.upload();
      timeline_->mark();
    }
    query.enqueue_start = clock_.seconds();
    workload.enqueue();
    query.enqueue_end = clock_.seconds();
    timeline_->mark();
    if (options_.includes_transfers) {
      workload.download();
      timeline_->mark();
    }
    const int most = std::max(options_.iterations, kMostKeptRuns / options_.streams);
    in_flight_.push_back({query, !warms_up && counted_ <= most});
  }

  void wait_until(std::size_t runs_in_flight) {
    const auto take = [&] { return origin_ + timeline_->take(); };
    for (; in_flight_.size() > runs_in_flight; in_flight_.pop_front()) {
      auto& [query, is_kept] = in_flight_.front();
      query.start = take();
      query.compute_start = options_.includes_transfers ? take() : query.start;
      query.compute_end = take();
      query.end = options_.includes_transfers ? take() : query.compute_end;
      if (is_kept) queries.push_back(query);
    }
  }

  Workload workload;
  std::deque<Query> queries;
  int warm_up_runs = 0;

 private:
  struct Started {
    Query query;
    bool is_kept;
  };

  int number_;
  const BenchOptions& options_;
  Stopwatch clock_;
  double origin_ = 0;
  std::unique_ptr<Timeline> timeline_;
  std::deque<Started> in_flight_;
  std::int64_t counted_ = 0;
  double first_counted_ = 0;
};

using Streams = std::span<const std::unique_ptr<Stream>>;

void drive(Streams streams, const BenchOptions& options) {
  const std::size_t ahead = options.queues_ahead && options.idle_seconds == 0 ? 1 : 0;
  while (true) {
    for (const auto& stream : streams) stream->start_run();
    for (const auto& stream : streams) stream->wait_until(ahead);
    if (holds_on_all_ranks(std::ranges::all_of(streams, &Stream::is_done))) break;
    pause(options.idle_seconds);
  }
  for (const auto& stream : streams) {
    stream->wait_until(0);
    stream->workload.executor().finish();
  }
}

void drive_on_threads(Streams streams, const BenchOptions& options) {
  std::vector<std::future<void>> others;
  for (std::size_t i = 1; i < streams.size(); ++i) {
    others.push_back(std::async(std::launch::async, drive, streams.subspan(i, 1), options));
  }
  drive(streams.first(1), options);
  for (std::future<void>& other : others) other.get();
}

BenchResult gather(Streams streams) {
  BenchResult result;
  for (const auto& stream : streams) {
    result.queries.insert(result.queries.end(), stream->queries.begin(), stream->queries.end());
    result.warm_up_runs += stream->warm_up_runs;
  }
  std::ranges::sort(result.queries, {}, &Query::start);
  result.seconds = result.sorted(&Query::latency);
  result.wall_seconds =
      std::ranges::max(result.queries, {}, &Query::end).end - result.queries.front().start;
  return result;
}

}  // namespace

double percentile_of(const std::vector<double>& ascending, double share) {
  const double position = share * static_cast<double>(ascending.size() - 1);
  const auto below = static_cast<std::size_t>(position);
  return std::lerp(ascending[below], ascending[std::min(below + 1, ascending.size() - 1)],
                   position - static_cast<double>(below));
}

double BenchResult::percentile(double share) const { return percentile_of(seconds, share); }

std::vector<double> BenchResult::sorted(double (Query::*part)() const) const {
  std::vector<double> times(queries.size());
  std::ranges::transform(queries, times.begin(), part);
  std::ranges::sort(times);
  return times;
}

double BenchResult::compute_milliseconds() const {
  return 1e3 * percentile_of(sorted(&Query::compute), 0.5);
}

BenchResult bench(const std::shared_ptr<EngineCore>& engine, const TensorMap& inputs,
                  const BenchOptions& options) {
  std::vector<std::unique_ptr<Stream>> streams;
  streams.reserve(options.streams);
  for (int number = 0; number < options.streams; ++number) {
    streams.push_back(std::make_unique<Stream>(number, engine, inputs, options));
  }
  pause(options.delay_seconds);
  const Stopwatch clock;
  for (const auto& stream : streams) stream->begin(clock);
  (options.has_thread_per_stream ? drive_on_threads : drive)(streams, options);

  BenchResult result = gather(streams);
  Workload& first = streams[0]->workload;
  if (options.profiles_layers) {
    LayerProfile profile = profile_layers(first, std::min(options.seconds, kMostProfileSeconds));
    result.layers = std::move(profile.layers);
    result.profiled_runs = profile.runs;
  }
  if (options.measures_limits) {
    result.limits = measure_limits(first.executor().plan().backend, engine->settings());
  }
  return result;
}

}  // namespace tinforge
