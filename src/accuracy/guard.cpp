#include "accuracy/guard.hpp"

#include <algorithm>
#include <cmath>
#include <future>
#include <limits>

#include "accuracy/model_names.hpp"
#include "accuracy/overflow.hpp"
#include "accuracy/search.hpp"
#include "base/error.hpp"
#include "engine/ranks.hpp"
#include "jit/precision_report.hpp"

namespace tinforge {
namespace {

constexpr double kMaxErrorIn16Bits = 0.05;
constexpr double kMaxErrorIn8Bits = 0.25;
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
    const auto found = std::ranges::find_if(
        layer.sources, [&](const std::string& name) { return findings.ranges.contains(name); });
    return layer.anchor && found != layer.sources.end() ? std::optional(*found) : std::nullopt;
  }
  if (layer.anchor) {
    const bool is_narrow = is_half(layer.anchor_type.dtype) || is_half(layer.outputs[0].dtype);
    return is_narrow ? std::optional(layer.sources.front()) : std::nullopt;
  }
  const bool only_copies = layer.program->steps.size() == 1;
  return is_half(layer.outputs[0].dtype) && !only_copies ? std::optional(layer.sources.back())
                                                         : std::nullopt;
}

class Widener {
 public:
  Widener(const Workbench& bench, const Judge& judge, const Samples& samples,
          BuildSettings& settings)
      : bench_(bench), judge_(judge), samples_(samples), settings_(settings) {}

  // The cheap repair, which keeps the arithmetic narrow.
  void keep_overflows_wide() {
    ContextCore context(bench_.in_float32(samples_.shapes_of(0), {}), std::nullopt);
    for (std::size_t i = 0; i < samples_.size(); ++i) {
      bench_.report("looking for overflows", i, samples_.size());
      widen_overflows(context, samples_.at(i), settings_.findings.widenings);
    }
  }

  // Returns false if no widening reaches the limit.
  bool reach(double limit) {
    if (settings_.quantization != Quantization::none && search(Widening::unquantized, limit))
      return true;
    return settings_.precision != Precision::fp32 && search(Widening::whole, limit);
  }

 private:
  bool search(Widening widening, double limit) {
    const auto error_with = [&](const Widenings& widenings) {
      BuildSettings settings = settings_;
      settings.findings.widenings = widenings;
      return worst_of(judge_.measure(judge_.stand_in(std::move(settings))));
    };
    const auto progress = [&](std::size_t done, std::size_t total) {
      bench_.report("choosing layers to widen", done, total);
    };
    return widen_fewest({narrow_layers(widening), widening, limit, error_with, progress},
                        settings_.findings.widenings);
  }

  // Widening one node of a layer may leave the others as narrow layers of their own, as with merged
  // products. So it looks again, until it finds no more.
  std::vector<NarrowLayer> narrow_layers(Widening widening) const {
    std::vector<NarrowLayer> layers;
    for (BuildSettings settings = settings_;;) {
      const std::size_t known = layers.size();
      for (NarrowLayer& layer : narrow_layers_with(settings, widening)) {
        Widening& own = settings.findings.widenings[layer.node];
        if (own >= widening) continue;
        own = widening;
        layers.push_back(std::move(layer));
      }
      if (layers.size() == known) return layers;
    }
  }

  std::vector<NarrowLayer> narrow_layers_with(const BuildSettings& settings,
                                              Widening widening) const {
    std::vector<NarrowLayer> layers;
    std::map<std::string, std::size_t> positions;
    each_layer(
        *judge_.plan_of(*judge_.stand_in(settings)), [&](const Layer& layer, const Sizes& sizes) {
          const std::optional<std::string> node = handle_of(layer, widening, settings.findings);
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
  BuildSettings& settings_;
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

Limit limit_of(const Source& source, const BuildSettings& settings, const Guard& guard) {
  const Bound& bound = settings.findings.bound.value();
  if (bound.max_error && bound.is_by_metric == static_cast<bool>(guard.metric))
    return {*bound.max_error, *bound.max_error};
  // A metric has no default, and a file cannot hold it. New NaNs and infinities still count.
  constexpr double kFinite = std::numeric_limits<double>::max();
  if (bound.is_by_metric) return {kFinite, kFinite};
  const double error = default_max_error(source, settings);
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

double default_max_error(const Source& source, const BuildSettings& settings) {
  const bool quantizes =
      settings.quantization != Quantization::none && !settings.findings.ranges.empty();
  // In a model that quantises itself, any other rounding brings new errors of 8 bits' size.
  return quantizes || ModelNames(source).is_quantized() ? kMaxErrorIn8Bits : kMaxErrorIn16Bits;
}

std::shared_ptr<EngineCore> build_guarded(const Workbench& bench, const Guard& guard,
                                          const Samples& samples, BuildSettings settings,
                                          const Build& build, const FailureHandler& on_failure) {
  std::shared_ptr<EngineCore> engine;
  const Judge judge = [&] {
    if (!can_judge_meanwhile(bench, samples)) return Judge(bench, guard, samples, true);
    auto coming =
        std::async(std::launch::async, [&] { return Judge(bench, guard, samples, false); });
    engine = build(settings);
    bench.report("running in float32", 0, 1);
    return coming.get();
  }();
  const Limit limit = limit_of(bench.source, settings, guard);
  Errors errors;
  const auto passes = [&] {
    if (!engine) engine = build(settings);
    bench.report("comparing with float32", 0, 1);
    errors = judge.measure(judge.can_measure(*engine) ? engine : judge.stand_in(settings));
    engine->note_errors(errors);
    return worst_of(errors) <= limit.error;
  };
  if (passes()) return engine;
  on_failure(judge, worst_of(errors));

  Widenings& widenings = settings.findings.widenings;
  Widener widener(bench, judge, samples, settings);
  if (settings.precision == Precision::fp16) {
    const Widenings before = widenings;
    engine.reset();
    widener.keep_overflows_wide();
    if (widenings != before && passes()) return engine;
  }
  for (const double aim : {limit.aim, limit.aim * kSecondAim}) {
    engine.reset();
    const bool is_reached = widener.reach(aim);
    if (passes()) return engine;
    if (!is_reached) break;
    // A library's kernel may round its sums before the layer's epilogue.
    for (auto& [node, widening] : widenings) {
      if (widening == Widening::result) widening = Widening::whole;
    }
  }
  refuse(errors, settings, limit.error);
}

}  // namespace tinforge
