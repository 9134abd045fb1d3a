#include "base/convert.hpp"

#include <immintrin.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

#include "base/error.hpp"
#include "base/parallel.hpp"

namespace tinforge {
namespace {

constexpr std::int64_t kChunk = 2048;

struct Half {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};
struct Boolean {
  std::uint8_t byte;
};

template <class Visitor>
void visit_storage(DataType type, const Visitor& visit) {
  switch (type) {
    case DataType::boolean: return visit(Boolean{});
    case DataType::int8: return visit(std::int8_t{});
    case DataType::int16: return visit(std::int16_t{});
    case DataType::int32: return visit(std::int32_t{});
    case DataType::int64: return visit(std::int64_t{});
    case DataType::uint16: return visit(std::uint16_t{});
    case DataType::uint32: return visit(std::uint32_t{});
    case DataType::uint64: return visit(std::uint64_t{});
    case DataType::float16: return visit(Half{});
    case DataType::bfloat16: return visit(BFloat16{});
    case DataType::float32: return visit(float{});
    case DataType::float64: return visit(double{});
    default: return visit(std::uint8_t{});
  }
}

template <class Integer>
Integer saturate(double value) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(value)) return 0;
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  if (value <= static_cast<double>(Limits::min())) return Limits::min();
  return static_cast<Integer>(value);
}

template <class To, class From>
To convert_one(From value) {
  if constexpr (std::is_same_v<From, Half>) {
    return convert_one<To>(float16_to_float(value.bits));
  } else if constexpr (std::is_same_v<From, BFloat16>) {
    return convert_one<To>(bfloat16_to_float(value.bits));
  } else if constexpr (std::is_same_v<From, Boolean>) {
    return static_cast<To>(value.byte != 0);
  } else if constexpr (std::is_same_v<To, Half>) {
    return {float_to_float16(static_cast<float>(value))};
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return {float_to_bfloat16(static_cast<float>(value))};
  } else if constexpr (std::is_same_v<To, Boolean>) {
    return {value != 0};
  } else if constexpr (std::is_floating_point_v<From> && std::is_same_v<To, std::uint64_t>) {
    return saturate<To>(value);
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    return static_cast<To>(saturate<std::int64_t>(value));
  } else {
    return static_cast<To>(value);
  }
}

// Whole models' weights take this path, so it is worth the processor's own instruction.
[[gnu::target("f16c")]] void narrow_with_f16c(const float* source, std::int64_t count,
                                              std::uint16_t* target) {
  std::int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(target + i),
                     _mm256_cvtps_ph(_mm256_loadu_ps(source + i), _MM_FROUND_TO_NEAREST_INT));
  }
  for (; i < count; ++i) target[i] = float_to_float16(source[i]);
}

[[gnu::target("f16c")]] void widen_with_f16c(const std::uint16_t* source, std::int64_t count,
                                             float* target) {
  std::int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    _mm256_storeu_ps(
        target + i, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(source + i))));
  }
  for (; i < count; ++i) target[i] = float16_to_float(source[i]);
}

// Magnitudes order as their bits do, and a maximum of integers vectorises.
float largest_float(const float* values, std::int64_t count, float for_nan) {
  constexpr auto kInfinity = std::bit_cast<std::int32_t>(std::numeric_limits<float>::infinity());
  std::int32_t most = 0;
#pragma omp simd reduction(max : most)
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int32_t bits = std::bit_cast<std::int32_t>(values[i]) & 0x7fffffff;
    const std::int32_t unless_nan = bits <= kInfinity ? bits : std::bit_cast<std::int32_t>(for_nan);
    most = most > unless_nan ? most : unless_nan;
  }
  return std::bit_cast<float>(most);
}

void convert_chunk(DataType from, const void* source, std::int64_t count, DataType to,
                   void* target) {
  const auto through = [&]<class Wide>(Wide) {
    std::array<Wide, kChunk> wide;
    load_elements(from, source, count, wide.data());
    store_elements(wide.data(), count, to, target);
  };
  const bool has_f16c = __builtin_cpu_supports("f16c");
  if (has_f16c && from == DataType::float32 && to == DataType::float16) {
    narrow_with_f16c(static_cast<const float*>(source), count, static_cast<std::uint16_t*>(target));
  } else if (has_f16c && from == DataType::float16 && to == DataType::float32) {
    widen_with_f16c(static_cast<const std::uint16_t*>(source), count, static_cast<float*>(target));
  } else if (is_float(from)) {
    through(double{});
  } else if (from == DataType::uint64) {
    through(std::uint64_t{});
  } else {
    through(std::int64_t{});
  }
}

template <class Wide>
Tensor tensor_of(DataType type, Ints shape, const std::vector<Wide>& values) {
  Tensor tensor = uninitialised_tensor(type, std::move(shape));
  if (tensor.size() != std::ssize(values)) {
    fail<InputError>("{} values do not fill shape {}", values.size(), to_string(tensor.shape()));
  }
  store_elements(values.data(), tensor.size(), type, tensor.data());
  return tensor;
}

double largest_of(const Tensor& tensor, float for_nan) {
  const auto* bytes = static_cast<const std::byte*>(tensor.data());
  std::vector<double> largest(ceil_div(tensor.size(), kChunk) + 1);
  parallel_for(std::ssize(largest) - 1, kChunk, [&](std::int64_t chunk) {
    const std::int64_t count = std::min(kChunk, tensor.size() - chunk * kChunk);
    if (is_half(tensor.type())) {
      std::array<float, kChunk> wide;
      convert_chunk(tensor.type(), bytes + chunk * kChunk * 2, count, DataType::float32,
                    wide.data());
      largest[chunk] = largest_float(wide.data(), count, for_nan);
      return;
    }
    if (tensor.type() == DataType::float32) {
      largest[chunk] =
          largest_float(tensor.values<float>().data() + chunk * kChunk, count, for_nan);
      return;
    }
    std::array<double, kChunk> wide;
    load_elements(tensor.type(), bytes + chunk * kChunk * size_of(tensor.type()), count,
                  wide.data());
    double most = 0;
    for (std::int64_t i = 0; i < count; ++i)
      most = std::max(most, std::isnan(wide[i]) ? for_nan : std::abs(wide[i]));
    largest[chunk] = most;
  });
  return std::ranges::max(largest);
}

}  // namespace

template <class Wide>
void load_elements(DataType type, const void* source, std::int64_t count, Wide* target) {
  if (type == DataType::float16 && count >= 8 && __builtin_cpu_supports("f16c")) {
    for (std::int64_t first = 0; first < count; first += kChunk) {
      std::array<float, kChunk> floats;
      const std::int64_t length = std::min(kChunk, count - first);
      widen_with_f16c(static_cast<const std::uint16_t*>(source) + first, length, floats.data());
      std::transform(floats.data(), floats.data() + length, target + first,
                     convert_one<Wide, float>);
    }
    return;
  }
  visit_storage(type, [&]<class Stored>(Stored) {
    const auto* stored = static_cast<const Stored*>(source);
    for (std::int64_t i = 0; i < count; ++i) target[i] = convert_one<Wide>(stored[i]);
  });
}

template <class Wide>
void store_elements(const Wide* source, std::int64_t count, DataType type, void* target) {
  visit_storage(type, [&]<class Stored>(Stored) {
    auto* stored = static_cast<Stored*>(target);
    for (std::int64_t i = 0; i < count; ++i) stored[i] = convert_one<Stored>(source[i]);
  });
}

template __attribute__((visibility("default"))) void load_elements(DataType, const void*,
                                                                   std::int64_t, double*);
template __attribute__((visibility("default"))) void load_elements(DataType, const void*,
                                                                   std::int64_t, std::int64_t*);
template __attribute__((visibility("default"))) void load_elements(DataType, const void*,
                                                                   std::int64_t, std::uint64_t*);
template __attribute__((visibility("default"))) void store_elements(const double*, std::int64_t,
                                                                    DataType, void*);
template __attribute__((visibility("default"))) void store_elements(const std::int64_t*,
                                                                    std::int64_t, DataType, void*);
template __attribute__((visibility("default"))) void store_elements(const std::uint64_t*,
                                                                    std::int64_t, DataType, void*);

void convert(const Tensor& source, Tensor& target) {
  const auto* from = static_cast<const std::byte*>(source.data());
  auto* to = static_cast<std::byte*>(target.data());
  parallel_for(ceil_div(source.size(), kChunk), kChunk, [&](std::int64_t chunk) {
    const std::int64_t first = chunk * kChunk;
    convert_chunk(source.type(), from + first * size_of(source.type()),
                  std::min(kChunk, source.size() - first), target.type(),
                  to + first * size_of(target.type()));
  });
}

Tensor converted(const Tensor& source, DataType type) {
  if (source.type() == type) return source;
  Tensor target = uninitialised_tensor(type, source.shape());
  convert(source, target);
  return target;
}

Tensor float_tensor(DataType type, Ints shape, const std::vector<double>& values) {
  return tensor_of(type, std::move(shape), values);
}

Tensor integer_tensor(DataType type, Ints shape, const Ints& values) {
  return tensor_of(type, std::move(shape), values);
}

double largest_magnitude(const Tensor& tensor) { return largest_of(tensor, 0); }
double magnitude_bound(const Tensor& tensor) { return largest_of(tensor, HUGE_VALF); }

}  // namespace tinforge
