#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tinforge/context.hpp"
#include "tinforge/error.hpp"
#include "tinforge/options.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

class EngineCore;

/// What was built. A model whose structure depends on input values has no layers until it has run.
struct EngineInfo {
  std::string device;  ///< "cpu", "cuda:N" or "reference".
  std::string device_description;
  Precision precision = Precision::fp32;
  bool tf32 = false;
  std::int64_t nodes = 0;
  std::int64_t layers = 0;
  /// Distinct layers whose tactics this process had to time.
  std::int64_t timed_layers = 0;
  /// Device memory: for weights, and for one context's activations at the shapes tuned for.
  std::size_t weight_bytes = 0;
  std::size_t activation_bytes = 0;
  /// Layers that a GPU engine computes on the host.
  std::vector<std::string> host_layers;
  PrecisionReport accuracy;
  /// The weights that are beyond the streaming budget, which `weight_bytes` leaves out, and the
  /// device memory that each context has for them.
  std::size_t streamed_bytes = 0;
  std::size_t staging_bytes = 0;
};

struct SaveOptions {
  /// Leaves out the large weights. The file then opens only with `weights` to refit it from.
  bool strips_weights = false;
};

/// A model compiled for one device. Copies share it, and any number of threads may use it.
class Engine {
 public:
  /// For Tinforge's own use; call `open_engine`.
  explicit Engine(std::shared_ptr<EngineCore> core) : core_(std::move(core)) {}

  const Signature& signature() const;
  const CacheReport& cache_report() const;
  EngineInfo info() const;

  /// With no `profile`, each run takes the one that fits its shapes best.
  Context create_context(std::optional<int> profile = std::nullopt) const;

  /// Writes an engine file, which holds the weights too. It appears whole or not at all.
  void save(const std::string& path, const SaveOptions& options = {}) const;
  std::string to_bytes(const SaveOptions& options = {}) const;

 private:
  friend std::shared_ptr<EngineCore> core_of(const Engine& engine) { return engine.core_; }

  std::shared_ptr<EngineCore> core_;
};

/// Opens an ONNX model, through the cache, or an engine file. An engine file keeps its own build
/// options but for those that are set, and is tuned again if the device or build is another.
Engine open_engine(const std::string& path, const EngineOptions& options = {});
/// The same for the content of such a file, to which it keeps no reference.
Engine engine_from_bytes(std::string_view bytes, const EngineOptions& options = {});

/// This release, such as "0.1.0".
std::string_view version();

}  // namespace tinforge

#pragma GCC visibility pop
