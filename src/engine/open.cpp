#include "engine/open.hpp"

#include <cstdlib>
#include <filesystem>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "engine/conditions.hpp"
#include "engine/engine_file.hpp"
#include "engine/graph/recorder.hpp"
#include "engine/signature.hpp"
#include "formats/safetensors.hpp"

namespace tinforge {
namespace {

std::string device_of(const EngineOptions& options) {
  if (!options.device.empty()) return options.device;
  const char* named = std::getenv("TINFORGE_DEVICE");
  return named == nullptr || *named == '\0' ? "auto" : named;
}

class Opener {
 public:
  Opener(const EngineOptions& options, BuildSettings stored)
      : options_(options), settings_(overridden(std::move(stored), options)) {
    if (options.threads < 0) fail<InputError>("the number of threads cannot be negative");
    backend_ = open_backend(device_of(options), options.threads);
    cache_ = std::make_shared<Cache>(resolve(options.cache), build_of(*backend_));
    const DeviceInfo& device = backend_->info();
    if (settings_.precision != Precision::fp32 && !backend_->capabilities().gains_from_half) {
      log(LogLevel::notice, "{} would be no faster on this device ({}), so float32 is kept",
          name_of(settings_.precision), device.name);
    }
    if (settings_.tf32 && device.uses_host_memory) {
      log(LogLevel::notice, "only GPUs have TF32, so float32 is kept");
    }
  }
  Opener(const Opener&) = delete;
  Opener& operator=(const Opener&) = delete;
  // A build that fails has stored kernels and timings too.
  ~Opener() { cache_->tidy(); }

  std::shared_ptr<EngineCore> open(const Source& source, const std::string& origin) {
    if (cache_->mode() == CacheMode::off) {
      return build(source, {}, {CacheStatus::off, "the cache is turned off"});
    }
    const EntryLabel label = label_of(source, origin);
    const ItemId id = entry_id(label.conditions);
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
    std::shared_ptr<EngineCore> core = build(source, {}, {CacheStatus::miss, reason});
    store(*core, label);
    return core;
  }

  // With a version, the cache keeps the function's calls, less the weights that files hold.
  Source source_of(const GraphFunction& define) {
    if (options_.graph_version.empty()) return record(define);
    if (options_.name.empty()) fail<InputError>("a graph_version needs a name beside it");
    if (cache_->mode() == CacheMode::off) return record(define);
    Conditions conditions = conditions_of(settings_, *backend_, options_.name);
    conditions["graph_version"] = options_.graph_version;
    for (const std::string& path : options_.weights) {
      for (const std::string& shard : safetensors_files(path)) {
        conditions["weights"] += cache_->digest_of(*MappedFile::open(shard));
      }
    }
    const ItemId id{ItemKind::memo, entry_id(conditions).key};
    if (const auto item = cache_->read(id)) return with_file_weights(item->payload);
    const Source source = record(define);
    Source stripped = source;
    for (OnnxModel::Weight& weight : stripped.model.weights) {
      if (!weight.name.empty()) weight.bytes = {};
    }
    cache_->write(id, "", engine_file_bytes({stripped}));
    return source;
  }

  std::shared_ptr<EngineCore> open(EngineFile file) {
    const DeviceInfo& device = backend_->info();
    const bool is_same_device = file.target.fingerprint == device.fingerprint;
    if (!is_same_device || file.target.build != build_of(*backend_)) {
      const std::string difference =
          file.target.device != device.description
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
    return build(file.source, std::move(file.target.choices),
                 {CacheStatus::off, "an engine file needs no entry"});
  }

 private:
  EntryLabel label_of(const Source& source, const std::string& origin) {
    EntryLabel label{conditions_of(settings_, *backend_, options_.name),
                     options_.name.empty() ? origin : options_.name, backend_->info().name};
    label.workspace_limit = settings_.workspace_limit;
    if (!options_.graph_version.empty()) label.conditions["graph_version"] = options_.graph_version;
    label.conditions["graph"] = digest(source.model.structure);
    label.conditions["weights"] = digest_of_weights(source, *cache_);
    for (const MappedFile* file : files_of(source))
      label.weight_paths.push_back(file->stamp().path);
    return label;
  }

  Source record(const GraphFunction& define) const {
    const auto recorder = std::make_shared<GraphRecorder>(options_);
    GraphBuilder builder(recorder);
    define(builder);
    return recorder->finish();
  }

  Source with_file_weights(const std::string& stripped) const {
    Source source = read_engine_file(copy_of(byte_tensor(stripped, {})), "a cached graph").source;
    const auto files = std::make_shared<TensorMap>(load_safetensors(options_.weights).tensors);
    for (OnnxModel::Weight& weight : source.model.weights) {
      if (!weight.name.empty()) weight.bytes = byte_tensor(bytes_of(files->at(weight.name)), files);
    }
    return source;
  }

  std::shared_ptr<EngineCore> reuse(const Source& source, const Item& entry,
                                    const EntryLabel& label) {
    const MemoEntries choices = parse_choices(entry.payload);
    const std::string path = cache_->store().path_of(entry_id(label.conditions));
    std::shared_ptr<EngineCore> core = build(source, choices, {CacheStatus::hit, "", path});
    if (settings_.workspace_limit && core->choices() != choices) {
      core->cache_report = {CacheStatus::miss, "the entry needs more than the workspace limit"};
      store(*core, label);
    }
    return core;
  }

  void store(EngineCore& core, const EntryLabel& label) {
    const ItemId id = entry_id(label.conditions);
    if (cache_->write(id, serialize_label(label), serialize_choices(core.choices()))) {
      core.cache_report.path = cache_->store().path_of(id);
    }
  }

  std::shared_ptr<EngineCore> build(const Source& source, MemoEntries choices, CacheReport report) {
    auto core = std::make_shared<EngineCore>(source, settings_, backend_, cache_,
                                             std::move(choices), options_.progress);
    if (options_.signature) check_signature(core->signature(), *options_.signature);
    core->cache_report = std::move(report);
    return core;
  }

  const EngineOptions& options_;
  BuildSettings settings_;
  std::shared_ptr<Backend> backend_;
  std::shared_ptr<Cache> cache_;
};

void refuse_graph_options(const EngineOptions& options) {
  if (!options.graph_version.empty() || !options.weights.empty()) {
    fail<InputError>("graph_version and weights are only for a graph that is built in code");
  }
}

std::shared_ptr<EngineCore> open_engine_file(const Tensor& bytes, std::string_view subject,
                                             const EngineOptions& options) {
  EngineFile file = read_engine_file(bytes, subject);
  Opener opener(options, file.settings);
  return opener.open(std::move(file));
}

}  // namespace

bool is_engine_file(const std::string& path) {
  return is_section_file(bytes_of(map_file(path))) || path.ends_with(".engine");
}

std::shared_ptr<EngineCore> open_core(const Source& source, const std::string& path,
                                      const EngineOptions& options) {
  return Opener(options, {})
      .open(source, path.empty() ? "" : std::filesystem::absolute(path).lexically_normal());
}

std::shared_ptr<EngineCore> open_core(const std::string& path, const EngineOptions& options) {
  if (is_engine_file(path)) {
    return open_engine_file(map_file(path), fmt::format("cannot load engine '{}'", path), options);
  }
  return open_core({SourceKind::onnx, load_onnx(path)}, path, options);
}

Engine open_engine(const std::string& path, const EngineOptions& options) {
  refuse_graph_options(options);
  return Engine(open_core(path, options));
}

Engine open_engine(const GraphFunction& define, const EngineOptions& options) {
  Opener opener(options, {});
  return Engine(opener.open(opener.source_of(define), ""));
}

Engine engine_from_bytes(std::string_view bytes, const EngineOptions& options) {
  refuse_graph_options(options);
  if (!is_section_file(bytes)) {
    return Engine(open_core({SourceKind::onnx, parse_onnx(bytes)}, "", options));
  }
  return Engine(open_engine_file(copy_of(byte_tensor(bytes, {})), "cannot load engine", options));
}

}  // namespace tinforge
