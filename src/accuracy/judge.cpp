#include "accuracy/judge.hpp"

#include <algorithm>
#include <cmath>

#include "accuracy/error_meter.hpp"
#include "accuracy/probe.hpp"
#include "base/convert.hpp"
#include "base/error.hpp"
#include "runtime/executor.hpp"

namespace tinforge {
namespace {

bool has_finite_value(const Tensor& tensor) {
  return std::ranges::any_of(to_vector<double>(tensor), [](double x) { return std::isfinite(x); });
}

PlanRequest request_for(const std::vector<Tensor>& inputs, const EngineCore& engine) {
  PlanRequest request{.value_of = [&inputs](int input) { return inputs[input]; }};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    request.shapes[engine.declared().inputs[i].name] = inputs[i].shape();
  }
  request.profile = choose_profile(engine.settings(), request.shapes, std::nullopt);
  return request;
}

// As a Context does, but a probe may take a tape beside the model's own inputs.
class Runner {
 public:
  explicit Runner(std::shared_ptr<EngineCore> engine) : engine_(std::move(engine)) {}

  TensorMap run(const TensorMap& sample, const TensorMap& recorded = {}) {
    const std::vector<Tensor> inputs = order_inputs(engine_->declared().inputs, sample);
    PlanRequest request = request_for(inputs, *engine_);
    try {
      return run(engine_->plan_for(request), inputs, recorded);
    } catch (const AssumptionFailed&) {
      request.exact_broadcasts = true;
      return run(engine_->plan_for(request), inputs, recorded);
    }
  }

 private:
  TensorMap run(const std::shared_ptr<const Plan>& plan, std::vector<Tensor> inputs,
                const TensorMap& recorded) {
    if (!executor_ || &executor_->plan() != plan.get()) executor_.emplace(plan);
    if (plan->graph.inputs.size() > inputs.size()) inputs.push_back(recorded.at(kTapeName));
    std::vector<Tensor> results = executor_->run(inputs);
    TensorMap outputs;
    for (std::size_t i = 0; i < results.size(); ++i) {
      outputs.emplace(plan->graph.outputs[i].name, std::move(results[i]));
    }
    return outputs;
  }

  std::shared_ptr<EngineCore> engine_;
  std::optional<Executor> executor_;
};

}  // namespace

Judge::Judge(const Workbench& bench, const Guard& guard, const Samples& samples,
             bool reports_progress)
    : bench_(bench), guard_(guard), samples_(samples) {
  const auto expose = [&](Graph& graph) {
    if (!guard.metric) judged_.merge(make_probe(graph, TapeMode::record));
  };
  Runner runner(bench.in_float32(samples.shapes_of(0), expose, samples.size() == 1));
  bool has_evidence = false;
  for (std::size_t i = 0; i < samples.size(); ++i) {
    if (reports_progress) bench.report("running in float32", i, samples.size());
    try {
      const TensorMap outputs = runner.run(samples.at(i));
      has_selections_ = has_selections_ || outputs.contains(kTapeName);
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
  if (has_selections_) return false;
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

std::shared_ptr<EngineCore> Judge::stand_in(Findings findings) const {
  return bench_.on_device(std::move(findings), samples_.shapes_of(0),
                          [exposes = !guard_.metric](Graph& graph) {
                            if (exposes) make_probe(graph, TapeMode::replay);
                          });
}

Errors Judge::measure(const std::shared_ptr<EngineCore>& engine) const {
  Runner runner(engine);
  std::map<std::string, ErrorMeter> meters;
  Errors errors;
  for (std::size_t i = 0; i < samples_.size(); ++i) {
    const TensorMap expected = expected_.at(i);
    TensorMap found;
    try {
      found = runner.run(samples_.at(i), expected);
    } catch (const InputError& error) {
      // It passed in float32, so precision is to blame, as for an index that has left its range.
      return {{fmt::format("a run that fails ({})", error.what()), HUGE_VAL}};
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

std::shared_ptr<const Plan> Judge::plan_of(EngineCore& engine) const {
  const std::vector<Tensor> inputs = order_inputs(engine.declared().inputs, samples_.at(0));
  return engine.plan_for(request_for(inputs, engine));
}

double worst_of(const Errors& errors) {
  double worst = 0;
  for (const auto& [name, error] : errors) worst = std::max(worst, error);
  return worst;
}

}  // namespace tinforge
