#pragma once

#include <memory>

#include "accuracy/samples.hpp"
#include "jit/engine_core.hpp"

namespace tinforge {

/// What calibration and the guard need to build and run variants of a model.
struct Workbench {
  const Source& source;
  const BuildSettings& settings;
  /// The engine's device, and the CPU, which gives the float32 results.
  std::shared_ptr<Backend> device;
  std::shared_ptr<Backend> host;
  std::shared_ptr<Cache> cache;
  Progress progress;
  /// Kernels and choices for the device, beside those in the cache.
  TuningEntries choices;

  /// An untimed engine for the device that runs at any shapes.
  std::shared_ptr<EngineCore> on_device(Findings findings, const ShapeMap& shapes,
                                        GraphEdit edit) const;
  /// The same for the CPU, in float32.
  std::shared_ptr<EngineCore> in_float32(const ShapeMap& shapes, GraphEdit edit,
                                         bool runs_once = false) const;
  /// Seeded inputs of the shapes that the engine is tuned for. Floats fill
  /// their `intervals`, or else [0, 1).
  Samples generate(int count, const InputIntervals& intervals = {}) const;
  void report(std::string_view stage, std::size_t done, std::size_t total) const;
};

/// `device` if it is the CPU, and otherwise the CPU.
std::shared_ptr<Backend> host_for(const std::shared_ptr<Backend>& device, int threads);

}  // namespace tinforge
