// DequantizePacked: the block formats of GGUF files. Each formula gives [block, element].
#include <algorithm>
#include <array>

#include "base/convert.hpp"
#include "frontend/low_bit_types.hpp"
#include "frontend/onnx/import/operators.hpp"

namespace tinforge::importer {
namespace {

// The bytes [block, byte] of a tensor.
struct GgufBlocks {
  Expr all;

  Expr bytes(std::int64_t start, std::int64_t count) const { return all.slice(1, start, count); }
  Expr signed_bytes(std::int64_t start, std::int64_t count) const {
    return bytes(start, count).bitcast(DataType::int8);
  }

  /// A little-endian float16 or float32, as float32 [block, 1].
  Expr real(std::int64_t start, DataType type = DataType::float16) const {
    const DataType word = type == DataType::float16 ? DataType::uint16 : DataType::uint32;
    Expr bits = bytes(start, 1).cast(word);
    for (std::int64_t i = 1; i < width_of(word); ++i)
      bits = bits | (bytes(start + i, 1).cast(word) << (8 * i));
    return bits.bitcast(type).widened();
  }

  /// Each `run` bytes give their lowest fields first, then their next ones, and so on.
  Expr fields(std::int64_t start, std::int64_t count, std::int64_t bits, std::int64_t run) const {
    const Shape shape{count / run, run, 8 / bits};
    return unpack_fields(bytes(start, count), bits)
        .split_axis(1, shape)
        .transpose({0, 1, 3, 2})
        .merge_axes(1, 3);
  }

  /// Base-3 digits, which each byte holds as a fraction of 256.
  Expr trits(std::int64_t start, std::int64_t count, std::int64_t digits) const {
    const Expr powers =
        all.region().tensor(integer_tensor(DataType::uint8, {5, 1}, {1, 3, 9, 27, 81}));
    const Expr shifted = bytes(start, count).unsqueeze(1) * powers.slice(0, 0, digits);
    return (shifted.cast(DataType::int32) * 3 / 256).merge_axes(1, 2);
  }
};

Expr as_floats(Expr x) { return x.cast(DataType::float32); }

// (values - zero) * scales - minima, where each scale and minimum is for an equal part of a block.
Expr scale_parts(Expr values, int zero, Expr scales, Expr minima = {}) {
  Expr y =
      as_floats(values.split_axis(1, {scales.dim(1), floor_div(values.dim(1), scales.dim(1))}));
  if (zero != 0) y = y - zero;
  y = y * scales.unsqueeze(2);
  return (minima ? y - minima.unsqueeze(2) : y).merge_axes(1, 2);
}

Expr nonlinear_values(Expr codes) {
  const Tensor table =
      integer_tensor(DataType::int8, {16},
                     {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
  return codes.region().tensor(table).take(0, codes.cast(DataType::int64));
}

// Twice the values of E2M1, which are whole numbers.
Expr doubled_float4(Expr codes) {
  return (decoded(codes.bitcast(DataType::float4_e2m1fn)) * 2).cast(DataType::int8);
}

Expr five_bits(const GgufBlocks& b, std::int64_t start) {
  return b.fields(start + 4, 16, 4, 16) | (b.fields(start, 4, 1, 1) << 4);
}

// Q4_K and Q5_K have 8 scales and 8 minima of 6 bits. The last 4 of each borrow the first 4's top
// bits.
Expr with_six_bit_scales(const GgufBlocks& b, Expr values) {
  const auto six_bits = [&](std::int64_t start, Expr low) {
    return as_floats(concat({b.bytes(start, 4) & 63, low | (b.bytes(start, 4) >> 6 << 4)}, 1));
  };
  return scale_parts(values, 0, b.real(0) * six_bits(4, b.bytes(12, 4) & 15),
                     b.real(2) * six_bits(8, b.bytes(12, 4) >> 4));
}

Expr q2_k(const GgufBlocks& b) {
  return scale_parts(b.fields(16, 64, 2, 32), 0, b.real(80) * as_floats(b.bytes(0, 16) & 15),
                     b.real(82) * as_floats(b.bytes(0, 16) >> 4));
}

Expr q3_k(const GgufBlocks& b) {
  const Expr scales = as_floats(b.fields(96, 8, 4, 8) | (b.fields(104, 4, 2, 4) << 4)) - 32;
  return scale_parts(b.fields(32, 64, 2, 32) | (b.fields(0, 32, 1, 32) << 2), 4,
                     b.real(108) * scales);
}

Expr q5_k(const GgufBlocks& b) {
  return with_six_bit_scales(b, b.fields(48, 128, 4, 32) | (b.fields(16, 32, 1, 32) << 4));
}

Expr q6_k(const GgufBlocks& b) {
  return scale_parts(b.fields(0, 128, 4, 64) | (b.fields(128, 64, 2, 32) << 4), 32,
                     b.real(208) * as_floats(b.signed_bytes(192, 16)));
}

Expr iq4_xs(const GgufBlocks& b) {
  const Expr scales = as_floats(b.fields(4, 4, 4, 1) | (b.fields(2, 2, 2, 1) << 4)) - 32;
  return scale_parts(nonlinear_values(b.fields(8, 128, 4, 16)), 0, b.real(0) * scales);
}

Expr tq1_0(const GgufBlocks& b) {
  return scale_parts(concat({b.trits(0, 32, 5), b.trits(32, 16, 5), b.trits(48, 4, 4)}, 1), 1,
                     b.real(52));
}

// The scale is 2^(exponent - 128), also where E8M0 would be NaN.
Expr mxfp4(const GgufBlocks& b) {
  const Expr exponent = b.bytes(0, 1).cast(DataType::uint32);
  const Expr half = (maximum(exponent, 2) - 1) << 23 >> (2 - minimum(exponent, 2));
  return scale_parts(doubled_float4(b.fields(1, 16, 4, 16)), 0, half.bitcast(DataType::float32));
}

// The scales are E4M3 with no sign. Its NaN stands for 0, or with the top bit for the next value.
Expr nvfp4(const GgufBlocks& b) {
  const Expr codes = b.bytes(0, 4);
  const Expr sizes = decoded((codes & 127).bitcast(DataType::float8_e4m3fn));
  const Expr scales = select(equal(codes, 127), 0, select(equal(codes, 255), 480, sizes));
  return scale_parts(doubled_float4(b.fields(4, 32, 4, 8)), 0, scales * 0.5);
}

struct GgufFormat {
  std::string_view name;
  std::int64_t elements;
  std::int64_t bytes;
  Expr (*decode)(const GgufBlocks&);
};

using Blocks = const GgufBlocks&;

constexpr auto kGgufFormats = std::to_array<GgufFormat>({
    {"gguf:q1_0", 128, 18,
     [](Blocks b) { return scale_parts(b.fields(2, 16, 1, 1) * 2, 1, b.real(0)); }},
    {"gguf:q2_0", 64, 18,
     [](Blocks b) { return scale_parts(b.fields(2, 16, 2, 1), 1, b.real(0)); }},
    {"gguf:q4_0", 32, 18,
     [](Blocks b) { return scale_parts(b.fields(2, 16, 4, 16), 8, b.real(0)); }},
    {"gguf:q4_1", 32, 20,
     [](Blocks b) { return scale_parts(b.fields(4, 16, 4, 16), 0, b.real(0), -b.real(2)); }},
    {"gguf:q5_0", 32, 22, [](Blocks b) { return scale_parts(five_bits(b, 2), 16, b.real(0)); }},
    {"gguf:q5_1", 32, 24,
     [](Blocks b) { return scale_parts(five_bits(b, 4), 0, b.real(0), -b.real(2)); }},
    {"gguf:q8_0", 32, 34,
     [](Blocks b) { return scale_parts(b.signed_bytes(2, 32), 0, b.real(0)); }},
    {"gguf:q8_1", 32, 36,
     [](Blocks b) { return scale_parts(b.signed_bytes(4, 32), 0, b.real(0)); }},
    {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144,
     [](Blocks b) { return with_six_bit_scales(b, b.fields(16, 128, 4, 32)); }},
    {"gguf:q5_k", 256, 176, q5_k},
    {"gguf:q6_k", 256, 210, q6_k},
    {"gguf:q8_k", 256, 292,
     [](Blocks b) { return scale_parts(b.signed_bytes(4, 256), 0, b.real(0, DataType::float32)); }},
    {"gguf:iq4_nl", 32, 18,
     [](Blocks b) { return scale_parts(nonlinear_values(b.fields(2, 16, 4, 16)), 0, b.real(0)); }},
    {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:tq1_0", 256, 54, tq1_0},
    {"gguf:tq2_0", 256, 66,
     [](Blocks b) { return scale_parts(b.fields(0, 64, 2, 32), 1, b.real(64)); }},
    {"gguf:mxfp4", 32, 17, mxfp4},
    {"gguf:nvfp4", 64, 36, nvfp4},
});

Items dequantize_packed(Call& n) {
  const auto* format = std::ranges::find(kGgufFormats, n.text("format"), &GgufFormat::name);
  if (format == kGgufFormats.end())
    fail<UnsupportedError>("format '{}' is not supported", n.text("format"));
  const Ints sizes = n.integers("shape");
  if (sizes.empty() || std::ranges::min(sizes) < 0 || sizes.back() % format->elements != 0) {
    fail<ModelError>("shape {} does not hold rows of whole blocks of {}", to_string(sizes),
                     format->elements);
  }
  if (n[0].dtype() != DataType::uint8)
    fail<ModelError>("the blocks must be uint8, not {}", n[0].dtype());
  const Shape shape = to_shape(sizes);
  const Expr blocks =
      n[0].of_rank(1).split_axis(0, {floor_div(product(shape), format->elements), format->bytes});
  return {format->decode({blocks}).reshape(shape).cast(n.type("output_dtype", DataType::float32))};
}

}  // namespace

Operators gguf_operators() {
  return {
      {"DequantizePacked", 1, dequantize_packed, "format output_dtype shape",
       "Not the formats that need codebooks: `iq1_*`, `iq2_*` and `iq3_*`."},
  };
}

}  // namespace tinforge::importer
