// Automatic mixed precision, after fusion: the operands and results of matmuls, convolutions and
// attention are stored in 16 bits, and programs still compute in float32. It assumes that ordinary
// activations fit (see value_ranges.hpp), and adds a run-time check where that is not proved.

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include <ranges>
#include "base/convert.hpp"
#include "ir/recipe.hpp"
#include "passes/layer_table.hpp"
#include "passes/precision/quantize_steps.hpp"
#include "passes/precision/range_checks.hpp"
#include "passes/precision/value_ranges.hpp"
#include "passes/storage.hpp"

namespace tinforge {
namespace {

// Half of float16's largest value leaves room for one addition.
constexpr double kLargestInFloat16 = 32752;
constexpr double kLargestInBfloat16 = 1e38;
// Weights that are all smaller lose most of their bits in float16.
constexpr double kSmallestWeightsInFloat16 = 1e-4;
// Matmuls with a smaller K gain nothing, and often compute positions or coordinates.
constexpr std::int64_t kSmallestHalfK = 8;

// How many of the layer's inputs, from the first, must have the anchor's type.
int operands_of_anchor_type(const Layer& layer) {
  if (layer.as<op::WeightOnlyMatMul>()) return 1;
  if (layer.as<op::MatMul>() || layer.as<op::Conv>() || layer.as<op::Recurrence>()) return 2;
  return layer.as<op::Attention>() ? 3 : layer.as<op::Pool>() ? 1 : 0;
}

// The inputs that a program makes integers of need float32: a coordinate rounded to 16 bits gives
// another index, perhaps past the bound that it was clamped to. A mask's own bits are no such
// thing.
void mark_exact_inputs(const Program& program, bool is_mask, std::vector<bool>& is_exact) {
  std::vector<bool> decides(program.steps.size());
  for (std::size_t i = program.steps.size(); i-- > 0 && !program.may_approximate;) {
    const Instruction& step = program.steps[i];
    const bool makes_integer = step.kind == Instruction::Kind::compute && is_integer(step.type) &&
                               is_float(program.steps[step.operands.back()].type) &&
                               !(is_mask && step.opcode == Opcode::bitcast);
    if (!makes_integer && !decides[i]) continue;
    for (const int other : step.dependencies()) decides[other] = true;
    if (step.kind == Instruction::Kind::load) is_exact[step.input] = true;
  }
}

// Whether each result is an element of an input, or a constant.
bool only_moves(const Layer& layer) {
  return !layer.anchor && std::ranges::all_of(layer.program->steps, [&](const Instruction& step) {
    const auto is_number = [&](int operand) {
      return is_float(layer.program->steps[operand].type);
    };
    return step.opcode == Opcode::select || std::ranges::none_of(step.operands, is_number);
  });
}

// A norm's sum is in float64 only so that no square overflows, and those of float16 cannot.
void narrow_norm(Layer& layer, const std::vector<bool>& is_lowered) {
  std::vector<Instruction>& steps = layer.program->steps;
  const auto is_of_norm = [&](const Instruction& step) {
    if (step.type != DataType::float64) {
      return step.opcode == Opcode::cast || std::ranges::none_of(step.operands, [&](int operand) {
               return steps[operand].type == DataType::float64;
             });
    }
    if (step.operands.empty()) return false;
    const Instruction& first = steps[step.operands[0]];
    if (step.kind == Instruction::Kind::reduce) return step.reduction == ReduceKind::sum;
    if (step.opcode == Opcode::cast)
      return first.kind == Instruction::Kind::load && is_lowered[first.input];
    return step.opcode == Opcode::sqrt || step.opcode == Opcode::abs ||
           (step.opcode == Opcode::mul && step.operands[0] == step.operands[1] &&
            first.opcode == Opcode::cast);
  };
  if (!std::ranges::all_of(steps, is_of_norm)) return;
  for (Instruction& step : steps) {
    if (step.type == DataType::float64) step.type = DataType::float32;
  }
}

class HalfStorage {
 public:
  HalfStorage(LayerGraph& graph, const Capabilities& capabilities, const PrecisionPolicy& policy)
      : graph_(graph),
        gains_from_half_(capabilities.gains_from_half),
        recurs_in_half_(capabilities.recurs_in_half),
        policy_(policy),
        half_(policy.storage_type.value()),
        ranges_(estimate_ranges(
            graph, half_ == DataType::float16 ? kLargestInFloat16 : kLargestInBfloat16)),
        is_wanted_(graph.buffers.size()),
        is_barred_(graph.buffers.size()),
        readers_(count_readers(graph)),
        intervals_(graph) {}

  void run() {
    std::vector<bool> uses_half;
    for (const Layer& layer : graph_.layers) {
      const Widening widening = policy_.widening_of(layer.sources);
      uses_half.push_back(widening != Widening::whole && can_use_half(layer));
      note_needs(layer, uses_half.back());
      note_widening(layer, widening);
    }
    if (gains_from_half_) round_before_moving();
    for (std::size_t id = 0; id < is_wanted_.size(); ++id) {
      Buffer& buffer = graph_.buffers[id];
      if (buffer.kind == Buffer::Kind::activation && buffer.type.dtype == DataType::float32 &&
          is_wanted_[id] && !is_barred_[id] && ranges_[id] < Range::whole) {
        buffer.type.dtype = half_;
      }
    }
    store_copies_in_half();
    std::vector<Layer> layers = std::exchange(graph_.layers, {});
    for (std::size_t index = 0; index < layers.size(); ++index)
      emit(std::move(layers[index]), uses_half[index]);
  }

 private:
  // What is only moved into a 16-bit buffer loses nothing by being rounded earlier.
  void round_before_moving() {
    for (const Layer& layer : std::views::reverse(graph_.layers)) {
      if (layer.outputs.empty()) continue;
      const int output = layer.outputs[0].buffer;
      if (!is_wanted_[output] || is_barred_[output] || ranges_[output] >= Range::whole ||
          graph_.buffers[output].kind != Buffer::Kind::activation || !only_moves(layer)) {
        continue;
      }
      for (const Operand& input : layer.inputs) {
        if (readers_[input.buffer] == 1) is_wanted_[input.buffer] = true;
      }
    }
  }

  // A copy of a 16-bit buffer loses nothing in 16 bits.
  void store_copies_in_half() {
    std::vector<int> writers(graph_.buffers.size());
    for (const Layer& layer : graph_.layers) {
      for (const Operand& output : layer.outputs) ++writers[output.buffer];
    }
    for (const Layer& layer : graph_.layers) {
      if (layer.anchor || layer.program->steps.size() != 1 || layer.inputs.size() != 1) continue;
      const int id = layer.outputs[0].buffer;
      Buffer& copy = graph_.buffers[id];
      if (copy.kind == Buffer::Kind::activation && copy.type.dtype == DataType::float32 &&
          writers[id] == 1 && !is_barred_[id] &&
          graph_.buffers[layer.inputs[0].buffer].type.dtype == half_) {
        copy.type.dtype = half_;
      }
    }
  }

  bool can_use_half(const Layer& layer) const {
    const int count = operands_of_anchor_type(layer);
    if (count == 0 || layer.inputs[0].dtype != DataType::float32) return false;
    if (layer.as<op::WeightOnlyMatMul>() && !(gains_from_half_ && weights_fit_half(layer)))
      return false;
    if (layer.as<op::Recurrence>() &&
        (!recurs_in_half_ ||
         ranges_[layer.inputs[op::Recurrence::kFirstState].buffer] >= Range::whole))
      return false;
    const std::optional<DataType> request = policy_.request_for(layer.sources);
    if (policy_.obeys_requests && request == half_) return true;
    if (layer.as<op::Pool>())
      return is_wanted_[layer.inputs[0].buffer] && ranges_[layer.inputs[0].buffer] < Range::whole;
    if (layer.is_matmul() && layer.inputs[0].shape.back().upper_bound() < kSmallestHalfK)
      return false;
    if (layer.has_bias() && ranges_[layer.inputs[operand::kBias].buffer] == Range::huge)
      return false;
    return std::ranges::all_of(std::span(layer.inputs).first(count), [&](const Operand& input) {
      if (ranges_[input.buffer] >= Range::whole) return false;
      return !input.is_constant || half_ != DataType::float16 ||
             !is_tiny(graph_.buffers[input.buffer].value);
    });
  }

  bool weights_fit_half(const Layer& layer) const {
    const auto largest = [&](int input) {
      return largest_magnitude(graph_.buffers[layer.inputs[input].buffer].value);
    };
    const std::vector<double>& levels = layer.as<op::WeightOnlyMatMul>()->levels;
    const double top = !levels.empty()
                           ? std::max(std::ranges::max(levels), -std::ranges::min(levels))
                       : layer.inputs[1].dtype == DataType::uint4 ? 15
                                                                  : 255;
    const double reach = largest(operand::kScales) * (top + largest(operand::kZeros));
    return half_ != DataType::float16 ||
           (reach >= kSmallestWeightsInFloat16 && reach <= kLargestInFloat16);
  }

  bool is_unit_table(const Operand& input) const {
    if (!input.is_constant || input.dtype != DataType::float32) return false;
    const Tensor& table = graph_.buffers[input.buffer].value;
    return twins_.contains(input.buffer) || (magnitude_bound(table) <= 1 && !is_tiny(table));
  }

  static bool is_tiny(const Tensor& weights) {
    const auto values = weights.values<float>();
    return std::ranges::all_of(values,
                               [](float x) { return std::abs(x) < kSmallestWeightsInFloat16; }) &&
           std::ranges::any_of(values, [](float x) { return x != 0; });
  }

  void note_needs(const Layer& layer, bool uses_half) {
    const int half_operands = uses_half ? operands_of_anchor_type(layer) : 0;
    std::vector<bool> is_exact(layer.inputs.size());
    std::fill_n(is_exact.begin(),
                layer.mask ? layer.as<op::Attention>()->operands() : layer.anchor_inputs, true);
    if (layer.program) mark_exact_inputs(*layer.program, false, is_exact);
    if (layer.mask) mark_exact_inputs(layer.mask->program, true, is_exact);
    for (int i = 0; i < std::ssize(layer.inputs); ++i) {
      const int buffer = layer.inputs[i].buffer;
      if (i < half_operands || only_quantizes(layer)) is_wanted_[buffer] = true;
      if (i >= half_operands && is_exact[i]) is_barred_[buffer] = true;
    }
    const bool has_few_bits = uses_half || (gains_from_half_ && is_8_bit_matmul(layer));
    const auto is_narrow = [&](const Operand& input) { return is_wanted_[input.buffer]; };
    const bool reads_16_bits =
        gains_from_half_ && !layer.anchor && std::ranges::any_of(layer.inputs, is_narrow);
    for (const Operand& output : layer.outputs) {
      const Range range = ranges_[output.buffer];
      if ((has_few_bits && range <= Range::ordinary) ||
          (reads_16_bits &&
           (range == Range::normalized ||
            (layer.inputs.size() == 1 && only_moves(layer) && range <= Range::ordinary &&
             product(layer.program->extents) == product(output.shape)))))
        is_wanted_[output.buffer] = true;
      const bool is_state = layer.as<op::Recurrence>() && &output != &layer.outputs.back();
      if ((!uses_half && !layer.program) || is_state) is_barred_[output.buffer] = true;
    }
  }

  void note_widening(const Layer& layer, Widening widening) {
    if (widening < Widening::result) return;
    for (const Operand& output : layer.outputs) {
      if (widening == Widening::result) ranges_[output.buffer] = Range::huge;
      is_barred_[output.buffer] = true;
    }
  }

  Operand whole(int buffer) const { return dense_operand(buffer, graph_.buffers[buffer].type); }

  int add_twin(int buffer) {
    Buffer twin{Buffer::Kind::activation, {half_, graph_.buffers[buffer].type.shape}};
    graph_.buffers.push_back(std::move(twin));
    return static_cast<int>(graph_.buffers.size()) - 1;
  }

  int half_twin(int buffer, const Sources& sources) {
    const auto [entry, is_new] = twins_.try_emplace(buffer);
    if (is_new) {
      entry->second = add_twin(buffer);
      const Buffer& wide = graph_.buffers[buffer];
      if (wide.kind == Buffer::Kind::constant) {
        graph_.buffers.back() =
            constant_buffer(derive(op::Pointwise{Opcode::cast, half_}, {wide.constant()}));
      } else {
        graph_.layers.push_back(copy_layer(whole(buffer), whole(entry->second), sources));
        if (!fits(intervals_.of_buffer(buffer), half_)) check_stored_range(graph_.layers.back());
      }
    }
    if (--readers_[buffer] == 0) graph_.buffers[buffer].value = {};
    return entry->second;
  }

  void emit(Layer layer, bool uses_half) {
    const IntervalAnalysis::OfLayer interval = intervals_.follow(layer);
    const int half_operands = uses_half ? operands_of_anchor_type(layer) : 0;
    for (Operand& input : std::span(layer.inputs).first(half_operands)) {
      if (graph_.buffers[input.buffer].type.dtype != half_)
        input.buffer = half_twin(input.buffer, layer.sources);
    }
    // A rotation's sines and cosines would take twice the bytes of all else that the epilogue
    // moves.
    for (Operand& input : std::span(layer.inputs).subspan(layer.anchor_inputs)) {
      if (uses_half && layer.program->pair_distance > 0 && !layer.program->stores_per_pair &&
          is_unit_table(input))
        input.buffer = half_twin(input.buffer, layer.sources);
    }
    std::optional<Layer> widening;
    const bool stored_float32 =
        !layer.outputs.empty() && layer.outputs[0].dtype == DataType::float32;
    // A recurrence keeps its states in float32.
    if (uses_half && !layer.as<op::Recurrence>()) {
      layer.may_overflow = !fits(interval.anchor, half_);
      layer.anchor_type.dtype = half_;
      const int output = layer.outputs[0].buffer;
      if (!layer.program && graph_.buffers[output].type.dtype != half_) {
        if (layer.is_matmul_or_conv()) {
          layer.program = identity_epilogue(layer.anchor_type);
        } else {
          layer.outputs[0].buffer = add_twin(output);
          widening = copy_layer(whole(layer.outputs[0].buffer), whole(output), layer.sources);
        }
      }
    }
    if (gains_from_half_ && !layer.anchor) {
      std::vector<bool> is_lowered;
      for (const Operand& input : layer.inputs)
        is_lowered.push_back(input.dtype == DataType::float32 &&
                             graph_.buffers[input.buffer].type.dtype == DataType::float16);
      narrow_norm(layer, is_lowered);
    }
    for (auto* operands : {&layer.inputs, &layer.outputs}) {
      for (Operand& operand : *operands) operand.dtype = graph_.buffers[operand.buffer].type.dtype;
    }
    if (stored_float32 && layer.outputs[0].dtype == half_ && !fits(interval.result, half_))
      check_stored_range(layer);
    graph_.layers.push_back(std::move(layer));
    if (widening) graph_.layers.push_back(std::move(*widening));
  }

  LayerGraph& graph_;
  bool gains_from_half_;
  bool recurs_in_half_;
  const PrecisionPolicy& policy_;
  DataType half_;
  std::vector<Range> ranges_;
  std::vector<bool> is_wanted_;
  /// Some layer needs it as float32.
  std::vector<bool> is_barred_;
  std::vector<int> readers_;
  IntervalAnalysis intervals_;
  std::map<int, int> twins_;
};

}  // namespace

void store_in_half(LayerGraph& graph, const Capabilities& capabilities,
                   const PrecisionPolicy& policy) {
  HalfStorage(graph, capabilities, policy).run();
}

}  // namespace tinforge
