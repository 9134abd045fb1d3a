#include "engine/tuned_knobs.hpp"

#include "base/hash.hpp"
#include "engine/cache_key.hpp"
#include "engine/engine_file.hpp"

namespace tinforge {
namespace {

// Large weights are left out: they have no say in what is fastest.
ItemId id_of(const Source& source, BuildSettings settings, const Backend& backend) {
  settings.knobs.clear();
  CacheKey cache_key = cache_key_of(settings, backend);
  cache_key["tuned knobs of"] = digest(source.model.structure);
  return {ItemKind::memo, entry_id(cache_key).key};
}

}  // namespace

Knobs find_tuned_knobs(Cache& cache, const Source& source, BuildSettings settings,
                       const Backend& backend) {
  if (cache.mode() == CacheMode::off) return {};
  const std::optional<Item> item = cache.read(id_of(source, std::move(settings), backend));
  return item ? parse_choices(item->payload) : Knobs();
}

bool store_tuned_knobs(const EngineCore& engine) {
  return engine.cache().write(id_of(engine.source(), engine.settings(), engine.backend()), "",
                              serialize_choices(engine.settings().knobs));
}

}  // namespace tinforge
