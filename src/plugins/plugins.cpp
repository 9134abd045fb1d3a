#include "plugins/plugins.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "plugins/call.hpp"
#include "plugins/shape_rule.hpp"

namespace tinforge {
namespace {

ExternalAttributes honoured(const TinforgeOp& op, ExternalAttributes attributes) {
  const std::vector<std::string> known = words_in(op.attributes);
  const auto is_known = [&](const std::string& name) {
    return std::ranges::count(known, name) > 0;
  };
  // Exporters write these for TensorRT's registry of plugins.
  for (const char* name : {"plugin_version", "plugin_namespace"}) {
    if (!is_known(name)) attributes.erase(name);
  }
  for (const auto& [name, value] : attributes) {
    if (!is_known(name)) fail<UnsupportedError>("the plugin has no attribute '{}'", name);
  }
  return attributes;
}

}  // namespace

Plugins::Plugins(const std::vector<std::string>& paths) {
  std::set<std::string> digests;
  for (const std::string& path : paths) {
    const PluginLibrary& library = load_plugin_library(path);
    if (!digests.insert(library.digest).second) continue;
    file_names_.push_back(std::filesystem::path(path).filename());
    for (const TinforgeOp& op : library.ops()) {
      const auto [entry, is_new] = entries_.try_emplace(op.name, &op, &library, path);
      if (!is_new) {
        fail<InputError>("the op '{}' is in both '{}' and '{}'", op.name, entry->second.path, path);
      }
    }
  }
  digest_ = tinforge::digest(fmt::format("{}", digests));
}

const Plugins::Entry* Plugins::find(std::string_view op) const {
  auto entry = entries_.find(op);
  if (entry == entries_.end()) entry = entries_.find(op.substr(op.rfind('.') + 1));
  return entry == entries_.end() ? nullptr : &entry->second;
}

Values Plugins::add(Builder& builder, std::string_view op, const Values& inputs,
                    const ExternalAttributes& attributes) const {
  const Entry& entry = *find(op);
  const auto given = std::make_shared<PluginAttributes>(honoured(*entry.op, attributes));
  return builder.emit_all(
      op::External{.op = entry.op->name,
                   .identity = tinforge::digest(entry.library->digest + given->text()),
                   .call = make_plugin_call(*entry.library, *entry.op, given),
                   .results = apply_shape_rule(*entry.op, builder, inputs, *given)},
      inputs);
}

}  // namespace tinforge
