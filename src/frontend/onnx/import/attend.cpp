#include "frontend/onnx/import/attend.hpp"

#include <cmath>

#include "frontend/formulas.hpp"

namespace tinforge::importer {
namespace {

double scale_of(const Attend& attend) {
  if (attend.scale != 0) return attend.scale;
  return 1 / std::sqrt(fixed_size(attend.queries.region(), attend.queries.dim(3), "the head size"));
}

// With every size written as the core op wants it.
Attend aligned(Attend attend) {
  const Expr q = attend.queries.of_rank(4);
  Region& region = q.region();
  Dim heads = attend.keys.of_rank(4).dim(2);
  if (!exact_div(q.dim(2), heads)) {
    fixed_size(region, q.dim(2) + heads, "the number of heads");
    fail<ModelError>("{} query heads cannot share {} key heads", q.dim(2), heads);
  }
  const Dim& length = attend.keys.dim(1);
  attend.keys = attend.keys.of_shape({q.dim(0), length, heads, q.dim(3)});
  attend.values = attend.values.of_shape({q.dim(0), length, heads, attend.values.dim(3)});
  if (attend.mask) {
    attend.mask = attend.mask.with_rank(4);
    Shape shape{q.dim(0), q.dim(2), q.dim(1), length};
    for (int axis = 0; axis < 4; ++axis) {
      if (attend.mask.dim(axis) == 1) shape[axis] = 1;
    }
    attend.mask = attend.mask.broadcast_to(shape);
  }
  return attend;
}

// `left` [batch, head, ...] by `right` [batch, shared head, ...].
Expr grouped_product(Expr left, Expr right) {
  const Dim& shared = right.dim(1);
  return matmul(left.split_axis(1, {shared, floor_div(left.dim(1), shared)}), right.unsqueeze(2))
      .merge_axes(1, 2);
}

}  // namespace

Expr split_heads(Expr x, const Dim& heads) {
  return x.of_rank(3).split_axis(2, {heads, floor_div(x.dim(2), heads)});
}

void Attend::add(Expr bias) {
  bias = bias.cast(queries.dtype());
  mask = mask ? mask + bias : bias;
}

void Attend::hide_unless(Expr is_visible, double penalty) {
  add(select(is_visible, 0, queries.region().number(queries.dtype(), penalty)));
}

Expr Attend::query_positions() const { return queries.region().positions(queries.dim(1), 2, 4); }

Expr Attend::key_positions() const { return keys.region().positions(keys.dim(1), 3, 4); }

Exprs Attend::scores() const {
  const Attend a = aligned(*this);
  const Expr scaled =
      grouped_product(swap_heads(queries).widened(), a.keys.transpose({0, 2, 3, 1}).widened()) *
      scale_of(a);
  const Expr capped = softcap > 0 ? tanh(scaled / softcap) * softcap : scaled;
  Expr masked = mask ? capped + a.mask.widened() : capped;
  if (lengths) masked = select(key_positions() < lengths.along(0, 4), masked, -kInfinity);
  Expr weights;
  if (sink) {
    const Expr largest = maximum(masked.max({3}), sink.widened());
    const Expr powers = exp(masked - largest);
    weights = powers / (powers.sum({3}) + exp(sink.widened() - largest));
  } else {
    weights = emit(op::Softmax{3}, {masked});
  }
  if (lengths) weights = select(key_positions() < lengths.along(0, 4), weights, 0);
  if (zeroes_hidden_rows) weights = select(equal(masked.max({3}), -kInfinity), 0, weights);
  return {scaled, capped, masked, weights};
}

Expr Attend::result() const {
  const Attend a = aligned(*this);
  if (sink || values.dtype() != queries.dtype()) {
    const Expr weights = scores().back();
    // A weight of 0 does not stop a NaN.
    const Expr positions = values.region().positions(a.values.dim(1), 1, 4);
    const Expr valid = lengths ? select(positions < lengths.along(0, 4), a.values, 0) : a.values;
    return swap_heads(grouped_product(weights, swap_heads(valid).cast(weights.dtype())))
        .cast(queries.dtype());
  }
  Exprs inputs{queries, a.keys, a.values};
  if (mask) inputs.push_back(a.mask);
  if (lengths) inputs.push_back(lengths.of_shape({queries.dim(0)}));
  return emit(op::Attention{.scale = scale_of(a),
                            .zeroes_nan_rows = false,
                            .has_mask = static_cast<bool>(mask),
                            .has_lengths = static_cast<bool>(lengths),
                            .softcap = std::max(softcap, 0.0),
                            .zeroes_hidden_rows = zeroes_hidden_rows},
              inputs);
}

Expr tensor_scatter(Expr cache, Expr update, int axis, Expr starts, bool is_circular) {
  const Dim& capacity = cache.dim(axis);
  Shape shape = cache.shape();
  shape[axis] = update.dim(axis);
  // Only a circular update that is longer than the cache meets itself.
  const bool is_unique = !is_circular || provably_at_most(shape[axis], capacity);
  update = update.of_shape(shape);
  Expr places = cache.region().positions(shape[axis], axis, axis + 1);
  if (starts) places = places + starts.along(0, axis + 1);
  places = is_circular ? places % max(capacity, 1) : from_front(places);
  shape.resize(axis + 1);
  places = places.checked(capacity).broadcast_to(shape);
  shape[axis] = capacity;
  const Expr rows = flat_positions(shape, axis, places).flat();
  const Dim width = cache.count(axis + 1, cache.rank());
  return emit(op::Scatter{.is_unique = is_unique},
              {cache.reshape({cache.count(0, axis + 1), width}), rows,
               update.reshape({rows.count(), width})})
      .reshape(cache.shape());
}

Expr rotate(Expr x, Expr cosines, Expr sines, bool is_interleaved) {
  const Dim& pairs = cosines.dim(2);
  const Expr turned = x.of_rank(4).slice(3, 0, pairs * 2).widened();
  const int member = is_interleaved ? 4 : 3;
  const Expr both = turned.split_axis(3, is_interleaved ? Shape{pairs, 2} : Shape{2, pairs});
  const auto spread = [&](Expr table) { return table.widened().unsqueeze(2).unsqueeze(member); };
  const Expr signs = (x.region().positions(2, member, 5) * 2 - 1).cast(turned.dtype());
  const Expr rotated = both * spread(cosines) + both.reversed(member) * (spread(sines) * signs);
  return concat(
      {rotated.merge_axes(3, 2).cast(x.dtype()), x.slice(3, pairs * 2, x.dim(3) - pairs * 2)}, 3);
}

Expr rotate_at(Expr x, Expr positions, Expr cosines, Expr sines, bool is_interleaved) {
  const Expr rows = positions.of_rank(2).checked(cosines.of_rank(2).dim(0));
  return rotate(x, cosines.take(0, rows), sines.of_shape(cosines.shape()).take(0, rows),
                is_interleaved);
}

}  // namespace tinforge::importer
