#include <bit>
#include <numbers>

#include "frontend/formulas.hpp"
#include "frontend/onnx/import/operators.hpp"

namespace tinforge::importer {
namespace {

using enum DataType;

// The output function of SplitMix64.
Expr mixed(Expr bits) {
  bits = (bits ^ (bits >> 30)) * std::uint64_t{0xbf58476d1ce4e5b9};
  bits = (bits ^ (bits >> 27)) * std::uint64_t{0x94d049bb133111eb};
  return bits ^ (bits >> 31);
}

// The numbers at these int64 positions of SplitMix64's sequence for a key.
Expr sequence_at(Expr key, Expr positions) {
  return mixed(mixed(key) + (positions.cast(uint64) + 1) * std::uint64_t{0x9e3779b97f4a7c15});
}

// A seed gives the same key at every run, but another at each trip of a loop.
Expr key_of(const Call& n) {
  Region& region = n.region();
  if (!n.has("seed")) return region.wrap(region.emit(op::Entropy{}, {}));
  Expr key = region.wrap(region.integer(uint64, std::bit_cast<std::int64_t>(n.real("seed", 0))));
  for (const Expr& trip : n.trips()) key = sequence_at(key, region.local(trip));
  return key;
}

// 64 random bits for each element.
Expr random_bits(const Call& n, const Shape& shape) {
  const Expr key = key_of(n);
  return sequence_at(key, n.region().positions(product(shape))).reshape(shape);
}

// In [0, 1), from the highest bits, and with no more of them than `type` holds, so that rounding to
// it cannot give 1.
Expr unit(Expr bits, DataType type) {
  const int digits = type == float64 ? 53 : type == float16 ? 11 : type == bfloat16 ? 8 : 24;
  return (bits >> (64 - digits)).cast(type == float64 ? float64 : float32) *
         (1 / static_cast<double>(std::int64_t{1} << digits));
}

Expr uniform(const Call& n, const Shape& shape, DataType type) {
  const double low = n.real("low", 0);
  return (unit(random_bits(n, shape), type) * (n.real("high", 1) - low) + low).cast(type);
}

// The Box-Muller transform.
Expr normal(const Call& n, const Shape& shape, DataType type) {
  const Expr bits = random_bits(n, shape);
  const DataType wide = compute_type(type);
  const Expr radius = sqrt(ln(1 - unit(bits, wide)) * -2);
  const Expr angle = unit(mixed(bits), wide) * (2 * std::numbers::pi);
  return (radius * angle.apply(Opcode::cos) * n.real("scale", 1) + n.real("mean", 0)).cast(type);
}

using Distribution = Expr (*)(const Call&, const Shape&, DataType);

template <Distribution Draw>
Items shaped(Call& n) {
  return {Draw(n, to_shape(n.integers("shape")), n.type("dtype", float32))};
}

template <Distribution Draw>
Items like_input(Call& n) {
  return {Draw(n, n[0].shape(), n.type("dtype", n[0].dtype()))};
}

Items bernoulli(Call& n) {
  const Expr chance = n[0].widened();
  return {(unit(random_bits(n, chance.shape()), chance.dtype()) < chance)
              .cast(n.type("dtype", n[0].dtype()))};
}

// The largest of the log-probabilities plus Gumbel noise is a draw from them.
Items multinomial(Call& n) {
  const Expr logits = n[0].of_rank(2).widened().unsqueeze(1);
  const Expr bits = random_bits(n, {logits.dim(0), n.positive("sample_size", 1), logits.dim(2)});
  // Beside large logits, the noise would be rounded away.
  const Expr noisy = logits - logits.max({2}) - ln(-ln(maximum(unit(bits, logits.dtype()), 1e-30)));
  return {extreme_position(noisy, ReduceKind::max, 2).squeeze(2).cast(n.type("dtype", int32))};
}

Items dropout(Call& n) {
  const Expr x = n[0];
  Region& region = n.region();
  const DataType mask_type = n.opset() < 10 ? x.dtype() : boolean;
  const bool trains =
      n.has(2) ? fixed_integer(n[2], "whether it trains") != 0 : !n.flag("is_test", true);
  if (!trains) return {x, region.number(mask_type, 1).broadcast_to(x.shape())};
  const Expr ratio =
      n.has(1) ? n[1].scalar().cast(float32) : region.number(float32, n.real("ratio", 0.5));
  const Expr keeps = unit(random_bits(n, x.shape()), float32) >= ratio;
  return {select(keeps, x / (1 - ratio).cast(x.dtype()), 0), keeps.cast(mask_type)};
}

}  // namespace

Operators random_operators() {
  return {
      {"Bernoulli", 1, bernoulli, "dtype seed"},
      {"Dropout", 3, in_float32<dropout>, "is_test ratio seed", "Specialises on `training_mode`."},
      {"Multinomial", 1, multinomial, "dtype sample_size seed"},
      {"RandomNormal", 0, shaped<normal>, "dtype mean scale seed shape"},
      {"RandomNormalLike", 1, like_input<normal>, "dtype mean scale seed"},
      {"RandomUniform", 0, shaped<uniform>, "dtype high low seed shape"},
      {"RandomUniformLike", 1, like_input<uniform>, "dtype high low seed"},
  };
}

}  // namespace tinforge::importer
