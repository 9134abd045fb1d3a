#pragma once

#include <memory>
#include <vector>

#include "engine/engine_file.hpp"
#include "jit/engine_core.hpp"

namespace tinforge {

/// The GPUs that `options.targets` names, each as the nearest one of its architecture that was
/// timed in `timings`. Throws InputError for a name that is unknown, or options that need a device.
std::vector<GpuDescription> describe_targets(const EngineOptions& options,
                                             const TuningEntries& timings);
/// Adds to a timing cache's entries what `describe_targets` needs to use them.
void note_timed_gpu(const Backend& backend, TuningEntries& timings);

/// Whether its tactics are those of a build for a GPU that was elsewhere.
bool is_described(const Backend& backend);

/// For a file that was built for GPUs elsewhere. Leaves it one target, and returns the back end to
/// open it with: `device` acting as that target, or if it must be tuned again, `device` itself.
std::shared_ptr<Backend> choose_target(EngineFile& file, const std::shared_ptr<Backend>& device,
                                       const EngineOptions& options);

/// Says which of the engine's types its GPU lacks, or runs more slowly than one would expect.
void explain_gpu_types(const EngineCore& engine);

}  // namespace tinforge
