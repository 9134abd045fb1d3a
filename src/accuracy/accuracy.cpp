#include "accuracy/accuracy.hpp"

#include <algorithm>
#include <cmath>

#include "accuracy/probe.hpp"
#include "accuracy/requests.hpp"
#include "backends/gpu.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "collectives/launch.hpp"
#include "jit/made_up.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kMostCalibrationSamplesGuarded = 16;
constexpr int kSamplesForMaxError = 4;
// Calibration methods differ by less, as do samples of one kind of data.
constexpr double kErrorRatioOfStaleCache = 4;

void mention_idle_options(const EngineOptions& options, const BuildSettings& settings) {
  const Guard& guard = options.guard;
  const Calibration& calibration = options.calibration;
  if (!is_reduced(settings) && (guard.max_error || guard.samples || guard.metric)) {
    log(LogLevel::notice, "no reduced precision is permitted, so the guard has nothing to check");
  }
  if (settings.quantization == Quantization::none &&
      (calibration.samples || method_of(calibration) || !calibration.cache.empty())) {
    log(LogLevel::notice, "neither int8 nor fp8 is permitted, so nothing is calibrated");
  }
  if (calibration.percentile.is_set() && method_of(calibration) != CalibrationMethod::percentile) {
    log(LogLevel::notice, "the percentile has no effect on this calibration method");
  }
}

void explain_device(const BuildSettings& settings, const Backend& device) {
  const Capabilities can = device.capabilities();
  const std::string& name = device.info().name;
  const auto explain = [&](std::string_view type, bool is_used, std::string_view caveat) {
    if (!is_used) {
      log(LogLevel::notice, "this device ({}) has no {} kernels, so it is not used", name, type);
    } else if (!caveat.empty()) {
      log(LogLevel::notice, "this device ({}) rounds to {}{}", name, type, caveat);
    }
  };
  if (settings.precision != Precision::fp32) {
    explain(name_of(settings.precision),
            can.optimizes && (settings.precision != Precision::bf16 || can.multiplies_bfloat16),
            can.gains_from_half ? "" : ", which is faster only on processors that multiply in it");
  }
  if (settings.weight_bits != 0)
    explain(fmt::format("{}-bit", settings.weight_bits), can.multiplies_bytes, "");
  if (settings.quantization != Quantization::none) {
    explain(name_of(settings.quantization), can.multiplies_bytes,
            settings.quantization == Quantization::int8 || can.multiplies_float8
                ? ""
                : " but computes in wider floats, which is no faster");
  }
}

// Whether the guard judges other values than the model's outputs, or replays its selections.
bool needs_probe(const Source& source) {
  Graph graph = import_source(source, {});
  std::set<std::string> outputs;
  for (const Port& output : graph.outputs) outputs.insert(output.name);
  return !std::ranges::includes(outputs, make_probe(graph, TapeMode::record)) ||
         std::ranges::count(graph.outputs, kTapeName, &Port::name) > 0;
}

// The guard must wait for the GPU, which may have no NVRTC. So if it will measure a stand-in, the
// engine takes that one's kernels along.
std::shared_ptr<EngineCore> build_unguarded(const Workbench& bench, const Findings& findings,
                                            BuildContext context) {
  auto engine = std::make_shared<EngineCore>(bench.source, bench.settings, findings, context);
  try {
    if (engine->compiled().empty() || !needs_probe(bench.source)) return engine;
    const auto probe = [](Graph& graph) { make_probe(graph, TapeMode::replay); };
    context.choices = bench.on_device(findings, bench.generate(1).shapes_of(0), probe)->choices();
  } catch (const InputError&) {
    return engine;  // The guard will say so itself.
  } catch (const NeedsInputs&) {
    return engine;
  }
  context.choices.merge(engine->choices());
  // Only an engine that is loaded keeps choices which it does not use.
  return std::make_shared<EngineCore>(bench.source, bench.settings, findings, std::move(context),
                                      engine->compiled());
}

}  // namespace

Accuracy::Accuracy(const Source& source, const BuildSettings& settings,
                   const EngineOptions& options, const BuildContext& context, const Findings& known)
    : options_(options),
      bench_{source, settings, context.backend, nullptr, context.cache, context.progress},
      known_(known) {
  check_accuracy_options(options);
  mention_idle_options(options, settings);
  check_requests(settings);
  if (!is_reduced(settings)) return;
  explain_device(settings, *bench_.device);
  const AsOneRank alone;
  if (needs_ranges() && options.calibration.samples) {
    calibration_samples_ = Samples::collect(options.calibration.samples,
                                            signature_of(source).inputs, "the calibration data");
  }
  if (options.guard.samples) {
    guard_samples_ =
        Samples::collect(options.guard.samples, signature_of(source).inputs, "the guard's data");
  }
}

bool Accuracy::needs_ranges() const {
  return bench_.settings.quantization != Quantization::none && known_.ranges.empty();
}

// Calibration and the guard run the model as one rank, with no collectives. So one rank can build
// while the others wait for the cache's lock, or have found the entry.
Findings Accuracy::calibrate() {
  Findings findings = known_;
  if (!is_reduced(bench_.settings)) return findings;
  if (needs_ranges()) {
    const AsOneRank alone;
    const auto& data = calibration_samples_ ? calibration_samples_ : guard_samples_;
    bench_.host = host_for(bench_.device, options_.threads);
    findings = range_finder_.emplace(bench_, options_.calibration, data ? &*data : nullptr)
                   .find(std::move(findings));
  }
  if (const Samples* real = real_samples()) findings.input_intervals = real->intervals();
  if (const Guard& guard = options_.guard; guard.enabled) {
    if (!findings.bound) findings.bound = {guard.max_error, false, static_cast<bool>(guard.metric)};
    findings.bound->is_on_real_inputs |= real_samples() != nullptr;
  }
  return findings;
}

std::optional<std::string> Accuracy::digest_of_samples() const {
  const std::optional<Samples>& samples = guard_samples_ ? guard_samples_ : calibration_samples_;
  return samples ? std::optional(samples->digest()) : std::nullopt;
}

const Samples* Accuracy::real_samples() const {
  if (guard_samples_) return &*guard_samples_;
  const bool are_real = calibration_samples_ && !options_.calibration.samples_are_made_up;
  return are_real ? &*calibration_samples_ : nullptr;
}

Samples Accuracy::guard_samples(const Findings& findings) const {
  if (guard_samples_) return *guard_samples_;
  // Made-up samples say nothing of a cache's ranges, which may be of another scale.
  if (!calibration_samples_ || (real_samples() == nullptr && range_finder_->has_read_cache())) {
    return bench_.generate(findings.bound->max_error ? kSamplesForMaxError : 1,
                           is_only_for_timing(bench_.settings, findings)
                               ? InputIntervals()
                               : findings.input_intervals);
  }
  Samples some;
  const std::size_t all = calibration_samples_->size();
  const std::size_t count = std::min(all, kMostCalibrationSamplesGuarded);
  for (std::size_t i = 0; i < count; ++i) some.add(calibration_samples_->at(i * all / count));
  return some;
}

// TensorRT's caches do not say which weights they are for. Widening would hide stale ranges at the
// cost of all the speed.
void Accuracy::refuse_unsuited_cache(Findings findings, const Judge& judge, double error) const {
  if (!range_finder_ || !range_finder_->has_read_cache() || real_samples() == nullptr) return;
  findings.ranges = range_finder_->from_samples();
  const double fresh_error = worst_of(judge.measure(judge.stand_in(std::move(findings))));
  if (!(error > kErrorRatioOfStaleCache * fresh_error)) return;
  fail<InputError>(
      "the calibration cache '{}' does not suit these weights and inputs: its error is {:.2g}, and "
      "that of a new calibration {:.2g}. Remove it to calibrate again",
      options_.calibration.cache, error, fresh_error);
}

Verdict Accuracy::guard(const Findings& findings, const BuildContext* context) {
  const Guard& guard = options_.guard;
  if (!guard.enabled || !is_reduced(bench_.settings) || !bench_.device->capabilities().optimizes)
    return {findings};
  if (!bench_.host) bench_.host = host_for(bench_.device, options_.threads);
  if (!bench_.device->info().is_present) {
    Verdict postponed{findings};
    postponed.findings.errors.clear();
    if (context != nullptr)
      postponed.engine = build_unguarded(bench_, postponed.findings, *context);
    return postponed;
  }
  const Gpu* gpu = gpu_of(*bench_.device);
  if (context != nullptr && gpu != nullptr && gpu->is_described())
    bench_.choices = context->choices;
  Verdict verdict;
  try {
    const AsOneRank alone;
    verdict = run_guard(
        bench_, guard, guard_samples(findings), findings, context,
        [&](const Judge& judge, double error) { refuse_unsuited_cache(findings, judge, error); });
  } catch (const InputError& error) {
    if (real_samples() != nullptr) throw;
    return {findings, nullptr,
            fmt::format("the guard could not run the model on made-up inputs ({}); give it some",
                        error.what())};
  } catch (const ModelError& error) {
    if (!has_collectives(bench_.source) || findings.bound->max_error || guard.samples ||
        guard.metric)
      throw;
    return {findings, nullptr, fmt::format("the guard cannot check this model: {}", error.what())};
  }
  const std::size_t widened = verdict.findings.widenings.size();
  log(LogLevel::notice, "the error against float32 is {:.2g} on {} inputs{}",
      worst_of(verdict.findings.errors),
      guard_samples_              ? "the guard's"
      : real_samples() != nullptr ? "the calibration"
                                  : "made-up",
      widened == 0 ? "" : fmt::format(", with {} layers widened", widened));
  return verdict;
}

void report_obstacle(const Verdict& verdict) {
  if (verdict.obstacle.empty()) return;
  if (verdict.findings.bound->max_error)
    throw InputError(verdict.obstacle + " with --guard-inputs");
  log(LogLevel::warning, "{}", verdict.obstacle);
}

void check_accuracy_options(const EngineOptions& options) {
  const Guard& guard = options.guard;
  const double percentile = options.calibration.percentile;
  if (guard.max_error && !(*guard.max_error >= 0 && std::isfinite(*guard.max_error))) {
    fail<InputError>("the largest error must be a number from 0 up, not {}", *guard.max_error);
  }
  if (!guard.enabled && (guard.max_error || guard.samples || guard.metric)) {
    fail<InputError>("the guard is off, but was given a largest error, inputs or a metric");
  }
  if (!(percentile > 50 && percentile <= 100)) {
    fail<InputError>("the percentile must be above 50 and at most 100, not {}", percentile);
  }
}

void review_accuracy(const EngineCore& engine) {
  verify_requests(engine);
  if (is_only_for_timing(engine.settings(), engine.findings())) {
    log(LogLevel::warning,
        "there was no calibration data, so inputs were made up: this engine is good only for "
        "timing");
  }
}

}  // namespace tinforge
