#include "frontend/builder/operations.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "base/error.hpp"
#include "frontend/formulas.hpp"
#include "frontend/low_bit_types.hpp"
#include "frontend/onnx/import/attend.hpp"
#include "frontend/onnx/import/windows.hpp"

namespace tinforge {
namespace {

using importer::emit;
using importer::Expr;
using Arguments = const OperationArguments&;

constexpr std::int64_t kLargestWindowValue = 1 << 30;

int axis_of(Arguments a) { return importer::normal_axis(a.integer(0), a[0].rank()); }

Expr reshape(Arguments a) {
  Shape shape = a.sizes;
  if (const auto open = std::ranges::find(shape, Dim(-1)); open != shape.end()) {
    *open = 1;
    const Dim rest = product(shape);
    if (rest.upper_bound() <= 0)
      fail<ModelError>("cannot tell the size -1 in {}", to_string(a.sizes));
    *open = exact_div(a[0].count(), rest).value_or(floor_div(a[0].count(), rest));
  }
  return a[0].reshape(shape);
}

Expr transpose(Arguments a) {
  if (a.call.integers.empty()) return a[0].of_rank_at_least(2).move_axis(-1, -2);
  Axes order;
  for (const std::int64_t axis : a.call.integers) {
    order.push_back(importer::normal_axis(axis, a[0].rank()));
  }
  return a[0].transpose(order);
}

Expr slice(Arguments a) {
  const int axis = axis_of(a);
  const Dim& start = a.sizes.at(0);
  return a[0].slice(axis, start.upper_bound() < 0 ? a[0].dim(axis) + start : start, a.sizes.at(1));
}

// The integers are the axes, then whether to keep them.
Expr reduce(Arguments a) {
  const bool keeps_axes = a.integer(a.call.integers.size() - 1) != 0;
  Axes axes =
      importer::normal_axes({a.call.integers.begin(), a.call.integers.end() - 1}, a[0].rank());
  const std::string& op = a.call.op;
  Expr y = op == "argmax" ? importer::extreme_position(a[0], ReduceKind::max, axes.at(0))
           : op == "mean" ? importer::average(a[0], axes)
           : op == "sum"  ? a[0].sum(axes)
           : op == "max"  ? a[0].max(axes)
                          : a[0].min(axes);
  std::ranges::sort(axes, std::greater());
  for (const int axis : keeps_axes ? Axes() : axes) y = y.squeeze(axis);
  return y;
}

// The integer says whether it is causal. A scale of NaN stands for the usual one.
Expr attention(Arguments a) {
  const Expr q = a[0].of_rank(4);
  const Expr k = a[1].of_shape({q.dim(0), a[1].dim(1), a[1].dim(2), q.dim(3)});
  const Expr v = a[2].of_shape({q.dim(0), k.dim(1), k.dim(2), a[2].dim(3)});
  const Expr zero = a.region.number(q.dtype(), 0);
  Expr mask = a.optional(3);
  if (mask && mask.dtype() == DataType::boolean) mask = select(mask, zero, -importer::kInfinity);
  if (a.integer(0) != 0) {
    const Expr latest = a.region.positions(q.dim(1), 2, 4) + (k.dim(1) - q.dim(1));
    mask = select(a.region.positions(k.dim(1), 3, 4) <= latest, mask ? mask : zero,
                  -importer::kInfinity);
  }
  importer::Exprs inputs{q, k, v};
  if (mask) {
    Shape shape{q.dim(0), q.dim(2), q.dim(1), k.dim(1)};
    mask = mask.with_rank(4);
    for (int axis = 0; axis < 4; ++axis) shape[axis] = mask.dim(axis) == 1 ? 1 : shape[axis];
    inputs.push_back(mask.broadcast_to(shape));
  }
  const double scale = std::isnan(a.call.number) ? 1 / std::sqrt(q.dim(3).value()) : a.call.number;
  const bool has_mask = static_cast<bool>(mask);
  return emit(op::Attention{.scale = scale, .has_mask = has_mask, .zeroes_hidden_rows = has_mask},
              inputs);
}

// The integers say whether it is causal, and whether the lengths come before the mask. Then come
// the window, and the bits of the soft cap.
Expr decoder_attention(Arguments a) {
  const bool is_causal = a.integer(0) != 0;
  const bool has_lengths = a.integer(1) != 0;
  const std::int64_t window = a.integer(2);
  const Expr q = a[0].of_rank(4);
  importer::Attend attend{.queries = a.call.number == 0 ? q * 0 : q,
                          .keys = a[1].of_rank(4),
                          .values = a[2].of_rank(4),
                          .scale = std::isnan(a.call.number) ? 0 : a.call.number,
                          .softcap = std::bit_cast<double>(a.integer(3))};
  if (window < 0 || (window > 0 && !is_causal))
    fail<ModelError>("a window is a positive number of keys, and needs `causal`");
  if (!(attend.softcap >= 0 && std::isfinite(attend.softcap)))
    fail<ModelError>("the soft cap cannot be {}", attend.softcap);
  if (has_lengths)
    attend.lengths = importer::checked_lengths(a[3].of_shape({q.dim(0)}), a[1].dim(1));
  if (const Expr mask = a.optional(has_lengths ? 4 : 3)) {
    mask.dtype() == DataType::boolean ? attend.hide_unless(mask) : attend.add(mask);
    attend.zeroes_hidden_rows = true;
  }
  const Expr keys = has_lengths ? attend.lengths.along(0, 4) : a.region.size(a[1].dim(1));
  const Expr latest = maximum(attend.query_positions() + (keys - q.dim(1)), 0);
  // A single query sees every key that counts.
  if (is_causal && q.dim(1) != 1) attend.hide_unless(attend.key_positions() <= latest);
  if (window > 0) attend.hide_unless(attend.key_positions() > latest - window);
  return attend.result();
}

Expr scatter_along(Arguments a) {
  if (axis_of(a) == 0) fail<ModelError>("axis 0 is the batch");
  if (a[1].dtype() != a[0].dtype())
    fail<ModelError>("the cache is {}, but the update {}", a[0].dtype(), a[1].dtype());
  return importer::tensor_scatter(a[0], a[1], axis_of(a), a[2].of_shape({a[0].dim(0)}), false);
}

Expr largest_positions(Arguments a) {
  const Dim& k = a.sizes.at(0);
  a.region.require(0, Relation::at_most, k, "k cannot be negative");
  a.region.require(k, Relation::at_most, a[0].of_rank_at_least(1).dim(-1),
                   "k must not exceed the length of the last axis");
  return emit(op::TopK{k, true}, {a[0]});
}

// The integers are the kernel, stride, padding and dilation of each spatial axis in turn.
Window window_of(Arguments a) {
  Window window;
  for (int axis = 2; axis < a[0].of_rank_at_least(3).rank(); ++axis) {
    const auto value = [&](int index, std::int64_t least) {
      const std::int64_t given = a.integer(4 * (axis - 2) + index);
      if (given >= least && given <= kLargestWindowValue) return given;
      fail<ModelError>("{} is out of range for a window's size, stride, padding or dilation",
                       given);
    };
    window.kernel.push_back(value(0, 1));
    window.strides.push_back(value(1, 1));
    window.pads_before.emplace_back(value(2, 0));
    window.dilations.push_back(value(3, 1));
    const Dim room = a[0].dim(axis) + 2 * value(2, 0) - (value(0, 1) - 1) * value(3, 1) - 1;
    a.region.require(0, Relation::at_most, room, "the window must fit in the padded input");
    window.output.push_back(floor_div(room, value(1, 1)) + 1);
  }
  return window;
}

Expr pool(Arguments a) {
  const op::Pool pooling{window_of(a), a.call.op == "max_pool"};
  return emit(pooling, {a[0].move_axis(1, -1)}).move_axis(-1, 1);
}

Expr conv(Arguments a) {
  const Window window = window_of(a);
  const std::int64_t groups = a.integer(4 * window.kernel.size());
  if (groups < 1) fail<ModelError>("there cannot be {} groups", groups);
  return importer::with_bias(importer::convolve(a[0], a[1], window, groups), a.optional(2));
}

// The inputs are the tensor, the scale and perhaps the zero point; the integers the axis and block.
importer::LinearScale scale_of(Arguments a) {
  if (a.integer(1) < 0 || a.integer(1) > kLargestWindowValue || !is_float(a[1].dtype())) {
    fail<ModelError>("it needs a float scale, and a block size from 0 to 2^30");
  }
  const DataType codes = a.call.op == "quantize" ? a.type : a[0].dtype();
  if (is_float(codes) || (a.optional(2) && a[2].dtype() != codes)) {
    fail<ModelError>("the codes and the zero point must have one integer or float8 type");
  }
  return {a[1], a.optional(2), a.integer(0), a.integer(1)};
}

const std::map<std::string, Expr (*)(Arguments), std::less<>>& formulas() {
  static const std::map<std::string, Expr (*)(Arguments), std::less<>> by_name{
      {"number", [](Arguments a) { return a.region.number(a.type, a.call.number); }},
      {"integer",
       [](Arguments a) { return a.region.wrap(a.region.integer(a.type, a.integer(0))); }},
      {"size", [](Arguments a) { return a.region.size(a.sizes.at(0)); }},
      {"arange", [](Arguments a) { return a.region.positions(max(a.sizes.at(0), 0)); }},
      {"cast", [](Arguments a) { return a[0].cast(a.type); }},
      {"relu", [](Arguments a) { return maximum(a[0], 0); }},
      {"silu", [](Arguments a) { return a[0] * sigmoid(a[0]); }},
      {"where", [](Arguments a) { return select(a[0], a[1], a[2]); }},
      {"reshape", reshape},
      {"transpose", transpose},
      {"broadcast_to", [](Arguments a) { return a[0].broadcast_to(a.sizes); }},
      {"slice", slice},
      {"concat", [](Arguments a) { return concat(a.inputs, axis_of(a)); }},
      {"gather",
       [](Arguments a) { return a[0].take(axis_of(a), a[1].checked(a[0].dim(axis_of(a)))); }},
      {"pad", [](Arguments a) { return a[0].pad(axis_of(a), a.integer(1), a.integer(2)); }},
      {"sum", reduce},
      {"mean", reduce},
      {"max", reduce},
      {"min", reduce},
      {"argmax", reduce},
      {"cumsum",
       [](Arguments a) {
         return a[0].widened().running(ReduceKind::sum, axis_of(a)).cast(a[0].dtype());
       }},
      {"divide",
       [](Arguments a) {
         importer::Region& region = a[1].region();
         return importer::binary(Opcode::div, a[0], region.wrap(region.checked_divisor(a[1])));
       }},
      {"matmul", [](Arguments a) { return general_matmul(a[0], a[1]); }},
      {"softmax", [](Arguments a) { return emit(op::Softmax{axis_of(a)}, {a[0]}); }},
      {"layer_norm",
       [](Arguments a) { return layer_norm(a[0], -1, a.call.number, true, a[1], a.optional(2)); }},
      {"rms_norm",
       [](Arguments a) { return layer_norm(a[0], -1, a.call.number, false, a[1], {}); }},
      {"quantize",
       [](Arguments a) { return quantize_linear(a[0], scale_of(a), a.type, DataType::float32); }},
      {"dequantize",
       [](Arguments a) { return dequantize_linear(a[0], scale_of(a), a[1].dtype()); }},
      {"attention", attention},
      {"decoder_attention", decoder_attention},
      {"rotary",
       [](Arguments a) {
         return importer::rotate(a[0], a[1].of_rank(3), a[2].of_shape(a[1].shape()), false);
       }},
      {"scatter", scatter_along},
      {"top_k", largest_positions},
      {"conv", conv},
      {"max_pool", pool},
      {"average_pool", pool},
  };
  return by_name;
}

const std::map<std::string, Opcode, std::less<>>& opcodes() {
  static const std::map<std::string, Opcode, std::less<>> by_name{
      {"negative", Opcode::neg},
      {"invert", Opcode::bit_not},
      {"abs", Opcode::abs},
      {"floor", Opcode::floor},
      {"exp", Opcode::exp},
      {"log", Opcode::log},
      {"sqrt", Opcode::sqrt},
      {"sin", Opcode::sin},
      {"cos", Opcode::cos},
      {"tanh", Opcode::tanh},
      {"erf", Opcode::erf},
      {"sigmoid", Opcode::sigmoid},
      {"gelu", Opcode::gelu},
      {"gelu_tanh", Opcode::gelu_tanh},
      {"add", Opcode::add},
      {"subtract", Opcode::sub},
      {"multiply", Opcode::mul},
      {"pow", Opcode::pow},
      {"minimum", Opcode::min},
      {"maximum", Opcode::max},
      {"and", Opcode::bit_and},
      {"or", Opcode::bit_or},
      {"shift_right", Opcode::shift_right},
      {"checked_float16", Opcode::checked_float16},
      {"equal", Opcode::equal},
      {"less", Opcode::less},
      {"less_equal", Opcode::less_equal},
  };
  return by_name;
}

}  // namespace

Expr apply_operation(Arguments a) {
  if (const auto found = formulas().find(a.call.op); found != formulas().end()) {
    return found->second(a);
  }
  const auto found = opcodes().find(a.call.op);
  if (found == opcodes().end()) fail<UnsupportedError>("it needs a later release of Tinforge");
  return arity(found->second) == 1 ? a[0].apply(found->second)
                                   : importer::binary(found->second, a[0], a[1]);
}

}  // namespace tinforge
