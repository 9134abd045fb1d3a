// Opening is a straight line: resolve the options, calibrate, look up, guard, build, store.
#include "engine/open.hpp"

#include <fmt/ranges.h>

#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "accuracy/accuracy.hpp"
#include "accuracy/weight_digests.hpp"
#include "backends/compiler_error.hpp"
#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "engine/cache_entry.hpp"
#include "engine/gpu_targets.hpp"
#include "engine/options.hpp"
#include "engine/ranks.hpp"
#include "engine/revision.hpp"
#include "engine/tactic_files.hpp"
#include "engine/tuned_knobs.hpp"
#include "engine/versioned_graph.hpp"
#include "formats/extensions.hpp"
#include "frontend/external_ops.hpp"
#include "frontend/refit.hpp"
#include "jit/signature.hpp"

namespace tinforge {
namespace {

bool dictates_tactics(const TacticOptions& tactics) {
  return !tactics.load_tactics.empty() || tactics.fails_on_timing_cache_miss;
}

bool fits_limit(const CacheEntry& entry, const BuildSettings& settings) {
  const auto& limit = settings.workspace_limit;
  return !limit || (entry.workspace_limit && *entry.workspace_limit <= *limit);
}

// It has no cache yet, and for targets no back end.
BuildContext context_of(const EngineOptions& options) {
  if (options.threads < 0) fail<InputError>("the number of threads cannot be negative");
  const TacticOptions& tactics = options.tactics;
  BuildContext context{
      .progress = options.progress,
      .controls = {.forbids_timing = tactics.fails_on_timing_cache_miss,
                   .weight_budget = parse_weight_budget(options.weight_streaming_budget)},
      .choices = read_timing_cache(tactics.load_timing_cache),
      .keeps_executables = true};
  if (!tactics.load_tactics.empty())
    context.controls.replay = read_tactic_replay(tactics.load_tactics);
  if (options.targets.empty()) context.backend = open_backend(device_of(options), options.threads);
  return context;
}

class Opener {
 public:
  Opener(const EngineOptions& options, BuildContext context)
      : options_(options), context_(std::move(context)) {
    CacheSettings settings = resolve(options.cache);
    // Tactic replay bypasses the cache, both ways.
    if (dictates_tactics(options.tactics)) settings.mode = CacheMode::off;
    compiler_ = compiler_in_keys(backend(), settings);
    // A described GPU may have a real one's fingerprint, but its choices were not timed.
    context_.cache = std::make_shared<Cache>(
        std::move(settings),
        build_of(backend()) + compiler_ + (is_described(backend()) ? " described" : ""));
  }
  Opener(const Opener&) = delete;
  Opener& operator=(const Opener&) = delete;
  // A build that fails has stored kernels and timings too.
  ~Opener() { cache().tidy(); }

  Source source_of(const GraphFunction& define) const {
    return source_of_graph(define, options_, cache(),
                           cache_key_of(overridden({}, options_), backend(), options_));
  }

  std::shared_ptr<EngineCore> open(const Source& model, const std::string& origin) const {
    const Source source = with_plugins(model, options_.plugins);
    require_device_for(source);
    const BuildSettings settings = with_tuned_knobs(overridden({}, options_), source);
    Accuracy accuracy(source, settings, options_, context_);
    // The ranges are part of the key. They have entries of their own in the cache.
    const Findings calibrated = accuracy.calibrate();
    return through_cache(source, origin, settings, calibrated, accuracy, context_);
  }

  std::shared_ptr<EngineCore> open(const EngineFile& file) const {
    const Source source = with_plugins(refitted(file.source, options_.weights), options_.plugins);
    require_weights(source);
    require_device_for(source);
    const auto [settings, findings, needs_checking] = revise({file, source, options_, context_});
    const bool is_as_built = !needs_checking && options_.weights.empty() && !source.plugins &&
                             settings == file.settings &&
                             policy_of(settings, findings) == policy_of(settings, file.findings);
    // A library's need for scratch memory is known only on its device.
    const bool has_unchecked_limit = file.target.described && settings.workspace_limit;
    const std::string_view compiled =
        is_as_built && !has_unchecked_limit ? usable(file.target.compiled) : "";
    // Scratch memory and the keys of a timing cache depend on the threads.
    const bool may_stay_untuned = !compiled.empty() && !options_.tactics.retunes &&
                                  !settings.workspace_limit &&
                                  options_.tactics.save_timing_cache.empty();
    const bool keeps_tactics = can_keep_tactics(file.target, ranks_of(source), may_stay_untuned) &&
                               cache().mode() != CacheMode::force_rebuild;
    const BuildContext context = keeps_tactics ? knowing(file.target.choices) : context_;
    if (keeps_tactics && file.target.described && options_.guard.enabled && findings.bound &&
        findings.errors.empty()) {
      return guard_at_first_open(source, settings, findings, context);
    }
    std::shared_ptr<EngineCore> core;
    if (needs_checking) {
      Accuracy accuracy(source, settings, options_, context_, findings);
      core = guard_and_build(accuracy, source, settings, accuracy.calibrate(), context);
    } else {
      core = std::make_shared<EngineCore>(source, settings, findings, context,
                                          keeps_tactics ? compiled : "");
      if (core->was_loaded()) core->tuned_for = file.target.fingerprint;
    }
    if (core->tuned_for != backend().info().fingerprint) {
      log(LogLevel::notice,
          "the engine was tuned for other threads, another driver or other libraries; `tinforge "
          "build` (retune) tunes it for these");
    }
    if (!source.plugins && !source.plugin_names.empty()) {
      log(LogLevel::warning, "the engine was built with the plugin '{}', and now runs without it",
          fmt::join(source.plugin_names, "' and '"));
    }
    return finished(core, {CacheStatus::off, "an engine file needs no entry"});
  }

 private:
  Backend& backend() const { return *context_.backend; }
  Cache& cache() const { return *context_.cache; }

  void require_device_for(const Source& source) const {
    if (!backend().info().is_present && (source.plugins || has_collectives(source)))
      fail<UnsupportedError>("a model with plugins or collectives is built only on its own GPU");
  }

  std::shared_ptr<EngineCore> through_cache(const Source& source, const std::string& origin,
                                            const BuildSettings& settings,
                                            const Findings& calibrated, Accuracy& accuracy,
                                            const BuildContext& context) const {
    const char* obstacle = options_.guard.metric              ? "no key covers the guard's metric"
                           : cache().mode() == CacheMode::off ? "the cache is turned off"
                           : !backend().info().is_present     ? "a build for a target has no entry"
                                                              : nullptr;
    if (obstacle != nullptr) {
      return finished(guard_and_build(accuracy, source, settings, calibrated, context),
                      {CacheStatus::off, obstacle});
    }
    EntryLabel label = label_of(source, origin, settings, calibrated, accuracy);
    if (is_described(backend())) {
      label.cache_key["engine file"] =
          digest(backend().info().description + serialize_choices(context.choices) +
                 to_text(describe_findings(calibrated)));
    }
    Lookup found = look_up(cache(), label, context_.progress);
    const std::shared_ptr<EngineCore> core =
        found.entry ? reuse(*found.entry, source, settings, calibrated)
                    : guard_and_build(accuracy, source, settings, calibrated, context);
    if (found.entry && settings.workspace_limit && core->choices() != found.entry->choices)
      found.report = {CacheStatus::miss, "the entry needs more than the workspace limit"};
    // An entry that has proved to fit a limit says so from now on.
    if (found.report.status == CacheStatus::miss ||
        (!fits_limit(*found.entry, settings) && context_.choices.empty())) {
      found.report.path = store_entry(*core, label);
    }
    remember_compiler(backend(), cache());
    return finished(core, std::move(found.report));
  }

  // The file was built with no GPU to run the guard on. The cache keeps the verdict.
  std::shared_ptr<EngineCore> guard_at_first_open(const Source& source,
                                                  const BuildSettings& settings,
                                                  const Findings& findings,
                                                  const BuildContext& context) const {
    Accuracy accuracy(source, settings, options_, context_, findings);
    try {
      return through_cache(source, "", settings, accuracy.calibrate(), accuracy, context);
    } catch (const NoCompilerError& error) {
      fail<DeviceError>(
          "the guard could not pass the engine with the kernels that it holds: {}. Open it once "
          "with NVRTC and save it, or turn the guard off with --no-guard (guard=False)",
          error.what());
    }
  }

  BuildSettings with_tuned_knobs(BuildSettings settings, const Source& source) const {
    if (options_.tactics.ignores_tuned_knobs) return settings;
    Knobs knobs = find_tuned_knobs(cache(), source, settings, backend());
    if (knobs.empty()) return settings;
    for (const auto& [name, value] : options_.knobs) knobs[name] = value;
    settings.knobs = without_defaults(std::move(knobs));
    return settings;
  }

  EntryLabel label_of(const Source& source, const std::string& origin,
                      const BuildSettings& settings, const Findings& calibrated,
                      const Accuracy& accuracy) const {
    EntryLabel label{cache_key_of(settings, backend(), options_),
                     options_.name.empty() ? origin : options_.name, backend().info().name};
    label.workspace_limit = settings.workspace_limit;
    CacheKey& key = label.cache_key;
    key["graph"] = digest(source.model.structure);
    key["weights"] = digest_of_weights(source, cache());
    key["plugins"] = digest_of(source.plugins.get());
    if (!compiler_.empty()) key["NVRTC"] = compiler_;
    if (const int ranks = ranks_of(source)) key["ranks"] = std::to_string(ranks);
    if (settings.quantization != Quantization::none) {
      key["calibration"] = digest(to_text(describe_findings(
          {.ranges = calibrated.ranges, .made_up_samples = calibrated.made_up_samples})));
    }
    if (is_reduced(settings) && options_.guard.enabled)
      key["guard"] = accuracy.digest_of_samples().value_or("generated");
    for (const MappedFile* file : files_of(source))
      label.weight_paths.push_back(file->stamp().path);
    return label;
  }

  // A timing cache outranks the choices that were stored.
  BuildContext knowing(const TuningEntries& choices) const {
    BuildContext context = context_;
    context.choices.insert(choices.begin(), choices.end());
    return context;
  }

  std::string_view usable(const std::string& compiled) const {
    const bool has_other_choices = !context_.choices.empty() || context_.controls.replay;
    return has_other_choices ? std::string_view() : compiled;
  }

  std::shared_ptr<EngineCore> reuse(const CacheEntry& entry, const Source& source,
                                    const BuildSettings& settings, Findings findings) const {
    findings.widenings = entry.widenings;
    findings.errors = entry.errors;
    return std::make_shared<EngineCore>(source, settings, std::move(findings),
                                        knowing(entry.choices),
                                        fits_limit(entry, settings) ? usable(entry.compiled) : "");
  }

  // The guard tries other layers than dictated tactics name, and runs collectives as one rank. In
  // both cases it keeps to stand-ins.
  std::shared_ptr<EngineCore> guard_and_build(Accuracy& accuracy, const Source& source,
                                              const BuildSettings& settings,
                                              const Findings& findings,
                                              const BuildContext& context) const {
    const bool is_apart = dictates_tactics(options_.tactics) || has_collectives(source);
    const Verdict verdict = accuracy.guard(findings, is_apart ? nullptr : &context);
    std::shared_ptr<EngineCore> core =
        verdict.engine ? verdict.engine
                       : std::make_shared<EngineCore>(source, settings, verdict.findings, context);
    report_obstacle(verdict);
    return core;
  }

  // Says so if the engine must be re-targeted, or throws if it may not be.
  bool can_keep_tactics(const CompiledTarget& target, int ranks, bool may_stay_untuned) const {
    const DeviceInfo& device = backend().info();
    const bool is_same_device = target.fingerprint == device.fingerprint;
    const bool runs_as_it_is = may_stay_untuned && !target.compatibility.empty() &&
                               target.compatibility == device.compatibility;
    const bool has_other_ranks = target.ranks > 0 && target.ranks != ranks;
    if ((is_same_device || runs_as_it_is) && !has_other_ranks &&
        target.build == build_of(backend()))
      return true;
    const std::string difference =
        has_other_ranks    ? fmt::format("for {} ranks, not {}", target.ranks, ranks)
        : target.described ? "for " + target.device
        : target.device != device.description
            ? fmt::format("for {}, not {}", target.device, device.description)
        : is_same_device || runs_as_it_is
            ? "by another build of Tinforge"
            : "for another number of threads or other library versions";
    if (cache().mode() == CacheMode::never_build) {
      fail("the engine was built {}, and the cache mode never_build forbids re-targeting it",
           difference);
    }
    log(LogLevel::notice, "the engine was built {}; re-targeting it", difference);
    return false;
  }

  std::shared_ptr<EngineCore> finished(std::shared_ptr<EngineCore> core, CacheReport report) const {
    if (core->settings().tf32 && backend().info().uses_host_memory)
      log(LogLevel::notice, "only GPUs have TF32, so float32 is kept");
    explain_gpu_types(*core);
    if (options_.signature) check_signature(core->signature(), *options_.signature);
    review_accuracy(*core);
    save_choices(*core, options_.tactics);
    core->cache_report = std::move(report);
    return core;
  }

  const EngineOptions& options_;
  BuildContext context_;
  std::string compiler_;
};

// Calls `open` for the device, or for each target.
std::shared_ptr<EngineCore> open_on_each(
    const EngineOptions& options,
    const std::function<std::shared_ptr<EngineCore>(BuildContext context)>& open) {
  BuildContext context = context_of(options);
  if (options.targets.empty()) return open(std::move(context));
  std::vector<std::shared_ptr<EngineCore>> cores;
  for (const GpuDescription& target : describe_targets(options, context.choices)) {
    context.backend = open_absent_gpu(target);
    cores.push_back(open(context));
  }
  cores[0]->other_targets.assign(cores.begin() + 1, cores.end());
  return cores[0];
}

void refuse_graph_options(const EngineOptions& options) {
  if (!options.graph_version.empty()) {
    fail<InputError>("graph_version is only for a graph that is built in code");
  }
}

}  // namespace

std::string device_of(const EngineOptions& options) {
  if (!options.device.empty()) return options.device;
  const char* named = std::getenv("TINFORGE_DEVICE");
  return named == nullptr || *named == '\0' ? "auto" : named;
}

bool is_engine_file(const std::string& path) {
  return is_section_file(bytes_of(map_file(path))) || has_extension(path, ".engine");
}

WeightBudget parse_weight_budget(std::string_view text) {
  if (text.empty()) return {};
  if (!text.ends_with('%')) return {.bytes = parse_byte_count(text)};
  double percent = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), percent);
  if (error != std::errc() || end + 1 != text.end() || !(percent >= 0 && percent <= 100))
    fail<InputError>("'{}' is not a share from 0% to 100%", text);
  return {.share = percent / 100};
}

std::shared_ptr<EngineCore> open_core(const EngineFile& file, const EngineOptions& options) {
  const EngineOptions own = options_for_rank(file.source, options);
  return open_on_each(own, [&](BuildContext context) {
    if (!file.target.described) return Opener(own, std::move(context)).open(file);
    EngineFile for_one = file;
    context.backend = choose_target(for_one, context.backend, own);
    return Opener(own, std::move(context)).open(for_one);
  });
}

std::shared_ptr<EngineCore> open_core(const Source& source, const std::string& path,
                                      const EngineOptions& options, const EngineCore* sibling) {
  const EngineOptions own = options_for_rank(source, options);
  return open_on_each(own, [&](BuildContext context) {
    if (sibling != nullptr && own.targets.empty()) sibling->share_with(context);
    return Opener(own, std::move(context))
        .open(refitted(source, options.weights),
              path.empty() ? "" : std::filesystem::absolute(path).lexically_normal());
  });
}

std::shared_ptr<EngineCore> open_core(const std::string& path, const EngineOptions& options) {
  if (!is_engine_file(path)) return open_core({SourceKind::onnx, load_onnx(path)}, path, options);
  return open_core(read_engine_file(map_file(path), fmt::format("cannot load engine '{}'", path)),
                   options);
}

Engine open_engine(const std::string& path, const EngineOptions& options) {
  refuse_graph_options(options);
  return Engine(open_core(path, options));
}

Engine open_engine(const GraphFunction& define, const EngineOptions& options) {
  return Engine(open_on_each(options, [&](BuildContext context) {
    const Opener opener(options, std::move(context));
    const Source source = opener.source_of(define);
    if (!has_collectives(source) || !options.targets.empty()) return opener.open(source, "");
    const EngineOptions own = options_for_rank(source, options);
    return Opener(own, context_of(own)).open(source, "");
  }));
}

Engine engine_from_bytes(std::string_view bytes, const EngineOptions& options) {
  refuse_graph_options(options);
  if (!is_section_file(bytes)) {
    return Engine(open_core({SourceKind::onnx, parse_onnx(bytes)}, "", options));
  }
  return Engine(
      open_core(read_engine_file(copy_of(byte_tensor(bytes, {})), "cannot load engine"), options));
}

}  // namespace tinforge
