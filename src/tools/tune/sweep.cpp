#include "tools/tune/sweep.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>
#include <tuple>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/file_ledger.hpp"
#include "base/log.hpp"
#include "base/stopwatch.hpp"
#include "formats/section_file.hpp"

namespace tinforge {
namespace {

constexpr std::array<std::string_view, 3> kSearchNames{"fast", "full", "mixed"};
// A change that gains less than this share on the default route is taken for noise.
constexpr double kLeastGain = 0.02;
constexpr std::size_t kMostFinalists = 3;
constexpr double kFinalistMargin = 1.1;

RouteSpace space_of(const SweepOptions& options) {
  RouteSpace space(options.expression);
  if (knobs_of(space.baseline()).size() < space.terms().size()) {
    log(LogLevel::warning, "a knob has more than one term, and only its last one counts");
  }
  return space;
}

// A file of that name that is no timing cache is someone else's.
void remove_timings(const std::string& path) {
  std::error_code missing;
  if (!std::filesystem::is_regular_file(path, missing)) return;
  if (is_section_file(bytes_of(map_file(path)))) std::filesystem::remove(path, missing);
}

// Which trials follow the first phase depends on the journal alone, so a sweep that is continued
// takes the way that it would have taken.
class Sweep {
 public:
  Sweep(const TuneSubject& subject, const SweepOptions& options)
      : options_(options),
        space_(space_of(options)),
        journal_(options.journal),
        owns_timings_(subject.engine.tactics.save_timing_cache.empty()),
        timings_(owns_timings_ ? options.journal + ".timings"
                               : subject.engine.tactics.save_timing_cache),
        runner_(
            subject, timings_,
            options.trial_limit_seconds + subject.bench.warm_up_seconds + subject.bench.seconds) {}

  SweepResult run() {
    if (owns_timings_) declare_update(timings_, "the sweep's timings");
    open_journal();
    result_.is_complete = search();
    result_.trials = journal_.trials();
    choose();
    if (result_.best) {
      result_.is_default = is_default(*result_.best);
      result_.is_stored = runner_.promote(parse_route(result_.best->route), options_.engine_path,
                                          options_.stores_winner);
      journal_.conclude(*result_.best, result_.is_complete);
    }
    if (owns_timings_ && result_.is_complete) remove_timings(timings_);
    return std::move(result_);
  }

 private:
  JournalHeader header() const {
    return {std::string(name_of(options_.search)),
            options_.expression,
            to_string(space_.baseline()),
            runner_.rule(),
            options_.arguments,
            std::filesystem::current_path(),
            options_.files,
            runner_.conditions()};
  }

  void open_journal() {
    if (options_.continues) {
      journal_.read();
      require_same(journal_.header(), header());
    }
    // This may write the calibration cache, which is among the header's conditions.
    runner_.prepare(space_.baseline());
    if (!options_.continues) journal_.start(header());
    result_.resumed = journal_.trials().size();
    for (std::size_t i = 0; i < result_.resumed; ++i) position_of_[journal_.trials()[i].route] = i;
  }

  void require_same(const JournalHeader& old, const JournalHeader& now) const {
    const auto require = [&](bool is_same, std::string_view what) {
      if (is_same) return;
      fail<InputError>("cannot continue from '{}': the {} has changed since that sweep began",
                       options_.journal, what);
    };
    // An earlier release's journal may know fewer conditions.
    for (const auto& [name, value] : old.conditions) {
      require(now.conditions.contains(name) && now.conditions.at(name) == value, name);
    }
    require(old.expression == now.expression, "expression of routes");
    require(old.search == now.search, "kind of search");
    const auto terms = [](const AccuracyRule& rule) {
      return std::tie(rule.kind, rule.threshold, rule.atol, rule.rtol);
    };
    require(terms(old.accuracy) == terms(now.accuracy), "accuracy rule");
  }

  const TrialRecord* trial_of(const Route& route) const {
    const auto found = position_of_.find(to_string(route));
    return found == position_of_.end() ? nullptr : &journal_.trials()[found->second];
  }

  // Returns false once the time is up.
  bool try_route(const Route& route) {
    if (trial_of(route) != nullptr) return true;
    const std::vector<TrialRecord>& trials = journal_.trials();
    if (trials.size() > result_.resumed && clock_.seconds() > options_.limit_seconds) return false;
    const int number =
        trials.empty() ? 0 : std::ranges::max(trials, {}, &TrialRecord::number).number + 1;
    if (options_.on_start) options_.on_start(number, to_string(route), expected_);
    const std::string path =
        options_.saves_all_engines ? fmt::format("{}.iter{}", options_.engine_path, number) : "";
    declare_output(path, fmt::format("the engine of trial {}", number));
    journal_.append(runner_.run(route, number, trials, path));
    position_of_[to_string(route)] = trials.size() - 1;
    if (options_.on_finish) options_.on_finish(trials.back());
    return true;
  }

  // Returns whether every trial has run.
  bool search() {
    const auto visit = [this](const Route& route) { return try_route(route); };
    if (options_.search == Search::full) {
      expected_ = space_.count_combinations();
      return space_.each_combination(visit);
    }
    expected_ = space_.count_changes();
    if (!space_.each_change(visit)) return false;

    Route joined = space_.baseline();
    std::vector<bool> has_gained;
    for (std::size_t term = 0; term < joined.size(); ++term) {
      joined[term].second = best_value(term);
      has_gained.push_back(joined[term].second != space_.terms()[term].baseline);
    }
    if (std::ranges::count(has_gained, true) < 2) return true;
    if (options_.search == Search::fast) {
      ++expected_;
      return try_route(joined);
    }
    const RouteSpace promising = space_.narrowed(has_gained);
    expected_ += std::max(promising.count_combinations() - promising.count_changes(), 1.0);
    return promising.each_combination(visit);
  }

  // The value of one knob that gained most on its own, or else its baseline.
  std::string best_value(std::size_t term) const {
    Route route = space_.baseline();
    const TrialRecord& baseline = *trial_of(route);
    std::string best = route[term].second;
    double to_beat =
        baseline.has_succeeded() ? *baseline.milliseconds * (1 - kLeastGain) : HUGE_VAL;
    for (const std::string& value : space_.terms()[term].values) {
      route[term].second = value;
      const TrialRecord& trial = *trial_of(route);
      if (!trial.has_succeeded() || *trial.milliseconds >= to_beat) continue;
      best = value;
      to_beat = *trial.milliseconds;
    }
    return best;
  }

  bool is_default(const TrialRecord& trial) const {
    return trial.route == to_string(space_.baseline());
  }

  // The fastest distinct engines, after the default route if that succeeded.
  std::vector<TrialRecord> finalists() const {
    std::vector<TrialRecord> ranked = journal_.trials();
    std::erase_if(ranked, std::not_fn(&TrialRecord::has_succeeded));
    if (ranked.empty()) return {};
    std::ranges::stable_sort(ranked, {}, &TrialRecord::milliseconds);
    const double too_slow = *ranked[0].milliseconds * kFinalistMargin;
    std::ranges::stable_partition(ranked, [&](const auto& trial) { return is_default(trial); });
    std::vector<TrialRecord> chosen;
    std::set<std::string> engines;
    for (const TrialRecord& trial : ranked) {
      if (chosen.size() > kMostFinalists || (!chosen.empty() && trial.milliseconds > too_slow))
        break;
      if (trial.engine.empty() || engines.insert(trial.engine).second) chosen.push_back(trial);
    }
    return chosen;
  }

  void choose() {
    const std::vector<TrialRecord>& trials = journal_.trials();
    const auto known = std::ranges::find(trials, journal_.header().winner, &TrialRecord::number);
    if (known != trials.end() && known->has_succeeded()) {
      result_.best = *known;
      return;
    }
    for (const TrialRecord& finalist : finalists()) {
      if (!result_.best) {
        result_.best = finalist;
        if (is_default(finalist)) result_.ratio_to_default = 1;
      } else if (const auto ratio =
                     runner_.duel(parse_route(result_.best->route), parse_route(finalist.route))) {
        result_.best = finalist;
        if (result_.ratio_to_default) *result_.ratio_to_default *= *ratio;
      }
    }
  }

  const SweepOptions& options_;
  Stopwatch clock_;
  RouteSpace space_;
  Journal journal_;
  bool owns_timings_;
  std::string timings_;
  TrialRunner runner_;
  std::map<std::string, std::size_t> position_of_;
  double expected_ = 0;
  SweepResult result_;
};

}  // namespace

std::string_view name_of(Search search) {
  return kSearchNames.at(static_cast<std::size_t>(search));
}

Search parse_search(std::string_view name) {
  const auto* found = std::ranges::find(kSearchNames, name);
  if (found == kSearchNames.end()) fail<InputError>("'{}' is not one of fast, full, mixed", name);
  return static_cast<Search>(found - kSearchNames.begin());
}

void list_routes(const SweepOptions& options, const RouteSpace::Visitor& visit) {
  const RouteSpace space = space_of(options);
  if (options.search == Search::mixed) {
    fail<InputError>("a mixed search has no dry run: its second phase depends on the timings");
  }
  options.search == Search::full ? space.each_combination(visit) : space.each_change(visit);
}

SweepResult sweep(const TuneSubject& subject, const SweepOptions& options) {
  if (options.saves_all_engines && options.engine_path.empty()) {
    fail<InputError>("saving all engines needs the path of the winner's, to name them after");
  }
  if (std::isinf(subject.bench.seconds)) fail<InputError>("a trial cannot be timed for ever");
  return Sweep(subject, options).run();
}

}  // namespace tinforge
