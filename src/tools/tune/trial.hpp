#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "jit/engine_core.hpp"
#include "tools/bench/bench.hpp"
#include "tools/tune/journal.hpp"
#include "tools/tune/routes.hpp"

namespace tinforge {

/// An engine and its test cases, of which the first is timed.
struct Contender {
  std::shared_ptr<EngineCore> engine;
  std::vector<TestCase> cases;
};

/// What is tuned, and how each build of it is judged.
struct TuneSubject {
  std::string model;
  /// Inputs and references, which must not change before a sweep goes on.
  std::vector<std::string> data_files;
  /// These name the device and the settings. `open` is called in child processes alone, and must
  /// put the knobs and tactic options that it gets in the place of its own.
  EngineOptions engine;
  std::function<Contender(const Knobs& knobs, const TacticOptions& tactics)> open;
  BenchOptions bench;
  /// For the cases' references. Without a rule, outputs must be near those of the default route.
  std::optional<AccuracyRule> accuracy;
  bool strips_weights = false;
};

/// Does all of a sweep's work on the device, each piece in a child process of its own.
class TrialRunner {
 public:
  /// All builds share `timing_cache`, so that equal layers get equal tactics and are timed once.
  TrialRunner(const TuneSubject& subject, const std::string& timing_cache, double limit_seconds);

  const AccuracyRule& rule() const { return rule_; }
  /// See JournalHeader::conditions.
  std::map<std::string, std::string> conditions() const;
  /// Builds the default route. Throws what that throws, as every trial would.
  void prepare(const Route& baseline);

  /// An engine that one of `earlier` built is not run again. It is saved if there is a path.
  TrialRecord run(const Route& route, int number, const std::vector<TrialRecord>& earlier,
                  const std::string& engine_path) const;
  /// Times both in turns. Returns the challenger's time over the holder's, if it is faster beyond
  /// the noise.
  std::optional<double> duel(const Route& holder, const Route& challenger) const;
  /// Checks the winner once more, and saves it if there is a path. Returns whether its knobs were
  /// stored for later builds.
  bool promote(const Route& route, const std::string& engine_path, bool stores_knobs) const;

 private:
  Contender open(const Route& route) const;
  void check_accuracy(const Contender& contender, TrialRecord& record) const;
  double time(const Contender& contender, const std::vector<TrialRecord>& earlier) const;

  const TuneSubject& subject_;
  TacticOptions tactics_;
  double limit_seconds_;
  AccuracyRule rule_;
  /// The default route's outputs for the first case, where the subject has no rule.
  TensorMap default_outputs_;
};

}  // namespace tinforge
