// Run-time checks for lowered precision: overflow of a 16-bit store, and a NaN or an infinity
// before quantising. A check is left out only where interval analysis proves it needless for all
// inputs.

#include "passes/precision/range_checks.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/convert.hpp"
#include "passes/canonical.hpp"

namespace tinforge {
namespace {

// The largest magnitude of each value of a Graph; infinite where it may be a NaN or an infinity,
// which an Interval does not tell.
class FiniteBounds {
 public:
  double of(Value x) {
    constexpr std::size_t kMostNodes = 64;
    const auto [entry, is_new] = known_.try_emplace(&x.node(), HUGE_VAL);
    if (!is_new || known_.size() > kMostNodes) return entry->second;
    const double bound = computed(x);
    const double largest = x.dtype() == DataType::float16 ? 65504 : 1e30;
    return entry->second = bound <= largest ? bound : HUGE_VAL;
  }

 private:
  double largest_input(Value x) {
    double largest = 0;
    for (const Value& input : x.node().inputs) largest = std::max(largest, of(input));
    return largest;
  }

  double computed(Value x) {
    if (is_opaque(x.dtype())) return HUGE_VAL;
    if (!is_float(x.dtype())) return std::exp2(8 * size_of(x.dtype()));
    const Node& node = x.node();
    if (node.is_foldable) return constant_bound(x);
    if (is_view(node.op) || is_any<op::Concat, op::Pad, op::Pool>(node.op)) return largest_input(x);
    if (is_any<op::Conv>(node.op) && is_static(x.input(1).shape())) {
      const auto terms = static_cast<double>(product(x.input(1).shape()).value());
      return terms * of(x.input(0)) * of(x.input(1)) + (node.has_bias() ? of(x.input(2)) : 0);
    }
    const auto* pointwise = x.as<op::Pointwise>();
    if (pointwise == nullptr || !std::isfinite(largest_input(x))) return HUGE_VAL;
    const double a = of(node.inputs[node.inputs.size() > 1 ? node.inputs.size() - 2 : 0]);
    const double b = of(node.inputs.back());
    return interval_of(pointwise->opcode, {a, a}, {b, b}).magnitude();
  }

  std::map<const Node*, double> known_;
};

Opcode check_for(DataType half) {
  return half == DataType::float16 ? Opcode::checked_float16 : Opcode::checked_bfloat16;
}

}  // namespace

bool fits(Interval interval, DataType half) {
  return interval.magnitude() < overflow_threshold(check_for(half));
}

void check_stored_range(Layer& layer) {
  // Pools and attention only average their operands.
  if (layer.anchor && !layer.is_matmul_or_conv()) return;
  if (!layer.program) layer.program = identity_epilogue(layer.anchor_type);
  std::vector<Instruction>& steps = layer.program->steps;
  steps.push_back({.kind = Instruction::Kind::compute,
                   .type = DataType::float32,
                   .operands = {static_cast<int>(steps.size()) - 1},
                   .opcode = check_for(layer.outputs[0].dtype)});
}

bool is_always_finite(Value x) { return std::isfinite(FiniteBounds().of(x)); }

}  // namespace tinforge
