#include "compiler/weights.hpp"

#include <algorithm>

#include "base/mapped_file.hpp"
#include "runtime/offloaded_weights.hpp"

namespace tinforge {
namespace {

bool is_placed(const Step::Weight& weight) { return weight.memory || weight.offload_index; }

}  // namespace

WeightLoader::WeightLoader(const DeviceInfo& device, WeightStore& store, const WeightBudget& budget,
                           std::size_t constant_bytes)
    : device_(device), store_(store), room_(budget.bytes) {
  if (budget.share >= 1) return;
  const double share = budget.share * static_cast<double>(constant_bytes);
  room_ = std::min(room_, static_cast<std::uint64_t>(share));
}

void WeightLoader::start(const Plan& plan) {
  uses_left_ = count_readers(plan.graph);
  placed_.clear();
}

void WeightLoader::load(Plan& plan, int layer) {
  Step& step = plan.steps[layer];
  for (const auto& subplan : step.subplans) {
    plan.weight_bytes += subplan->weight_bytes;
    plan.streamed_bytes += subplan->streamed_bytes;
    plan.staging_bytes = std::max(plan.staging_bytes, subplan->staging_bytes);
  }
  const std::vector<Operand>& inputs = plan.graph.layers[layer].inputs;
  step.weights.resize(inputs.size());
  std::size_t staged = 0;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (!inputs[i].is_constant) continue;
    const int buffer = inputs[i].buffer;
    step.weights[i] = weight_for(plan, step.tactic.get(), i, buffer);
    if (step.weights[i].offload_index)
      staged += offloaded_->staged_bytes(*step.weights[i].offload_index);
    if (--uses_left_[buffer] == 0) plan.graph.buffers[buffer].value = {};
  }
  plan.staging_bytes = std::max(plan.staging_bytes, staged);
  if (plan.streamed_bytes > 0) plan.offloaded = offloaded_;
}

Step::Weight WeightLoader::weight_for(Plan& plan, const Tactic* tactic, int input, int buffer) {
  const Tensor& value = plan.graph.buffers[buffer].value;
  Step::Weight& own = placed_[{buffer, tactic, input}];
  if (is_placed(own)) return own;
  const auto derived = tactic == nullptr ? std::nullopt : tactic->derive_weight(input, value);
  Step::Weight& weight = derived ? own : placed_[{buffer, nullptr, -1}];
  // A host step hands its constants on to whole subplans, so they must stay.
  if (weight.memory || (weight.offload_index && tactic != nullptr)) return weight;
  weight = place(plan, derived.value_or(value), tactic != nullptr);
  weight.is_derived = derived.has_value();
  if (weight.memory.get() != value.data()) release_mapped_pages(value.data(), value.bytes());
  return weight;
}

Step::Weight WeightLoader::place(Plan& plan, const Tensor& value, bool may_stream) {
  if (value.bytes() <= room_ || !may_stream) {
    room_ -= std::min<std::uint64_t>(room_, value.bytes());
    plan.weight_bytes += value.bytes();
    return {store_.upload(value)};
  }
  if (!offloaded_) offloaded_ = std::make_shared<OffloadedWeights>(device_);
  plan.streamed_bytes += value.bytes();
  return {.offload_index = offloaded_->add(value)};
}

}  // namespace tinforge
