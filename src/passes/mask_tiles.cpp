// The block-sparse summary of an attention mask, by interval arithmetic over its formula: the
// bounds of a tile follow from those of its queries' and keys' own values, so the mask itself is
// not computed. A tile is marked hidden on the assumption that queries, keys and values are tame
// (see MaskTile), which kernels check at run time.

#include "passes/mask_tiles.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "ir/composites.hpp"
#include "passes/canonical.hpp"

namespace tinforge {
namespace {

// The largest element of a row is at least that of the keys this far apart.
constexpr std::int64_t kProbeStride = 16;
constexpr int kDeepestFormula = 32;

// Those of integers are float64, so that they cannot wrap. NaN stands for "any value, or a NaN".
struct Bounds {
  Value low;
  Value high;
};

struct MatrixAxes {
  int queries;
  int keys;
};

// Bounds each tile of a value, or with a `side` of 0, each query at the probed keys.
class BoundsWalker {
 public:
  BoundsWalker(Builder& builder, std::int64_t side) : b_(builder), side_(side) {}

  Bounds of(Value x, MatrixAxes axes, int depth = 0) {
    const std::tuple key(x.node().id, x.index(), axes.queries, axes.keys);
    if (const auto known = known_.find(key); known != known_.end()) return known->second;
    std::optional<Bounds> found;
    if (x.dim(axes.queries) != 1 && x.dim(axes.keys) != 1 && !x.node().is_foldable) {
      if (depth < kDeepestFormula) found = from_formula(x, axes, depth + 1);
      if (!found) computed_.push_back(x);
    }
    return known_[key] = found ? *found : from_elements(x, axes);
  }

  /// The matrices that had to be computed.
  const Values& computed() const { return computed_; }

 private:
  Value number(Value like, double value) { return b_.scalar(like.dtype(), value); }
  Value both(Value x, Value y) { return b_.binary(Opcode::bit_and, x, y); }
  Value either(Value x, Value y) { return b_.binary(Opcode::bit_or, x, y); }
  Value negation(Value x) { return b_.unary(Opcode::bit_not, x); }
  Value least(Value x, Value y) { return b_.binary(Opcode::min, x, y); }
  Value most(Value x, Value y) { return b_.binary(Opcode::max, x, y); }

  // An integer may have wrapped, and between the two infinities a float may be NaN.
  Bounds checked(Bounds x, DataType type) {
    Value is_sound = negation(b_.unary(Opcode::is_nan, b_.add(x.low, x.high)));
    if (is_integer(type)) {
      const double limit = std::exp2(std::min<double>(8 * width_of(type) - 1, 52));
      is_sound = both(
          b_.binary(Opcode::less_equal, number(x.low, is_signed_integer(type) ? -limit : 0), x.low),
          b_.binary(Opcode::less, x.high, limit));
    }
    return {b_.select(is_sound, x.low, number(x.low, NAN)),
            b_.select(is_sound, x.high, number(x.low, NAN))};
  }

  Value reduce_tiles(ReduceKind kind, Value x, MatrixAxes axes) {
    Shape padded = x.shape();
    Shape split;
    Shape tiles = x.shape();
    Axes within;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const bool is_tiled = (axis == axes.queries || axis == axes.keys) && x.dim(axis) != 1;
      if (is_tiled) tiles[axis] = ceil_div(x.dim(axis), side_);
      split.push_back(tiles[axis]);
      if (!is_tiled) continue;
      padded[axis] = tiles[axis] * side_;
      within.push_back(static_cast<int>(split.size()));
      split.emplace_back(side_);
    }
    if (within.empty()) return x;
    x = b_.emit(op::Pad{Shape(x.rank(), 0), padded},
                {x, b_.constant(identity_of(kind, x.dtype()))});
    return b_.reshape(b_.reduce(kind, b_.reshape(x, split), within), tiles);
  }

  Bounds from_elements(Value x, MatrixAxes axes) {
    Bounds found{x, x};
    if (side_ > 0) {
      found = {reduce_tiles(ReduceKind::min, x, axes), reduce_tiles(ReduceKind::max, x, axes)};
    } else if (const Dim& keys = x.dim(axes.keys); keys != 1) {
      found.low = found.high =
          b_.slice(x, axes.keys, 0, ceil_div(keys, kProbeStride), kProbeStride);
    }
    if (!is_integer(x.dtype())) return found;
    return checked({b_.cast(found.low, DataType::float64), b_.cast(found.high, DataType::float64)},
                   x.dtype());
  }

  std::optional<Bounds> from_formula(Value x, MatrixAxes axes, int depth) {
    const auto each = [](Bounds inner, const auto& move) {
      return Bounds{move(inner.low), move(inner.high)};
    };
    if (const auto* pointwise = std::get_if<op::Pointwise>(&x.node().op))
      return from_arithmetic(x, pointwise->opcode,
                             [&](int i) { return of(x.input(i), axes, depth); });
    Value source = x;
    bool is_looked_up = false;
    while (!source.node().is_foldable && (is_view(source.node().op) || source.as<op::Gather>())) {
      is_looked_up |= source.as<op::Gather>() != nullptr;
      source = source.input(0);
    }
    if (is_looked_up && source.node().is_foldable && is_float(x.dtype())) {
      const double bound = constant_bound(source);
      return checked(
          {b_.with_rank(number(x, -bound), x.rank()), b_.with_rank(number(x, bound), x.rank())},
          x.dtype());
    }
    if (const auto* transpose = x.as<op::Transpose>()) {
      const Axes& order = transpose->order;
      return each(of(x.input(0), {order[axes.queries], order[axes.keys]}, depth),
                  [&](Value bound) { return b_.transpose(bound, order); });
    }
    if (x.as<op::Broadcast>() && without_broadcast(x) != x) return of(x.input(0), axes, depth);
    if (!x.as<op::Reshape>()) return std::nullopt;
    const Value inner = x.input(0);
    if (axes.queries != x.rank() - 2 || axes.keys != x.rank() - 1 || inner.rank() < 2 ||
        inner.dim(-2) != x.dim(-2) || inner.dim(-1) != x.dim(-1)) {
      return std::nullopt;
    }
    return each(of(inner, {inner.rank() - 2, inner.rank() - 1}, depth), [&](Value bound) {
      const auto shaped_as = [&](Shape shape) {
        std::copy_n(bound.shape().rbegin(), 2, shape.rbegin());
        return shape;
      };
      return b_.reshape(b_.broadcast_to(bound, shaped_as(inner.shape())), shaped_as(x.shape()));
    });
  }

  // Surely, and possibly.
  Bounds is_below(Opcode comparison, Bounds x, Bounds y) {
    const Opcode opposite = comparison == Opcode::less ? Opcode::less_equal : Opcode::less;
    return {b_.binary(comparison, x.high, y.low), negation(b_.binary(opposite, y.high, x.low))};
  }

  Bounds is_equal_to(Bounds x, Bounds y) {
    const Bounds below = is_below(Opcode::less_equal, x, y);
    const Bounds above = is_below(Opcode::less_equal, y, x);
    return {both(below.low, above.low), both(below.high, above.high)};
  }

  std::optional<Bounds> from_cast(Value x, const auto& operand) {
    const DataType type = x.dtype();
    if (is_integer(type) && is_float(x.input(0).dtype())) return std::nullopt;
    const Bounds inner = operand(0);
    if (type == DataType::boolean) {
      const Bounds is_zero = is_equal_to(inner, {number(inner.low, 0), number(inner.low, 0)});
      return Bounds{negation(is_zero.high), negation(is_zero.low)};
    }
    const DataType held = is_integer(type) ? DataType::float64 : type;
    const Bounds cast{b_.cast(inner.low, held), b_.cast(inner.high, held)};
    return is_integer(type) ? checked(cast, type) : cast;
  }

  std::optional<Bounds> from_arithmetic(Value x, Opcode opcode, const auto& operand) {
    using enum Opcode;
    const DataType type = x.dtype();
    if (opcode == cast) return from_cast(x, operand);
    if (opcode == select) {
      const Bounds condition = operand(0);
      const Bounds yes = operand(1);
      const Bounds no = operand(2);
      const auto chosen = [&](Value if_true, Value if_false, Value if_unknown) {
        return b_.select(condition.low, if_true, b_.select(condition.high, if_unknown, if_false));
      };
      return Bounds{chosen(yes.low, no.low, least(yes.low, no.low)),
                    chosen(yes.high, no.high, most(yes.high, no.high))};
    }
    const bool is_logical = type == DataType::boolean;
    if (opcode == bit_not && is_logical)
      return Bounds{negation(operand(0).high), negation(operand(0).low)};
    if (opcode == min || opcode == max || ((opcode == bit_and || opcode == bit_or) && is_logical)) {
      return Bounds{b_.binary(opcode, operand(0).low, operand(1).low),
                    b_.binary(opcode, operand(0).high, operand(1).high)};
    }
    switch (opcode) {
      case less:
      case less_equal: return is_below(opcode, operand(0), operand(1));
      case equal: return is_equal_to(operand(0), operand(1));
      case neg:
        return checked({b_.unary(neg, operand(0).high), b_.unary(neg, operand(0).low)}, type);
      case abs: {
        const auto [low, high] = operand(0);
        return checked(
            {most(most(low, b_.unary(neg, high)), number(low, 0)), most(high, b_.unary(neg, low))},
            type);
      }
      case add:
      case sub: {
        auto [low, high] = operand(1);
        if (opcode == sub) std::swap(low, high);
        return checked(
            {b_.binary(opcode, operand(0).low, low), b_.binary(opcode, operand(0).high, high)},
            type);
      }
      case mul: {
        Values corners;
        for (const Value& left : {operand(0).low, operand(0).high}) {
          for (const Value& right : {operand(1).low, operand(1).high})
            corners.push_back(b_.mul(left, right));
        }
        return checked({least(least(corners[0], corners[1]), least(corners[2], corners[3])),
                        most(most(corners[0], corners[1]), most(corners[2], corners[3]))},
                       type);
      }
      default: return std::nullopt;
    }
  }

  Builder& b_;
  std::int64_t side_;
  std::map<std::tuple<int, int, int, int>, Bounds> known_;
  Values computed_;
};

// What `pack_mask` was given, where the graph still shows it.
Mask parts_of(Builder& b, Value mask) {
  if (mask.dtype() != kSelectingMask || !is_pointwise(mask, Opcode::bit_or))
    return unpack_mask(b, mask);
  const Value bits = mask.input(0);
  const Value flag = mask.input(1);
  const bool is_packed =
      is_pointwise(bits, Opcode::bit_and) && is_pointwise(bits.input(0), Opcode::bitcast) &&
      is_pointwise(flag, Opcode::cast) && flag.input(0).dtype() == DataType::boolean;
  return is_packed ? Mask{bits.input(0).input(0), flag.input(0)} : unpack_mask(b, mask);
}

}  // namespace

Value summarise_tiles(Builder& b, Value mask, Value lengths, std::int64_t side, bool is_reused) {
  constexpr MatrixAxes kAxes{2, 3};
  const auto [values, replaces] = parts_of(b, mask);
  BoundsWalker tiles(b, side);
  const auto [low, high] = tiles.of(values, kAxes);
  Value adds_nothing =
      b.binary(Opcode::bit_and, b.binary(Opcode::equal, low, 0), b.binary(Opcode::equal, high, 0));
  if (replaces) {
    adds_nothing = b.binary(Opcode::bit_and, adds_nothing,
                            b.unary(Opcode::bit_not, tiles.of(replaces, kAxes).high));
  }
  const Dim one_image = mask.dim(1) * mask.dim(2) * mask.dim(3);
  const auto has_heads = [&](Value x) {
    return exact_div(product(x.shape()), one_image).has_value();
  };
  if (!is_reused && std::ranges::any_of(tiles.computed(), has_heads)) return {};

  Value probes = BoundsWalker(b, 0).of(values, kAxes).low;
  if (lengths) {
    const Value keys = b.mul(b.iota(ceil_div(mask.dim(3), kProbeStride), 3, 4), kProbeStride);
    probes = b.select(b.binary(Opcode::less, keys, b.reshape(lengths, {lengths.dim(0), 1, 1, 1})),
                      probes, b.scalar(DataType::float32, -HUGE_VAL));
  }
  // No row of a tile has a smaller peak than this.
  const Value peak = BoundsWalker(b, side).of(b.reduce(ReduceKind::max, probes, {3}), kAxes).low;
  const auto kind = [&](MaskTile tile) {
    return b.scalar(DataType::float32, static_cast<int>(tile));
  };
  const Value kinds = b.select(
      b.binary(Opcode::less_equal, b.sub(high, peak), kHiddenMaskGap), kind(MaskTile::hidden),
      b.select(adds_nothing, kind(MaskTile::zeros), kind(MaskTile::mixed)));
  return b.broadcast_to(
      b.cast(kinds, DataType::uint8),
      {kinds.dim(0), kinds.dim(1), ceil_div(mask.dim(2), side), ceil_div(mask.dim(3), side)});
}

}  // namespace tinforge
