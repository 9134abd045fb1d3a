#include "base/convert.hpp"
#include "frontend/onnx/import/operators.hpp"
#include "ir/folding.hpp"

namespace tinforge::importer {
namespace {

Tensor constant_of(const Call& n) {
  using enum DataType;
  if (n.has("value_int")) return integer_tensor(int64, {}, {n.integer("value_int")});
  if (n.has("value_float")) return float_tensor(float32, {}, {n.real("value_float", 0)});
  if (n.has("value_ints")) {
    const Ints values = n.integers("value_ints");
    return integer_tensor(int64, {std::ssize(values)}, values);
  }
  if (n.has("value_floats")) {
    const std::vector<double> values = n.reals("value_floats");
    return float_tensor(float32, {std::ssize(values)}, values);
  }
  return n.tensor(n.has("sparse_value") ? "sparse_value" : "value");
}

Items constant(Call& n) { return {n.region().tensor(constant_of(n))}; }

Items constant_of_shape(Call& n) {
  const Tensor value = n.has("value") ? n.tensor("value") : Tensor(DataType::float32, {});
  return {n.region().tensor(value).scalar().broadcast_to(read_sizes(n[0]))};
}

Dim range_length(Expr start, Expr limit, Expr step) {
  if (is_float(start.dtype()) && !(known_sizes(start) && known_sizes(limit) && known_sizes(step))) {
    const auto wide = [](Expr x) { return x.cast(DataType::float64); };
    const Expr steps = ceil((wide(limit) - wide(start)) / wide(step));
    const Dim length =
        read_size(select(abs(steps) < kInfinity, maximum(steps, 0), -1).cast(DataType::int64));
    start.region().require(0, Relation::at_most, length,
                           "the range must be finite, and its step not 0");
    return max(length, 0);
  }
  const Shape sizes = known_sizes(start) && known_sizes(limit) && known_sizes(step)
                          ? Shape{read_size(start), read_size(limit), read_size(step)}
                          : read_sizes(stack({start, limit, step}, 0));
  start.region().require(1, Relation::at_most, max(sizes[2], -sizes[2]), "the step cannot be 0");
  return max(-floor_div(sizes[0] - sizes[1], sizes[2]), 0);
}

bool is_always(Expr x, std::int64_t value) { return known_sizes(x) == Shape{value}; }

Items range(Call& n) {
  const DataType type = n[0].dtype();
  const DataType wide = is_half(type) ? n.type("stash_type", DataType::float32) : type;
  const Expr start = n[0].scalar().cast(wide);
  const Expr step = n[2].scalar().cast(wide);
  Expr values =
      n.region().positions(range_length(start, n[1].scalar().cast(wide), step)).cast(wide);
  if (!is_always(step, 1)) values = values * step;
  if (!is_always(start, 0)) values = values + start;
  return {values.cast(type)};
}

// Column minus row, for each place in the last two axes.
Expr diagonals(Expr x) {
  return x.region().positions(x.dim(-1), 1, 2) - x.region().positions(x.dim(-2), 0, 2);
}

Items eye_like(Call& n) {
  return {equal(diagonals(n[0].of_rank(2)), n.integer("k", 0)).cast(n.type("dtype", n[0].dtype()))};
}

Items triangle(Call& n) {
  const Expr k = n.has(1) ? n[1].scalar() : n.region().size(0);
  return {select(n.flag("upper", true) ? diagonals(n[0]) >= k : diagonals(n[0]) <= k, n[0], 0)};
}

Items one_hot(Call& n) {
  const int axis = n.axis(-1, n[0].rank() + 1);
  const Dim depth = read_count(n[1].cast(DataType::int64));
  const Expr index = n[0].cast(DataType::int64).unsqueeze(axis);
  Expr is_hot = equal(select(index < 0, index + depth, index),
                      n.region().positions(depth, axis, index.rank()));
  if (is_float(n[0].dtype())) is_hot = is_hot & ~n[0].apply(Opcode::is_nan).unsqueeze(axis);
  const Expr values = n[2].reshape({2});
  return {select(is_hot, values.at(0, 1), values.at(0, 0))};
}

}  // namespace

Operators generator_operators() {
  return {
      {"Constant", 0, constant, "sparse_value value value_float value_floats value_int value_ints"},
      {"ConstantOfShape", 1, constant_of_shape, "value"},
      {"EyeLike", 1, eye_like, "dtype k"},
      {"OneHot", 3, one_hot, "axis"},
      {"Range", 3, range, "stash_type"},
      {"Trilu", 2, triangle, "upper"},
  };
}

}  // namespace tinforge::importer
