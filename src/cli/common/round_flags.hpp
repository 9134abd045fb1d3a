#pragma once

#include "cli/common/command.hpp"
#include "tools/debug/rounds.hpp"

namespace tinforge {

/// The flags that the `debug` verbs share: the check, the artifacts and the replay.
class RoundFlags {
 public:
  /// `artifact` is the default name of what each round writes; empty if it writes nothing.
  void add_to(Command command, const std::string& artifact, bool has_replay = true);

  /// Rounds that print their progress. With neither a check nor a `judge`, they ask the user.
  Rounds start(const std::function<bool()>& judge = {}) const;

  RoundOptions options;

 private:
  const Dialect* dialect_ = nullptr;
  bool shows_good_output_ = false;
  bool hides_bad_output_ = false;
};

/// "Finished N iteration(s)" and the pass rate.
void print_tally(const Rounds& rounds);

}  // namespace tinforge
