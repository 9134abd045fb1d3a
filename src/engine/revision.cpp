#include "engine/revision.hpp"

#include <algorithm>
#include <utility>

#include "accuracy/accuracy.hpp"
#include "accuracy/probe.hpp"
#include "accuracy/weight_digests.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "collectives/launch.hpp"
#include "engine/options.hpp"
#include "frontend/refit.hpp"

namespace tinforge {
namespace {

enum class Weights : std::uint8_t { same, perhaps_new, changed };

class Reviser {
 public:
  Reviser(const Reopening& reopening, Revision& revision)
      : reopening_(reopening),
        file_(reopening.file),
        guard_(reopening.options.guard),
        calibration_(reopening.options.calibration),
        settings_(revision.settings),
        findings_(revision.findings) {}

  bool run() {
    const bool is_from_first_release = std::exchange(findings_.origin_is_unknown, false);
    if (is_from_first_release && !findings_.errors.empty()) findings_.bound.emplace();
    const Weights weights = compare_weights();
    const bool has_other_types = policy_of(settings_) != policy_of(file_.settings);
    if (is_from_first_release) {
      if (!findings_.ranges.empty() && !has_calibration()) find_origin_of_ranges();
      if (!has_other_types) distrust_large_errors();
    }
    // Either makes another engine, for which the old widenings say nothing.
    const bool is_other_engine = revise_ranges(weights) || has_other_types;
    const bool is_changed = is_other_engine || weights != Weights::same;
    if (is_other_engine) findings_.widenings.clear();
    if (!guard_.enabled || !is_reduced(settings_)) {
      if (is_changed || has_moved() || !is_reduced(settings_)) {
        findings_.errors.clear();
        findings_.bound.reset();
      }
      return is_other_engine || asks_for_guard() || has_calibration();
    }
    if (!findings_.bound) return is_other_engine || asks_for_guard() || guard_.enabled.is_set();
    const bool starts_afresh = revise_bound(is_changed);
    if (starts_afresh) findings_.widenings.clear();
    if (weights != Weights::same && reopening_.context.cache->mode() == CacheMode::never_build) {
      fail(
          "the guard must check the new weights, which the cache mode never_build forbids. Allow "
          "building, or turn the guard off with --no-guard (guard=False)");
    }
    const bool is_checked_again = is_changed || starts_afresh || has_moved() ||
                                  (is_from_first_release && stopped_at_selections());
    if (is_checked_again) findings_.errors.clear();
    return is_checked_again;
  }

 private:
  bool quantizes() const { return settings_.quantization != Quantization::none; }
  bool has_real_data() const { return calibration_.samples && !calibration_.samples_are_made_up; }
  bool has_calibration() const { return has_real_data() || !calibration_.cache.empty(); }
  bool has_real_inputs() const { return guard_.samples || (quantizes() && has_real_data()); }
  bool asks_for_guard() const { return guard_.max_error || guard_.samples || guard_.metric; }

  Weights compare_weights() {
    std::string before = std::exchange(findings_.stripped_weights, {});
    if (reopening_.options.weights.empty() || !findings_.depend_on_weights()) return Weights::same;
    if (before.empty()) {
      if (std::ranges::any_of(weights_of(file_.source), &NamedWeight::is_missing))
        return Weights::perhaps_new;
      before = digest_of_values(file_.source);
    }
    return before == digest_of_values(reopening_.source) ? Weights::same : Weights::changed;
  }

  // Made-up inputs are seeded, so calibrating on them again shows whether the ranges are theirs.
  void find_origin_of_ranges() {
    const BuildContext& context = reopening_.context;
    const Workbench bench{reopening_.source, file_.settings,
                          context.backend,   host_for(context.backend, reopening_.options.threads),
                          context.cache,     context.progress};
    const Calibration plain;
    findings_.made_up_samples =
        RangeFinder(bench, plain, nullptr).recognize_made_up(findings_.ranges);
  }

  // Release 0.1.0 saved any error. The inputs that showed it are gone, so no repair can be checked.
  void distrust_large_errors() {
    if (!guard_.enabled || asks_for_guard() || (quantizes() && has_calibration())) return;
    const double error = worst_of(findings_.errors);
    if (error == 0 || error <= default_max_error(reopening_.source, settings_, findings_)) return;
    log(LogLevel::warning,
        "the engine was saved with an error of {:.2g} against float32, so it runs in float32. "
        "Repair it with --guard-inputs (guard_inputs), or allow that error with --max-error",
        error);
    settings_.precision = Precision::fp32;
    settings_.quantization = Quantization::none;
    settings_.layer_precisions.clear();
    findings_.widenings.clear();
  }

  // Release 0.1.0 judged nothing that follows one.
  bool stopped_at_selections() const {
    return std::ranges::any_of(findings_.errors, [](const auto& entry) {
      return entry.first.find(kBeforeSelection) != std::string::npos;
    });
  }

  // Returns whether the ranges are to be found again.
  bool revise_ranges(Weights weights) {
    if (findings_.ranges.empty()) return false;
    const bool are_made_up = !findings_.made_up_samples.empty();
    const bool may_be_stale = weights != Weights::same;
    const bool is_dropped = quantizes() ? has_calibration() ||
                                              (are_made_up && (may_be_stale || guard_.samples)) ||
                                              (may_be_stale && guard_.samples)
                                        : may_be_stale;
    if (is_dropped) {
      findings_.ranges.clear();
      findings_.made_up_samples.clear();
      return quantizes();
    }
    if (weights == Weights::changed && guard_.enabled) {
      fail<InputError>(
          "the engine's {0} ranges were calibrated for other weights. Calibrate it again with "
          "--{0} --load-inputs (calibration_data), or keep them unchecked with --no-guard "
          "(guard=False)",
          name_of(settings_.quantization));
    }
    if (may_be_stale) {
      log(LogLevel::notice,
          "the refitted engine keeps the calibration ranges that it was built with");
    } else if (method_of(calibration_)) {
      log(LogLevel::notice,
          "the engine keeps its ranges: a calibration method needs data beside it");
    }
    return false;
  }

  // Returns whether the options ask for a search of their own.
  bool revise_bound(bool is_changed) {
    Bound& bound = findings_.bound.value();
    const Bound old = bound;
    if (guard_.max_error || (guard_.metric && !old.is_by_metric)) {
      bound.max_error = guard_.max_error;
      bound.is_by_metric = static_cast<bool>(guard_.metric);
    }
    const bool must_measure = is_changed || has_real_inputs() || guard_.metric ||
                              bound.is_by_metric != old.is_by_metric ||
                              (guard_.max_error && worst_of(findings_.errors) > *guard_.max_error);
    if (must_measure && bound.is_by_metric && !guard_.metric) {
      if (bound.max_error) {
        fail<InputError>(
            "the engine's largest error, {:g}, is by a metric of its own and must be checked "
            "again. Give error_metric, or a largest relative error with --max-error (max_error)",
            *bound.max_error);
      }
      bound.is_by_metric = false;
    }
    if (must_measure && bound.max_error && bound.is_on_real_inputs && !has_real_inputs()) {
      fail<InputError>(
          "the engine's largest error, {:g}, is for real inputs and must be checked again. Give "
          "some with --guard-inputs (guard_inputs), or drop the bound with --no-guard "
          "(guard=False)",
          *bound.max_error);
    }
    // Generated inputs must not undo what real ones have shown.
    return has_real_inputs() || guard_.metric || (bound != old && !bound.is_on_real_inputs);
  }

  // Which layers have low precision, and how they round, depends on the device and on Tinforge's
  // build.
  bool has_moved() const {
    const CompiledTarget& target = file_.target;
    const Backend& device = *reopening_.context.backend;
    if (target.fingerprint != device.info().fingerprint &&
        target.device != device.info().description) {
      return true;
    }
    const bool has_max_error = findings_.bound && findings_.bound->max_error;
    return target.build != build_of(device) &&
           (has_max_error || (quantizes() && !device.info().uses_host_memory));
  }

  const Reopening& reopening_;
  const EngineFile& file_;
  const Guard& guard_;
  const Calibration& calibration_;
  BuildSettings& settings_;
  Findings& findings_;
};

}  // namespace

Revision revise(const Reopening& reopening) {
  check_accuracy_options(reopening.options);
  Revision revision{overridden(reopening.file.settings, reopening.options),
                    reopening.file.findings};
  const AsOneRank alone;
  revision.needs_checking = Reviser(reopening, revision).run();
  return revision;
}

}  // namespace tinforge
