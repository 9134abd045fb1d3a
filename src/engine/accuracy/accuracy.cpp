#include "engine/accuracy/accuracy.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "engine/accuracy/calibrate.hpp"
#include "engine/accuracy/judge.hpp"
#include "engine/accuracy/requests.hpp"
#include "engine/external_ops.hpp"
#include "engine/stored_settings.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kMostCalibrationSamplesGuarded = 16;
constexpr int kGeneratedSamples = 4;
constexpr double kLargeErrorIn16Bits = 0.05;
constexpr double kLargeErrorIn8Bits = 0.25;

// A percentile alone asks for its method.
std::optional<CalibrationMethod> method_of(const Calibration& calibration) {
  const bool has_percentile = calibration.percentile != Calibration().percentile;
  return !calibration.method && has_percentile ? CalibrationMethod::percentile : calibration.method;
}

void check_options(const EngineOptions& options, const BuildSettings& settings) {
  const Guard& guard = options.guard;
  const Calibration& calibration = options.calibration;
  if (guard.max_error && !(*guard.max_error >= 0 && std::isfinite(*guard.max_error))) {
    fail<InputError>("the largest error must be a number from 0 up, not {}", *guard.max_error);
  }
  if (!guard.enabled && (guard.max_error || guard.samples || guard.metric)) {
    fail<InputError>("the guard is off, but was given a largest error, inputs or a metric");
  }
  if (!(calibration.percentile > 50 && calibration.percentile <= 100)) {
    fail<InputError>("the percentile must be above 50 and at most 100, not {}",
                     calibration.percentile);
  }
  if (!is_reduced(settings) && (guard.max_error || guard.samples || guard.metric)) {
    log(LogLevel::notice, "no reduced precision is permitted, so the guard has nothing to check");
  }
  if (settings.quantization == Quantization::none &&
      (calibration.samples || method_of(calibration) || !calibration.cache.empty())) {
    log(LogLevel::notice, "neither int8 nor fp8 is permitted, so nothing is calibrated");
  }
  if (calibration.percentile != Calibration().percentile &&
      method_of(calibration) != CalibrationMethod::percentile) {
    log(LogLevel::notice, "the percentile has no effect on this calibration method");
  }
  check_requests(settings);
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
    explain(name_of(settings.precision), can.optimizes,
            can.gains_from_half ? "" : ", which is faster only on processors that multiply in it");
  }
  if (settings.quantization != Quantization::none) {
    explain(name_of(settings.quantization), can.multiplies_bytes,
            settings.quantization == Quantization::int8 || can.multiplies_float8
                ? ""
                : " but computes in wider floats, which is no faster");
  }
}

CalibrationTable read_table(const std::string& path) {
  std::error_code missing;
  if (path.empty() || !std::filesystem::exists(path, missing)) return {};
  const auto file = MappedFile::open(path);
  return while_reading(fmt::format("cannot read the calibration cache '{}'", path),
                       [&] { return parse_calibration_cache(file->bytes()); });
}

}  // namespace

Accuracy::Accuracy(const Source& source, const EngineOptions& options,
                   std::shared_ptr<Backend> device, std::shared_ptr<Cache> cache,
                   BuildSettings& settings)
    : options_(options),
      bench_{source, std::move(device), nullptr, std::move(cache), options.progress} {
  check_options(options, settings);
  if (!is_reduced(settings)) return;
  explain_device(settings, *bench_.device);
  const Calibration& calibration = options.calibration;
  const bool quantizes = settings.quantization != Quantization::none;
  if (quantizes && calibration.samples) {
    calibration_samples_ =
        Samples::collect(calibration.samples, signature_of(source).inputs, "the calibration data");
  }
  if (options.guard.samples) {
    guard_samples_ =
        Samples::collect(options.guard.samples, signature_of(source).inputs, "the guard's data");
  }
  if (quantizes &&
      (settings.findings.ranges.empty() || calibration.samples || !calibration.cache.empty())) {
    settings.findings = {find_ranges(settings)};
    conditions_["calibration"] = digest(to_text(describe_findings(settings.findings)));
  }
  const std::optional<Samples>& samples = guard_samples_ ? guard_samples_ : calibration_samples_;
  conditions_["guard"] = !options.guard.enabled ? "off" : samples ? samples->digest() : "generated";
  conditions_["max_error"] =
      options.guard.max_error ? fmt::to_string(*options.guard.max_error) : "none";
}

const Workbench& Accuracy::bench() {
  const bool is_cpu = bench_.device->info().name == "cpu";
  if (!bench_.host) bench_.host = is_cpu ? bench_.device : open_backend("cpu", options_.threads);
  return bench_;
}

ActivationRanges Accuracy::find_ranges(const BuildSettings& settings) {
  const ModelNames names(bench_.source);
  if (names.is_quantized()) {
    log(LogLevel::notice, "the model is quantised already, so its own scales are used");
    return {};
  }
  const std::string& path = options_.calibration.cache;
  if (const CalibrationTable table = read_table(path); !table.entries.empty()) {
    if (calibration_samples_ || method_of(options_.calibration)) {
      log(LogLevel::notice, "the ranges come from '{}'; remove it to calibrate again", path);
    }
    return names.ranges_from(table, path);
  }
  if (!calibration_samples_) {
    log(LogLevel::warning,
        "there is no calibration data, so inputs were made up: this engine is good only for "
        "timing{}",
        path.empty() ? "" : ", and the calibration cache is not written");
  }
  const std::string text = calibrate_text(settings, names);
  if (!path.empty() && calibration_samples_) {
    AtomicFile file(path);
    file.write(text);
    file.commit();
  }
  return names.ranges_from(parse_calibration_cache(text), path);
}

std::string Accuracy::calibrate_text(const BuildSettings& settings, const ModelNames& names) {
  const Calibration& calibration = options_.calibration;
  const CalibrationMethod method = method_of(calibration).value_or(CalibrationMethod::min_max);
  Cache& cache = *bench_.cache;
  const std::string key = digest(
      fmt::format("calibration {} {} {} {} {} {}", digest(bench_.source.model.structure),
                  digest_of(bench_.source.plugins.get()), digest_of_weights(bench_.source, cache),
                  static_cast<int>(method), calibration.percentile,
                  calibration_samples_ ? calibration_samples_->digest()
                                       : conditions_of(settings, *bench_.device, "").at("shapes")));
  if (std::optional<std::string> known = cache.find(key)) return *std::move(known);
  if (cache.mode() == CacheMode::never_build) {
    fail("the calibration is not in the cache, and the cache mode is never_build");
  }
  const Samples samples =
      calibration_samples_ ? *calibration_samples_ : bench().generate(settings, kGeneratedSamples);
  std::string text = serialize_calibration_cache(
      calibrate(bench(), names, samples, method, calibration.percentile));
  cache.put(key, text);
  return text;
}

Samples Accuracy::guard_samples(const BuildSettings& settings) {
  if (guard_samples_) return *guard_samples_;
  if (!calibration_samples_)
    return bench().generate(settings, options_.guard.max_error ? kGeneratedSamples : 1);
  Samples some;
  const std::size_t all = calibration_samples_->size();
  const std::size_t count = std::min(all, kMostCalibrationSamplesGuarded);
  for (std::size_t i = 0; i < count; ++i) some.add(calibration_samples_->at(i * all / count));
  return some;
}

std::shared_ptr<EngineCore> Accuracy::build(const BuildSettings& settings,
                                            const Build& build_with) {
  const Guard& guard = options_.guard;
  if (!guard.enabled || !is_reduced(settings) || !bench_.device->capabilities().optimizes) {
    return build_with(settings);
  }
  std::shared_ptr<EngineCore> engine;
  try {
    engine = build_guarded(bench(), guard, guard_samples(settings), settings, build_with);
  } catch (const InputError& error) {
    if (guard_samples_ || calibration_samples_ || guard.max_error) throw;
    engine = build_with(settings);
    log(LogLevel::warning, "the guard could not run the model on made-up inputs ({}); give it some",
        error.what());
    return engine;
  }
  const Findings& findings = engine->settings().findings;
  log(LogLevel::notice, "the error against float32 is {:.2g} on {} inputs{}",
      worst_of(findings.errors),
      guard_samples_         ? "the guard's"
      : calibration_samples_ ? "the calibration"
                             : "made-up",
      findings.widenings.empty()
          ? ""
          : fmt::format(", with {} layers widened", findings.widenings.size()));
  return engine;
}

void review_accuracy(const EngineCore& engine, const Guard& guard) {
  verify_requests(engine);
  const BuildSettings& settings = engine.settings();
  const double large =
      settings.quantization == Quantization::none ? kLargeErrorIn16Bits : kLargeErrorIn8Bits;
  for (const auto& [name, error] : settings.findings.errors) {
    if (std::isinf(error)) {
      log(LogLevel::warning,
          "'{}' has NaNs or infinities that it has not in float32, and no layer that may be "
          "widened repairs them",
          name);
    } else if (error > large && !guard.max_error && !guard.metric) {
      log(LogLevel::warning,
          "the error of '{}' against float32 is large, {:.2g}; a largest error (--max-error) would "
          "bound it",
          name, error);
    }
  }
}

bool is_reduced(const BuildSettings& settings) {
  return settings.precision != Precision::fp32 || settings.quantization != Quantization::none;
}

void mention_kept_ranges(const EngineOptions& options, const BuildSettings& settings) {
  const Calibration& calibration = options.calibration;
  if (settings.findings.ranges.empty() || calibration.samples || !calibration.cache.empty()) return;
  if (!options.weights.empty()) {
    log(LogLevel::notice,
        "the refitted engine keeps the calibration ranges that it was built with");
  } else if (method_of(calibration)) {
    log(LogLevel::notice, "the engine keeps its ranges: a calibration method needs data beside it");
  }
}

bool asks_for_new_findings(const EngineOptions& options) {
  return options.guard.max_error || options.guard.samples || options.guard.metric ||
         options.calibration.samples || !options.calibration.cache.empty();
}

}  // namespace tinforge
