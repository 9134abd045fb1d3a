#include "compiler/tuner.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "backends/external.hpp"
#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "base/parallel.hpp"
#include "compiler/knobs.hpp"
#include "compiler/shortlists.hpp"
#include "compiler/trial.hpp"
#include "ir/printer.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kMostFinalists = 4;
constexpr double kFinalistMargin = 1.25;
constexpr int kHighestLevel = 5;
constexpr double kMostFinalSeconds = 0.02;
// Up to this level, one plan for a GPU compiles about so many kernels at most.
constexpr int kHighestBoundedLevel = 3;
constexpr std::size_t kMostCompiles = 300;
// Progress is reported between batches of this many compiles for each core.
constexpr std::size_t kJobsPerCore = 16;

// Reads through to the build's tuning cache, which only the winners' entries should reach.
class Draft final : public TuningCache {
 public:
  explicit Draft(TuningCache& behind) : behind_(behind) {}
  std::optional<std::string> find(const std::string& key) override {
    const auto own = entries_.find(key);
    return own ? own : behind_.find(key);
  }
  void put(const std::string& key, const std::string& value) override { entries_.put(key, value); }
  void commit() {
    for (const auto& [key, value] : entries_.entries()) behind_.put(key, value);
  }

 private:
  TuningCache& behind_;
  LayeredTuningCache entries_;
};

struct Candidate {
  TacticConfig config;
  std::unique_ptr<Tactic> tactic;
  std::unique_ptr<Draft> draft;
  std::string refusal;
};

struct Autotuning {
  Problem* problem;
  /// Unless it is empty, the tactic should have one of these.
  std::set<std::string> packings;
  std::string key;
  std::vector<Candidate> candidates;
  bool is_timed = false;
};

struct Runner {
  Candidate* candidate;
  Trial::Entry entry;
  std::vector<double> samples;
  Trial::Outputs outputs;

  double seconds() const { return samples[(samples.size() - 1) / 2]; }
  void take_sample(Trial& trial) {
    const double time = trial.sample(entry);
    samples.insert(std::ranges::upper_bound(samples, time), time);
  }
};

// Whether a program reads the same bytes, as with embeddings that are tied to the last matmul.
bool is_table(const LayerGraph& graph, const Tensor& weights) {
  return std::ranges::any_of(graph.layers, [&](const Layer& layer) {
    return !layer.anchor && std::ranges::any_of(layer.inputs, [&](const Operand& input) {
      return input.is_constant && bytes_of(graph.buffers[input.buffer].value) == bytes_of(weights);
    });
  });
}

class Tuner {
 public:
  Tuner(Backend& backend, const CompileOptions& options, std::size_t weight_bytes,
        TuningCache& tuning_cache)
      : backend_(backend),
        options_(options),
        weight_bytes_(weight_bytes),
        tuning_cache_(tuning_cache) {}

  void run(std::vector<Problem>& problems) {
    std::vector<Autotuning> autotunings(problems.size());
    in_parallel("listing tactics", autotunings.size(),
                [&](std::size_t i) { autotunings[i] = start_autotuning(problems[i]); });
    std::erase_if(autotunings, [](const Autotuning& autotuning) {
      return autotuning.problem->tactic != nullptr;
    });

    if (!backend_.info().uses_host_memory && options_.optimization_level <= kHighestBoundedLevel)
      trim(autotunings);

    std::vector<std::pair<Autotuning*, Candidate*>> jobs;
    for (Autotuning& autotuning : autotunings) {
      for (Candidate& candidate : autotuning.candidates) {
        jobs.emplace_back(&autotuning, &candidate);
        if (!autotuning.is_timed) break;
      }
    }
    in_parallel("compiling kernels", jobs.size(),
                [&](std::size_t i) { make(*jobs[i].first->problem, *jobs[i].second); });

    for (std::size_t i = 0; i < autotunings.size(); ++i) {
      report("timing tactics", i, autotunings.size());
      decide(autotunings[i]);
    }
  }

 private:
  TacticContext context(const Problem& problem, TuningCache& tuning_cache) const {
    return {problem.typical, options_.allows_tf32, options_.optimization_level, tuning_cache,
            options_.controls.runs_once};
  }

  void report(std::string_view stage, std::size_t done, std::size_t total) const {
    if (options_.progress)
      options_.progress(stage, static_cast<int>(done), static_cast<int>(total));
  }

  void in_parallel(std::string_view stage, std::size_t count,
                   const std::function<void(std::size_t)>& job) const {
    const std::size_t batch = kJobsPerCore * available_cores();
    for (std::size_t first = 0; first < count; first += batch) {
      report(stage, first, count);
      parallel_jobs(static_cast<std::int64_t>(std::min(batch, count - first)),
                    [&](std::int64_t i) { job(first + i); });
    }
  }

  static void trim(std::vector<Autotuning>& autotunings) {
    std::vector<Shortlist> lists;
    for (const Autotuning& autotuning : autotunings) {
      const Problem& problem = *autotuning.problem;
      Shortlist& list = lists.emplace_back();
      if (!autotuning.is_timed) continue;
      list.seconds = problem.layers * rough_seconds(*problem.layer, problem.typical);
      for (const Candidate& candidate : autotuning.candidates)
        list.configs.push_back(candidate.config);
    }
    trim_shortlists(lists, kMostCompiles);
    for (std::size_t i = 0; i < lists.size(); ++i) {
      if (!autotunings[i].is_timed) continue;
      std::erase_if(autotunings[i].candidates, [&](const Candidate& candidate) {
        return std::ranges::count(lists[i].configs, candidate.config) == 0;
      });
    }
  }

  std::vector<TacticConfig> list_tactics(const Problem& problem, int level) const {
    Draft listing(tuning_cache_);
    return candidates_for(backend_, *problem.layer,
                          {problem.typical, options_.allows_tf32, level, listing});
  }

  // Knobs are part of the key only where they matter, so that builds with others share the rest.
  std::string key_of(const Problem& problem, const std::set<std::string>& packings) const {
    std::string text =
        fmt::format("tactic {} {} {} {} {}\n{}", TINFORGE_VERSION, backend_.info().fingerprint,
                    options_.allows_tf32, options_.optimization_level, problem.typical,
                    to_string(*problem.layer));
    if (restricts_tactics(options_.knobs)) {
      const std::vector<TacticConfig> all = list_tactics(problem, options_.optimization_level);
      if (const auto allowed = allowed_tactics(options_.knobs, all); allowed != all) {
        for (const TacticConfig& config : allowed) text += "\n" + to_string(config);
      }
    }
    const int samples = timing_samples(options_.knobs);
    if (samples != timing_samples({})) text += fmt::format("\n{} samples", samples);
    if (has_one_packing(*problem.layer)) text += "\none packing";
    if (!packings.empty()) text += fmt::format("\npacked as {}", packings);
    return digest(text);
  }

  bool has_one_packing(const Layer& layer) const {
    return layer.has_weights() && most_packings(options_.knobs) == 1 &&
           !backend_.info().uses_host_memory;
  }

  // The fast tactics of a GPU that read weights as they are.
  static bool reads_unpacked(const TacticConfig& config) {
    return is_in_library(config) || config.get("unpacked") != 0;
  }

  // Like layers of a later profile are one problem, so all their weights must be packed alike.
  static void drop_trailing_unpacked(std::vector<Candidate>& candidates) {
    const auto is_foreign = [](const Candidate& one) { return reads_unpacked(one.config); };
    if (!is_foreign(candidates.at(0))) std::erase_if(candidates, is_foreign);
  }

  std::set<std::string> required_packings(const Problem& problem) const {
    const Layer& layer = *problem.layer;
    const int most = most_packings(options_.knobs);
    if (options_.store == nullptr || !layer.has_weights() || most == 0) return {};
    const Tensor& weights = problem.graph->buffers[layer.inputs[operand::kWeights].buffer].value;
    if (has_one_packing(layer) && is_table(*problem.graph, weights) &&
        std::ranges::any_of(list_tactics(problem, options_.optimization_level), reads_unpacked)) {
      return {""};
    }
    std::set<std::string> packings = options_.store->packings_of(weights);
    if (std::ssize(packings) < most) packings.clear();
    return packings;
  }

  // The usual candidates first, then all. If none has a required packing, the usual ones stay.
  void keep_required_packings(Autotuning& autotuning) const {
    const Problem& problem = *autotuning.problem;
    for (const int level : {options_.optimization_level, kHighestLevel}) {
      std::vector<Candidate> kept;
      for (TacticConfig& config : allowed_tactics(options_.knobs, list_tactics(problem, level)))
        kept.push_back({std::move(config)});
      parallel_jobs(std::ssize(kept), [&](std::int64_t i) { make(problem, kept[i]); });
      std::erase_if(kept, [&](const Candidate& one) {
        return !one.tactic || !autotuning.packings.contains(one.tactic->packing());
      });
      if (kept.empty()) continue;
      autotuning.candidates = std::move(kept);
      return;
    }
  }

  TacticConfig replayed_config(const Problem& problem) const {
    for (const int level : {options_.optimization_level, kHighestLevel}) {
      const std::vector<TacticConfig> configs = list_tactics(problem, level);
      const auto found = std::ranges::find(configs, *problem.replayed, &TacticConfig::id);
      if (found != configs.end()) return *found;
    }
    fail<InputError>("the replay gives {} the tactic {}, which {} does not have for it",
                     describe_sources(problem.layer->sources),
                     static_cast<std::int64_t>(*problem.replayed), backend_.info().name);
  }

  Autotuning start_autotuning(Problem& problem) const {
    const Layer& layer = *problem.layer;
    Autotuning autotuning{&problem, required_packings(problem)};
    autotuning.key = key_of(problem, autotuning.packings);
    if (problem.replayed) {
      autotuning.candidates.push_back({replayed_config(problem)});
      return autotuning;
    }
    if (const auto config = parse_tactic_config(tuning_cache_.find(autotuning.key).value_or(""))) {
      Candidate remembered{*config};
      if (make(problem, remembered)) {
        accept(problem, remembered);
        return autotuning;
      }
    }
    for (TacticConfig& config :
         allowed_tactics(options_.knobs, list_tactics(problem, options_.optimization_level))) {
      autotuning.candidates.push_back({std::move(config)});
    }
    if (!autotuning.packings.empty()) {
      keep_required_packings(autotuning);
    } else if (has_one_packing(layer)) {
      drop_trailing_unpacked(autotuning.candidates);
    }
    autotuning.is_timed = options_.optimization_level > 0 && autotuning.candidates.size() > 1 &&
                          problem.has_valid_sizes && can_try(layer) &&
                          has_work(layer, problem.typical);
    if (autotuning.is_timed && options_.controls.forbids_timing) {
      fail<InputError>("the timing cache has no entry for {}", describe_sources(layer.sources));
    }
    autotuning.is_timed &= backend_.info().is_present;
    return autotuning;
  }

  std::unique_ptr<Tactic> within_limit(const Problem& problem,
                                       std::unique_ptr<Tactic> tactic) const {
    const auto& limit = options_.workspace_limit;
    if (!limit || !problem.has_valid_sizes || !has_work(*problem.layer, problem.typical))
      return tactic;
    const std::size_t bytes = tactic->prepare(problem.typical)->scratch_bytes();
    if (bytes <= *limit) return tactic;
    fail<UnsupportedError>("it needs {} bytes of workspace, and the limit is {}", bytes, *limit);
  }

  bool make(const Problem& problem, Candidate& candidate) const {
    if (candidate.draft) return candidate.tactic != nullptr;
    candidate.draft = std::make_unique<Draft>(tuning_cache_);
    try {
      candidate.tactic =
          within_limit(problem, make_tactic_for(backend_, *problem.layer, candidate.config,
                                                context(problem, *candidate.draft)));
    } catch (const UnsupportedError& error) {
      candidate.refusal = error.what();
      log(LogLevel::debug, "skipping {}: {}", to_string(candidate.config), error.what());
    }
    return candidate.tactic != nullptr;
  }

  static void accept(Problem& problem, Candidate& candidate) {
    candidate.draft->commit();
    problem.config = candidate.config;
    problem.tactic = std::move(candidate.tactic);
  }

  void decide(Autotuning& autotuning) {
    Problem& problem = *autotuning.problem;
    Candidate* winner = autotuning.is_timed ? race(autotuning) : nullptr;
    problem.was_timed = winner != nullptr;
    for (Candidate& candidate : autotuning.candidates) {
      if (winner == nullptr && make(problem, candidate)) winner = &candidate;
    }
    if (winner == nullptr) {
      fail<UnsupportedError>("{} cannot run on {}: {}", describe_sources(problem.layer->sources),
                             backend_.info().name, autotuning.candidates.at(0).refusal);
    }
    tuning_cache_.put(autotuning.key, to_string(winner->config));
    accept(problem, *winner);
    autotuning.candidates.clear();
  }

  Candidate* race(Autotuning& autotuning) {
    const Problem& problem = *autotuning.problem;
    if (!bed_) bed_.emplace(make_testbed(backend_, weight_bytes_));
    Trial trial(*bed_, *problem.graph, *problem.layer, problem.typical);
    std::vector<Runner> runners;
    for (Candidate& candidate : autotuning.candidates) {
      if (!candidate.tactic) continue;
      try {
        runners.push_back({&candidate, trial.enter(*candidate.tactic)});
      } catch (const UnsupportedError& error) {
        log(LogLevel::debug, "skipping {}: {}", to_string(candidate.config), error.what());
        continue;
      } catch (const ExternalFailure& error) {
        // It may only dislike the made-up data.
        log(LogLevel::notice, "not timing {}: {}", to_string(candidate.config), error.what());
        continue;
      }
      Runner& runner = runners.back();
      runner.take_sample(trial);
      if (runner.seconds() < kMostFinalSeconds) runner.take_sample(trial);
    }
    if (runners.empty()) return nullptr;
    std::ranges::stable_sort(runners, {}, &Runner::seconds);
    run_final(trial, runners);
    for (const Runner& runner : runners) {
      log(LogLevel::debug, "{:9.2f} us  {} {}: {}", runner.seconds() * 1e6,
          summary_of(*problem.layer),
          to_string(evaluate(problem.layer->outputs[0].shape, problem.typical)),
          to_string(runner.candidate->config));
    }
    const std::string place = describe_sources(problem.layer->sources);
    const auto winner = std::ranges::find_if(
        runners, [&](Runner& runner) { return is_confirmed(trial, runner, runners); });
    if (winner == runners.end()) {
      log(LogLevel::warning, "no two tactics agree on {}, so the first is used", place);
      return nullptr;
    }
    for (const Runner& runner : std::span(runners.begin(), winner)) {
      log(LogLevel::warning, "tactic '{}' disagrees with the others on {}, and is not used",
          to_string(runner.candidate->config), place);
    }
    return winner->candidate;
  }

  void run_final(Trial& trial, std::vector<Runner>& runners) const {
    const int rounds = timing_samples(options_.knobs);
    const double best = runners[0].seconds();
    std::size_t count = 1;
    while (count < std::min(runners.size(), kMostFinalists) &&
           runners[count].seconds() < best * kFinalistMargin) {
      ++count;
    }
    const std::span finalists(runners.data(), count);
    for (int round = 0; count > 1 && round < rounds && round * best < kMostFinalSeconds; ++round) {
      for (Runner& runner : finalists) runner.take_sample(trial);
    }
    std::ranges::stable_sort(finalists, {}, &Runner::seconds);
  }

  // Only another family counts, if there is one: a family's members share their faults.
  bool is_confirmed(Trial& trial, Runner& runner, std::vector<Runner>& runners) const {
    const auto is_kin = [&](const Runner& other) {
      return other.candidate->config.family == runner.candidate->config.family;
    };
    const bool are_all_kin = std::ranges::all_of(runners, is_kin);
    for (Runner& other : runners) {
      if (&other == &runner || (!are_all_kin && is_kin(other))) continue;
      for (Runner* one : {&runner, &other}) {
        if (one->outputs.empty()) one->outputs = trial.outputs_of(one->entry);
      }
      if (trial.agree(runner.outputs, other.outputs, options_.allows_tf32)) return true;
    }
    return runners.size() == 1;
  }

  Backend& backend_;
  const CompileOptions& options_;
  std::size_t weight_bytes_;
  TuningCache& tuning_cache_;
  std::optional<Testbed> bed_;
};

}  // namespace

void choose_tactics(std::vector<Problem>& problems, Backend& backend, const CompileOptions& options,
                    std::size_t weight_bytes, TuningCache& tuning_cache) {
  Tuner(backend, options, weight_bytes, tuning_cache).run(problems);
}

}  // namespace tinforge
