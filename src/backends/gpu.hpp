#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "backends/backend.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// All that choosing and compiling tactics needs to know of a GPU, which may be elsewhere.
struct GpuDescription {
  std::string name;
  int architecture = 0;  ///< 86 for sm_86.
  /// Tactics are chosen for the first number, and run on any card that has the second.
  std::int64_t multiprocessors = 0;
  std::int64_t fewest_multiprocessors = 0;
  /// As in DeviceInfo. It is a real GPU's where that one's timings are used.
  std::string fingerprint;
};

/// `name` is an architecture, such as "sm_86", or a card, such as "l4". Throws InputError, which
/// lists them.
GpuDescription describe_gpu(std::string_view name);
/// The most shared memory of one block, for an architecture that `describe_gpu` knows.
std::int64_t shared_bytes_of(int architecture);

/// What a GPU's back end has beyond a Backend.
class Gpu {
 public:
  virtual ~Gpu() = default;
  virtual const GpuDescription& description() const = 0;
  /// Whether that description was given to it, and not read from the device.
  virtual bool is_described() const = 0;
  /// The same device, with the layers and kernels that `open_absent_gpu` gives for a description of
  /// its architecture.
  virtual std::shared_ptr<Backend> acting_as(const GpuDescription& description) const = 0;
  /// Changes with the version of the NVRTC that it would load. It is empty if there is none.
  virtual std::string compiler() const = 0;
};

/// Null for another kind of device.
inline const Gpu* gpu_of(const Backend& backend) { return dynamic_cast<const Gpu*>(&backend); }

/// A back end that compiles, but has no device. It needs no driver.
std::shared_ptr<Backend> open_absent_gpu(const GpuDescription& description);

}  // namespace tinforge

#pragma GCC visibility pop
