#pragma once

#include <memory>

#include "backends/backend.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Notes when a queue reaches points in its work, without making the host wait there.
class Timeline {
 public:
  virtual ~Timeline() = default;
  virtual void mark() = 0;
  /// Waits for the oldest mark not yet taken. Returns its seconds since the timeline was made.
  virtual double take() = 0;
};

/// A Queue whose work goes on after its calls return is one of these too.
class TimelineSource {
 public:
  virtual ~TimelineSource() = default;
  virtual std::unique_ptr<Timeline> make_timeline() = 0;
};

/// The queue must be idle, and must outlive it.
std::unique_ptr<Timeline> timeline_of(Queue& queue);

}  // namespace tinforge

#pragma GCC visibility pop
