#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/gpu.hpp"
#include "base/tuning_cache.hpp"
#include "formats/section_file.hpp"
#include "frontend/source.hpp"
#include "jit/settings.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// What was chosen and compiled for one device by one build of Tinforge. Any other discards it.
struct CompiledTarget {
  std::string device;  ///< For people.
  /// As in DeviceInfo.
  std::string fingerprint;
  std::string compatibility;
  std::string build;
  /// 0 for a model without collectives.
  int ranks = 0;
  TuningEntries choices;
  /// As EngineCore::compiled.
  std::string compiled;
  /// Set if it was built for a GPU that was elsewhere.
  std::optional<GpuDescription> described;
};

struct EngineFile {
  Source source;
  BuildSettings settings;
  Findings findings;
  CompiledTarget target;
  /// Of a build for several GPUs.
  std::vector<CompiledTarget> other_targets;
};

void write_engine_file(const EngineFile& engine, const ByteSink& sink);
std::string engine_file_bytes(const EngineFile& engine);
/// The weights refer to `file`. Throws FileError, starting with `subject`.
EngineFile read_engine_file(const Tensor& file, std::string_view subject);

std::string serialize_gpu(const GpuDescription& gpu);
/// Throws FileError.
GpuDescription parse_gpu(std::string_view text);

std::string serialize_choices(const TuningEntries& choices);
TuningEntries parse_choices(std::string_view bytes);

}  // namespace tinforge

#pragma GCC visibility pop
