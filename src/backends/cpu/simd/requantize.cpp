// The requantisation epilogue of an int8 GEMM: from int32 accumulators, through scale, bias,
// residual and ReLU, to bytes. Each column's constants stay in registers for a band of rows.

#include "backends/cpu/simd/requantize.hpp"

#include <algorithm>

#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/requantize.cpp"
#include <hwy/foreach_target.h>
// This comes after foreach_target.h.
#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tinforge::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToSigned<decltype(kFloats)> kIntegers;
constexpr hn::RebindToUnsigned<decltype(kFloats)> kWords;
constexpr hn::Rebind<std::uint8_t, decltype(kFloats)> kBytes;
constexpr std::int64_t kBandRows = 8;

HWY_INLINE Floats of_columns(const Tile& tile, std::int64_t column) {
  return tile.is_splat ? splat(*tile.row<float>(0)) : Whole::load(tile.row<float>(0) + column);
}

template <class Integer>
HWY_INLINE Floats scaled(const Integer* source, Floats scale, Floats bias) {
  const auto integers = hn::LoadU(hn::Rebind<Integer, decltype(kFloats)>(), source);
  Floats x;
  if constexpr (sizeof(Integer) == 1) {
    x = hn::Mul(hn::ConvertTo(kFloats, hn::PromoteTo(kIntegers, integers)), scale);
  } else {
    x = hn::Mul(hn::ConvertTo(kFloats, integers), scale);
  }
#if HWY_TARGET <= HWY_AVX2
  // Keeps the compiler from fusing the multiply and add, which the chain rounds separately.
  asm("" : "+v"(x.raw));
#endif
  return hn::Add(x, bias);
}

template <class Residual>
void requantize_with(const Requantization& given, TileSize size) {
  // Stores of bytes cannot alias a copy.
  const Requantization job = given;
  for (std::int64_t band = 0; band < size.rows; band += kBandRows) {
    const std::int64_t end = std::min(band + kBandRows, size.rows);
    for (std::int64_t column = 0; column < size.columns; column += kLanes) {
      const Floats scale = of_columns(job.accumulators.scale, column);
      const Floats bias = of_columns(job.accumulators.bias, column);
      const Floats residual_scale = of_columns(job.residual.scale, column);
      const Floats residual_bias = of_columns(job.residual.bias, column);
      const Floats gain = of_columns(job.gain, column);
      for (std::int64_t row = band; row < end; ++row) {
        Floats x =
            scaled(job.accumulators.load.operand.row<std::int32_t>(row) + column, scale, bias);
        if constexpr (!std::is_void_v<Residual>) {
          x = hn::Add(x, scaled(job.residual.load.operand.row<Residual>(row) + column,
                                residual_scale, residual_bias));
        }
        x = clamp(hn::Mul(hn::Max(splat(job.floor), x), gain), job.low, job.high);
        // For a NaN, and below -2^31, the low byte is 0, as is that of the cast.
        const auto quantized = hn::BitCast(kWords, hn::NearestIntInRange(kIntegers, x));
        hn::StoreU(hn::TruncateTo(kBytes, quantized), kBytes,
                   job.output.row<std::uint8_t>(row) + column);
      }
    }
  }
}

void requantize_block(const Requantization& job, TileSize size) {
  if (job.residual.load.operand.data == nullptr) return requantize_with<void>(job, size);
  switch (job.residual.load.kind) {
    case Link::Kind::load_signed_bytes: return requantize_with<std::int8_t>(job, size);
    case Link::Kind::load_unsigned_bytes: return requantize_with<std::uint8_t>(job, size);
    default: return requantize_with<std::int32_t>(job, size);
  }
}

}  // namespace
}  // namespace tinforge::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tinforge::cpu {

HWY_EXPORT(requantize_block);

void requantize(const Requantization& job, TileSize size) {
  HWY_DYNAMIC_DISPATCH(requantize_block)(job, size);
}

}  // namespace tinforge::cpu
#endif
