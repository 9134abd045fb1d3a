// The steps of a random graph that are one core op each.
#include <cmath>

#include "support/random_graph/generator.hpp"

namespace tinforge::test {

using enum Opcode;
using enum DataType;

Step Generator::unary(const Item& x) {
  const DataType type = x.value.dtype();
  if (!is_float(type)) {
    return Item{b_.unary(type == boolean ? bit_not : one_of({neg, abs, bit_not}), x.value)};
  }
  if (x.is_exact && chance(0.3)) return moved(x, b_.unary(one_of({floor, ceil, round}), x.value));
  if (chance(0.2)) return moved(x, b_.unary(one_of({neg, abs}), x.value));
  if (chance(0.3)) return moved(x, chance(0.5) ? b_.relu(x.value) : b_.clip(x.value, -0.5, 1));
  const Value result =
      chance(0.3)
          ? b_.unary(one_of({sqrt, rsqrt, log}), b_.add(b_.unary(abs, x.value), 1))
          : b_.unary(one_of({tanh, sigmoid, erf, gelu, gelu_tanh, sin, cos, atan}), x.value);
  return computed(x, result, std::max(x.scale, 1.0));
}

Step Generator::binary(const Item& x) {
  const DataType type = x.value.dtype();
  Item y = partner(x, type);
  const Opcode opcode = type == boolean  ? one_of({bit_and, bit_or, bit_xor})
                        : is_float(type) ? one_of({add, add, sub, mul, mul, div, min, max})
                                         : one_of({add, sub, mul, div, rem, min, max, bit_xor});
  if (opcode == div && is_float(type)) y.value = b_.add(b_.unary(abs, y.value), 2);
  const Value result = opcode != div && chance(0.3) ? b_.binary(opcode, y.value, x.value)
                                                    : b_.binary(opcode, x.value, y.value);
  if (opcode == min || opcode == max) return moved(x, result, y);
  return computed(x, result, opcode == mul || opcode == div ? x.scale * y.scale : x.scale + y.scale,
                  y);
}

Step Generator::choose(const Item& x) {
  const Item y = partner(x, x.value.dtype());
  const bool compares = x.is_exact && y.is_exact && x.value.dtype() != boolean && chance(0.6);
  const Value condition = compares ? b_.binary(one_of({less, less_equal, equal}), x.value, y.value)
                                   : partner(x, boolean).value;
  if (compares && chance(0.4)) return Item{condition};
  return moved(x, b_.select(condition, y.value, x.value), y);
}

Step Generator::convert(const Item& x) {
  const DataType type = some_type();
  const DataType from = x.value.dtype();
  if (is_float(from) && is_float(type) && !x.is_exact) {
    return computed(x, b_.cast(x.value, type), x.scale);
  }
  if (!x.is_exact) return std::nullopt;
  if (is_integer(from) && is_float(type)) return Item{b_.cast(b_.binary(rem, x.value, 3), type)};
  // A negative float has no defined value as an unsigned integer.
  return Item{b_.cast(is_float(from) && type == uint8 ? b_.unary(abs, x.value) : x.value, type)};
}

Step Generator::expand(const Item& x) {
  Shape shape = x.value.shape();
  const int axis = below(x.value.rank() + 1);
  shape.insert(shape.begin() + axis, 1);
  const Value wider = b_.reshape(x.value, shape);
  shape[axis] = some_size();
  return moved(x, b_.broadcast_to(wider, shape));
}

Step Generator::transpose(const Item& x) {
  Axes order = identity_order(x.value.rank());
  for (int i = 1; i < x.value.rank(); ++i) std::swap(order[i], order[below(i + 1)]);
  return moved(x, b_.transpose(x.value, order));
}

Step Generator::reshape(const Item& x) {
  Shape shape = x.value.shape();
  for (int change = below(2); change < 2; ++change) {
    const int axis = below(std::ssize(shape));
    const std::int64_t factor = one_of({2, 2, 3, 4, 8});
    if (const auto rest = exact_div(shape[axis], factor); rest && chance(0.7)) {
      shape[axis] = *rest;
      shape.insert(shape.begin() + axis + below(2), factor);
    } else if (axis > 0) {
      shape[axis - 1] = shape[axis - 1] * shape[axis];
      shape.erase(shape.begin() + axis);
    }
  }
  return moved(x, b_.reshape(x.value, shape));
}

Step Generator::slice(const Item& x) {
  const int axis = below(x.value.rank());
  const Dim extent = x.value.dim(axis);
  const std::int64_t step = one_of({1, 1, 1, 2, 3, -1, -2});
  const Dim skipped = tinforge::min(Dim(below(3)), extent);
  const Dim kept = tinforge::max(extent - skipped - below(2), Dim(0));
  const Dim size = ceil_div(kept, Dim(std::abs(step)));
  if (size == 0 && chance(0.9)) return std::nullopt;
  return moved(x, b_.slice(x.value, axis, step > 0 ? skipped : extent - 1 - skipped, size, step));
}

Step Generator::pad(const Item& x) {
  Shape before;
  Shape after;
  for (const Dim& dim : x.value.shape()) {
    const int least = dim.lower_bound() > 2 ? -1 : 0;
    before.emplace_back(chance(0.5) ? 0 : least + below(4));
    after.emplace_back(chance(0.5) ? 0 : least + below(4));
  }
  return moved(x, b_.pad(x.value, before, after, b_.scalar(x.value.dtype(), below(2))), {});
}

Step Generator::concat(const Item& x) {
  const int axis = below(x.value.rank());
  Item joined = x;
  Values parts{x.value};
  for (int part = below(2); part < 2; ++part) {
    Shape shape = x.value.shape();
    const bool is_new = chance(0.5);
    if (is_new) shape[axis] = below(5);
    const Item y = is_new ? fresh(x.value.dtype(), shape) : partner(x, x.value.dtype());
    parts.insert(parts.begin() + below(2), b_.broadcast_to(y.value, shape));
    joined = moved(joined, x.value, y);
  }
  return moved(joined, b_.concat(parts, axis));
}

Value Generator::indices(const Shape& shape, const Dim& extent) {
  const auto limit = static_cast<double>(extent.lower_bound());
  const Range range{-limit, limit - 1};
  const Value raw = is_static(shape) && chance(0.4)
                        ? b_.constant(random_tensor(int64, evaluate(shape), range, b_.random()))
                        : b_.in(one_of({int32, int64}), shape, range);
  return b_.checked_indices(raw, extent);
}

Step Generator::gather(const Item& x) {
  const int axis = below(x.value.rank());
  if (x.value.dim(axis).lower_bound() < 1) return std::nullopt;
  Shape shape(below(3));
  std::ranges::generate(shape, [&] { return some_dim(); });
  return moved(x, b_.gather(x.value, indices(shape, x.value.dim(axis)), axis));
}

Axes Generator::some_axes(const Item& x) {
  Axes axes;
  const int certain = chance(0.5) ? x.value.rank() - 1 : below(x.value.rank());
  for (int axis = 0; axis < x.value.rank(); ++axis) {
    if (axis == certain || chance(0.25)) axes.push_back(axis);
  }
  return axes;
}

// Terms that are copies of each other have the same error, so errors may add up fully.
double Generator::terms(const Dim& count) const {
  return std::max(1.0, static_cast<double>(largest(count)));
}

Step Generator::reduce(const Item& x) {
  const Axes axes = some_axes(x);
  const DataType type = x.value.dtype();
  if (type == boolean || chance(0.4)) {
    const Value extreme = b_.reduce(one_of({ReduceKind::min, ReduceKind::max}), x.value, axes);
    return moved(x, is_float(type) ? b_.clip(extreme, -2, 2) : extreme, {});
  }
  Dim count = 1;
  for (const int axis : axes) count = count * x.value.dim(axis);
  if (is_float(type) && terms(count) > 4000) return std::nullopt;
  return computed(x, b_.reduce(ReduceKind::sum, x.value, axes), x.scale * terms(count));
}

Step Generator::normalize(const Item& x) {
  if (!is_float(x.value.dtype())) return std::nullopt;
  const Axes axes = some_axes(x);
  const Op operation =
      chance(0.5) ? Op(op::Softmax{axes.back()}) : op::Normalize{axes, 1, chance(0.5)};
  return computed(x, b_.emit(operation, {x.value}), std::max(x.scale, 1.0));
}

Step Generator::matmul(const Item& x) {
  const DataType type = x.value.dtype();
  if (x.value.rank() < 2 || type == boolean || largest(x.value.dim(-1)) > 200) return std::nullopt;
  Shape shape = x.value.shape();
  for (Dim& dim : shape) dim = chance(0.5) ? 1 : dim;
  if (chance(0.6)) shape.resize(2);
  shape[shape.size() - 2] = x.value.dim(-1);
  shape.back() = chance(0.8) ? some_size() : some_dim();
  Axes swapped = identity_order(x.value.rank());
  std::swap(swapped[x.value.rank() - 1], swapped[x.value.rank() - 2]);
  const Item y = chance(0.15) ? moved(x, b_.transpose(x.value, swapped)) : fresh(type, shape);
  return computed(x, b_.matmul(x.value, y.value), x.scale * y.scale * terms(x.value.dim(-1)) / 2,
                  y);
}

Step Generator::window(const Item& x) {
  const DataType type = x.value.dtype();
  const int spatial = x.value.rank() - 2;
  if (spatial < 1 || spatial > 3 || !is_float(type) || x.value.dim(-1).lower_bound() < 1 ||
      !x.value.dim(-1).is_constant()) {
    return std::nullopt;
  }
  WindowSpec spec;
  for (int axis = 0; axis < spatial; ++axis) {
    spec.kernel.push_back(one_of({1, 1, 2, 3, 3, 3, 5}));
    spec.strides.push_back(one_of({1, 1, 1, 2, 3}));
    spec.dilations.push_back(one_of({1, 1, 1, 1, 2}));
  }
  const Window window = spec.over(x.value);
  if (chance(0.3)) {
    const Value pooled = b_.emit(op::Pool{window, chance(0.5)}, {x.value});
    return computed(x, b_.binary(max, pooled, -2), std::max(x.scale, 2.0));
  }
  const std::int64_t channels = x.value.dim(-1).value();
  const std::int64_t groups = chance(0.25) ? channels : channels % 2 == 0 && chance(0.2) ? 2 : 1;
  Shape shape = to_shape(spec.kernel);
  shape.emplace_back(channels / groups);
  const double depth = terms(product(shape));
  shape.insert(shape.begin(), groups * (groups == 1 ? some_size() : one_of({1, 1, 2})));
  if (!fits(shape) || depth > 500) return std::nullopt;
  const Value sums = b_.emit(op::Conv{window, groups}, {x.value, fresh(type, shape).value});
  return computed(x, sums, x.scale * depth);
}

Step Generator::attend(const Item& x) {
  const DataType type = x.value.dtype();
  if (x.value.rank() != 4 || !is_float(type) || !x.value.dim(3).is_constant() ||
      !x.value.dim(2).is_constant() || product(x.value.shape()) == 0 ||
      largest(x.value.dim(1)) > 200) {
    return std::nullopt;
  }
  Shape shape = x.value.shape();
  shape[1] = some_dim();
  if (chance(0.3)) shape[2] = 1;
  Values operands{x.value, x.value, x.value};
  if (chance(0.7)) operands = {x.value, fresh(type, shape).value, fresh(type, shape).value};
  if (chance(0.5)) {
    Shape scores{shape[0], x.value.dim(2), x.value.dim(1), operands[1].dim(1)};
    for (Dim& dim : scores) dim = chance(0.4) ? 1 : dim;
    operands.push_back(fresh(type, scores).value);
  }
  const op::Attention attention{1 / terms(shape[3]) / std::max(x.scale / 2, 1.0), chance(0.5),
                                operands.size() > operand::kMask};
  return computed(x, b_.emit(attention, operands), 2 * std::max(x.scale, 2.0));
}

Step Generator::sequence(const Item& x) {
  const DataType type = x.value.dtype();
  if (type == boolean) return std::nullopt;
  if (x.value.rank() == 2 && x.value.dim(0).lower_bound() > 0 && chance(0.6)) {
    const Value rows = indices({some_size()}, x.value.dim(0));
    const Value updates = fresh(type, {rows.dim(0), x.value.dim(1)}).value;
    const op::Scatter scatter{chance(0.5) ? std::optional(ReduceKind::max) : std::nullopt};
    return moved(x, b_.emit(scatter, {x.value, rows, updates}), {});
  }
  if (x.is_exact && chance(0.5)) {
    const op::TopK top{tinforge::min(x.value.dim(-1), Dim(some_size())), chance(0.5)};
    return Item{b_.emit(top, {x.value})};
  }
  const int axis = below(x.value.rank());
  const Value sums = b_.emit(op::Cumulative{ReduceKind::sum, axis}, {x.value});
  return computed(x, sums, x.scale * terms(x.value.dim(axis)));
}

}  // namespace tinforge::test
