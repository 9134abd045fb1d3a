#include "engine/cache_entry.hpp"

#include "engine/engine_file.hpp"
#include "formats/json.hpp"

namespace tinforge {
namespace {

// An entry's payload has these beside the tactics, whose keys are digests.
constexpr const char* kFindingsKey = "findings";
constexpr const char* kCompiledKey = "compiled";

Lookup hit(const Cache& cache, const ItemId& id, const Item& item) {
  CacheEntry entry{parse_choices(item.payload)};
  entry.workspace_limit = parse_label(item.label).workspace_limit;
  if (const auto stored = entry.choices.extract(kFindingsKey)) {
    Findings found =
        while_reading("a cache entry", [&] { return parse_findings(parse_json(stored.mapped())); });
    entry.widenings = std::move(found.widenings);
    entry.errors = std::move(found.errors);
  }
  if (const auto stored = entry.choices.extract(kCompiledKey))
    entry.compiled = std::move(stored.mapped());
  return {std::move(entry), {CacheStatus::hit, "", cache.store().path_of(id)}};
}

}  // namespace

Lookup look_up(Cache& cache, const EntryLabel& label, const Progress& progress) {
  const ItemId id = entry_id(label.cache_key);
  bool is_damaged = false;
  if (const auto item = cache.read(id, &is_damaged)) return hit(cache, id, *item);

  const std::string reason = cache.mode() == CacheMode::force_rebuild ? "a rebuild was forced"
                             : is_damaged ? "the entry was damaged or unreadable"
                                          : explain_miss(cache.store(), label);
  if (cache.mode() == CacheMode::never_build)
    fail("the engine is not in the cache ({}), and the cache mode is never_build", reason);
  std::optional<ItemLock> lock = cache.lock(id, [&] {
    if (progress) progress("waiting for another process's build", 0, 1);
  });
  if (const auto item = cache.read(id)) return hit(cache, id, *item);
  return {std::nullopt, {CacheStatus::miss, reason}, std::move(lock)};
}

std::string store_entry(const EngineCore& engine, const EntryLabel& label) {
  const ItemId id = entry_id(label.cache_key);
  TuningEntries payload = engine.choices();
  const Findings& findings = engine.findings();
  payload[kFindingsKey] = to_text(describe_findings({{}, findings.widenings, findings.errors}));
  payload[kCompiledKey] = engine.compiled();
  Cache& cache = engine.cache();
  const bool is_stored = cache.write(id, serialize_label(label), serialize_choices(payload));
  return is_stored ? cache.store().path_of(id) : "";
}

}  // namespace tinforge
