#include "tools/debug/rounds.hpp"

#include <fmt/chrono.h>

#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/bytes.hpp"
#include "base/file_ledger.hpp"
#include "base/log.hpp"
#include "formats/json.hpp"

namespace tinforge {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSkipSuffix = "_skip_current";

void write_json(const Json& value, const std::string& path) {
  AtomicFile file(path);
  file.write(value.dump(4) + "\n");
  file.commit();
}

std::string with_suffix(const fs::path& path, std::string_view suffix) {
  return path.parent_path() /
         fmt::format("{}{}{}", path.stem().string(), suffix, path.extension().string());
}

// Removes its files however the round ends.
struct Leftovers {
  std::vector<std::string> paths;

  ~Leftovers() {
    std::error_code missing;
    for (const std::string& path : paths) fs::remove(path, missing);
  }
};

void move_file(const fs::path& from, const fs::path& to) {
  std::error_code across_devices;
  fs::rename(from, to, across_devices);
  if (!across_devices) return;
  fs::copy(from, to, fs::copy_options::recursive);
  fs::remove_all(from);
}

}  // namespace

Rounds::Rounds(RoundOptions options) : options_(std::move(options)) {
  std::vector<std::string> claimed = options_.sorted_files;
  claimed.insert(claimed.end(), {options_.artifact, options_.info_path});
  for (const std::string& path : claimed) {
    if (path.empty() || !fs::exists(fs::symlink_status(path))) continue;
    fail<FileError>("'{}' exists already, and each round would replace or move it; remove it first",
                    path);
  }
  if (!options_.replay_to_save.empty()) {
    declare_output(with_suffix(options_.replay_to_save, kSkipSuffix), "the replay of this round");
  }
  if (!options_.replay_to_load.empty()) loaded_ = load(options_.replay_to_load);
}

Rounds::Records Rounds::load(const std::string& path) {
  const Tensor file = map_file(path);
  return while_reading(fmt::format("cannot load the debug replay '{}'", path), [&] {
    const Json replay = parse_json(bytes_of(file));
    if (!replay.is_object()) fail("it is not an object of rounds");
    Records records;
    for (const auto& entry : replay.items()) {
      while_reading(fmt::format("round '{}'", entry.key()), [&] {
        Record& record = records[entry.key()];
        record.is_good = entry.value().at("success").get<bool>();
        entry.value().value("state", Json::object()).get_to(record.state);
        record.number = entry.value().value("iteration_info", Json::object()).value("iteration", 0);
      });
    }
    return records;
  });
}

void Rounds::save(const Records& records, const std::string& path) {
  Json replay = Json::object();
  for (const auto& [key, record] : records) {
    replay[key] = {{"state", record.state},
                   {"iteration_info", {{"iteration", record.number}}},
                   {"success", record.is_good},
                   {"polygraphy_class", "IterationContext"}};
  }
  write_json(replay, path);
}

std::optional<bool> Rounds::recall(const std::string& key, const Round& round) {
  const auto found = loaded_.find(key);
  if (found == loaded_.end()) return std::nullopt;
  if (found->second.state.empty() || found->second.state == round.state)
    return found->second.is_good;
  log(LogLevel::warning,
      "round '{}' of the replay tried something else, so from here on it is not used", key);
  loaded_.clear();
  return std::nullopt;
}

bool Rounds::play(const Round& round) {
  const int number = count_by_stage_[round.stage]++;
  const std::string key = fmt::format("_N{}{}", number, round.stage);
  Record& record = records_[key] = {round.state, number, false};
  options_.on_start(++played_, round);
  const std::string& replay = options_.replay_to_save;
  const std::optional<bool> recalled = recall(key, round);
  std::optional<CheckResult> result;
  if (!recalled) {
    // If this round never ends, that replay counts it as bad.
    if (!replay.empty()) save(records_, with_suffix(replay, kSkipSuffix));
    result = check(round, number);
  }
  record.is_good = recalled ? *recalled : result->is_good;
  passed_ += record.is_good;
  // The replay that is being read may be this file, so its later rounds stay in it.
  Records all = records_;
  all.insert(loaded_.begin(), loaded_.end());
  if (!replay.empty()) save(all, replay);
  options_.on_end(played_, record.is_good, result);
  return record.is_good;
}

CheckResult Rounds::check(const Round& round, int number) {
  Leftovers leftovers;
  if (round.write) {
    leftovers.paths = round.write(options_.artifact);
    leftovers.paths.push_back(options_.artifact);
    if (options_.keeps_artifact) leftovers.paths.clear();
  }
  if (!options_.info_path.empty()) {
    write_json({{"iteration", number}}, leftovers.paths.emplace_back(options_.info_path));
  }
  const CheckResult result =
      options_.check.words.empty() ? CheckResult{options_.ask()} : run_check(options_.check);
  sort_files(result);
  return result;
}

void Rounds::sort_files(const CheckResult& result) const {
  const fs::path folder = fs::path(options_.sorted_folder) / (result.is_good ? "good" : "bad");
  for (const std::string& path : options_.sorted_files) {
    if (!fs::exists(path)) {
      log(LogLevel::warning, "this round did not make the artifact '{}'", path);
      continue;
    }
    const std::string mark = fmt::format("_{:%F_%H-%M-%S}_N{}_ret{}",
                                         fmt::gmtime(std::time(nullptr)), played_ - 1, result.code);
    fs::create_directories(folder);
    fs::path target = with_suffix(folder / fs::path(path).filename(), mark);
    while (fs::exists(target)) target = with_suffix(target, "_");
    move_file(path, target);
  }
}

std::size_t bisect(std::size_t least, std::size_t most,
                   const std::function<bool(std::size_t)>& is_enough) {
  while (least < most) {
    const std::size_t middle = (least + most) / 2;
    if (is_enough(middle)) {
      most = middle;
    } else {
      least = middle + 1;
    }
  }
  return most;
}

}  // namespace tinforge
