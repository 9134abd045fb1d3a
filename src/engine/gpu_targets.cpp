// Building for a GPU that is elsewhere, and opening the result there. Both ends choose tactics for
// one description of the GPU, so the second finds every kernel that the first compiled.
#include "engine/gpu_targets.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"

namespace tinforge {
namespace {

// The other keys of a timing cache are digests.
constexpr std::string_view kTimedGpuPrefix = "gpu ";

void check_target_options(const EngineOptions& options) {
  const std::string& device = options.device;
  if (!device.empty() && device != "auto" && device != "cuda")
    fail<InputError>("a build for a target takes no device, but was given {}", device);
  if (!options.tactics.save_timing_cache.empty())
    fail<InputError>("a build for a target times nothing, so it has no timing cache to save");
  if (options.targets.size() > 1 && !options.tactics.save_tactics.empty())
    fail<InputError>("tactics can be saved for only one target");
  if (options.guard.samples || options.guard.metric) {
    fail<InputError>(
        "the guard needs the target's GPU, so it runs when the file is first opened there. Give "
        "its inputs or its metric then");
  }
}

std::optional<GpuDescription> nearest_timed_gpu(const GpuDescription& target,
                                                const TuningEntries& timings) {
  const auto distance = [&](const GpuDescription& gpu) {
    return std::abs(gpu.multiprocessors - target.multiprocessors);
  };
  std::optional<GpuDescription> nearest;
  for (const auto& [key, value] : timings) {
    if (!key.starts_with(kTimedGpuPrefix)) continue;
    const GpuDescription gpu = parse_gpu(value);
    if (gpu.architecture == target.architecture && (!nearest || distance(gpu) < distance(*nearest)))
      nearest = gpu;
  }
  return nearest;
}

bool asks_for_timing(const EngineOptions& options) {
  const TacticOptions& tactics = options.tactics;
  return tactics.retunes || !tactics.save_timing_cache.empty() ||
         !tactics.load_timing_cache.empty() || !tactics.load_tactics.empty() ||
         resolve(options.cache).mode == CacheMode::force_rebuild;
}

}  // namespace

std::vector<GpuDescription> describe_targets(const EngineOptions& options,
                                             const TuningEntries& timings) {
  check_target_options(options);
  std::vector<GpuDescription> targets;
  for (const std::string& name : options.targets) {
    GpuDescription target = describe_gpu(name);
    if (std::ranges::count(targets, target.name, &GpuDescription::name) == 0)
      targets.push_back(std::move(target));
  }
  for (GpuDescription& target : targets) {
    if (const std::optional<GpuDescription> timed = nearest_timed_gpu(target, timings)) {
      log(LogLevel::notice, "{} takes the timings of {}", target.name, timed->name);
      target.multiprocessors = timed->multiprocessors;
      target.fewest_multiprocessors =
          std::min(target.fewest_multiprocessors, timed->multiprocessors);
      target.fingerprint = timed->fingerprint;
    } else if (!timings.empty()) {
      log(LogLevel::warning, "the timing cache names no GPU of sm_{}, so {} is built without it",
          target.architecture, target.name);
    }
  }
  return targets;
}

void note_timed_gpu(const Backend& backend, TuningEntries& timings) {
  if (const Gpu* gpu = gpu_of(backend)) {
    timings[std::string(kTimedGpuPrefix) + backend.info().fingerprint] =
        serialize_gpu(gpu->description());
  }
}

bool is_described(const Backend& backend) {
  const Gpu* gpu = gpu_of(backend);
  return gpu != nullptr && gpu->is_described();
}

std::shared_ptr<Backend> choose_target(EngineFile& file, const std::shared_ptr<Backend>& device,
                                       const EngineOptions& options) {
  std::vector<CompiledTarget> targets = std::exchange(file.other_targets, {});
  targets.insert(targets.begin(), std::move(file.target));
  const Gpu* gpu = gpu_of(*device);
  const bool may_act = gpu != nullptr && device->info().is_present && !asks_for_timing(options);
  const auto distance = [&](const CompiledTarget& target) {
    const GpuDescription& described = target.described.value();
    const std::int64_t own = gpu->description().multiprocessors;
    return std::pair(own < described.fewest_multiprocessors,
                     std::abs(described.multiprocessors - own));
  };
  CompiledTarget* best = nullptr;
  std::vector<std::string> names;
  for (CompiledTarget& target : targets) {
    names.push_back(target.device);
    const bool suits = may_act && target.described && target.build == build_of(*device) &&
                       target.described->architecture == gpu->description().architecture;
    if (suits && (best == nullptr || distance(target) < distance(*best))) best = &target;
  }
  if (best == nullptr) {
    // No device has this name or fingerprint, so both the tuner and the guard run again.
    file.target = {.device = fmt::format("{} elsewhere", fmt::join(names, " and ")),
                   .described = targets[0].described};
    return device;
  }
  file.target = std::move(*best);
  log(LogLevel::notice,
      "the engine was built for {} elsewhere, and was not timed here; `tinforge build` (retune) "
      "tunes it",
      file.target.device);
  return gpu->acting_as(file.target.described.value());
}

void explain_gpu_types(const EngineCore& engine) {
  const Gpu* gpu = gpu_of(engine.backend());
  if (gpu == nullptr) return;
  const int architecture = gpu->description().architecture;
  if (engine.settings().tf32 && architecture < 80)
    log(LogLevel::notice, "sm_{} has no TF32, so float32 is kept", architecture);
  const Plan* plan = engine.plan_of_profile(0).get();
  if (plan == nullptr) return;
  int in_bfloat16 = 0;
  int in_float8 = 0;
  int in_library = 0;
  for (std::size_t i = 0; i < plan->steps.size(); ++i) {
    const Layer& layer = plan->graph.layers[i];
    if (!layer.is_matmul_or_conv() && !layer.as<op::Attention>()) continue;
    in_bfloat16 += layer.inputs[0].dtype == DataType::bfloat16 ? 1 : 0;
    if (layer.inputs[0].dtype != DataType::float8_e4m3fn) continue;
    ++in_float8;
    in_library += plan->steps[i].config.family == "cublaslt" ? 1 : 0;
  }
  if (in_bfloat16 > 0 && !engine.backend().capabilities().multiplies_bfloat16) {
    log(LogLevel::notice,
        "sm_{} has no tensor cores for bfloat16, so {} of the model's layers multiply in float32, "
        "slowly",
        architecture, in_bfloat16);
  }
  if (in_float8 > 0 && architecture / 10 == 10) {
    log(LogLevel::notice,
        "on sm_{} only cuBLASLt multiplies fp8 faster than fp16; it was chosen for {} of {} fp8 "
        "layers",
        architecture, in_library, in_float8);
  }
}

}  // namespace tinforge
