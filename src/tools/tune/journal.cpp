#include "tools/tune/journal.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/file.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/bytes.hpp"
#include "base/file_ledger.hpp"
#include "base/log.hpp"
#include "base/stopwatch.hpp"
#include "base/targets.hpp"
#include "base/text.hpp"
#include "formats/json.hpp"

namespace tinforge {
namespace {

// A killed sweep's child holds the lock for a moment longer.
constexpr double kLockPatienceSeconds = 2;
// A header holds the expression of routes, of 1 MiB at most, and its default route.
constexpr std::size_t kLongestHeader = 8 << 20;

template <class Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

template <class Value>
std::optional<Value> optional_member(const Json& object, const char* name) {
  const Json member = object.value(name, Json());
  return member.is_null() ? std::nullopt : std::optional(member.get<Value>());
}

std::string to_line(const JournalHeader& header, const TrialRecord* best) {
  const AccuracyRule& rule = header.accuracy;
  Json line = {{"tuner_version", kTunerVersion},
               {"accuracy_algorithm", name_of(rule.kind)},
               {"accuracy_parameter",
                {{"atol", rule.atol}, {"rtol", rule.rtol}, {"epsilon", rule.threshold}}},
               {"searching_algorithm", header.search},
               {"command_line", fmt::to_string(fmt::join(header.arguments, " "))},
               {"default_build_route", header.default_route},
               {"tuning_expr", header.expression},
               {"files", header.files},
               {"argv", header.arguments},
               {"folder", header.folder},
               {"conditions", header.conditions}};
  if (best != nullptr) {
    line["best"] = {{"iter", best->number},
                    {"build_route", best->route},
                    {"gpu_time", or_null(best->milliseconds)},
                    {"final", header.winner.has_value()}};
  }
  return to_text(line) + "\n";
}

JournalHeader parse_header(std::string_view text) {
  const Json line = parse_json(text);
  const std::string version = line.at("tuner_version");
  if (version != kTunerVersion) {
    fail<FileError>("its tuner version is '{}', and this one is '{}'", version, kTunerVersion);
  }
  JournalHeader header{line.at("searching_algorithm"), line.at("tuning_expr"),
                       line.at("default_build_route")};
  header.accuracy.kind = parse_loss_kind(line.at("accuracy_algorithm").get<std::string>());
  const Json& parameters = line.at("accuracy_parameter");
  parameters.at("epsilon").get_to(header.accuracy.threshold);
  parameters.at("atol").get_to(header.accuracy.atol);
  parameters.at("rtol").get_to(header.accuracy.rtol);
  line.at("argv").get_to(header.arguments);
  line.at("folder").get_to(header.folder);
  line.at("files").get_to(header.files);
  line.at("conditions").get_to(header.conditions);
  if (const Json best = line.value("best", Json::object()); best.value("final", false)) {
    header.winner = best.at("iter").get<int>();
  }
  return header;
}

// A sweep can take hours, so a forgotten --continue must not cost its trials.
void set_aside(const std::string& path) {
  const Tensor old = map_file(path);
  const std::string text = decoded_text(bytes_of(old).substr(0, kLongestHeader));
  if (!trimmed(text).starts_with('{') || text.find("\"tuner_version\"") == std::string::npos) {
    fail<FileError>("cannot start a journal in '{}': it holds something else", path);
  }
  if (lines_of(trimmed(text)).size() < 2) return;
  for (int number = 1;; ++number) {
    const std::string copy = fmt::format("{}.{}", path, number);
    if (std::filesystem::exists(copy) || !is_free_for(copy, "the earlier journal")) continue;
    write_file(copy, bytes_of(old));
    log(LogLevel::warning,
        "'{}' held an earlier sweep, which is now in '{}'; without --continue, a sweep starts anew",
        path, copy);
    return;
  }
}

}  // namespace

std::string to_line(const TrialRecord& trial) {
  Json losses;
  for (const auto& [name, loss] : trial.losses) losses[name] = storable(loss);
  return to_text({{"iter", trial.number},
                  {"build_route", trial.route},
                  {"crash", !trial.milliseconds},
                  {"error_message", trial.error},
                  {"accuracy_loss", losses},
                  {"gpu_time", or_null(trial.milliseconds)},
                  {"engine", trial.engine},
                  {"same_as", or_null(trial.same_as)}}) +
         "\n";
}

TrialRecord parse_trial(std::string_view line) {
  const Json row = parse_json(line);
  TrialRecord trial{row.at("iter"), row.at("build_route"), row.at("error_message")};
  if (!row.at("crash").get<bool>()) trial.milliseconds = optional_member<double>(row, "gpu_time");
  trial.losses = optional_member<Losses>(row, "accuracy_loss").value_or(Losses());
  trial.engine = row.value("engine", "");
  trial.same_as = optional_member<int>(row, "same_as");
  return trial;
}

Journal::Journal(std::string path) : path_(std::move(path)) { lock(); }

void Journal::lock() {
  file_ = Descriptor(open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  if (!file_) {
    if (errno == ENOENT) return;
    fail<FileError>("cannot write '{}': {}", path_, std::strerror(errno));
  }
  for (const Stopwatch clock; flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;) {
    if (clock.seconds() > kLockPatienceSeconds)
      fail<FileError>("another sweep is using '{}'", path_);
    usleep(20'000);
  }
}

void Journal::start(JournalHeader header) {
  if (file_ && lseek(file_.get(), 0, SEEK_END) > 0) set_aside(path_);
  header_ = std::move(header);
  trials_.clear();
  rewrite(nullptr);
}

void Journal::read() {
  const std::string text = decoded_text(bytes_of(map_file(path_)));
  const std::vector<std::string_view> lines = lines_of(trimmed(text));
  const auto subject = [&](std::size_t line) {
    return fmt::format("cannot continue from '{}': line {}", path_, line + 1);
  };
  header_ = while_reading(subject(0), [&] { return parse_header(lines.empty() ? "" : lines[0]); });
  trials_.clear();
  bool is_torn = !text.ends_with('\n');
  for (std::size_t i = 1; i < lines.size(); ++i) {
    if (trimmed(lines[i]).empty()) continue;
    try {
      trials_.push_back(while_reading(subject(i), [&] { return parse_trial(lines[i]); }));
    } catch (const FileError&) {
      if (i + 1 < lines.size()) throw;
      log(LogLevel::notice, "the last line of '{}' was cut short, so that trial runs again", path_);
      is_torn = true;
    }
  }
  if (!is_torn) return;
  header_.winner.reset();
  rewrite(nullptr);
}

void Journal::append(const TrialRecord& trial) {
  trials_.push_back(trial);
  header_.winner.reset();
  const std::string line = to_line(trial);
  errno = ENOSPC;  // A short write sets none.
  if (write(file_.get(), line.data(), line.size()) != std::ssize(line) ||
      (fdatasync(file_.get()) != 0 && errno != EINVAL)) {
    fail<FileError>("cannot write '{}': {}", path_, std::strerror(errno));
  }
}

void Journal::conclude(const TrialRecord& best, bool is_final) {
  header_.winner = is_final ? std::optional(best.number) : std::nullopt;
  rewrite(&best);
}

void Journal::rewrite(const TrialRecord* best) {
  {
    AtomicFile file(path_);
    file.write(to_line(header_, best));
    for (const TrialRecord& trial : trials_) file.write(to_line(trial));
    file.commit();
  }
  lock();
}

}  // namespace tinforge
