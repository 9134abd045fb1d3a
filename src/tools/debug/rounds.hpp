#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tools/debug/check.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

struct Round {
  /// Its key in a replay is "_N", its number, and this. Each stage counts from 0.
  std::string stage;
  /// What is tried, in words.
  std::string subject;
  /// What is tried, as a replay holds it.
  std::map<std::string, std::int64_t> state;
  /// Writes the artifact to the path, and returns any other files that it wrote.
  std::function<std::vector<std::string>(const std::string& path)> write;
};

struct RoundOptions {
  /// Without its words, `ask` decides.
  CheckCommand check;
  std::function<bool()> ask;
  /// Is written for each round, and must not exist yet.
  std::string artifact;
  bool keeps_artifact = false;
  /// Are moved to `good` or `bad` in the folder after each round.
  std::vector<std::string> sorted_files;
  std::string sorted_folder = "polygraphy_artifacts";
  std::string info_path;
  std::string replay_to_load;
  std::string replay_to_save;
  /// Are told of each round. One that a replay decides has no result.
  std::function<void(int number, const Round& round)> on_start;
  std::function<void(int number, bool is_good, const std::optional<CheckResult>& result)> on_end;
};

/// Plays rounds of making an artifact and checking it, and keeps Polygraphy's replay of them.
class Rounds {
 public:
  explicit Rounds(RoundOptions options);

  /// Whether the round is good.
  bool play(const Round& round);
  int played() const { return played_; }
  int passed() const { return passed_; }

 private:
  struct Record {
    std::map<std::string, std::int64_t> state;
    int number = 0;
    bool is_good = false;
  };
  using Records = std::map<std::string, Record>;

  static Records load(const std::string& path);
  static void save(const Records& records, const std::string& path);
  std::optional<bool> recall(const std::string& key, const Round& round);
  CheckResult check(const Round& round, int number);
  void sort_files(const CheckResult& result) const;

  RoundOptions options_;
  Records loaded_;
  Records records_;
  std::map<std::string, int> count_by_stage_;
  int played_ = 0;
  int passed_ = 0;
};

/// The least count from `least` to `most` that is enough, given that `most` is and that more never
/// hurts. It does not try `most`.
std::size_t bisect(std::size_t least, std::size_t most,
                   const std::function<bool(std::size_t)>& is_enough);

}  // namespace tinforge

#pragma GCC visibility pop
