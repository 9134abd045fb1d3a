#include "engine/accuracy/judge.hpp"

#include <algorithm>
#include <cmath>

#include "base/convert.hpp"
#include "base/error.hpp"
#include "engine/accuracy/error_meter.hpp"
#include "engine/accuracy/judged_values.hpp"
#include "engine/context_core.hpp"

namespace tinforge {
namespace {

bool has_finite_value(const Tensor& tensor) {
  return std::ranges::any_of(to_vector<double>(tensor), [](double x) { return std::isfinite(x); });
}

}  // namespace

Judge::Judge(const Workbench& bench, const Guard& guard, const Samples& samples,
             bool reports_progress)
    : bench_(bench), guard_(guard), samples_(samples) {
  const auto expose = [&](Graph& graph) {
    if (!guard.metric) judged_.merge(add_judged_outputs(graph));
  };
  ContextCore context(bench.in_float32(samples.shapes_of(0), expose, samples.size() == 1),
                      std::nullopt);
  bool has_evidence = false;
  for (std::size_t i = 0; i < samples.size(); ++i) {
    if (reports_progress) bench.report("running in float32", i, samples.size());
    try {
      const TensorMap outputs = context.run(samples.at(i));
      has_evidence = has_evidence || std::ranges::any_of(outputs, [&](const auto& output) {
                       return judged_.contains(output.first) && has_finite_value(output.second);
                     });
      expected_.add(outputs);
    } catch (const InputError& error) {
      fail<InputError>("the guard's inputs, sample {}: {}", i + 1, error.what());
    }
  }
  if (!judged_.empty() && !has_evidence) {
    fail<InputError>(
        "the guard's inputs give no finite output in float32, so nothing can be compared");
  }
}

bool Judge::can_measure(const EngineCore& engine) const {
  try {
    for (const std::string& name : judged_) index_of(engine.declared().outputs, name);
    for (std::size_t i = 0; i < samples_.size(); ++i) {
      choose_profile(engine.settings(), samples_.shapes_of(i), std::nullopt);
    }
  } catch (const InputError&) {
    return false;
  }
  return true;
}

std::shared_ptr<EngineCore> Judge::stand_in(BuildSettings settings) const {
  settings.input_shapes = samples_.shapes_of(0);
  return bench_.on_device(std::move(settings), [exposes = !guard_.metric](Graph& graph) {
    if (exposes) add_judged_outputs(graph);
  });
}

Errors Judge::measure(const std::shared_ptr<EngineCore>& engine) const {
  ContextCore context(engine, std::nullopt);
  std::map<std::string, ErrorMeter> meters;
  Errors errors;
  for (std::size_t i = 0; i < samples_.size(); ++i) {
    const TensorMap expected = expected_.at(i);
    TensorMap found;
    try {
      found = context.run(samples_.at(i));
    } catch (const InputError&) {
      // An index that is in range in float32 has left it.
      return {{"an index", HUGE_VAL}};
    }
    for (const auto& [name, tensor] : found) {
      if (judged_.contains(name)) {
        meters[name].add(tensor, expected.at(name));
      } else if (has_new_non_finite(tensor, expected.at(name))) {
        errors[name] = HUGE_VAL;
      }
    }
    if (!guard_.metric) continue;
    const double error = guard_.metric(found, expected);
    errors["metric"] += std::isnan(error) ? HUGE_VAL : error / static_cast<double>(samples_.size());
  }
  for (const auto& [name, meter] : meters) errors[name] = meter.error();
  return errors;
}

double worst_of(const Errors& errors) {
  double worst = 0;
  for (const auto& [name, error] : errors) worst = std::max(worst, error);
  return worst;
}

}  // namespace tinforge
