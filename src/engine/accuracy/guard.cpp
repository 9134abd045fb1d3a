#include "engine/accuracy/guard.hpp"

#include <algorithm>
#include <cmath>
#include <future>
#include <limits>

#include "base/error.hpp"
#include "engine/accuracy/judge.hpp"
#include "engine/accuracy/overflow.hpp"
#include "engine/accuracy/report.hpp"
#include "engine/accuracy/search.hpp"
#include "engine/ranks.hpp"

namespace tinforge {
namespace {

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

  std::vector<NarrowLayer> narrow_layers(Widening widening) const {
    ContextCore context(judge_.stand_in(settings_), std::nullopt);
    std::vector<NarrowLayer> layers;
    std::map<std::string, std::size_t> positions;
    each_layer(
        context.executor_for(samples_.at(0)).plan(), [&](const Layer& layer, const Sizes& sizes) {
          const std::optional<std::string> node = handle_of(layer, widening, settings_.findings);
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

[[noreturn]] void refuse(const Errors& errors, const BuildSettings& settings, double limit) {
  const auto worst = std::ranges::max_element(errors, {}, &Errors::value_type::second);
  fail(
      "no engine meets the largest error allowed, {:g}: with every layer widened{}, the error of "
      "'{}' is still {:.3g}",
      limit, settings.obeys_layer_precisions ? " but those whose precision must be obeyed" : "",
      worst->first, worst->second);
}

}  // namespace

std::shared_ptr<EngineCore> build_guarded(const Workbench& bench, const Guard& guard,
                                          const Samples& samples, BuildSettings settings,
                                          const Build& build) {
  std::shared_ptr<EngineCore> engine;
  const Judge judge = [&] {
    if (!can_judge_meanwhile(bench, samples)) return Judge(bench, guard, samples, true);
    auto coming =
        std::async(std::launch::async, [&] { return Judge(bench, guard, samples, false); });
    engine = build(settings);
    bench.report("running in float32", 0, 1);
    return coming.get();
  }();
  const double limit = guard.max_error.value_or(std::numeric_limits<double>::max());
  Errors errors;
  const auto passes = [&] {
    if (!engine) engine = build(settings);
    bench.report("comparing with float32", 0, 1);
    errors = judge.measure(judge.can_measure(*engine) ? engine : judge.stand_in(settings));
    engine->note_errors(errors);
    return worst_of(errors) <= limit;
  };
  if (passes()) return engine;

  Widenings& widenings = settings.findings.widenings;
  Widener widener(bench, judge, samples, settings);
  if (settings.precision == Precision::fp16) {
    const Widenings before = widenings;
    engine.reset();
    widener.keep_overflows_wide();
    if (widenings != before && passes()) return engine;
  }
  for (const double aim : {limit, limit * kSecondAim}) {
    engine.reset();
    const Widenings before = widenings;
    const bool is_reached = widener.reach(aim);
    // Without a limit, widening that repairs nothing is only a loss.
    if (!is_reached && !guard.max_error) widenings = before;
    if (passes()) return engine;
    if (!is_reached) break;
    // A library's kernel may round its sums before the layer's epilogue.
    for (auto& [node, widening] : widenings) {
      if (widening == Widening::result) widening = Widening::whole;
    }
  }
  if (guard.max_error) refuse(errors, settings, limit);
  return engine;
}

}  // namespace tinforge
