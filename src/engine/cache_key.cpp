#include "engine/cache_key.hpp"

#include <fmt/ranges.h>

#include <array>
#include <ranges>

#include "backends/gpu.hpp"
#include "base/bytes.hpp"
#include "base/hash.hpp"
#include "engine/options.hpp"
#include "formats/json.hpp"
#include "jit/engine_core.hpp"
#include "store/eviction.hpp"
#include "store/usage_log.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kMostEntriesCompared = 500;
constexpr std::size_t kLongestShownValue = 31;  // Shorter than a digest.

// A tuning journal holds a digest of these texts, so they must stay as they are.
template <class Value>
std::string text_in_key(const Option& option, const Value& value) {
  if constexpr (requires { key_text(value); }) {
    return key_text(value);
  } else if constexpr (std::is_enum_v<Value>) {
    return std::string(name_of(value));
  } else if constexpr (requires { value.is_set(); }) {
    return text_in_key(option, value.value());
  } else if constexpr (requires { value.has_value(); }) {
    return value ? text_in_key(option, *value) : "none";
  } else if constexpr (std::is_same_v<Value, bool>) {
    return std::string(option.key_texts[value ? 1 : 0]);
  } else {
    return fmt::format("{}", value);
  }
}

std::vector<ItemId> engines_by_use(const Store& store) {
  std::vector<ItemId> engines;
  for (const StoredFile& file : items_by_use(store)) {
    if (file.id.kind == ItemKind::engine) engines.push_back(file.id);
  }
  return engines;
}

std::vector<std::string> differences(const CacheKey& stored, const CacheKey& wanted) {
  const bool shares_all = std::ranges::all_of(wanted, [&](const auto& one) {
    return !stored.contains(one.first) || stored.at(one.first) == one.second;
  });
  std::vector<std::string> found;
  for (const auto& [name, value] : wanted) {
    const std::string old = stored.contains(name) ? stored.at(name) : "";
    // A condition that only one has, as the guard's, follows from another difference.
    if (old == value || (!stored.contains(name) && !shares_all)) continue;
    const bool is_short = std::max(old.size(), value.size()) <= kLongestShownValue;
    found.push_back(is_short ? fmt::format("{} ('{}', not '{}')", name, old, value) : name);
  }
  return found;
}

ItemId last_compiler_id() { return {ItemKind::memo, digest("last NVRTC")}; }

}  // namespace

CacheKey cache_key_of(const BuildSettings& settings, const Backend& backend,
                      const EngineOptions& options) {
  CacheKey key{{"device", backend.info().fingerprint}, {"tinforge", build_of(backend)}};
  each_option(
      [&](const Option& option, const auto&... values) {
        const bool counts = option.keying == Keying::by_value || option.keying == Keying::if_on ||
                            (option.keying == Keying::if_reduced && is_reduced(settings));
        if (!counts) return;
        // A setting outranks its option, which may not be given.
        const std::string text = std::array{text_in_key(option, values)...}.back();
        if (option.keying == Keying::if_on && text == option.key_texts[0]) return;
        std::string& all = key[std::string(option.key_name)];
        all += (all.empty() || text.empty() ? "" : " ") + text;
      },
      options, settings);
  if (key["shapes"].empty()) key["shapes"] = "any";
  return key;
}

std::string compiler_in_keys(const Backend& backend, const CacheSettings& cache) {
  const Gpu* gpu = gpu_of(backend);
  if (gpu == nullptr) return "";
  if (!gpu->compiler().empty() || cache.directory.empty()) return gpu->compiler();
  return Cache(cache, "").read(last_compiler_id()).value_or(Item{}).payload;
}

void remember_compiler(const Backend& backend, Cache& cache) {
  const Gpu* gpu = gpu_of(backend);
  if (gpu == nullptr || gpu->compiler().empty()) return;
  if (cache.read(last_compiler_id()).value_or(Item{}).payload != gpu->compiler())
    cache.write(last_compiler_id(), "", gpu->compiler());
}

ItemId entry_id(const CacheKey& cache_key) {
  return {ItemKind::engine, digest(fmt::format("{}", cache_key))};
}

std::string serialize_label(const EntryLabel& label) {
  return to_text(
      {{"conditions", label.cache_key},
       {"model", label.model},
       {"device", label.device},
       {"weight_paths", label.weight_paths},
       {"workspace_limit", label.workspace_limit ? Json(*label.workspace_limit) : Json()}});
}

EntryLabel parse_label(std::string_view text) {
  return while_reading("its label is not valid", [&] {
    // Its checksum has passed, so it needs none of parse_json's slower care.
    const Json content = Json::parse(text);
    EntryLabel label;
    content.at("conditions").get_to(label.cache_key);
    content.at("model").get_to(label.model);
    content.at("device").get_to(label.device);
    content.at("weight_paths").get_to(label.weight_paths);
    if (const Json& limit = content.at("workspace_limit"); limit.is_number_unsigned()) {
      label.workspace_limit = limit.get<std::uint64_t>();
    }
    return label;
  });
}

std::string explain_miss(const Store& store, const EntryLabel& wanted) {
  const std::optional<Usage> usage = read_usage(store, {});
  std::vector<ItemId> entries;
  try {
    entries = usage ? usage->recent_engines : engines_by_use(store);
  } catch (const FileError& error) {
    return error.what();
  }
  std::optional<std::vector<std::string>> nearest;
  for (const ItemId& id : entries | std::views::reverse | std::views::take(kMostEntriesCompared)) {
    EntryLabel label;
    try {
      label = parse_label(store.read_label(id).value_or(Item{}).label);
    } catch (const FileError&) {
      continue;
    }
    const bool is_related = (!label.model.empty() && label.model == wanted.model) ||
                            label.cache_key["graph"] == wanted.cache_key.at("graph");
    std::vector<std::string> found = differences(label.cache_key, wanted.cache_key);
    if (is_related && !found.empty() && (!nearest || found.size() < nearest->size())) {
      nearest = std::move(found);
    }
  }
  if (!nearest) return fmt::format("no {}entry is of this model", usage ? "recent " : "");
  return fmt::format("the nearest entry differs in {}", fmt::join(*nearest, " and "));
}

}  // namespace tinforge
