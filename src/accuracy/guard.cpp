#include "accuracy/guard.hpp"

#include <algorithm>
#include <cmath>
#include <future>
#include <limits>

#include "accuracy/model_names.hpp"
#include "accuracy/overflow.hpp"
#include "accuracy/search.hpp"
#include "base/error.hpp"
#include "jit/precision_report.hpp"

namespace tinforge {
namespace {

constexpr double kMaxErrorIn16Bits = 0.05;
constexpr double kMaxErrorIn8Bits = 0.25;
constexpr double kMaxErrorIn4Bits = 0.5;
// Nobody asked for the default, which only marks an engine as broken. So its repair leaves room for
// inputs unlike the samples.
constexpr double kAimOfDefault = 0.5;
// Moving an element takes about as long as this many multiply-adds.
constexpr double kCostOfElement = 32;
// Tuned tactics round in another order than the stand-in's, so a second search aims lower.
constexpr double kSecondAim = 0.8;

// The node by which the guard can widen the layer to `widening`, if that would change it.
std::optional<std::string> handle_of(const Layer& layer, Widening widening,
                                     const Findings& findings) {
  if (layer.sources.empty() || layer.is_host_step()) return std::nullopt;
  if (widening == Widening::unquantized) {
    if (layer.as<op::WeightOnlyMatMul>()) return layer.sources.front();
    const auto found = std::ranges::find_if(
        layer.sources, [&](const std::string& name) { return findings.ranges.contains(name); });
    return layer.anchor && found != layer.sources.end() ? std::optional(*found) : std::nullopt;
  }
  if (layer.anchor) {
    const bool is_low_precision =
        is_half(layer.anchor_type.dtype) || is_half(layer.outputs[0].dtype);
    return is_low_precision ? std::optional(layer.sources.front()) : std::nullopt;
  }
  const bool only_copies = layer.program->steps.size() == 1;
  return is_half(layer.outputs[0].dtype) && !only_copies ? std::optional(layer.sources.back())
                                                         : std::nullopt;
}

class Widener {
 public:
  Widener(const Workbench& bench, const Judge& judge, const Samples& samples, Findings& findings)
      : bench_(bench), judge_(judge), samples_(samples), findings_(findings) {}

  // The cheap repair, which keeps the arithmetic in 16 bits.
  void keep_overflows_wide() {
    ContextCore context(bench_.in_float32(samples_.shapes_of(0), {}), std::nullopt);
    for (std::size_t i = 0; i < samples_.size(); ++i) {
      bench_.report("looking for overflows", i, samples_.size());
      widen_overflows(context, samples_.at(i), findings_.widenings);
    }
  }

  // Returns false if no widening reaches the limit.
  bool reach(double limit) {
    const BuildSettings& settings = bench_.settings;
    const bool quantizes = settings.quantization != Quantization::none || settings.weight_bits != 0;
    if (quantizes && search(Widening::unquantized, limit)) return true;
    return settings.precision != Precision::fp32 && search(Widening::whole, limit);
  }

 private:
  bool search(Widening widening, double limit) {
    const auto error_with = [&](const Widenings& widenings) {
      Findings findings = findings_;
      findings.widenings = widenings;
      return worst_of(judge_.measure(judge_.stand_in(std::move(findings))));
    };
    const auto progress = [&](std::size_t done, std::size_t total) {
      bench_.report("choosing layers to widen", done, total);
    };
    return widen_fewest({low_precision_layers(widening), widening, limit, error_with, progress},
                        findings_.widenings);
  }

  // Widening one node of a layer may leave the others as low-precision layers of their own, as with
  // merged matmuls. So it looks again, until it finds no more.
  std::vector<LowPrecisionLayer> low_precision_layers(Widening widening) const {
    std::vector<LowPrecisionLayer> layers;
    for (Findings findings = findings_;;) {
      const std::size_t known = layers.size();
      for (LowPrecisionLayer& layer : low_precision_layers_with(findings, widening)) {
        Widening& own = findings.widenings[layer.node];
        if (own >= widening) continue;
        own = widening;
        layers.push_back(std::move(layer));
      }
      if (layers.size() == known) return layers;
    }
  }

  std::vector<LowPrecisionLayer> low_precision_layers_with(const Findings& findings,
                                                           Widening widening) const {
    std::vector<LowPrecisionLayer> layers;
    std::map<std::string, std::size_t> positions;
    each_layer(
        *judge_.plan_of(*judge_.stand_in(findings)), [&](const Layer& layer, const Sizes& sizes) {
          const std::optional<std::string> node = handle_of(layer, widening, findings);
          if (!node) return;
          const auto [position, is_new] = positions.try_emplace(*node, layers.size());
          if (is_new) layers.push_back({*node, 0});
          layers[position->second].cost +=
              multiply_adds(layer, sizes) +
              kCostOfElement * static_cast<double>(product(layer.outputs[0].shape).evaluate(sizes));
        });
    return layers;
  }

  const Workbench& bench_;
  const Judge& judge_;
  const Samples& samples_;
  Findings& findings_;
};

// A build for a GPU leaves the CPU time for one run in float32. More would need progress and a way
// to stop, and plugins and collectives expect the caller's thread.
bool can_judge_meanwhile(const Workbench& bench, const Samples& samples) {
  return !bench.device->info().uses_host_memory && samples.size() == 1 && !bench.source.plugins &&
         !has_collectives(bench.source);
}

struct Limit {
  double error;
  /// What a repair tries to reach.
  double aim;
};

Limit limit_of(const Workbench& bench, const Findings& findings, const Guard& guard) {
  const Bound& bound = findings.bound.value();
  if (bound.max_error && bound.is_by_metric == static_cast<bool>(guard.metric))
    return {*bound.max_error, *bound.max_error};
  // A metric has no default, and a file cannot hold it. New NaNs and infinities still count.
  constexpr double kFinite = std::numeric_limits<double>::max();
  if (bound.is_by_metric) return {kFinite, kFinite};
  const double error = default_max_error(bench.source, bench.settings, findings);
  return {error, error * kAimOfDefault};
}

[[noreturn]] void refuse(const Errors& errors, const BuildSettings& settings, double limit) {
  const auto& [name, error] = *std::ranges::max_element(errors, {}, &Errors::value_type::second);
  const bool obeys = settings.obeys_layer_precisions && !settings.layer_precisions.empty();
  const std::string fault =
      std::isinf(error)
          ? fmt::format("'{}' still has NaNs or infinities that float32 has not", name)
          : fmt::format("the error of '{}' is still {:.3g}", name, error);
  fail(
      "no engine meets the largest error allowed{}: with every layer widened{}, {}. {}{}, or turn "
      "the guard off with --no-guard (guard=False)",
      limit < std::numeric_limits<double>::max() ? fmt::format(", {:g}", limit) : "",
      obeys ? " but those whose precision must be obeyed" : "", fault,
      obeys           ? "Let the guard widen those with --precision-constraints prefer"
      : settings.tf32 ? "Build without TF32"
                      : "Build in float32",
      std::isinf(error) ? "" : ", allow more with --max-error (max_error)");
}

}  // namespace

double default_max_error(const Source& source, const BuildSettings& settings,
                         const Findings& findings) {
  if (settings.weight_bits == 4) return kMaxErrorIn4Bits;
  const bool quantizes = settings.weight_bits != 0 ||
                         (settings.quantization != Quantization::none && !findings.ranges.empty());
  // In a model that quantises itself, any other rounding brings new errors of 8 bits' size.
  return quantizes || ModelNames(source).is_quantized() ? kMaxErrorIn8Bits : kMaxErrorIn16Bits;
}

Verdict run_guard(const Workbench& bench, const Guard& guard, const Samples& samples,
                  Findings findings, const BuildContext* context,
                  const FailureHandler& on_failure) {
  const BuildSettings& settings = bench.settings;
  std::shared_ptr<EngineCore> engine;
  const auto build = [&] {
    if (!engine && context != nullptr)
      engine = std::make_shared<EngineCore>(bench.source, settings, findings, *context);
  };
  const Judge judge = [&] {
    if (!can_judge_meanwhile(bench, samples)) return Judge(bench, guard, samples, true);
    auto coming =
        std::async(std::launch::async, [&] { return Judge(bench, guard, samples, false); });
    build();
    bench.report("running in float32", 0, 1);
    return coming.get();
  }();
  const Limit limit = limit_of(bench, findings, guard);
  Errors& errors = findings.errors;
  const auto passes = [&] {
    build();
    bench.report("comparing with float32", 0, 1);
    errors =
        judge.measure(engine && judge.can_measure(*engine) ? engine : judge.stand_in(findings));
    if (engine) engine->note_errors(errors);
    return worst_of(errors) <= limit.error;
  };
  if (passes()) return {findings, engine};
  on_failure(judge, worst_of(errors));

  Widenings& widenings = findings.widenings;
  Widener widener(bench, judge, samples, findings);
  if (settings.precision == Precision::fp16) {
    const Widenings before = widenings;
    engine.reset();
    widener.keep_overflows_wide();
    if (widenings != before && passes()) return {findings, engine};
  }
  for (const double aim : {limit.aim, limit.aim * kSecondAim}) {
    engine.reset();
    const bool is_reached = widener.reach(aim);
    if (passes()) return {findings, engine};
    if (!is_reached) break;
    // A library's kernel may round its accumulators before the layer's epilogue.
    for (auto& [node, widening] : widenings) {
      if (widening == Widening::result) widening = Widening::whole;
    }
  }
  refuse(errors, settings, limit.error);
}

}  // namespace tinforge
