#include "tools/bench/trace.hpp"

#include <ranges>

#include "base/targets.hpp"
#include "formats/json.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kMostRunsTraced = 10'000;

class Trace {
 public:
  void add(const std::string& track, const std::string& name, double start, double seconds,
           Json details = Json::object()) {
    const auto [entry, is_new] = number_of_track_.try_emplace(track, number_of_track_.size() + 1);
    if (is_new) {
      events_.push_back({{"ph", "M"},
                         {"name", "thread_name"},
                         {"pid", 1},
                         {"tid", entry->second},
                         {"args", {{"name", track}}}});
    }
    events_.push_back({{"ph", "X"},
                       {"name", name},
                       {"pid", 1},
                       {"tid", entry->second},
                       {"ts", start * 1e6},
                       {"dur", seconds * 1e6},
                       {"args", std::move(details)}});
  }

  std::string text() const { return to_text({{"traceEvents", events_}}); }

 private:
  Json events_ = Json::array();
  std::map<std::string, std::size_t> number_of_track_;
};

}  // namespace

void save_trace(const std::string& path, const BenchResult& result) {
  Trace trace;
  const double origin = std::min(result.queries[0].start, result.queries[0].enqueue_start);
  double at = 0;
  for (const LayerTime& layer : result.layers) {
    trace.add("layers of one run", layer.name, at, layer.seconds,
              {{"kind", layer.summary},
               {"sources", layer.sources},
               {"tactic", layer.tactic},
               {"precision", name_of(layer.precision)},
               {"output", layer.output},
               {"flops_per_second", layer.flops / layer.seconds},
               {"bytes_per_second", layer.bytes / layer.seconds}});
    at += layer.seconds;
  }
  for (const Query& run : result.queries | std::views::take(kMostRunsTraced)) {
    const std::string device = fmt::format("stream {}", run.stream);
    trace.add(device + " on the host", "enqueue", run.enqueue_start - origin, run.enqueue());
    if (run.upload() > 0) trace.add(device, "copy inputs", run.start - origin, run.upload());
    trace.add(device, "compute", run.compute_start - origin, run.compute());
    if (run.download() > 0) {
      trace.add(device, "copy outputs", run.compute_end - origin, run.download());
    }
  }
  write_file(path, trace.text());
}

}  // namespace tinforge
