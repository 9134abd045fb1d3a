// A two-register vector interpreter for epilogues. Each step runs on six or eight rows of one
// vector, which amortises its dispatch while the values stay in registers. HardSwish, the usual
// such chain in mobile networks, has a loop of its own.

#include "backends/cpu/simd/chain.hpp"

#include <cstring>

#include "backends/cpu/simd/hard_gate.hpp"
#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/chain.cpp"
#include <hwy/foreach_target.h>
// This comes after foreach_target.h.
#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tinforge::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToSigned<decltype(kFloats)> kIntegers;
constexpr hn::RebindToUnsigned<decltype(kFloats)> kWords;
using Integers = hn::Vec<decltype(kIntegers)>;

HWY_INLINE Integers as_integers(Floats x) { return hn::BitCast(kIntegers, x); }
HWY_INLINE Floats as_floats(Integers x) { return hn::BitCast(kFloats, x); }

HWY_INLINE Floats load_words(const Tile& tile, std::int64_t row, std::int64_t column) {
  if (!tile.is_splat) return Whole::load(tile.row<float>(row) + column);
  std::int32_t word = 0;
  std::memcpy(&word, tile.row(row), sizeof word);
  return as_floats(hn::Set(kIntegers, word));
}

template <class Byte>
HWY_INLINE Floats load_bytes(const Tile& tile, std::int64_t row, std::int64_t column) {
  const hn::Rebind<Byte, decltype(kFloats)> bytes;
  return as_floats(hn::PromoteTo(kIntegers, hn::LoadU(bytes, tile.row<Byte>(row) + column)));
}

template <Link::Kind kKind>
HWY_INLINE Floats combine(Floats a, Floats b) {
  using enum Link::Kind;
  if constexpr (kKind == add) return hn::Add(a, b);
  if constexpr (kKind == sub) return hn::Sub(a, b);
  if constexpr (kKind == mul) return hn::Mul(a, b);
  if constexpr (kKind == div) return hn::Div(a, b);
  if constexpr (kKind == min) return min_or_nan(a, b);
  if constexpr (kKind == max) return max_or_nan(a, b);
  if constexpr (kKind == add_integers) return as_floats(hn::Add(as_integers(a), as_integers(b)));
  if constexpr (kKind == sub_integers) return as_floats(hn::Sub(as_integers(a), as_integers(b)));
}

template <int kRows>
struct Registers {
  std::array<Floats, kRows> values;
  std::array<Floats, kRows> saved;
  /// NaN in some lane once a check has failed.
  Floats checked;

  template <class Step>
  HWY_INLINE void each(const Step& step) {
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) step(values[i], i);
  }

  template <Link::Kind kKind>
  HWY_INLINE void apply(const Tile& operand, std::int64_t column) {
    if (operand.data == nullptr) {
      return each([&](Floats& x, int i) HWY_ATTR { x = combine<kKind>(saved[i], x); });
    }
    const Floats other = load_words(operand, 0, column);
    each([&](Floats& x, int) HWY_ATTR { x = combine<kKind>(x, other); });
  }

  HWY_INLINE void run(const Link& link, std::int64_t row, std::int64_t column) {
    using enum Link::Kind;
    const Tile tile = link.operand;
    switch (link.kind) {
      case load_words:
        return each([&](Floats& x, int i)
                        HWY_ATTR { x = HWY_NAMESPACE::load_words(tile, row + i, column); });
      case load_signed_bytes:
        return each([&](Floats& x, int i)
                        HWY_ATTR { x = load_bytes<std::int8_t>(tile, row + i, column); });
      case load_unsigned_bytes:
        return each([&](Floats& x, int i)
                        HWY_ATTR { x = load_bytes<std::uint8_t>(tile, row + i, column); });
      case save: return each([&](Floats& x, int i) HWY_ATTR { saved[i] = x; });
      case to_float:
        return each([](Floats& x, int) HWY_ATTR { x = hn::ConvertTo(kFloats, as_integers(x)); });
      case round: return each([](Floats& x, int) HWY_ATTR { x = hn::Round(x); });
      case check_finite:
        return each([&](Floats& x, int) HWY_ATTR { checked = hn::Or(checked, hn::Sub(x, x)); });
      case to_signed_byte:
        return each([](Floats& x, int) HWY_ATTR {
          x = as_floats(hn::ShiftRight<24>(hn::ShiftLeft<24>(with_low_byte_of(x))));
        });
      case to_unsigned_byte:
        return each([](Floats& x, int) HWY_ATTR {
          x = as_floats(hn::And(with_low_byte_of(x), hn::Set(kIntegers, 0xFF)));
        });
      case add: return apply<add>(tile, column);
      case sub: return apply<sub>(tile, column);
      case mul: return apply<mul>(tile, column);
      case div: return apply<div>(tile, column);
      case min: return apply<min>(tile, column);
      case max: return apply<max>(tile, column);
      case add_integers: return apply<add_integers>(tile, column);
      case sub_integers: return apply<sub_integers>(tile, column);
      case store_words:
        return each([&](Floats& x, int i)
                        HWY_ATTR { Whole::store(x, tile.row<float>(row + i) + column); });
      case store_bytes:
        return each([&](Floats& x, int i) HWY_ATTR {
          const hn::Rebind<std::uint8_t, decltype(kFloats)> bytes;
          hn::StoreU(hn::TruncateTo(bytes, hn::BitCast(kWords, x)), bytes,
                     tile.row<std::uint8_t>(row + i) + column);
        });
    }
  }
};

template <int kRows>
HWY_FLATTEN bool run_rows(std::span<const Link> links, std::int64_t row, TileSize size) {
  Registers<kRows> registers;
  registers.checked = splat(0);
  registers.each([&](Floats& x, int i) HWY_ATTR { registers.saved[i] = x = splat(0); });
  for (; row + kRows <= size.rows; row += kRows) {
    for (std::int64_t column = 0; column < size.columns; column += kLanes) {
      for (const Link& link : links) registers.run(link, row, column);
    }
  }
  return hn::AllFalse(kFloats, hn::IsNaN(registers.checked));
}

bool run_chain(std::span<const Link> links, TileSize size) {
  constexpr int kRows = kLanes == 16 ? 8 : 6;
  const bool has_passed = run_rows<kRows>(links, 0, size);
  return run_rows<1>(links, size.rows / kRows * kRows, size) && has_passed;
}

void run_hard_gate(HardGate gate, Tile x, Tile result, TileSize size) {
  for (std::int64_t row = 0; row < size.rows; ++row) {
    const float* source = x.row<float>(row);
    auto* target = result.row<float>(row);
    const auto pass = [&](auto lanes, std::int64_t column) HWY_ATTR {
      const Floats value = lanes.load(source + column);
      const Floats line = hn::Add(hn::Mul(value, splat(gate.slope)), splat(gate.offset));
      lanes.store(hn::Mul(value, clamp(line, gate.low, gate.high)), target + column);
    };
    std::int64_t column = 0;
    for (; column + kLanes <= size.columns; column += kLanes) pass(Whole{}, column);
    if (column < size.columns) pass(Part{size.columns - column}, column);
  }
}

const ChainKernel* chain_table() {
  static const ChainKernel table{kLanes, run_chain};
  return &table;
}

}  // namespace
}  // namespace tinforge::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tinforge::cpu {

HWY_EXPORT(chain_table);
HWY_EXPORT(run_hard_gate);

void apply_hard_gate(HardGate gate, Tile x, Tile result, TileSize size) {
  HWY_DYNAMIC_DISPATCH(run_hard_gate)(gate, x, result, size);
}

const ChainKernel& chain_kernel() { return *HWY_DYNAMIC_DISPATCH(chain_table)(); }

}  // namespace tinforge::cpu
#endif
