#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "backends/backend.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Puts a context's runs in order whatever streams they are on, and looks after the memory that
/// they use. It keeps events and never a stream, which the caller may destroy.
class StreamOrder {
 public:
  explicit StreamOrder(Backend& backend);
  StreamOrder(const StreamOrder&) = delete;
  StreamOrder& operator=(const StreamOrder&) = delete;
  ~StreamOrder();

  /// Around each run. `end` holds `owner` until the run has finished.
  void begin(Queue& queue);
  void end(Queue& queue, std::shared_ptr<const void> owner);
  /// Makes the queue's later work wait for the runs so far, whose outputs it may then read.
  void order_before(Queue& reader);
  /// Makes the host wait for them.
  void wait();

  /// Memory for an output of the run that has begun. Freeing device memory waits for the device, so
  /// memory that is released goes to later runs.
  std::shared_ptr<void> allocate_output(Queue& queue, std::size_t bytes);

 private:
  struct Held {
    std::unique_ptr<Event> finished;
    std::shared_ptr<const void> owner;
  };
  struct Pool;

  bool follows_readers(Queue& queue);
  void release_finished();

  Backend& backend_;
  std::unique_ptr<Event> last_run_;
  std::deque<Held> held_;
  std::vector<std::unique_ptr<Event>> spare_events_;
  std::shared_ptr<Pool> pool_;

  // Who may still be reading outputs that have been released.
  std::unique_ptr<Queue> default_stream_;
  std::unique_ptr<Event> default_stream_point_;
  std::optional<std::uint64_t> reading_stream_;
  bool has_several_readers_ = false;
};

}  // namespace tinforge

#pragma GCC visibility pop
