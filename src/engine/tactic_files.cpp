#include "engine/tactic_files.hpp"

#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "engine/engine_file.hpp"
#include "engine/gpu_targets.hpp"
#include "formats/tactics_json.hpp"
#include "jit/engine_core.hpp"

namespace tinforge {
namespace {

// A timing cache is a section file with this one section. Its keys hold the device and release.
constexpr std::string_view kTimingSection = "timings";

struct TimingFile {
  TuningEntries entries;
  bool is_foreign = false;
  std::string damage;
};

TimingFile examine(const std::string& path) {
  std::error_code missing;
  if (!std::filesystem::exists(path, missing)) return {};
  const Tensor file = map_file(path);
  if (file.bytes() == 0) return {};
  if (!is_section_file(bytes_of(file))) return {.is_foreign = true};
  try {
    const std::vector<Section> sections = read_sections(file);
    if (sections.size() != 1 || sections[0].name != kTimingSection) return {.is_foreign = true};
    return {parse_choices(bytes_of(sections[0].bytes))};
  } catch (const FileError& error) {
    return {.damage = error.what()};
  }
}

void add_to_timing_cache(const std::string& path, TuningEntries entries) {
  TimingFile old = examine(path);
  if (old.is_foreign) {
    log(LogLevel::warning, "no timings are saved, as that would replace '{}'", path);
    return;
  }
  entries.merge(old.entries);
  const std::string bytes = serialize_choices(entries);
  AtomicFile file(path);
  write_sections({{std::string(kTimingSection), byte_tensor(bytes, {})}},
                 [&](std::string_view piece) { file.write(piece); });
  file.commit();
}

std::vector<TacticRecord::Operand> describe(const std::vector<Operand>& operands,
                                            const Sizes& sizes) {
  std::vector<TacticRecord::Operand> described;
  for (const Operand& operand : operands) {
    if (operand.is_constant) continue;
    described.push_back({tactic_type_name(operand.dtype),
                         evaluate_if_known(operand.strides, sizes).value_or(Ints())});
  }
  return described;
}

void add_records(const Plan& plan, TacticRecords& records) {
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    const Step& step = plan.steps[i];
    const Layer& layer = plan.graph.layers[i];
    for (const auto& subplan : step.subplans) add_records(*subplan, records);
    if (!step.tactic) continue;
    records[step.name] = {static_cast<std::int64_t>(hash64(step.config.family) >> 33),
                          static_cast<std::int64_t>(step.config.id()),
                          describe(layer.inputs, plan.typical),
                          describe(layer.outputs, plan.typical)};
  }
}

}  // namespace

TacticReplay read_tactic_replay(const std::string& path) {
  TacticReplay replay;
  for (const auto& [layer, record] : load_tactics(path))
    replay[layer] = static_cast<std::uint64_t>(record.tactic);
  return replay;
}

TuningEntries read_timing_cache(const std::string& path) {
  if (path.empty()) return {};
  TimingFile file = examine(path);
  if (file.is_foreign) {
    log(LogLevel::warning, "'{}' is not used: it is not a timing cache of Tinforge", path);
  } else if (!file.damage.empty()) {
    log(LogLevel::warning, "the timing cache '{}' is not used: {}", path, file.damage);
  } else if (file.entries.empty()) {
    log(LogLevel::notice, "there are no timings in '{}' yet", path);
  }
  return std::move(file.entries);
}

void save_choices(const EngineCore& engine, const TacticOptions& options) {
  if (!options.save_timing_cache.empty()) {
    TuningEntries entries = engine.choices();
    note_timed_gpu(engine.backend(), entries);
    add_to_timing_cache(options.save_timing_cache, std::move(entries));
  }
  if (options.save_tactics.empty()) return;
  TacticRecords records;
  for (int profile = 0; profile < engine.profile_count(); ++profile) {
    if (const auto& plan = engine.plan_of_profile(profile)) {
      add_records(*plan, records);
    } else {
      log(LogLevel::warning, "no tactics are saved: the model's layers depend on its inputs");
    }
  }
  save_tactics(options.save_tactics, records);
}

}  // namespace tinforge
