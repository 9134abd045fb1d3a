#pragma once

// A run of cheap steps over a few rows of one vector each, which stay in registers throughout.
// Dequantising, a residual and quantising again are a dozen such steps.

#include <cstdint>
#include <span>

#include "backends/cpu/simd/kernels.hpp"

#pragma GCC visibility push(default)

namespace tinforge::cpu {

/// One step. Lanes hold float32 or int32, and a byte is held as its int32.
struct Link {
  enum class Kind : std::uint8_t {
    load_words,
    load_signed_bytes,
    load_unsigned_bytes,
    save,
    to_float,
    round,
    check_finite,
    to_signed_byte,
    to_unsigned_byte,
    // These give `value op operand`, or with no operand, `saved op value`.
    add,
    sub,
    mul,
    div,
    min,
    max,
    add_integers,
    sub_integers,
    // The last link.
    store_words,
    store_bytes,
  };
  Kind kind;
  /// That of an arithmetic link is words, and the same in all rows. Only words may be a splat.
  Tile operand;
};

struct ChainKernel {
  std::int64_t lanes;
  /// The columns are a multiple of `lanes`. Returns false if a `check_finite` has failed.
  bool (*run)(std::span<const Link> links, TileSize size);
};
const ChainKernel& chain_kernel();

}  // namespace tinforge::cpu

#pragma GCC visibility pop
