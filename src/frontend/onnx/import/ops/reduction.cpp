#include <algorithm>
#include <bit>

#include "frontend/formulas.hpp"
#include "frontend/loops.hpp"
#include "frontend/onnx/import/operators.hpp"

namespace tinforge::importer {
namespace {

using Reduction = Expr (*)(Expr, const Axes&);

template <ReduceKind Kind>
Expr plain(Expr x, const Axes& axes) {
  return x.reduce(Kind, axes);
}

Expr sum_of_magnitudes(Expr x, const Axes& axes) { return abs(x).sum(axes); }

Expr sum_of_squares(Expr x, const Axes& axes) { return (x * x).sum(axes); }

Expr length(Expr x, const Axes& axes) { return lp_norm(x, axes, 2).cast(x.dtype()); }

Expr log_sum(Expr x, const Axes& axes) { return ln(x.sum(axes)); }

Expr log_sum_exp(Expr x, const Axes& axes) {
  const Expr largest = x.max(axes);
  const Expr shift = select(abs(largest) < kInfinity, largest, 0);
  return log_sum(exp(x - shift), axes) + shift;
}

// ONNX leaves the mean of nothing open. ONNX Runtime gives 0, and exports of EmbeddingBag count on
// it.
Expr average_or_zero(Expr x, const Axes& axes) {
  Dim count = 1;
  for (const int axis : axes) count = count * x.dim(axis);
  if (count.lower_bound() > 0) return average(x, axes);
  return (widened_for_sum(x).sum(axes) / max(count, 1)).cast(x.dtype());
}

template <Reduction Function>
Expr in_floats(Expr x, const Axes& axes) {
  return Function(is_float(x.dtype()) ? x : x.cast(DataType::float64), axes).cast(x.dtype());
}

Expr without(Expr x, Axes axes) {
  std::ranges::sort(axes, std::greater());
  Shape shape = x.shape();
  for (const int axis : axes) shape.erase(shape.begin() + axis);
  return x.reshape(shape);
}

template <Reduction Function>
Items reduce(Call& n) {
  Axes axes = normal_axes(n.fixed_list("axes", 1), n[0].rank());
  if (axes.empty() && !n.flag("noop_with_empty_axes")) axes = identity_order(n[0].rank());
  const Expr result = Function(n[0], axes);
  return {n.flag("keepdims", true) ? result : without(result, axes)};
}

template <ReduceKind Kind>
Items arg_extreme(Call& n) {
  const int axis = n.axis(0, n[0].rank());
  const Expr position = extreme_position(n[0], Kind, axis, n.flag("select_last_index"));
  return {n.flag("keepdims", true) ? position : position.squeeze(axis)};
}

template <ReduceKind Kind>
Items cumulative(Call& n) {
  const int axis = normal_axis(fixed_integer(n[1], "the axis"), n[0].rank());
  const auto oriented = [&](Expr x) { return n.flag("reverse") ? x.reversed(axis) : x; };
  Expr x = oriented(n[0]);
  if (n.flag("exclusive")) x = x.pad(axis, 1, -1, Kind == ReduceKind::sum ? 0 : 1);
  return {oriented(x.running(Kind, axis))};
}

// A Hillis-Steele scan: no one shift of the exponents suits every prefix.
Items log_cumulative_sum_exp(Call& n) {
  Region& region = n.region();
  const int axis = n.axis(0, n[0].rank());
  const Dim& length = n[0].dim(axis);
  const Expr positions = region.positions(length);
  const auto step = [&](Expr level, const Exprs& state) {
    const Expr x = state[0];
    const Expr reach = (std::uint64_t{1} << level.cast(DataType::uint64)).cast(DataType::int64);
    const Expr earlier = x.take(axis, maximum(positions - reach, 0));
    const Expr larger = maximum(x, earlier);
    const Expr sum = larger + exp(minimum(x, earlier) - larger).apply(Opcode::log1p);
    const Expr has_earlier = (positions >= reach).along(axis, x.rank());
    return Trip{{select(has_earlier, select(abs(larger) < kInfinity, sum, larger), x)},
                {},
                reach * 2 < length};
  };
  return {loop(region.size(std::bit_width(std::uint64_t{kMaxElements})), region.size(length) > 1,
               {n[0]}, step)[0]};
}

}  // namespace

Operators reduction_operators() {
  using enum ReduceKind;
  constexpr std::string_view kList = "axes keepdims noop_with_empty_axes";
  constexpr std::string_view kAxes = "Specialises on `axes`.";
  constexpr std::string_view kAxis = "Specialises on `axis`.";
  return {
      {"ArgMax", 1, arg_extreme<max>, "axis keepdims select_last_index"},
      {"ArgMin", 1, arg_extreme<min>, "axis keepdims select_last_index"},
      {"CumProd", 2, in_float32<cumulative<product>>, "exclusive reverse", kAxis},
      {"CumSum", 2, in_float32<cumulative<sum>>, "exclusive reverse", kAxis},
      {"LogCumSumExp", 1, in_float32<log_cumulative_sum_exp>, "axis"},
      {"ReduceL1", 2, in_float32<reduce<sum_of_magnitudes>>, kList, kAxes},
      {"ReduceL2", 2, reduce<length>, kList, kAxes},
      {"ReduceLogSum", 2, in_float32<reduce<in_floats<log_sum>>>, kList, kAxes},
      {"ReduceLogSumExp", 2, in_float32<reduce<in_floats<log_sum_exp>>>, kList, kAxes},
      {"ReduceMax", 2, reduce<plain<max>>, kList, kAxes},
      {"ReduceMean", 2, reduce<average_or_zero>, kList, kAxes},
      {"ReduceMin", 2, reduce<plain<min>>, kList, kAxes},
      {"ReduceProd", 2, in_float32<reduce<plain<product>>>, kList, kAxes},
      {"ReduceSum", 2, in_float32<reduce<plain<sum>>>, kList, kAxes},
      {"ReduceSumSquare", 2, in_float32<reduce<sum_of_squares>>, kList, kAxes},
  };
}

}  // namespace tinforge::importer
