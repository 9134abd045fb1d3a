#include "engine/open.hpp"

#include <cstdlib>
#include <filesystem>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "engine/conditions.hpp"
#include "engine/engine_file.hpp"
#include "engine/signature.hpp"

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
    if (const auto entry = cache_->read(id, &is_damaged)) return reuse(source, *entry, id);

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
      return reuse(source, *entry, id);
    }
    std::shared_ptr<EngineCore> core = build(source, {}, {CacheStatus::miss, reason});
    store(*core, id, label);
    return core;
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
    label.conditions["graph"] = digest(source.model.structure);
    label.conditions["weights"] = digest_of_weights(source, *cache_);
    for (const MappedFile* file : files_of(source))
      label.weight_paths.push_back(file->stamp().path);
    return label;
  }

  std::shared_ptr<EngineCore> reuse(const Source& source, const Item& entry, const ItemId& id) {
    return build(source, parse_choices(entry.payload),
                 {CacheStatus::hit, "", cache_->store().path_of(id)});
  }

  void store(EngineCore& core, const ItemId& id, const EntryLabel& label) {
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
  return Engine(open_core(path, options));
}

Engine engine_from_bytes(std::string_view bytes, const EngineOptions& options) {
  if (!is_section_file(bytes)) {
    return Engine(open_core({SourceKind::onnx, parse_onnx(bytes)}, "", options));
  }
  return Engine(open_engine_file(copy_of(byte_tensor(bytes, {})), "cannot load engine", options));
}

}  // namespace tinforge
