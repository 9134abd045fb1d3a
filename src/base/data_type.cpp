#include "base/data_type.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace tinforge {
namespace {

struct TypeFacts {
  std::string_view name;
  std::size_t bytes;
};

constexpr auto kFacts = std::to_array<TypeFacts>({
    {"bool", 1},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    {"float16", 2},
    {"bfloat16", 2},
    {"float32", 4},
    {"float64", 8},
    {"float8_e4m3fn", 1},
    {"float8_e4m3fnuz", 1},
    {"float8_e5m2", 1},
    {"float8_e5m2fnuz", 1},
    {"float8_e8m0fnu", 1},
    {"float4_e2m1fn", 1},
    {"int4", 1},
    {"uint4", 1},
    {"int2", 1},
    {"uint2", 1},
});
static_assert(kFacts.size() == static_cast<std::size_t>(DataType::uint2) + 1);

}  // namespace

std::string_view name_of(DataType type) { return kFacts.at(static_cast<std::size_t>(type)).name; }

std::size_t size_of(DataType type) { return kFacts.at(static_cast<std::size_t>(type)).bytes; }

std::optional<DataType> parse_data_type(std::string_view name) {
  for (std::size_t i = 0; i < kFacts.size(); ++i) {
    if (kFacts[i].name == name) return static_cast<DataType>(i);
  }
  return std::nullopt;
}

float float16_to_float(std::uint16_t bits) { return std::bit_cast<_Float16>(bits); }

std::uint16_t float_to_float16(float value) {
  return std::bit_cast<std::uint16_t>(static_cast<_Float16>(value));
}

float bfloat16_to_float(std::uint16_t bits) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16);
}

std::uint16_t float_to_bfloat16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if (std::isnan(value)) return static_cast<std::uint16_t>((bits >> 16) | 0x40);
  return static_cast<std::uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

float float8_to_float(std::uint8_t bits) {
  const std::uint32_t code = bits & 0x7f;
  const float size = code == 0x7f ? NAN
                     : code < 8   ? static_cast<float>(code) * 0x1p-9F
                                  : std::bit_cast<float>((code + (120 << 3)) << 20);
  return bits >= 0x80 ? -size : size;
}

std::uint8_t float_to_float8(float value) {
  if (std::isnan(value)) return 0x7f;
  const float size = std::min(std::abs(value), 448.0F);
  const auto bits = std::bit_cast<std::uint32_t>(size);
  // Subnormals count units of 2^-9, which is the last place of 2^14.
  const std::uint32_t code = size < 0x1p-6F
                                 ? std::bit_cast<std::uint32_t>(size + 0x1p14F) & 0xf
                                 : ((bits + 0x7ffff + ((bits >> 20) & 1)) >> 20) - (120 << 3);
  return static_cast<std::uint8_t>(code | (std::signbit(value) ? 0x80 : 0));
}

}  // namespace tinforge
