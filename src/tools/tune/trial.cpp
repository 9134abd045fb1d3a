#include "tools/tune/trial.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <filesystem>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "engine/cache_key.hpp"
#include "engine/engine_file.hpp"
#include "engine/open.hpp"
#include "engine/options.hpp"
#include "engine/tuned_knobs.hpp"
#include "formats/safetensors.hpp"
#include "frontend/external_ops.hpp"
#include "jit/context_core.hpp"
#include "tools/tune/child.hpp"

namespace tinforge {
namespace {

// A trial whose best run in a first look is this much slower than the leader is timed no further.
constexpr double kHopelessRatio = 1.5;
// Between equal engines, chance gives a challenger this many wins once in 170 duels.
constexpr int kDuelRounds = 11;
constexpr int kWinsNeeded = 10;
constexpr double kLeastTrialGain = 0.01;

void add_layers(const Plan& plan, std::string& text) {
  text += to_string(plan.graph);
  for (const Step& step : plan.steps) {
    text += to_string(step.config) + "\n";
    for (const auto& subplan : step.subplans) add_layers(*subplan, text);
  }
}

std::string digest_of_engine(const Contender& contender, std::optional<int> profile) {
  std::string text;
  add_layers(ContextCore(contender.engine, profile).executor_for(contender.cases[0].inputs).plan(),
             text);
  for (int index = 0; index < contender.engine->profile_count(); ++index) {
    if (const auto& plan = contender.engine->plan_of_profile(index)) add_layers(*plan, text);
  }
  return digest(text);
}

std::string digest_of_model(const OnnxModel& model) {
  std::string parts = digest(model.structure);
  for (const OnnxModel::Weight& weight : model.weights) parts += digest(bytes_of(weight.bytes));
  return digest(parts);
}

// Of a file, or of the files in a folder of samples.
std::string digest_of_data(const std::string& path) {
  if (!std::filesystem::is_directory(path)) return digest(bytes_of(map_file(path)));
  std::map<std::string, std::string> digests;
  for (const auto& entry : std::filesystem::directory_iterator(path)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with('.') && !entry.is_directory())
      digests[name] = digest_of_data(entry.path());
  }
  return digest(fmt::format("{}", digests));
}

// The options that decide which layers are in low precision, and by what scales.
std::string digest_of_precision(const EngineOptions& options) {
  const Guard& guard = options.guard;
  const Calibration& calibration = options.calibration;
  std::string text = fmt::format("{} {} {} {}", guard.enabled.value(), guard.max_error.value_or(-1),
                                 calibration.method ? static_cast<int>(*calibration.method) : -1,
                                 calibration.percentile.value());
  std::error_code missing;
  if (std::filesystem::exists(calibration.cache, missing))
    text += digest_of_data(calibration.cache);
  return digest(text);
}

BenchOptions shortened(BenchOptions options) {
  options.warm_up_runs = 1;
  options.warm_up_seconds /= 10;
  options.iterations = std::min(options.iterations, 3);
  options.seconds /= 10;
  return options;
}

// How far rounding alone may move an output when layers are computed in another order.
double rounding_limit(const EngineOptions& options) {
  if (options.precision == Precision::bf16 || options.quantization != Quantization::none)
    return 1e-1;
  return options.precision == Precision::fp16 || options.tf32 ? 3e-2 : 1e-3;
}

// The default route's build has said what there is to say.
void mute_log() {
  set_log_handler([](LogLevel, std::string_view) {});
}

}  // namespace

TrialRunner::TrialRunner(const TuneSubject& subject, const std::string& timing_cache,
                         double limit_seconds)
    : subject_(subject),
      tactics_(subject.engine.tactics),
      limit_seconds_(limit_seconds),
      rule_(subject.accuracy.value_or(
          AccuracyRule{LossKind::relative, rounding_limit(subject.engine)})) {
  tactics_.load_timing_cache = tactics_.save_timing_cache = timing_cache;
  tactics_.ignores_tuned_knobs = true;
}

Contender TrialRunner::open(const Route& route) const {
  Knobs knobs = knobs_of(route);
  knobs.insert(subject_.engine.knobs.begin(), subject_.engine.knobs.end());
  TacticOptions tactics = tactics_;
  if (!std::filesystem::exists(tactics.load_timing_cache)) {
    tactics.load_timing_cache = subject_.engine.tactics.load_timing_cache;
  }
  return subject_.open(knobs, tactics);
}

std::map<std::string, std::string> TrialRunner::conditions() const {
  const auto find = [&] {
    const EngineOptions& options = subject_.engine;
    const auto backend = open_backend(device_of(options), options.threads);
    CacheKey settings = cache_key_of(overridden({}, options), *backend);
    // Other conditions cover these.
    for (const char* name : {"device", "tinforge", "graph_version", "guard", "max_error"})
      settings.erase(name);
    if (options.workspace_limit) settings["workspace"] = std::to_string(*options.workspace_limit);
    settings["plugins"] = digest_of(load_plugins(options.plugins).get());
    std::string weights;
    for (const std::string& path : options.weights) {
      for (const std::string& shard : safetensors_files(path)) weights += digest_of_data(shard);
    }
    std::string data;
    for (const std::string& path : subject_.data_files) data += digest_of_data(path);
    return serialize_choices(
        {{"model", digest(digest_of_model(load_onnx(subject_.model)) + weights)},
         {"calibration or guard", digest_of_precision(options)},
         {"device", backend->info().fingerprint},
         {"build configuration", entry_id(settings).key},
         {"test data", digest(data)}});
  };
  return parse_choices(run_in_child(find, HUGE_VAL));
}

void TrialRunner::prepare(const Route& baseline) {
  const auto find_outputs = [&] {
    const Contender contender = open(baseline);
    if (subject_.accuracy) return serialize_safetensors({});
    ContextCore context(contender.engine, subject_.bench.profile);
    TensorMap outputs = context.run(contender.cases[0].inputs);
    const TensorMap again = context.run(contender.cases[0].inputs);
    // Rounding may flip an index or a comparison, and random outputs have no right value.
    std::erase_if(outputs, [&](const auto& entry) {
      return !is_float(entry.second.type()) ||
             bytes_of(entry.second) != bytes_of(again.at(entry.first));
    });
    return serialize_safetensors(outputs);
  };
  try {
    const std::string reply = run_in_child(find_outputs, limit_seconds_);
    default_outputs_ = parse_safetensors(copy_of(byte_tensor(reply, {}))).tensors;
  } catch (const ChildDied& error) {
    log(LogLevel::warning, "the default route gave no outputs to compare others with: {}",
        error.what());
  }
}

void TrialRunner::check_accuracy(const Contender& contender, TrialRecord& record) const {
  ContextCore context(contender.engine, subject_.bench.profile);
  std::vector<TestCase> cases = contender.cases;
  if (!subject_.accuracy) {
    cases.resize(1);
    cases[0].references = default_outputs_;
  }
  for (const TestCase& test : cases) {
    keep_worst(record.losses, losses_of(context.run(test.inputs), test.references, rule_));
  }
  for (const auto& [name, loss] : record.losses) {
    if (rule_.passes(loss)) continue;
    record.error = fmt::format("the accuracy loss of '{}' is {:g}, and the threshold {:g}", name,
                               loss, rule_.threshold);
  }
}

double TrialRunner::time(const Contender& contender,
                         const std::vector<TrialRecord>& earlier) const {
  double leader = HUGE_VAL;
  for (const TrialRecord& other : earlier) {
    if (other.has_succeeded()) leader = std::min(leader, *other.milliseconds);
  }
  const TensorMap& inputs = contender.cases[0].inputs;
  const BenchResult look = bench(contender.engine, inputs, shortened(subject_.bench));
  const bool is_hopeless = 1e3 * look.sorted(&Query::compute)[0] > kHopelessRatio * leader;
  return (is_hopeless ? look : bench(contender.engine, inputs, subject_.bench))
      .compute_milliseconds();
}

TrialRecord TrialRunner::run(const Route& route, int number,
                             const std::vector<TrialRecord>& earlier,
                             const std::string& engine_path) const {
  TrialRecord record{number, to_string(route)};
  const auto try_route = [&] {
    mute_log();
    const Contender contender = open(route);
    record.engine = digest_of_engine(contender, subject_.bench.profile);
    if (!engine_path.empty())
      Engine(contender.engine).save(engine_path, {.strips_weights = subject_.strips_weights});
    const auto twin = std::ranges::find(earlier, record.engine, &TrialRecord::engine);
    if (twin != earlier.end()) {
      return to_line({number, record.route, twin->error, twin->milliseconds, twin->losses,
                      twin->engine, twin->number});
    }
    check_accuracy(contender, record);
    record.milliseconds = time(contender, earlier);
    return to_line(record);
  };
  try {
    return parse_trial(run_in_child(try_route, limit_seconds_));
  } catch (const Error& error) {
    record.error = error.what();
    return record;
  }
}

std::optional<double> TrialRunner::duel(const Route& holder, const Route& challenger) const {
  const auto take_turns = [&] {
    mute_log();
    const std::array sides{open(holder), open(challenger)};
    std::vector<double> ratios;
    for (int round = 0; round < kDuelRounds; ++round) {
      std::array<double, 2> times{};
      for (const int side : {round % 2, 1 - round % 2}) {
        times[side] =
            bench(sides[side].engine, sides[side].cases[0].inputs, shortened(subject_.bench))
                .compute_milliseconds();
      }
      ratios.push_back(times[1] / times[0]);
    }
    std::ranges::sort(ratios);
    const double median = ratios[kDuelRounds / 2];
    const bool wins = ratios[kWinsNeeded - 1] < 1 && median < 1 - kLeastTrialGain;
    return wins ? std::string(bytes_of(std::bit_cast<std::uint64_t>(median))) : "";
  };
  try {
    const std::string reply = run_in_child(take_turns, 3 * limit_seconds_);
    if (!reply.empty()) return record_at<double>(reply);
  } catch (const Error& error) {
    log(LogLevel::warning, "'{}' could not be timed again, so it does not win: {}",
        to_string(challenger), error.what());
  }
  return std::nullopt;
}

bool TrialRunner::promote(const Route& route, const std::string& engine_path,
                          bool stores_knobs) const {
  const auto save = [&] {
    mute_log();
    const Contender winner = open(route);
    TrialRecord record;
    check_accuracy(winner, record);
    if (!record.error.empty()) throw Error(record.error);
    if (!engine_path.empty()) {
      Engine(winner.engine).save(engine_path, {.strips_weights = subject_.strips_weights});
      if (std::filesystem::is_regular_file(engine_path)) {
        read_engine_file(map_file(engine_path), engine_path);
      }
    }
    return std::string(stores_knobs && store_tuned_knobs(*winner.engine) ? "stored" : "");
  };
  try {
    return !run_in_child(save, limit_seconds_).empty();
  } catch (const Error& error) {
    fail("the winner '{}' could not be kept: {}", to_string(route), error.what());
  }
}

}  // namespace tinforge
