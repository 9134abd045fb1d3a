#include "ir/folding.hpp"

#include <algorithm>
#include <cmath>

#include "base/convert.hpp"
#include "base/error.hpp"
#include "ir/reference/kernels.hpp"

namespace tinforge {
namespace {

constexpr std::int64_t kMostElementsFoldedAtOnce = 4096;
constexpr std::int64_t kBytesAlwaysFoldable = 4 << 20;
// Whole floats up to here are exact in float32.
constexpr double kLargestFloatSize = 1 << 24;

std::int64_t bytes_of(const TensorType& type) {
  return product(type.shape).value() * static_cast<std::int64_t>(size_of(type.dtype));
}

bool has_at_most(const Shape& shape, std::int64_t elements) {
  return is_static(shape) && product(shape).value() <= elements;
}

bool holds_sizes(DataType type) {
  return type == DataType::int64 || type == DataType::int32 || type == DataType::boolean ||
         type == DataType::float32 || type == DataType::float64;
}

Tensor run(const Op& operation, const std::vector<Tensor>& inputs, const TensorType& type) {
  Tensor result = uninitialised_tensor(type.dtype, evaluate(type.shape));
  run_reference(operation, inputs, result, {});
  return result;
}

std::optional<Value> merge_views(Builder& builder, const Op& operation, const Values& inputs,
                                 const TensorType& result) {
  const Value x = inputs[0];
  if (const auto* transpose = std::get_if<op::Transpose>(&operation)) {
    Axes order = transpose->order;
    if (std::ranges::is_sorted(order)) return x;
    const auto* inner = x.as<op::Transpose>();
    if (inner == nullptr) return std::nullopt;
    for (int& axis : order) axis = inner->order[axis];
    return builder.transpose(x.input(0), order);
  }
  if (const auto* slice = std::get_if<op::Slice>(&operation)) {
    if (result == x.type() && slice->starts == Shape(x.rank(), 0) &&
        slice->steps == Ints(x.rank(), 1)) {
      return x;
    }
    const auto* inner = x.as<op::Slice>();
    if (inner == nullptr) return std::nullopt;
    op::Slice merged = *slice;
    for (int axis = 0; axis < x.rank(); ++axis) {
      merged.starts[axis] = inner->starts[axis] + slice->starts[axis] * inner->steps[axis];
      merged.steps[axis] = (Dim(slice->steps[axis]) * inner->steps[axis]).value();
    }
    return builder.emit(merged, {x.input(0)});
  }
  if (result == x.type()) return x;
  if (operation.index() == x.node().op.index()) return builder.emit(operation, {x.input(0)});
  return std::nullopt;
}

std::optional<Value> drop_trivial(Builder& builder, const Op& operation, const Values& inputs,
                                  const TensorType& result) {
  if (is_view(operation)) return merge_views(builder, operation, inputs, result);
  if (is_any<op::Reduce>(operation) && result == inputs[0].type()) return inputs[0];
  if (const auto* pad = std::get_if<op::Pad>(&operation)) {
    if (result == inputs[0].type() && pad->before == Shape(pad->before.size(), 0)) return inputs[0];
  }
  if (is_any<op::Assign>(operation)) {
    if (result == inputs[1].type()) return inputs[1];
    if (product(inputs[1].shape()) == 0) return inputs[0];
  }
  if (const auto* concat = std::get_if<op::Concat>(&operation)) {
    Values parts = inputs;
    std::erase_if(parts, [&](Value part) { return part.dim(concat->axis) == 0; });
    if (parts.size() <= 1) return parts.empty() ? inputs[0] : parts[0];
    if (parts.size() < inputs.size()) return builder.emit(operation, parts);
  }
  return std::nullopt;
}

std::optional<Dim> apply_to_sizes(const op::Pointwise& pointwise, DataType type, const Shape& x) {
  switch (pointwise.opcode) {
    case Opcode::cast:
      return pointwise.result == DataType::boolean ? Dim(1) - is_equal(x[0], 0) : x[0];
    case Opcode::floor:
    case Opcode::ceil:
    case Opcode::round: return x[0];
    case Opcode::neg: return -x[0];
    case Opcode::abs: return max(x[0], -x[0]);
    case Opcode::add: return x[0] + x[1];
    case Opcode::sub: return x[0] - x[1];
    case Opcode::mul: return x[0] * x[1];
    case Opcode::min: return min(x[0], x[1]);
    case Opcode::max: return max(x[0], x[1]);
    case Opcode::equal: return is_equal(x[0], x[1]);
    case Opcode::less: return is_less(x[0], x[1]);
    case Opcode::less_equal: return Dim(1) - is_less(x[1], x[0]);
    case Opcode::select: return choose(x[0], x[1], x[2]);
    default: break;
  }
  if (type == DataType::boolean) {
    if (pointwise.opcode == Opcode::bit_not) return Dim(1) - x[0];
    if (pointwise.opcode == Opcode::bit_and) return min(x[0], x[1]);
    if (pointwise.opcode == Opcode::bit_or) return max(x[0], x[1]);
  }
  if (pointwise.opcode != Opcode::div && pointwise.opcode != Opcode::rem) return std::nullopt;
  std::optional<Dim> quotient = exact_div(x[0], x[1]);
  if (!quotient && !is_float(type) && x[1].lower_bound() >= 1) {
    quotient = floor_div(max(x[0], 0), x[1]) - floor_div(max(-x[0], 0), x[1]);
  }
  if (!quotient || pointwise.opcode == Opcode::div) return quotient;
  return x[0] - *quotient * x[1];
}

// Finds where each element of a movement op comes from, by running it on element numbers.
Shape move_sizes(const Op& operation, const Values& inputs, const std::vector<Shape>& contents,
                 const Shape& shape) {
  Shape pool;
  std::vector<Tensor> numbers;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Ints places;
    for (const Dim& size : contents[i]) {
      places.push_back(is_any<op::Gather>(operation) && i == 1 ? size.value() : std::ssize(pool));
      pool.push_back(size);
    }
    numbers.push_back(integer_tensor(DataType::int64, evaluate(inputs[i].shape()), places));
  }
  const Tensor places = run(operation, numbers, {DataType::int64, shape});
  Shape moved;
  for (const std::int64_t place : places.values<std::int64_t>()) moved.push_back(pool[place]);
  return moved;
}

std::optional<Shape> compute_sizes(const Op& operation, const Values& inputs,
                                   const std::vector<Shape>& contents, const Shape& shape) {
  if (const auto* pointwise = std::get_if<op::Pointwise>(&operation)) {
    std::vector<Shape> operands(product(shape).value());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Shape spread = move_sizes(op::Broadcast{shape}, {inputs[i]}, {contents[i]}, shape);
      for (std::size_t j = 0; j < spread.size(); ++j) operands[j].push_back(spread[j]);
    }
    Shape results;
    for (const Shape& element : operands) {
      const auto size = apply_to_sizes(*pointwise, inputs.back().dtype(), element);
      if (!size) return std::nullopt;
      results.push_back(*size);
    }
    return results;
  }
  if (const auto* reduce = std::get_if<op::Reduce>(&operation)) {
    if (product(shape) != 1 || contents[0].empty()) return std::nullopt;
    const op::Pointwise step{combiner(reduce->kind), inputs[0].dtype()};
    std::optional<Dim> total = contents[0][0];
    for (std::size_t i = 1; total && i < contents[0].size(); ++i) {
      total = apply_to_sizes(step, step.result, {*total, contents[0][i]});
    }
    return total ? std::optional(Shape{*total}) : std::nullopt;
  }
  const auto* slice = std::get_if<op::Slice>(&operation);
  const bool is_fixed_view = is_view(operation) && (slice == nullptr || is_static(slice->starts));
  if (is_fixed_view || is_any<op::Concat>(operation) ||
      (is_any<op::Gather>(operation) && is_static(contents[1]))) {
    return move_sizes(operation, inputs, contents, shape);
  }
  return std::nullopt;
}

std::optional<Value> fold_sizes(Builder& builder, const Op& operation, const Values& inputs,
                                const TensorType& result) {
  if (!holds_sizes(result.dtype) || !has_at_most(result.shape, kMaxSizeValues) ||
      std::ranges::none_of(inputs, [](Value input) { return input.as<op::SizeValues>(); })) {
    return std::nullopt;
  }
  std::vector<Shape> contents;
  for (const Value& input : inputs) {
    std::optional<Shape> content = known_sizes(input);
    if (!content) return std::nullopt;
    contents.push_back(std::move(*content));
  }
  try {
    const auto sizes = compute_sizes(operation, inputs, contents, result.shape);
    if (sizes) return builder.emit(op::SizeValues{result, *sizes}, {});
  } catch (const ModelError& /*overflow*/) {
    return std::nullopt;  // Tensors may wrap where sizes may not; the device computes it.
  }
  return std::nullopt;
}

// Passes look for the quantised values under dequantised weights.
bool widens_quantized(const Op& operation, const Values& inputs) {
  const auto* pointwise = std::get_if<op::Pointwise>(&operation);
  return pointwise != nullptr && pointwise->opcode == Opcode::cast &&
         is_integer(inputs[0].dtype()) && size_of(inputs[0].dtype()) == 1 &&
         std::ranges::count_if(inputs[0].shape(), [](const Dim& size) { return size != 1; }) > 1;
}

std::optional<Value> fold_small_constant(Builder& builder, const Op& operation,
                                         const Values& inputs, const TensorType& result) {
  // A broadcast is free where it is used, and hides that its elements repeat once it is folded.
  const std::int64_t limit =
      is_any<op::Broadcast>(operation) ? 2 * kMaxRank : kMostElementsFoldedAtOnce;
  if (!is_foldable(operation, inputs, result)) return std::nullopt;
  std::vector<Tensor> values;
  for (const Value& input : inputs) {
    const auto* constant = input.as<op::Constant>();
    if (constant == nullptr) return std::nullopt;
    values.push_back(constant->value);
  }
  if (is_any<op::Reshape>(operation)) {
    return builder.constant(derive(operation, {*inputs[0].as<op::Constant>()}));
  }
  if (!has_at_most(result.shape, limit) || widens_quantized(operation, inputs)) return std::nullopt;
  return builder.constant(run(operation, values, result));
}

bool has_symbolic_attribute(const Op& operation) {
  SymbolSet symbols;
  collect_attribute_symbols(operation, symbols);
  return !symbols.empty();
}

}  // namespace

Shape to_sizes(const Tensor& tensor) { return to_shape(to_vector<std::int64_t>(tensor)); }

std::optional<Shape> known_sizes(Value value) {
  if (const auto* sizes = value.as<op::SizeValues>()) return sizes->values;
  if (!holds_sizes(value.dtype()) || !has_at_most(value.shape(), kMaxSizeValues))
    return std::nullopt;
  const std::optional<Tensor> tensor = constant_value(value);
  if (!tensor) return std::nullopt;
  if (is_float(value.dtype())) {
    for (const double x : to_vector<double>(*tensor)) {
      if (x != std::floor(x) || std::abs(x) > kLargestFloatSize) return std::nullopt;
    }
  }
  return to_sizes(*tensor);
}

std::optional<Tensor> constant_value(Value value) {
  if (!value.node().is_foldable) return std::nullopt;
  return evaluate_constants(value);
}

void collect_attribute_symbols(const Op& operation, SymbolSet& symbols) {
  std::visit(
      [&](const auto& kind) {
        if constexpr (requires { kind.window; }) collect_symbols(kind.window.pads_before, symbols);
        if constexpr (requires { kind.starts; }) collect_symbols(kind.starts, symbols);
        if constexpr (requires { kind.before; }) collect_symbols(kind.before, symbols);
        if constexpr (requires { kind.values; }) collect_symbols(kind.values, symbols);
      },
      operation);
}

bool is_foldable(const Op& operation, const Values& inputs, const TensorType& result) {
  if (is_any<op::Constant>(operation)) return true;
  if (is_any<op::Input, op::SizeValues, op::External>(operation) || is_host_step(operation) ||
      is_composite(operation) || needs_claim(operation) || !is_static(result.shape) ||
      has_symbolic_attribute(operation)) {
    return false;
  }
  std::int64_t input_bytes = 0;
  for (const Value& input : inputs) {
    if (!input.node().is_foldable) return false;
    // Weights that were only saved in 16 bits may be widened again, and so may those whose norm is
    // taken in float64.
    const bool doubles = input.dtype() == DataType::float32 && result.dtype == DataType::float64;
    input_bytes += bytes_of({doubles ? result.dtype : compute_type(input.dtype()), input.shape()});
  }
  return bytes_of(result) <= std::max(kBytesAlwaysFoldable, input_bytes + input_bytes / 2);
}

std::optional<Value> fold(Builder& builder, const Op& operation, const Values& inputs,
                          const TensorType& result) {
  if (is_any<op::Constant>(operation)) return std::nullopt;
  if (has_at_most(result.shape, 0)) {
    return builder.constant(Tensor(result.dtype, evaluate(result.shape)));
  }
  if (const auto* sizes = std::get_if<op::SizeValues>(&operation)) {
    if (!is_static(sizes->values)) return std::nullopt;
    return builder.constant(
        integer_tensor(result.dtype, evaluate(result.shape), evaluate(sizes->values)));
  }
  if (const auto simpler = drop_trivial(builder, operation, inputs, result)) return simpler;
  if (const auto sizes = fold_sizes(builder, operation, inputs, result)) return sizes;
  return fold_small_constant(builder, operation, inputs, result);
}

}  // namespace tinforge
