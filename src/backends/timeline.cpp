#include "backends/timeline.hpp"

#include <deque>

#include "base/stopwatch.hpp"

namespace tinforge {
namespace {

class HostTimeline final : public Timeline {
 public:
  void mark() override { marks_.push_back(clock_.seconds()); }
  double take() override {
    const double oldest = marks_.front();
    marks_.pop_front();
    return oldest;
  }

 private:
  Stopwatch clock_;
  std::deque<double> marks_;
};

}  // namespace

std::unique_ptr<Timeline> timeline_of(Queue& queue) {
  if (auto* source = dynamic_cast<TimelineSource*>(&queue)) return source->make_timeline();
  return std::make_unique<HostTimeline>();
}

}  // namespace tinforge
