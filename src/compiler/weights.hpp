#pragma once

#include <map>
#include <memory>
#include <tuple>

#include "compiler/controls.hpp"
#include "runtime/plan.hpp"
#include "runtime/weight_store.hpp"

namespace tinforge {

/// Puts the weights of a plan and its subplans on the device, as far as the budget goes, and the
/// rest among the offloaded ones.
class WeightLoader {
 public:
  WeightLoader(const DeviceInfo& device, WeightStore& store, const WeightBudget& budget,
               std::size_t constant_bytes);

  /// Call it before the layers of each plan.
  void start(const Plan& plan);
  /// The layer's step must have its tactic. Each constant is let go after its last use, so that two
  /// forms of all weights never coexist.
  void load(Plan& plan, int layer);

 private:
  Step::Weight weight_for(Plan& plan, const Tactic* tactic, int input, int buffer);
  Step::Weight place(Plan& plan, const Tensor& value, bool may_stream);

  const DeviceInfo& device_;
  WeightStore& store_;
  std::uint64_t room_;
  std::shared_ptr<OffloadedWeights> offloaded_;
  std::vector<int> uses_left_;
  std::map<std::tuple<int, const Tactic*, int>, Step::Weight> placed_;
};

}  // namespace tinforge
