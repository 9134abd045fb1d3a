#pragma once

#include <cstdint>
#include <span>

#include "backends/cpu/simd/kernels.hpp"

namespace tinforge::cpu {

/// One instruction of an accumulator machine, whose accumulator is a block of vector registers.
/// Lanes hold 32-bit words, and a byte or a boolean is held as its int32.
struct Link {
  enum class Kind : std::uint8_t {
    load_words,
    load_signed_bytes,
    load_unsigned_bytes,
    store_words,
    store_bytes,
    and_bytes,
    or_bytes,
    // On the accumulator alone.
    keep,
    to_float,
    to_signed_byte,
    to_unsigned_byte,
    neg,
    abs,
    round,
    square,
    is_nan,
    is_false,
    sigmoid,
    exp,
    call,     ///< Of `function`, which the two above also use for large arguments.
    look_up,  ///< The word of `table` that the low byte counts to.
    check_finite,
    // `accumulator op operand`, or the other way round.
    add,
    sub,
    reversed_sub,
    mul,
    div,
    reversed_div,
    min,
    max,
    at_most,  ///< A minimum whose operand is no NaN.
    at_least,
    less,
    greater,
    less_equal,
    greater_equal,
    equal,
    add_integers,
    sub_integers,
    bit_and,
    bit_or,
    select,  ///< `accumulator ? operand : otherwise`.
    // `run_chain` makes these of one or two links whose operands are a single number.
    shift,
    scale,
    divide,
    scale_and_shift,
    clamp,
    /// And this of a `divide` if there is one, a `round`, a `shift`, a `clamp` and a cast to a
    /// byte.
    quantize,
  };

  Kind kind;
  /// A position among the chain's tiles, or the complement (~) of a spill's number. A spill holds
  /// words that only later links read.
  int operand = 0;
  int otherwise = 0;
  TileKernel function = nullptr;
  const void* table = nullptr;
  /// Whether `operand` is a load from one of the layer's inputs.
  bool reads_input = false;
};

inline constexpr int kMostChainSteps = 24;
/// A step may need a load and a store.
inline constexpr int kMostLinks = 3 * kMostChainSteps;

/// Runs the links on each part of the tiles in turn. Returns false if a `check_finite` has failed.
bool run_chain(std::span<const Link> links, const Tile* tiles, TileSize size);

}  // namespace tinforge::cpu
