// Rewrites of the arithmetic that ends in bytes. Each element goes through the same steps as
// before, or through steps that were tried on all 256 bytes, so they assume nothing of values.

#include "passes/precision/quantize_early.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <ranges>

#include "base/convert.hpp"
#include "ir/folding.hpp"
#include "ir/windows.hpp"
#include "passes/precision/integer_matmul.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kLongestQuantization = 24;

// The input that is no constant, if a node has just one and it has the result's shape.
std::optional<Value> varying_input(const Node& node) {
  const auto varies = [](Value x) { return !x.node().is_foldable; };
  if (std::ranges::count_if(node.inputs, varies) != 1) return std::nullopt;
  const Value x = *std::ranges::find_if(node.inputs, varies);
  return is_any<op::Pointwise>(node.op) && x.shape() == node.output().shape() ? std::optional(x)
                                                                              : std::nullopt;
}

bool gives_bytes_of_floats(const Node& node) {
  return is_any<op::Pointwise>(node.op) && !node.is_foldable &&
         is_pointwise(node.output(), Opcode::cast) && is_byte(node.outputs[0].dtype) &&
         is_float(node.inputs[0].dtype());
}

// A pointwise step on another input, with each constant as `adapted` makes it.
Value repeat_step(Builder& b, const Node& step, Value x, const auto& adapted) {
  Values operands;
  for (const Value& input : step.inputs)
    operands.push_back(input.node().is_foldable ? adapted(input) : x);
  return b.emit(step.op, operands);
}

bool only_moves(const Node& node) { return is_view(node.op) || is_any<op::Gather>(node.op); }

Ints all_bytes(DataType type) {
  Ints bytes(256);
  std::iota(bytes.begin(), bytes.end(), type == DataType::int8 ? -128 : 0);
  return bytes;
}

// What the pointwise steps, last first, make of each byte in rising order.
Tensor table_of(const std::vector<const Node*>& steps, DataType type) {
  Builder b;
  Value x = b.constant(integer_tensor(type, {256}, all_bytes(type)));
  for (const Node* step : std::views::reverse(steps)) {
    if (only_moves(*step)) continue;
    x = repeat_step(b, *step, x, [&](Value scalar) {
      return b.constant(evaluate_constants(scalar).reshaped({1}));
    });
  }
  return evaluate_constants(x);
}

bool keeps_all_bytes(const std::vector<const Node*>& steps, DataType type) {
  const Tensor table = table_of(steps, type);
  return table.type() == type && to_vector<std::int64_t>(table) == all_bytes(type);
}

// The input of a pointwise step that has only scalars beside it, and cannot fail.
std::optional<Value> input_beside_scalars(const Node& step) {
  const auto is_scalar = [](Value x) { return !x.node().is_foldable || product(x.shape()) == 1; };
  const std::optional<Value> input = varying_input(step);
  const bool suits = input && std::ranges::all_of(step.inputs, is_scalar) &&
                     !fault_of(std::get<op::Pointwise>(step.op).opcode);
  return suits ? input : std::nullopt;
}

// Whether each constant has size 1 on all axes but the last.
bool is_by_channel(const std::vector<const Node*>& steps) {
  return std::ranges::all_of(steps, [](const Node* step) {
    return std::ranges::all_of(step->inputs, [](Value x) {
      return !x.node().is_foldable || product(x.shape()) == x.dim(-1);
    });
  });
}

bool keeps_channels(Value x) {
  return is_any<op::Reshape, op::Broadcast>(x.node().op) && x.input(0).rank() > 0 &&
         x.dim(-1) == x.input(0).dim(-1);
}

bool joins_or_repeats(const Rewriter& r, Value x) {
  if (x.node().is_foldable || !r.has_one_use(x)) return false;
  return x.as<op::Concat>() != nullptr || (keeps_channels(x) && (x.as<op::Broadcast>() != nullptr ||
                                                                 joins_or_repeats(r, x.input(0))));
}

// `x` is the channels from `first` on.
Value quantized_part(Rewriter& r, const std::vector<const Node*>& steps, Value x, Dim first) {
  if (joins_or_repeats(r, x)) {
    const auto* concat = x.as<op::Concat>();
    Values parts;
    for (const Value& part : x.node().inputs) {
      parts.push_back(quantized_part(r, steps, part, first));
      if (concat != nullptr && concat->axis + 1 == x.rank()) first = first + part.dim(-1);
    }
    return r.emit(x.node().op, parts);
  }
  Value result = r.mapped(x);
  for (const Node* step : std::views::reverse(steps)) {
    result = repeat_step(r, *step, result, [&](Value old) {
      const Value constant = r.reshape(r.mapped(old), {old.dim(-1)});
      return r.with_rank(old.dim(-1) == 1 ? constant : r.slice(constant, 0, first, x.dim(-1)),
                         x.rank());
    });
  }
  return result;
}

// The step, whose constants are scalars, on what `x` reorders.
Value step_before_reordering(Rewriter& r, const Node& step, Value x, int depth = 0) {
  constexpr int kDeepest = 8;
  if (depth < kDeepest && is_any<op::Reshape, op::Transpose>(x.node().op))
    return r.emit(x.node().op, {step_before_reordering(r, step, x.input(0), depth + 1)});
  return repeat_step(r, step, x,
                     [&](Value old) { return r.reshape(r.mapped(old), Shape(x.rank(), 1)); });
}

}  // namespace

std::optional<Value> quantize_before_reordering(Rewriter& r, const Node& node) {
  const std::optional<Value> input = input_beside_scalars(node);
  if (!input) return std::nullopt;
  const Value x = r.mapped(*input);
  // Any other reordering is a transpose, which has sunk below the step already.
  if (x.as<op::Reshape>() == nullptr || x.input(0).as<op::Transpose>() == nullptr)
    return std::nullopt;
  return step_before_reordering(r, node, x);
}

std::optional<Value> pool_before_dequantizing(Rewriter& r, const Node& node) {
  const auto* pool = std::get_if<op::Pool>(&node.op);
  if (pool == nullptr || !pool->is_max || !is_float(node.outputs[0].dtype) ||
      !pools_bytes(node, r.capabilities()) ||
      !always_covers_a_pixel(pool->window, node.inputs[0].shape())) {
    return std::nullopt;
  }
  std::vector<const Node*> steps;
  Value x = node.inputs[0];
  while (!is_byte(x.dtype())) {
    const std::optional<Value> input = input_beside_scalars(x.node());
    if (!input || steps.size() == kLongestQuantization) return std::nullopt;
    steps.push_back(&x.node());
    x = *input;
  }
  // Strictly, which also rules out a NaN, and zeros of both signs.
  const std::vector<double> table = to_vector<double>(table_of(steps, x.dtype()));
  if (std::ranges::adjacent_find(table, std::not_fn(std::less())) != table.end())
    return std::nullopt;
  Value result = r.emit(*pool, {r.mapped(x)});
  for (const Node* step : std::views::reverse(steps))
    result = repeat_step(r, *step, result, [&](Value old) { return r.mapped(old); });
  return result;
}

std::optional<Value> drop_requantization(Rewriter& r, const Node& node) {
  if (!gives_bytes_of_floats(node)) return std::nullopt;
  std::vector<const Node*> steps;
  for (Value x = node.output(); steps.size() < kLongestQuantization;) {
    const Node& step = *steps.emplace_back(&x.node());
    if (only_moves(step)) {
      x = step.inputs[0];
    } else if (const auto input = input_beside_scalars(step)) {
      x = *input;
    } else {
      break;
    }
    if (x.dtype() != node.outputs[0].dtype) continue;
    if (!keeps_all_bytes(steps, x.dtype())) break;
    Value moved = r.mapped(x);
    for (const Node* move : std::views::reverse(steps)) {
      if (!only_moves(*move)) continue;
      Values operands{moved};
      if (move->inputs.size() > 1) operands.push_back(r.mapped(move->inputs[1]));
      moved = r.emit(move->op, operands);
    }
    return moved;
  }
  return std::nullopt;
}

std::optional<Value> quantize_before_joining(Rewriter& r, const Node& node) {
  if (!gives_bytes_of_floats(node) || node.output().rank() == 0) {
    return std::nullopt;
  }
  std::vector<const Node*> steps;
  for (Value x = node.output(); steps.size() < kLongestQuantization;) {
    const std::optional<Value> input = varying_input(x.node());
    if (!input || !r.has_one_use(*input)) break;
    steps.push_back(&x.node());
    x = *input;
    if (joins_or_repeats(r, x) && is_by_channel(steps)) return quantized_part(r, steps, x, 0);
  }
  return std::nullopt;
}

}  // namespace tinforge
