#include "tools/debug/tactic_diff.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "base/log.hpp"

namespace tinforge {

TacticsSeen gather_tactics(const std::string& path) {
  namespace fs = std::filesystem;
  TacticsSeen seen;
  const auto add = [&](const std::string& file) {
    for (const auto& [layer, record] : load_tactics(file)) seen.by_layer[layer].insert(record);
    ++seen.replays;
  };
  if (!fs::is_directory(path)) {
    add(path);
    return seen;
  }
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(path)) {
    try {
      if (entry.is_regular_file()) add(entry.path());
    } catch (const FileError& error) {
      log(LogLevel::warning, "skipping a file: {}", error.what());
    }
  }
  return seen;
}

TacticsSeen only_in_bad(const TacticsSeen& good, TacticsSeen bad) {
  for (const auto& [layer, records] : good.by_layer) {
    for (const TacticRecord& record : records) bad.by_layer[layer].erase(record);
  }
  std::erase_if(bad.by_layer, [](const auto& entry) { return entry.second.empty(); });
  return bad;
}

}  // namespace tinforge
