// Elementwise kernels for integers, booleans, float64, comparisons and casts. Most are plain loops,
// which the compiler vectorises for each instruction set.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>
#include <type_traits>

#include "backends/cpu/simd/kernels.hpp"
#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/array_kernels.cpp"
#include <hwy/foreach_target.h>
// This comes after foreach_target.h.
#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tinforge::cpu::HWY_NAMESPACE {
namespace {

template <Opcode kOpcode, class T>
HWY_INLINE auto compute(T a, T b) {
  using enum Opcode;
  // Unsigned arithmetic wraps; signed overflow is undefined.
  using Ring = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  if constexpr (kOpcode == add) return static_cast<T>(Ring(a) + Ring(b));
  if constexpr (kOpcode == sub) return static_cast<T>(Ring(a) - Ring(b));
  if constexpr (kOpcode == mul) return static_cast<T>(Ring(a) * Ring(b));
  if constexpr (kOpcode == div) return a / b;
  if constexpr (kOpcode == abs) return std::abs(a);
  if constexpr (kOpcode == neg) return -a;
  if constexpr (kOpcode == min) return a < b || std::isnan(a) ? a : b;
  if constexpr (kOpcode == max) return a > b || std::isnan(a) ? a : b;
  if constexpr (kOpcode == bit_and) return static_cast<T>(a & b);
  if constexpr (kOpcode == bit_or) return static_cast<T>(a | b);
  if constexpr (kOpcode == bit_xor) return static_cast<T>(a ^ b);
  if constexpr (kOpcode == bit_not) return static_cast<T>(a == 0);
  if constexpr (kOpcode == is_nan) return static_cast<std::uint8_t>(std::isnan(a));
  if constexpr (kOpcode == equal) return static_cast<std::uint8_t>(a == b);
  if constexpr (kOpcode == less) return static_cast<std::uint8_t>(a < b);
  if constexpr (kOpcode == less_equal) return static_cast<std::uint8_t>(a <= b);
}

template <Opcode kOpcode, class T>
void map(const void* const* operands, void* result, std::int64_t count) {
  const auto* a = static_cast<const T*>(operands[0]);
  const auto* b = static_cast<const T*>(operands[arity(kOpcode) - 1]);
  auto* target = static_cast<decltype(compute<kOpcode>(T{}, T{}))*>(result);
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) target[i] = compute<kOpcode>(a[i], b[i]);
}

template <class T, Opcode... kOpcodes>
ArrayKernel map_among(Opcode opcode) {
  ArrayKernel found = nullptr;
  ((found = opcode == kOpcodes ? map<kOpcodes, T> : found), ...);
  return found;
}

template <class T>
ArrayKernel arithmetic(Opcode opcode) {
  using enum Opcode;
  return map_among<T, add, sub, mul, min, max, equal, less, less_equal>(opcode);
}

template <Opcode kOpcode, class T>
void fold(const void* const* operands, void* result, std::int64_t count) {
  constexpr std::int64_t kParts = 16;
  const auto* x = static_cast<const T*>(operands[0]);
  std::array<T, kParts> parts{};
  std::copy_n(x, std::min(count, kParts), parts.begin());
  for (std::int64_t first = kParts; first < count; first += kParts) {
    const std::int64_t length = std::min(kParts, count - first);
#pragma omp simd
    for (std::int64_t i = 0; i < length; ++i) parts[i] = compute<kOpcode>(parts[i], x[first + i]);
  }
  *static_cast<T*>(result) =
      std::accumulate(parts.begin() + 1, parts.begin() + std::min(count, kParts), parts[0],
                      [](T a, T b) HWY_ATTR { return compute<kOpcode>(a, b); });
}

template <class T>
ArrayKernel fold_of(ReduceKind kind) {
  switch (kind) {
    case ReduceKind::sum: return fold<Opcode::add, T>;
    case ReduceKind::product: return fold<Opcode::mul, T>;
    case ReduceKind::min: return fold<Opcode::min, T>;
    default: return fold<Opcode::max, T>;
  }
}

ArrayKernel find_array_fold(ReduceKind kind, DataType type) {
  if (type == DataType::int64) return fold_of<std::int64_t>(kind);
  return type == DataType::float64 ? fold_of<double>(kind) : nullptr;
}

bool check_all(const std::int64_t* indices, std::int64_t extent, std::int64_t* result,
               std::int64_t count) {
  std::int64_t outside = 0;
#pragma omp simd reduction(+ : outside)
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t index = indices[i] + (indices[i] < 0 ? extent : 0);
    const bool is_inside = static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(extent);
    result[i] = is_inside ? index : 0;
    outside += is_inside ? 0 : 1;
  }
  return outside == 0;
}

template <class Word>
void choose(const void* const* operands, void* result, std::int64_t count) {
  const auto* condition = static_cast<const std::uint8_t*>(operands[0]);
  const auto* if_true = static_cast<const Word*>(operands[1]);
  const auto* if_false = static_cast<const Word*>(operands[2]);
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) {
    const Word a = if_true[i];
    const Word b = if_false[i];
    static_cast<Word*>(result)[i] = condition[i] != 0 ? a : b;
  }
}

template <class From, class To>
void convert(const void* const* operands, void* result, std::int64_t count) {
  const auto* source = static_cast<const From*>(operands[0]);
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 holds numbers, not characters.
    static_cast<To*>(result)[i] = static_cast<To>(source[i]);
  }
}

template <class From>
void is_not_zero(const void* const* operands, void* result, std::int64_t count) {
  const auto* source = static_cast<const From*>(operands[0]);
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i)
    static_cast<std::uint8_t*>(result)[i] = source[i] != 0 ? 1 : 0;
}

template <class Half>
void widen(const void* const* operands, void* result, std::int64_t count) {
  const hn::Rebind<Half, decltype(kFloats)> halves;
  const auto* source = static_cast<const Half*>(operands[0]);
  auto* target = static_cast<float*>(result);
  std::int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    Whole::store(hn::PromoteTo(kFloats, hn::LoadU(halves, source + i)), target + i);
  }
  Part{count - i}.store(hn::PromoteTo(kFloats, hn::LoadN(halves, source + i, count - i)),
                        target + i);
}

template <class Half>
void narrow(const void* const* operands, void* result, std::int64_t count) {
  const hn::Rebind<Half, decltype(kFloats)> halves;
  const auto* source = static_cast<const float*>(operands[0]);
  auto* target = static_cast<Half*>(result);
  std::int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    hn::StoreU(hn::DemoteTo(halves, Whole::load(source + i)), halves, target + i);
  }
  hn::StoreN(hn::DemoteTo(halves, Part{count - i}.load(source + i)), halves, target + i, count - i);
}

void truncate_to_bytes(const void* const* operands, void* result, std::int64_t count) {
  const hn::RebindToUnsigned<decltype(kFloats)> words;
  const hn::Rebind<std::uint8_t, decltype(kFloats)> bytes;
  const auto truncated = [&](Floats x) HWY_ATTR {
    return hn::TruncateTo(bytes, hn::BitCast(words, with_low_byte_of(x)));
  };
  const auto* source = static_cast<const float*>(operands[0]);
  auto* target = static_cast<std::uint8_t*>(result);
  std::int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    hn::StoreU(truncated(Whole::load(source + i)), bytes, target + i);
  }
  if (i < count)
    hn::StoreN(truncated(Part{count - i}.load(source + i)), bytes, target + i, count - i);
}

// The vector conversion serves while every value fits 32 bits.
template <class To>
void truncate_to_integers(const void* const* operands, void* result, std::int64_t count) {
  const auto* source = static_cast<const float*>(operands[0]);
  int large = 0;
#pragma omp simd reduction(+ : large)
  for (std::int64_t i = 0; i < count; ++i) large += std::abs(source[i]) < 0x1p31F ? 0 : 1;
  if (large > 0) {
    const DataType type = sizeof(To) == 8 ? DataType::int64 : DataType::int32;
    std::ignore = apply(Opcode::cast, DataType::float32, {operands, 1}, type, result, count);
    return;
  }
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i)
    static_cast<To*>(result)[i] = static_cast<std::int32_t>(source[i]);
}

template <class From>
ArrayKernel cast_from_integer(DataType result) {
  switch (result) {
    case DataType::boolean: return is_not_zero<From>;
    case DataType::int32: return convert<From, std::int32_t>;
    case DataType::int64: return convert<From, std::int64_t>;
    case DataType::float32: return convert<From, float>;
    default: return nullptr;
  }
}

ArrayKernel find_cast(DataType type, DataType result) {
  using enum DataType;
  // Highway's stand-in for the float16 instructions does not keep infinities.
  constexpr bool kConvertsFloat16 = HWY_TARGET <= HWY_AVX2;
  if (type == float16 && result == float32 && kConvertsFloat16) return widen<hwy::float16_t>;
  if (type == float32 && result == float16 && kConvertsFloat16) return narrow<hwy::float16_t>;
  if (type == bfloat16 && result == float32) return widen<hwy::bfloat16_t>;
  if (type == float32 && result == bfloat16) return narrow<hwy::bfloat16_t>;
  if (type == float32 && (result == int8 || result == uint8)) return truncate_to_bytes;
  if (type == float32 && result == int64) return truncate_to_integers<std::int64_t>;
  if (type == float32 && result == int32) return truncate_to_integers<std::int32_t>;
  if (type == float32 && result == boolean) return is_not_zero<float>;
  if (type == float32 && result == float64) return convert<float, double>;
  if (type == float64 && result == float32) return convert<double, float>;
  switch (type) {
    case boolean:
    case uint8: return cast_from_integer<std::uint8_t>(result);
    case int8: return cast_from_integer<std::int8_t>(result);
    case int32: return cast_from_integer<std::int32_t>(result);
    case int64: return cast_from_integer<std::int64_t>(result);
    default: return nullptr;
  }
}

ArrayKernel find_select(DataType type) {
  switch (size_of(type)) {
    case 1: return choose<std::uint8_t>;
    case 2: return choose<std::uint16_t>;
    case 4: return choose<std::uint32_t>;
    default: return choose<std::uint64_t>;
  }
}

ArrayKernel find_array(Opcode opcode, DataType type, DataType result) {
  using enum Opcode;
  if (opcode == cast) return find_cast(type, result);
  if (opcode == select) return find_select(type);
  switch (type) {
    case DataType::boolean:
      return map_among<std::uint8_t, bit_and, bit_or, bit_xor, bit_not, min, max, equal>(opcode);
    case DataType::int32: return arithmetic<std::int32_t>(opcode);
    case DataType::int64: return arithmetic<std::int64_t>(opcode);
    case DataType::float32: return map_among<float, is_nan, equal, less, less_equal>(opcode);
    case DataType::float64:
      if (const ArrayKernel kernel = map_among<double, div, abs, neg>(opcode)) return kernel;
      return arithmetic<double>(opcode);
    default: return nullptr;
  }
}

}  // namespace
}  // namespace tinforge::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tinforge::cpu {

HWY_EXPORT(find_array);
HWY_EXPORT(find_array_fold);
HWY_EXPORT(check_all);

ArrayKernel array_fold_kernel(ReduceKind kind, DataType type) {
  return HWY_DYNAMIC_DISPATCH(find_array_fold)(kind, type);
}

bool check_indices(const std::int64_t* indices, std::int64_t extent, std::int64_t* result,
                   std::int64_t count) {
  return HWY_DYNAMIC_DISPATCH(check_all)(indices, extent, result, count);
}

ArrayKernel array_kernel(Opcode opcode, DataType type, DataType result) {
  return HWY_DYNAMIC_DISPATCH(find_array)(opcode, type, result);
}

}  // namespace tinforge::cpu
#endif
