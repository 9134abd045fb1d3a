#include "backends/cuda/event_timeline.hpp"

#include <deque>
#include <vector>

namespace tinforge::cuda {
namespace {

class EventTimeline final : public Timeline {
 public:
  EventTimeline(const Device& device, CUstream stream) : device_(device), stream_(stream) {
    mark();
  }
  EventTimeline(const EventTimeline&) = delete;
  EventTimeline& operator=(const EventTimeline&) = delete;
  ~EventTimeline() override {
    const Device::Scope scope(device_);
    for (CUevent event : recorded_) driver().cuEventDestroy(event);
    for (CUevent event : spare_) driver().cuEventDestroy(event);
  }

  void mark() override {
    const Device::Scope scope(device_);
    CUevent event = nullptr;
    if (spare_.empty()) {
      check(driver().cuEventCreate(&event, 0), "creating an event");
    } else {
      event = spare_.back();
      spare_.pop_back();
    }
    recorded_.push_back(event);
    check(driver().cuEventRecord(event, stream_), "timing");
  }

  // Steps are summed, as the driver's float would lose microseconds over a long run.
  double take() override {
    const Device::Scope scope(device_);
    check(driver().cuEventSynchronize(recorded_[1]), "running kernels");
    float milliseconds = 0;
    check(driver().cuEventElapsedTime(&milliseconds, recorded_[0], recorded_[1]), "timing");
    spare_.push_back(recorded_.front());
    recorded_.pop_front();
    return seconds_ += milliseconds * 1e-3;
  }

 private:
  const Device& device_;
  CUstream stream_;
  /// The first is the last one taken, at `seconds_`.
  std::deque<CUevent> recorded_;
  std::vector<CUevent> spare_;
  double seconds_ = 0;
};

}  // namespace

std::unique_ptr<Timeline> make_event_timeline(const Device& device, CUstream stream) {
  return std::make_unique<EventTimeline>(device, stream);
}

}  // namespace tinforge::cuda
