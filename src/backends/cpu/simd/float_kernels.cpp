// Elementwise float32 functions, row reductions and range checks over tiles. Transcendental
// functions are minimax polynomials or Highway's, with the C library for arguments out of range.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "backends/cpu/simd/kernels.hpp"
#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/float_kernels.cpp"
#include <hwy/foreach_target.h>
// These come after foreach_target.h.
#include <hwy/contrib/math/math-inl.h>

#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tinforge::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats keep_nan(Floats x, Floats y) { return hn::IfThenElse(hn::IsNaN(x), x, y); }

// Highway has the results that are subnormal or near overflow.
HWY_INLINE Floats exponential(Floats x) {
  const Floats y = moderate_exp(x);
  const auto is_moderate = hn::Le(hn::Abs(x), splat(kModerateExponent));
  if (HWY_LIKELY(hn::AllTrue(kFloats, is_moderate))) return y;
  if (hn::AllTrue(kFloats, hn::Or(is_moderate, hn::Lt(x, splat(-104)))))
    return hn::IfThenElseZero(is_moderate, y);
  return hn::IfThenElse(is_moderate, y, keep_nan(x, hn::Exp(kFloats, hn::Min(x, splat(100)))));
}

HWY_INLINE Floats sigmoid(Floats x) {
  const auto is_moderate = hn::Le(hn::Abs(x), splat(kModerateLogit));
  Floats odds = moderate_odds(x);
  if (HWY_UNLIKELY(!hn::AllTrue(kFloats, is_moderate)))
    odds = hn::IfThenElse(is_moderate, odds, exponential(hn::Neg(x)));
  return hn::Div(splat(1), hn::Add(splat(1), odds));
}

// A minimax rational fit, which passes 1 soon after 9. The relative error is 3e-7.
HWY_INLINE Floats hyperbolic_tangent(Floats x) {
  const Floats a = clamp(x, -11, 11);
  const Floats square = hn::Mul(a, a);
  const Floats above =
      polynomial(square, 1.0F, 0.133826867F, 0.00349745783F, 2.06358236e-05F, 1.33842937e-08F);
  const Floats below =
      polynomial(square, 1.0F, 0.467160076F, 0.0258843619F, 0.000328851747F, 7.79025015e-07F);
  return clamp(hn::Div(hn::Mul(a, above), below), -1, 1);
}

// log2(erfc(x)) for a non-negative x, from a minimax fit. erfc's absolute error is 1e-7.
constexpr float kTailEnd = 4.25F;
HWY_INLINE Floats log_erf_tail(Floats x) {
  const Floats a = hn::Min(splat(kTailEnd), x);
  return hn::Mul(
      a, polynomial(a, -1.62790904F, -0.91841022F, -0.148504543F, 0.0282704938F, -0.000717014588F,
                    -0.00161776019F, 0.000548597881F, -8.2291241e-05F, 4.91180765e-06F));
}

HWY_INLINE Floats erf_tail(Floats x, Floats logarithm) {
  return hn::IfThenZeroElse(hn::Gt(x, splat(kTailEnd)), small_power_of_two(logarithm));
}

HWY_INLINE Floats error_function(Floats x, Floats log_tail) {
  const Floats near = hn::Mul(x, polynomial(hn::Mul(x, x), 1.12837909F, -0.376119671F, 0.112740648F,
                                            -0.0263695387F, 0.00416703341F));
  const Floats far = hn::CopySign(hn::Sub(splat(1), erf_tail(hn::Abs(x), log_tail)), x);
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.75F)), near, far);
}

// The argument of erf's tail in `kOpcode`.
template <Opcode kOpcode>
HWY_INLINE Floats tail_start(Floats x) {
  if constexpr (kOpcode == Opcode::erf) return hn::Abs(x);
  return hn::Mul(hn::Abs(x), splat(1 / std::numbers::sqrt2_v<float>));
}

HWY_INLINE Floats gelu(Floats x, Floats log_tail) {
  const Floats tail = hn::Mul(erf_tail(tail_start<Opcode::gelu>(x), log_tail), splat(0.5F));
  return hn::Mul(x, hn::IfNegativeThenElse(x, tail, hn::Sub(splat(1), tail)));
}

// x * sigmoid(2u), where u is the argument of the usual form's tanh.
HWY_INLINE Floats gelu_tanh(Floats x) {
  constexpr float kSlope = -2 * 0.797884561F * std::numbers::log2e_v<float>;
  const Floats power = hn::Mul(hn::Abs(x), polynomial(hn::Mul(x, x), kSlope, kSlope * 0.044715F));
  const Floats odds = hn::IfThenZeroElse(hn::Lt(power, splat(-100)), small_power_of_two(power));
  return hn::Mul(x, hn::Div(hn::IfNegativeThenElse(x, odds, splat(1)), hn::Add(odds, splat(1))));
}

// Highway's logarithms and waves are accurate only in a range; the C library has the rest.
HWY_NOINLINE Floats mend_outside(Floats x, float low, float high, Floats y,
                                 float (*function)(float)) {
  if (hn::AllTrue(kFloats, hn::And(hn::Ge(x, splat(low)), hn::Le(x, splat(high))))) return y;
  std::array<float, kLanes> arguments;
  std::array<float, kLanes> results;
  Whole::store(x, arguments.data());
  Whole::store(y, results.data());
  for (std::int64_t i = 0; i < kLanes; ++i) {
    if (std::isnan(arguments[i]) || arguments[i] < low || arguments[i] > high) {
      results[i] = function(arguments[i]);
    }
  }
  return Whole::load(results.data());
}

// In float64, as the logarithm's error is multiplied. The C library has all but positive bases and
// ordinary results.
HWY_NOINLINE Floats power(Floats x, Floats y) {
  const hn::Repartition<double, decltype(kFloats)> doubles;
  const hn::Half<decltype(kFloats)> halves;
  const auto half = [&](auto base, auto exponent) HWY_ATTR {
    const auto logarithm =
        hn::Mul(hn::Log(doubles, hn::PromoteTo(doubles, base)), hn::PromoteTo(doubles, exponent));
    return hn::DemoteTo(halves, hn::Exp(doubles, hn::Clamp(logarithm, hn::Set(doubles, -88),
                                                           hn::Set(doubles, 88))));
  };
  const Floats quick =
      hn::Combine(kFloats, half(hn::UpperHalf(halves, x), hn::UpperHalf(halves, y)),
                  half(hn::LowerHalf(halves, x), hn::LowerHalf(halves, y)));
  const auto is_ordinary = [&](Floats value) HWY_ATTR {
    return hn::And(hn::Gt(value, splat(1e-37F)), hn::Lt(value, splat(1e38F)));
  };
  const auto is_right = hn::And(hn::And(is_ordinary(x), hn::IsFinite(y)), is_ordinary(quick));
  if (hn::AllTrue(kFloats, is_right)) return quick;
  std::array<std::array<float, kLanes>, 3> lanes;
  Whole::store(x, lanes[0].data());
  Whole::store(y, lanes[1].data());
  Whole::store(hn::IfThenElseZero(is_right, quick), lanes[2].data());
  for (std::int64_t i = 0; i < kLanes; ++i) {
    if (lanes[2][i] == 0) lanes[2][i] = powf(lanes[0][i], lanes[1][i]);
  }
  return Whole::load(lanes[2].data());
}

template <Opcode kOpcode>
HWY_INLINE Floats compute(Floats x, [[maybe_unused]] Floats y) {
  using enum Opcode;
  constexpr float kWaveRange = 1000;
  if constexpr (kOpcode == neg) return hn::Neg(x);
  if constexpr (kOpcode == abs) return hn::Abs(x);
  if constexpr (kOpcode == floor) return hn::Floor(x);
  if constexpr (kOpcode == ceil) return hn::Ceil(x);
  if constexpr (kOpcode == round) return hn::Round(x);
  if constexpr (kOpcode == sqrt) return hn::Sqrt(x);
  if constexpr (kOpcode == rsqrt) return hn::Div(splat(1), hn::Sqrt(x));
  if constexpr (kOpcode == exp) return exponential(x);
  if constexpr (kOpcode == log) return mend_outside(x, 1e-37F, 1e38F, hn::Log(kFloats, x), logf);
  if constexpr (kOpcode == log1p) return mend_outside(x, 0, 1e38F, hn::Log1p(kFloats, x), log1pf);
  if constexpr (kOpcode == sin) {
    return mend_outside(x, -kWaveRange, kWaveRange, hn::Sin(kFloats, x), sinf);
  }
  if constexpr (kOpcode == cos) {
    return mend_outside(x, -kWaveRange, kWaveRange, hn::Cos(kFloats, x), cosf);
  }
  if constexpr (kOpcode == atan) return mend_outside(x, -1e30F, 1e30F, hn::Atan(kFloats, x), atanf);
  if constexpr (kOpcode == tanh) return hyperbolic_tangent(x);
  if constexpr (kOpcode == sigmoid) return HWY_NAMESPACE::sigmoid(x);
  if constexpr (kOpcode == gelu_tanh) return HWY_NAMESPACE::gelu_tanh(x);
  if constexpr (kOpcode == add) return hn::Add(x, y);
  if constexpr (kOpcode == sub) return hn::Sub(x, y);
  if constexpr (kOpcode == mul) return hn::Mul(x, y);
  if constexpr (kOpcode == div) return hn::Div(x, y);
  if constexpr (kOpcode == pow) return power(x, y);
  if constexpr (kOpcode == min) return min_or_nan(x, y);
  if constexpr (kOpcode == max) return max_or_nan(x, y);
}

// Reads along a row. A splat is spread over a vector once, and then read without advancing.
class RowReader {
 public:
  HWY_INLINE RowReader(const Tile& tile, std::int64_t row, float* spread)
      : next_(tile.is_splat ? spread : tile.row<float>(row)), step_(tile.is_splat ? 0 : kLanes) {
    if (tile.is_splat) Whole::store(splat(*tile.row<float>(row)), spread);
  }
  HWY_INLINE Floats next() { return Whole::load(std::exchange(next_, next_ + step_)); }
  HWY_INLINE Floats rest(Part part) const { return part.load_or(1, next_); }

 private:
  const float* next_;
  std::int64_t step_;
};

template <Opcode kOpcode>
void map(const Tile* operands, Tile result, TileSize size) {
  const Tile first = operands[0];
  const Tile last = operands[arity(kOpcode) - 1];
  alignas(64) std::array<float, 2 * kLanes> spread;
  for (std::int64_t row = 0; row < size.rows; ++row) {
    RowReader x(first, row, spread.data());
    RowReader y(last, row, spread.data() + kLanes);
    auto* target = result.row<float>(row);
    std::int64_t column = 0;
    for (; column + 2 * kLanes <= size.columns; column += 2 * kLanes) {
      const Floats lower = compute<kOpcode>(x.next(), y.next());
      const Floats upper = compute<kOpcode>(x.next(), y.next());
      Whole::store(lower, target + column);
      Whole::store(upper, target + column + kLanes);
    }
    if (column + kLanes <= size.columns) {
      Whole::store(compute<kOpcode>(x.next(), y.next()), target + column);
      column += kLanes;
    }
    if (const Part part{size.columns - column}; part.count > 0) {
      part.store(compute<kOpcode>(x.rest(part), y.rest(part)), target + column);
    }
  }
}

// erf or GELU, in two loops: in one, too few vectors would be in flight to hide their latency.
template <Opcode kOpcode>
HWY_FLATTEN void map_with_tail(const Tile* operands, Tile result, TileSize size) {
  constexpr std::int64_t kRun = 256;
  alignas(64) std::array<float, kRun> logarithms;
  const Tile source = *operands;
  for (std::int64_t row = 0; row < size.rows; ++row) {
    const std::int64_t columns = source.is_splat ? 1 : size.columns;
    for (std::int64_t first = 0; first < columns; first += kRun) {
      const float* x = source.row<float>(row) + first;
      float* target = result.row<float>(row) + first;
      const auto each = [count = std::min(kRun, columns - first)](const auto& step) HWY_ATTR {
        std::int64_t i = 0;
        for (; i + kLanes <= count; i += kLanes) step(i, Whole{});
        if (i < count) step(i, Part{count - i});
      };
      each([&](std::int64_t i, auto lanes) HWY_ATTR {
        Whole::store(log_erf_tail(tail_start<kOpcode>(lanes.load(x + i))), &logarithms[i]);
      });
      each([&](std::int64_t i, auto lanes) HWY_ATTR {
        const Floats own = lanes.load(x + i);
        const Floats tail = Whole::load(&logarithms[i]);
        lanes.store(kOpcode == Opcode::erf ? error_function(own, tail) : gelu(own, tail),
                    target + i);
      });
    }
    std::fill(result.row<float>(row) + columns, result.row<float>(row) + size.columns,
              *result.row<float>(row));
  }
}

template <Opcode kOpcode>
HWY_INLINE float fold_lanes(Floats x) {
  if constexpr (kOpcode == Opcode::add) {
    return hn::ReduceSum(kFloats, x);
  } else if constexpr (kOpcode == Opcode::mul) {
    float product = 1;
    for (std::int64_t i = 0; i < kLanes; ++i) product *= hn::ExtractLane(x, i);
    return product;
  } else {
    if (!hn::AllFalse(kFloats, hn::IsNaN(x))) return std::numeric_limits<float>::quiet_NaN();
    return kOpcode == Opcode::min ? hn::ReduceMin(kFloats, x) : hn::ReduceMax(kFloats, x);
  }
}

template <Opcode kOpcode>
void fold(const Tile* operands, Tile result, TileSize size) {
  constexpr float kIdentity = kOpcode == Opcode::add   ? 0
                              : kOpcode == Opcode::mul ? 1
                              : kOpcode == Opcode::min ? kInfinity
                                                       : -kInfinity;
  for (std::int64_t row = 0; row < size.rows; ++row) {
    const float* x = operands->row<float>(row);
    Floats a = splat(kIdentity);
    Floats b = a;
    Floats c = a;
    Floats d = a;
    std::int64_t left = size.columns;
    for (; left >= 4 * kLanes; left -= 4 * kLanes, x += 4 * kLanes) {
      a = compute<kOpcode>(a, Whole::load(x));
      b = compute<kOpcode>(b, Whole::load(x + kLanes));
      c = compute<kOpcode>(c, Whole::load(x + 2 * kLanes));
      d = compute<kOpcode>(d, Whole::load(x + 3 * kLanes));
    }
    for (; left >= kLanes; left -= kLanes, x += kLanes) a = compute<kOpcode>(a, Whole::load(x));
    if (left > 0) b = compute<kOpcode>(b, Part{left}.load_or(kIdentity, x));
    *result.row<float>(row) =
        fold_lanes<kOpcode>(compute<kOpcode>(compute<kOpcode>(a, b), compute<kOpcode>(c, d)));
  }
}

// Four rows at a time, so that the chain of each column is short.
template <Opcode kOpcode>
void fold_down(const Tile* operands, Tile result, TileSize size) {
  const Tile source = *operands;
  const auto pass = [&](auto lanes, std::int64_t row, std::int64_t column) HWY_ATTR {
    const auto at = [&](std::int64_t i)
                        HWY_ATTR { return lanes.load(source.row<float>(i) + column); };
    const Floats part = row + 4 > size.rows
                            ? at(row)
                            : compute<kOpcode>(compute<kOpcode>(at(row), at(row + 1)),
                                               compute<kOpcode>(at(row + 2), at(row + 3)));
    float* total = result.row<float>(0) + column;
    lanes.store(compute<kOpcode>(lanes.load(total), part), total);
  };
  for (std::int64_t row = 0; row < size.rows; row += size.rows - row < 4 ? 1 : 4) {
    std::int64_t column = 0;
    for (; column + kLanes <= size.columns; column += kLanes) pass(Whole{}, row, column);
    if (column < size.columns) pass(Part{size.columns - column}, row, column);
  }
}

template <Opcode kOpcode>
bool check(Tile operand, Tile result, TileSize size) {
  // x - x and x * 0 are NaN unless x is finite, and a maximum skips a NaN on its left.
  Floats seen = hn::Zero(kFloats);
  const auto pass = [&](auto lanes, std::int64_t row, std::int64_t column) HWY_ATTR {
    const Floats x = lanes.load(operand.row<float>(row) + column);
    lanes.store(x, result.row<float>(row) + column);
    if constexpr (kOpcode == Opcode::checked_finite) {
      seen = hn::Or(seen, hn::Sub(x, x));
    } else {
      seen = hn::Max(hn::MulAdd(x, hn::Zero(kFloats), hn::Abs(x)), seen);
    }
  };
  for (std::int64_t row = 0; row < size.rows; ++row) {
    std::int64_t column = 0;
    for (; column + kLanes <= size.columns; column += kLanes) pass(Whole{}, row, column);
    if (column < size.columns) pass(Part{size.columns - column}, row, column);
  }
  return hn::AllTrue(kFloats, hn::Lt(seen, splat(overflow_threshold(kOpcode))));
}

CheckKernel find_check(Opcode opcode) {
  switch (opcode) {
    case Opcode::checked_float16: return check<Opcode::checked_float16>;
    case Opcode::checked_bfloat16: return check<Opcode::checked_bfloat16>;
    case Opcode::checked_finite: return check<Opcode::checked_finite>;
    default: return nullptr;
  }
}

template <Opcode... kOpcodes>
TileKernel map_among(Opcode opcode) {
  TileKernel found = nullptr;
  ((found = opcode == kOpcodes ? map<kOpcodes> : found), ...);
  return found;
}

TileKernel find_map(Opcode opcode) {
  using enum Opcode;
  if (opcode == erf) return map_with_tail<erf>;
  if (opcode == gelu) return map_with_tail<gelu>;
  return map_among<neg, abs, floor, ceil, round, sqrt, rsqrt, exp, log, log1p, sin, cos, atan, tanh,
                   sigmoid, gelu_tanh, add, sub, mul, div, pow, min, max>(opcode);
}

template <Opcode kOpcode>
constexpr FoldKernels kFoldsBy{fold<kOpcode>, fold_down<kOpcode>};

FoldKernels find_fold(ReduceKind kind) {
  switch (kind) {
    case ReduceKind::sum: return kFoldsBy<Opcode::add>;
    case ReduceKind::product: return kFoldsBy<Opcode::mul>;
    case ReduceKind::min: return kFoldsBy<Opcode::min>;
    default: return kFoldsBy<Opcode::max>;
  }
}

}  // namespace
}  // namespace tinforge::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tinforge::cpu {

HWY_EXPORT(find_map);
HWY_EXPORT(find_fold);
HWY_EXPORT(find_check);

TileKernel float_kernel(Opcode opcode) { return HWY_DYNAMIC_DISPATCH(find_map)(opcode); }
CheckKernel check_kernel(Opcode opcode) { return HWY_DYNAMIC_DISPATCH(find_check)(opcode); }
FoldKernels float_fold_kernels(ReduceKind kind) { return HWY_DYNAMIC_DISPATCH(find_fold)(kind); }

}  // namespace tinforge::cpu
#endif
