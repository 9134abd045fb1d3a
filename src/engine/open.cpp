#include "engine/open.hpp"

#include <fmt/ranges.h>

#include <cstdlib>
#include <exception>
#include <filesystem>
#include <utility>

#include "accuracy/accuracy.hpp"
#include "accuracy/stored_findings.hpp"
#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "collectives/launch.hpp"
#include "engine/cache_key.hpp"
#include "engine/engine_file.hpp"
#include "engine/ranks.hpp"
#include "engine/stored_settings.hpp"
#include "engine/tuned_knobs.hpp"
#include "engine/versioned_graph.hpp"
#include "frontend/external_ops.hpp"
#include "frontend/refit.hpp"
#include "jit/signature.hpp"

namespace tinforge {
namespace {

// Where a cache entry keeps, beside the tactics, what the guard has found.
constexpr const char* kFindingsKey = "findings";

// Choices that were dictated must not reach other builds, and no others may reach these.
CacheSettings cache_settings(const EngineOptions& options, const BuildControls& controls) {
  CacheSettings settings = resolve(options.cache);
  if (!controls.load_tactics.empty() || controls.fails_on_timing_cache_miss) {
    settings.mode = CacheMode::off;
  }
  return settings;
}

class Opener {
 public:
  Opener(const EngineOptions& options, BuildSettings stored, const BuildControls& controls = {})
      : options_(options),
        controls_(controls),
        steering_(compile_controls(controls)),
        timings_(read_timing_cache(controls.load_timing_cache)),
        settings_(overridden(std::move(stored), options)) {
    if (options.threads < 0) fail<InputError>("the number of threads cannot be negative");
    backend_ = open_backend(device_of(options), options.threads);
    cache_ = std::make_shared<Cache>(cache_settings(options, controls), build_of(*backend_));
    if (settings_.tf32 && backend_->info().uses_host_memory) {
      log(LogLevel::notice, "only GPUs have TF32, so float32 is kept");
    }
  }
  Opener(const Opener&) = delete;
  Opener& operator=(const Opener&) = delete;
  // A build that fails has stored kernels and timings too.
  ~Opener() { cache_->tidy(); }

  std::shared_ptr<EngineCore> open(const Source& model, const std::string& origin) {
    const Source source = with_plugins(model, options_.plugins);
    if (!controls_.ignores_tuned_knobs) use_tuned_knobs(source);
    Accuracy accuracy = accuracy_of(source);
    std::shared_ptr<EngineCore> core;
    if (cache_->mode() == CacheMode::off || options_.guard.metric) {
      const char* reason =
          options_.guard.metric ? "no key covers the guard's metric" : "the cache is turned off";
      core = guarded(accuracy, source, {}, {CacheStatus::off, reason});
    } else {
      EntryLabel label = label_of(source, origin);
      label.cache_key.insert(accuracy.cache_key().begin(), accuracy.cache_key().end());
      core = through_cache(accuracy, source, label);
    }
    return finished(core);
  }

  Source source_of(const GraphFunction& define) {
    return source_of_graph(define, options_, *cache_,
                           cache_key_of(settings_, *backend_, options_.name));
  }

  std::shared_ptr<EngineCore> open(EngineFile file) {
    const Source as_built = file.source;
    file.source = with_plugins(refitted(as_built, options_.weights), options_.plugins);
    require_weights(file.source);
    const DeviceInfo& device = backend_->info();
    const bool is_same_device = file.target.fingerprint == device.fingerprint;
    const int ranks = ranks_of(file.source);
    const bool has_other_ranks = file.target.ranks > 0 && file.target.ranks != ranks;
    if (!is_same_device || has_other_ranks || file.target.build != build_of(*backend_)) {
      const std::string difference =
          has_other_ranks ? fmt::format("for {} ranks, not {}", file.target.ranks, ranks)
          : file.target.device != device.description
              ? fmt::format("for {}, not {}", file.target.device, device.description)
          : is_same_device ? "by another build of Tinforge"
                           : "for another number of threads or other library versions";
      if (cache_->mode() == CacheMode::never_build) {
        fail("the engine was built {}, and the cache mode never_build forbids re-targeting it",
             difference);
      }
      log(LogLevel::notice, "the engine was built {}; re-targeting it", difference);
      file.target.choices.clear();
    }
    if (cache_->mode() == CacheMode::force_rebuild) file.target.choices.clear();
    const CacheReport report{CacheStatus::off, "an engine file needs no entry"};
    std::shared_ptr<EngineCore> core;
    if (needs_guard(file, as_built)) {
      Accuracy accuracy = accuracy_of(file.source);
      core = guarded(accuracy, file.source, file.target.choices, report);
    } else {
      core = build(file.source, settings_, std::move(file.target.choices), report, steering_);
    }
    if (!file.source.plugins && !file.source.plugin_names.empty()) {
      log(LogLevel::warning, "the engine was built with the plugin '{}', and now runs without it",
          fmt::join(file.source.plugin_names, "' and '"));
    }
    return finished(core);
  }

 private:
  std::shared_ptr<EngineCore> finished(std::shared_ptr<EngineCore> core) const {
    review_accuracy(*core);
    save_choices(*core, controls_);
    return core;
  }

  bool needs_guard(const EngineFile& file, const Source& as_built) {
    const AsOneRank alone;
    return revise_findings({file, as_built, options_, backend_, cache_}, settings_);
  }

  // Calibration and the guard run the model as one rank, with no collectives. So one rank can build
  // while the others wait for the cache's lock, or have found the entry.
  Accuracy accuracy_of(const Source& source) {
    const AsOneRank alone;
    return {source, options_, backend_, cache_, settings_};
  }

  std::shared_ptr<EngineCore> guarded(Accuracy& accuracy, const Source& source,
                                      const TuningEntries& choices, const CacheReport& report) {
    if (!has_collectives(source)) return guarded_as_is(accuracy, source, choices, report);
    BuildSettings settings = settings_;
    const Guard& guard = options_.guard;
    if (guard.enabled && is_reduced(settings)) {
      try {
        const AsOneRank alone;
        settings = accuracy
                       .build(settings_,
                              [&](const BuildSettings& tried) {
                                return build(source, tried, {}, report, {});
                              })
                       ->settings();
      } catch (const ModelError& error) {
        if (settings.findings.bound->max_error || guard.samples || guard.metric) throw;
        log(LogLevel::warning, "the guard cannot check this model: {}", error.what());
      }
    }
    return build(source, settings, choices, report, steering_);
  }

  // Dictated tactics need to fit only the guard's last build, whose layers may differ from the
  // others'.
  std::shared_ptr<EngineCore> guarded_as_is(Accuracy& accuracy, const Source& source,
                                            const TuningEntries& choices,
                                            const CacheReport& report) {
    std::exception_ptr misfit;
    auto core = accuracy.build(settings_, [&](const BuildSettings& settings) {
      misfit = nullptr;
      try {
        return build(source, settings, choices, report, steering_);
      } catch (const InputError&) {
        if (!steering_.replay && !steering_.forbids_timing) throw;
        misfit = std::current_exception();
      }
      return build(source, settings, choices, report, {});
    });
    if (misfit) std::rethrow_exception(misfit);
    return core;
  }

  void use_tuned_knobs(const Source& source) {
    Knobs knobs = find_tuned_knobs(*cache_, source, settings_, *backend_);
    if (knobs.empty()) return;
    for (const auto& [name, value] : options_.knobs) knobs[name] = value;
    settings_.knobs = without_defaults(std::move(knobs));
  }

  std::shared_ptr<EngineCore> through_cache(Accuracy& accuracy, const Source& source,
                                            const EntryLabel& label) {
    const ItemId id = entry_id(label.cache_key);
    bool is_damaged = false;
    if (const auto entry = cache_->read(id, &is_damaged)) return reuse(source, *entry, label);

    const std::string reason = cache_->mode() == CacheMode::force_rebuild ? "a rebuild was forced"
                               : is_damaged ? "the entry was damaged or unreadable"
                                            : explain_miss(cache_->store(), label);
    if (cache_->mode() == CacheMode::never_build) {
      fail("the engine is not in the cache ({}), and the cache mode is never_build", reason);
    }
    std::optional<ItemLock> lock = cache_->lock(id, [&] {
      if (options_.progress) options_.progress("waiting for another process's build", 0, 1);
    });
    if (const auto entry = cache_->read(id)) {
      lock.reset();
      return reuse(source, *entry, label);
    }
    std::shared_ptr<EngineCore> core = guarded(accuracy, source, {}, {CacheStatus::miss, reason});
    store(*core, label);
    return core;
  }

  EntryLabel label_of(const Source& source, const std::string& origin) {
    EntryLabel label{cache_key_of(settings_, *backend_, options_.name),
                     options_.name.empty() ? origin : options_.name, backend_->info().name};
    label.workspace_limit = settings_.workspace_limit;
    if (!options_.graph_version.empty()) label.cache_key["graph_version"] = options_.graph_version;
    label.cache_key["graph"] = digest(source.model.structure);
    label.cache_key["plugins"] = digest_of(source.plugins.get());
    if (const int ranks = ranks_of(source)) label.cache_key["ranks"] = std::to_string(ranks);
    label.cache_key["weights"] = digest_of_weights(source, *cache_);
    for (const MappedFile* file : files_of(source))
      label.weight_paths.push_back(file->stamp().path);
    return label;
  }

  std::shared_ptr<EngineCore> reuse(const Source& source, const Item& entry,
                                    const EntryLabel& label) {
    TuningEntries choices = parse_choices(entry.payload);
    if (const auto stored = choices.extract(kFindingsKey)) {
      Findings found = while_reading("a cache entry",
                                     [&] { return parse_findings(parse_json(stored.mapped())); });
      settings_.findings.widenings = std::move(found.widenings);
      settings_.findings.errors = std::move(found.errors);
    }
    const std::string path = cache_->store().path_of(entry_id(label.cache_key));
    std::shared_ptr<EngineCore> core =
        build(source, settings_, choices, {CacheStatus::hit, "", path}, steering_);
    if (settings_.workspace_limit && core->choices() != choices) {
      core->cache_report = {CacheStatus::miss, "the entry needs more than the workspace limit"};
      store(*core, label);
    }
    return core;
  }

  void store(EngineCore& core, const EntryLabel& label) {
    const ItemId id = entry_id(label.cache_key);
    TuningEntries payload = core.choices();
    const Findings& findings = core.settings().findings;
    payload[kFindingsKey] = to_text(describe_findings({{}, findings.widenings, findings.errors}));
    if (cache_->write(id, serialize_label(label), serialize_choices(payload))) {
      core.cache_report.path = cache_->store().path_of(id);
    }
  }

  std::shared_ptr<EngineCore> build(const Source& source, const BuildSettings& settings,
                                    TuningEntries choices, CacheReport report,
                                    const CompileControls& steering) {
    TuningEntries known = timings_;
    known.merge(choices);
    auto core = std::make_shared<EngineCore>(source, settings, backend_, cache_, std::move(known),
                                             options_.progress, GraphEdit(), steering);
    if (options_.signature) check_signature(core->signature(), *options_.signature);
    core->cache_report = std::move(report);
    return core;
  }

  const EngineOptions& options_;
  BuildControls controls_;
  CompileControls steering_;
  TuningEntries timings_;
  BuildSettings settings_;
  std::shared_ptr<Backend> backend_;
  std::shared_ptr<Cache> cache_;
};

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
  return is_section_file(bytes_of(map_file(path))) || path.ends_with(".engine");
}

std::shared_ptr<EngineCore> open_core(EngineFile file, const EngineOptions& options,
                                      const BuildControls& controls) {
  const EngineOptions own = options_for_rank(file.source, options);
  Opener opener(own, file.settings, controls);
  return opener.open(std::move(file));
}

std::shared_ptr<EngineCore> open_core(const Source& source, const std::string& path,
                                      const EngineOptions& options, const BuildControls& controls) {
  return Opener(options_for_rank(source, options), {}, controls)
      .open(refitted(source, options.weights),
            path.empty() ? "" : std::filesystem::absolute(path).lexically_normal());
}

std::shared_ptr<EngineCore> open_core(const std::string& path, const EngineOptions& options,
                                      const BuildControls& controls) {
  if (is_engine_file(path)) {
    return open_core(read_engine_file(map_file(path), fmt::format("cannot load engine '{}'", path)),
                     options, controls);
  }
  return open_core({SourceKind::onnx, load_onnx(path)}, path, options, controls);
}

Engine open_engine(const std::string& path, const EngineOptions& options) {
  refuse_graph_options(options);
  return Engine(open_core(path, options));
}

Engine open_engine(const GraphFunction& define, const EngineOptions& options) {
  Opener opener(options, {});
  const Source source = opener.source_of(define);
  if (!has_collectives(source)) return Engine(opener.open(source, ""));
  return Engine(Opener(options_for_rank(source, options), {}).open(source, ""));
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
