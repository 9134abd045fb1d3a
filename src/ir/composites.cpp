#include "ir/composites.hpp"

#include <cmath>

namespace tinforge {
namespace {

Value softmax(Builder& b, const op::Softmax& softmax, Value x) {
  const Value powers = b.unary(Opcode::exp, b.sub(x, b.reduce(ReduceKind::max, x, {softmax.axis})));
  const Value total = b.reduce(ReduceKind::sum, powers, {softmax.axis});
  return b.mul(powers, b.div(b.scalar(x.dtype(), 1), total));
}

Value normalize(Builder& b, const op::Normalize& normalize, Value x) {
  if (normalize.centered) x = b.sub(x, b.mean(x, normalize.axes));
  const Value variance = b.mean(b.mul(x, x), normalize.axes);
  return b.mul(x, b.unary(Opcode::rsqrt, b.add(variance, normalize.epsilon)));
}

Value repeat_heads(Builder& b, Value x, const Dim& heads) {
  if (x.dim(2) == heads) return x;
  Shape grouped{x.dim(0), x.dim(1), x.dim(2), 1, x.dim(3)};
  const Value single = b.reshape(x, grouped);
  grouped[3] = floor_div(heads, x.dim(2));
  return b.reshape(b.broadcast_to(single, grouped), {x.dim(0), x.dim(1), heads, x.dim(3)});
}

Value attention(Builder& b, const op::Attention& attention, const Values& in) {
  const Dim heads = in[0].dim(2);
  const Value queries = b.transpose(in[0], {0, 2, 1, 3});
  const Value keys = b.transpose(repeat_heads(b, in[1], heads), {0, 2, 3, 1});
  const Value values = b.transpose(repeat_heads(b, in[2], heads), {0, 2, 1, 3});
  Value scores = b.mul(b.matmul(queries, keys), attention.scale);
  if (attention.softcap != 0)
    scores = b.mul(b.unary(Opcode::tanh, b.div(scores, attention.softcap)), attention.softcap);
  if (attention.has_mask) {
    const auto [mask, replaces] = unpack_mask(b, in[operand::kMask]);
    scores = replaces ? b.select(replaces, mask, b.add(scores, mask)) : b.add(scores, mask);
  }
  const auto within = [&](Value x, int axis, double otherwise) {
    if (!attention.has_lengths) return x;
    const Value lengths = b.reshape(in[attention.extents_at()], {in[0].dim(0), 1, 1, 1});
    return b.select(b.binary(Opcode::less, b.iota(in[1].dim(1), axis, 4), lengths), x,
                    b.scalar(x.dtype(), otherwise));
  };
  scores = within(scores, 3, -HUGE_VAL);
  Value weights = within(softmax(b, op::Softmax{3}, scores), 3, 0);
  if (attention.zeroes_hidden_rows) {
    weights = b.select(b.binary(Opcode::equal, b.reduce(ReduceKind::max, scores, {3}), -HUGE_VAL),
                       b.scalar(weights.dtype(), 0), weights);
  }
  if (attention.zeroes_nan_rows) {
    weights = b.select(b.unary(Opcode::is_nan, weights), b.scalar(weights.dtype(), 0), weights);
  }
  return b.transpose(b.matmul(weights, within(values, 2, 0)), {0, 2, 1, 3});
}

}  // namespace

Value pack_mask(Builder& builder, const Mask& mask) {
  const Value values = builder.cast(mask.values, DataType::float32);
  if (!mask.replaces) return values;
  const Value bits = builder.binary(Opcode::bit_and, builder.bitcast(values, kSelectingMask), ~1U);
  return builder.binary(Opcode::bit_or, bits, builder.cast(mask.replaces, kSelectingMask));
}

Mask unpack_mask(Builder& builder, Value mask) {
  if (mask.dtype() != kSelectingMask) return {mask};
  return {builder.bitcast(builder.binary(Opcode::bit_and, mask, ~1U), DataType::float32),
          builder.cast(builder.binary(Opcode::bit_and, mask, 1), DataType::boolean)};
}

Value decompose(Builder& builder, const Op& composite, const Values& inputs) {
  const DataType type = inputs[0].dtype();
  Values wide;
  for (const Value& input : inputs)
    wide.push_back(is_float(input.dtype()) ? builder.cast(input, compute_type(type)) : input);
  if (const auto* kind = std::get_if<op::Softmax>(&composite)) {
    return builder.cast(softmax(builder, *kind, wide[0]), type);
  }
  if (const auto* kind = std::get_if<op::Normalize>(&composite)) {
    return builder.cast(normalize(builder, *kind, wide[0]), type);
  }
  return builder.cast(attention(builder, std::get<op::Attention>(composite), wide), type);
}

}  // namespace tinforge
