#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <span>
#include "backends/tactic.hpp"
#include "ir/capabilities.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

struct DeviceInfo {
  std::string name;         ///< As `--device` takes it: "cpu", "cuda:0" or "reference".
  std::string description;  ///< The processor's model.
  /// Changes with all that tactic choices and kernels depend on: hardware, threads, libraries.
  std::string fingerprint;
  bool uses_host_memory = true;
  std::size_t cache_bytes = 0;  ///< Of the last level.
  /// The fingerprint less what only affects speed, such as the threads or the driver. An Executable
  /// runs wherever this is the same. If it is empty, the fingerprint must be.
  std::string compatibility;
  /// Unset for a GPU that is only described: its tactics compile, but nothing runs or is timed.
  bool is_present = true;
};

/// Launches that were captured, to run again at the same addresses.
class CudaGraph {
 public:
  virtual ~CudaGraph() = default;
  virtual void replay(Queue& queue) = 0;
};

/// Work that runs in order. On the host it is done when each call returns. For one thread at a
/// time.
class Queue {
 public:
  virtual ~Queue() = default;
  /// Between any two of host and device memory. The host side must stay until `synchronize`.
  virtual void copy(void* target, const void* source, std::size_t bytes) = 0;
  virtual void fill(void* target, std::uint8_t byte, std::size_t bytes) = 0;
  virtual void synchronize() = 0;
  /// Runs `work`, waits, and returns the seconds that the device spent on it.
  virtual double time(const std::function<void()>& work) = 0;
  /// Captures `work` without running it. Returns null if the device has no such thing.
  virtual std::unique_ptr<CudaGraph> record(const std::function<void()>& /*work*/) { return {}; }
  /// While `record` captures: what follows is the next step, and waits only for these earlier ones,
  /// counted from 0. Without it, all work runs in order.
  virtual void start_step(std::span<const int> /*after*/) {}
  /// Sends later work to the caller's own stream; with no value, to the queue's again. A null
  /// stream is CUDA's default one.
  virtual void use_stream(std::optional<void*> /*stream*/) {}
  /// The CUDA stream that work goes to now.
  virtual void* stream() const { return nullptr; }
  /// A number that no other stream has or will have, unlike its handle.
  virtual std::uint64_t stream_id() const { return 0; }
  /// Whether the caller is capturing the stream, so that nothing may wait for it.
  virtual bool is_capturing() const { return false; }
  /// A word that kernels can write and the host can read after `synchronize`. It starts as 0.
  virtual std::int32_t* fault() = 0;
};

/// A point in a queue's work. On the host, every point has been passed. If the queue is being
/// captured, `record` and `hold_back` take effect at each replay.
class Event {
 public:
  virtual ~Event() = default;
  /// Moves the point to the end of the queue's work so far.
  virtual void record(Queue& /*queue*/) {}
  /// Makes the queue's later work wait for the point.
  virtual void hold_back(Queue& /*queue*/) {}
  virtual bool has_happened() { return true; }
  virtual void synchronize() {}
};

/// A device. Any thread may call it.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual const DeviceInfo& info() const = 0;
  virtual Capabilities capabilities() const = 0;

  /// Aligned to 64 bytes on the host and 256 on a GPU. Throws DeviceError if there is not enough.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  /// The tensor's bytes on the device. On the host that is the tensor itself, if it is aligned.
  virtual std::shared_ptr<const void> upload(const Tensor& tensor) = 0;
  virtual std::unique_ptr<Queue> create_queue() = 0;
  virtual std::unique_ptr<Event> create_event() { return std::make_unique<Event>(); }

  /// The ways to run any layer but a host step, never none. The first is the choice when nothing is
  /// timed. With more than one, all are timed, and the winner must agree with another.
  virtual std::vector<TacticConfig> candidates(const Layer& layer,
                                               const TacticContext& context) = 0;
  /// May compile. Throws UnsupportedError if the config turns out not to suit the layer.
  virtual std::unique_ptr<Tactic> make_tactic(const Layer& layer, const TacticConfig& config,
                                              const TacticContext& context) = 0;
};

/// `device` is "auto", "cpu", "cuda", "cuda:N" or "reference". `threads` is 0 for the default.
/// Throws InputError for another name, and DeviceError for a device that is absent.
std::shared_ptr<Backend> open_backend(std::string_view device, int threads = 0);

}  // namespace tinforge

#pragma GCC visibility pop
