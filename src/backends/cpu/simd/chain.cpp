// A vector interpreter for runs of pointwise steps. Each link works on a block of vectors, which
// amortises its dispatch while the values stay in registers.

#include "backends/cpu/simd/chain.hpp"

#include <cmath>
#include <cstring>

#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/chain.cpp"
#include <hwy/foreach_target.h>
// This comes after foreach_target.h.
#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tinforge::cpu::HWY_NAMESPACE {
namespace {

using Kind = Link::Kind;

using Integers = hn::Vec<decltype(kIntegers)>;

// Half of the registers, and a smaller block for what is left over.
constexpr int kLargeBlock = kLanes == 16 ? 16 : 8;
constexpr int kSmallBlock = 4;
constexpr std::int64_t kVectorBytes = kLanes * sizeof(float);

HWY_INLINE Integers as_integers(Floats x) { return hn::BitCast(kIntegers, x); }
HWY_INLINE Floats as_floats(Integers x) { return hn::BitCast(kFloats, x); }
// Keeps GCC from moving the step that gives `x`, or fusing it with the next.
HWY_INLINE Floats in_order(Floats x) {
  asm volatile("" : "+v"(x.raw));
  return x;
}

HWY_INLINE Floats truth() { return as_floats(hn::Set(kIntegers, 1)); }

template <Kind kKind>
HWY_INLINE Floats combine(Floats a, Floats b) {
  using enum Kind;
  if constexpr (kKind == load_words) return b;
  if constexpr (kKind == add) return hn::Add(a, b);
  if constexpr (kKind == sub) return hn::Sub(a, b);
  if constexpr (kKind == reversed_sub) return hn::Sub(b, a);
  if constexpr (kKind == mul) return hn::Mul(a, b);
  if constexpr (kKind == div) return hn::Div(a, b);
  if constexpr (kKind == reversed_div) return hn::Div(b, a);
  if constexpr (kKind == min) return min_or_nan(a, b);
  if constexpr (kKind == max) return max_or_nan(a, b);
  if constexpr (kKind == at_most) return hn::Min(b, a);
  if constexpr (kKind == at_least) return hn::Max(b, a);
  if constexpr (kKind == less) return hn::IfThenElseZero(hn::Lt(a, b), truth());
  if constexpr (kKind == greater) return hn::IfThenElseZero(hn::Lt(b, a), truth());
  if constexpr (kKind == less_equal) return hn::IfThenElseZero(hn::Le(a, b), truth());
  if constexpr (kKind == greater_equal) return hn::IfThenElseZero(hn::Le(b, a), truth());
  if constexpr (kKind == equal) return hn::IfThenElseZero(hn::Eq(a, b), truth());
  if constexpr (kKind == bit_and) return hn::And(a, b);
  if constexpr (kKind == bit_or) return hn::Or(a, b);
  if constexpr (kKind == add_integers) return as_floats(hn::Add(as_integers(a), as_integers(b)));
  if constexpr (kKind == sub_integers) return as_floats(hn::Sub(as_integers(a), as_integers(b)));
}

// A block's vectors lie side by side in one row, or one under another.
enum Direction : std::uint8_t { kAlong, kDown };

// Where an operand lies, in bytes.
struct Place {
  std::byte* data;
  std::int64_t row_bytes;
  std::int64_t column_bytes;
  std::array<std::int64_t, 2> steps;  ///< From vector to vector, for each Direction.
  bool is_splat;
};

// Gives round(x / step) + zero, once x is clamped and a NaN replaced.
struct Quantization {
  float step;
  float reciprocal;
  std::int32_t zero;
  float least;
  float most;
  float for_nan;
};

struct PlacedLink {
  Kind kind;
  std::array<float, 2> numbers;
  Quantization quantization;
  TileKernel function;
  const void* table;
  Place operand;
  Place otherwise;
};

template <int kCount, class Lanes>
struct Block {
  Lanes lanes;
  Direction direction;
  std::int64_t row;
  std::int64_t column;
  /// NaN in some lane once a check has failed.
  Floats checked;
  std::array<Floats, kCount> values;

  template <class Step>
  HWY_INLINE void each(const Step& step) {
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) step(values[i], i);
  }

  template <class Step>
  HWY_INLINE void map(const Step& step) {
    each([&](Floats& x, int) HWY_ATTR { x = step(x); });
  }

  HWY_INLINE std::byte* start_of(const Place& place) const {
    return place.data + row * place.row_bytes + column * place.column_bytes;
  }

  // Calls `step` with each vector and the address of its part of the place.
  template <class Step>
  HWY_INLINE void walk(const Place& place, const Step& step) {
    std::byte* at = start_of(place);
    const std::int64_t stride = place.steps[direction];
    each([&](Floats& x, int) HWY_ATTR {
      step(x, at);
      at += stride;
      // Otherwise GCC keeps each multiple of the stride, and runs out of registers.
      asm("" : "+r"(at));
    });
  }

  HWY_INLINE Floats words_at(const std::byte* at, bool is_splat) const {
    if (!is_splat) return lanes.load(reinterpret_cast<const float*>(at));
    std::int32_t word = 0;
    std::memcpy(&word, at, sizeof word);
    return as_floats(hn::Set(kIntegers, word));
  }

  template <Kind kKind>
  HWY_INLINE void apply(float number) {
    map([other = splat(number)](Floats x) HWY_ATTR { return combine<kKind>(x, other); });
  }

  template <Kind kKind>
  HWY_INLINE void apply(const Place& place) {
    if (place.steps[direction] == 0) {
      const Floats other = words_at(start_of(place), place.is_splat);
      return map([&](Floats x) HWY_ATTR { return combine<kKind>(x, other); });
    }
    if (place.is_splat) {
      return walk(place, [&](Floats& x, std::byte* at)
                             HWY_ATTR { x = combine<kKind>(x, words_at(at, true)); });
    }
    walk(place,
         [&](Floats& x, std::byte* at) HWY_ATTR { x = combine<kKind>(x, words_at(at, false)); });
  }

  template <Kind kKind, class Byte = std::uint8_t>
  HWY_INLINE void apply_bytes(const Place& place) {
    const hn::Rebind<Byte, decltype(kFloats)> bytes;
    if (place.is_splat) {
      return walk(place, [](Floats& x, std::byte* at) HWY_ATTR {
        x = combine<kKind>(x, as_floats(hn::Set(kIntegers, static_cast<Byte>(*at))));
      });
    }
    walk(place, [&](Floats& x, std::byte* at) HWY_ATTR {
      const auto loaded = lanes.load(bytes, reinterpret_cast<Byte*>(at));
      x = combine<kKind>(x, as_floats(hn::PromoteTo(kIntegers, loaded)));
    });
  }

  HWY_INLINE void store_bytes(const Place& place) {
    const hn::Rebind<std::uint8_t, decltype(kFloats)> bytes;
    walk(place, [&](Floats& x, std::byte* at) HWY_ATTR {
#if HWY_TARGET <= HWY_AVX3
      const hn::Vec<decltype(bytes)> low{_mm512_cvtepi32_epi8(as_integers(x).raw)};
#else
      const auto low = hn::TruncateTo(bytes, hn::BitCast(hn::RebindToUnsigned<decltype(kFloats)>(), x));
#endif
      lanes.store(low, bytes, reinterpret_cast<std::uint8_t*>(at));
    });
  }

  HWY_INLINE void select(const Place& if_true, const Place& if_false) {
    const std::byte* other = start_of(if_false);
    walk(if_true, [&](Floats& x, std::byte* at) HWY_ATTR {
      const auto is_false = hn::RebindMask(kFloats, hn::Eq(as_integers(x), hn::Zero(kIntegers)));
      x = hn::IfThenElse(is_false, words_at(other, if_false.is_splat),
                         words_at(at, if_true.is_splat));
      other += if_false.steps[direction];
    });
  }

  // Lanes past the tile's end get a 1, for which every function is quick.
  HWY_INLINE void call(TileKernel function) {
    alignas(64) std::array<float, kCount * kLanes> memory;
    each([&](Floats& x, int i)
             HWY_ATTR { Whole::store(lanes.used_or(1, x), &memory[i * kLanes]); });
    const Tile tile{reinterpret_cast<std::byte*>(memory.data())};
    function(&tile, tile, {1, kCount * kLanes});
    each([&](Floats& x, int i) HWY_ATTR { x = Whole::load(&memory[i * kLanes]); });
  }

  // One correction makes a product with the reciprocal the rounded quotient (Markstein). Each step
  // is done for several vectors before the next, or their latencies would fill the scheduler.
  HWY_INLINE void divide_moderate(float divisor, float reciprocal) {
    if constexpr (!HWY_NATIVE_FMA) return apply<Kind::div>(divisor);
    constexpr int kGroup = std::min(kCount, 8);
#pragma GCC unroll 2
    for (int first = 0; first < kCount; first += kGroup) {
      Floats* x = &values[first];
      std::array<Floats, kGroup> guesses;
#pragma GCC unroll 8
      for (int i = 0; i < kGroup; ++i) guesses[i] = in_order(hn::Mul(x[i], splat(reciprocal)));
#pragma GCC unroll 8
      for (int i = 0; i < kGroup; ++i)
        x[i] = in_order(hn::NegMulAdd(guesses[i], splat(divisor), x[i]));
#pragma GCC unroll 8
      for (int i = 0; i < kGroup; ++i)
        x[i] = in_order(hn::MulAdd(x[i], splat(reciprocal), guesses[i]));
    }
  }

  HWY_INLINE void quantize(const Quantization& q) {
    if (q.least == q.for_nan) {
      map([least = splat(q.least)](Floats x) HWY_ATTR { return in_order(hn::Max(x, least)); });
      apply<Kind::at_most>(q.most);
    } else {
      map([&](Floats x) HWY_ATTR {
        return hn::IfThenElse(hn::IsNaN(x), splat(q.for_nan), clamp(x, q.least, q.most));
      });
    }
    if (q.step != 1) divide_moderate(q.step, q.reciprocal);
    // Adding this rounds to an integer, which the low bits then hold.
    const Floats rounder = splat(0x1.8p23F);
    map([&](Floats x) HWY_ATTR { return in_order(hn::Add(x, rounder)); });
    map([zero = hn::Sub(as_integers(rounder), hn::Set(kIntegers, q.zero))](Floats x)
            HWY_ATTR { return as_floats(hn::Sub(as_integers(x), zero)); });
  }

  // The quick forms pass a NaN on, so the maximum may skip one.
  HWY_INLINE bool are_within(float bound) {
    Floats largest = splat(0);
    each([&](Floats& x, int) HWY_ATTR { largest = hn::Max(hn::Abs(x), largest); });
    return hn::AllTrue(kFloats, hn::Le(largest, splat(bound)));
  }

  HWY_INLINE void run(const PlacedLink& link) {
    const Place& place = link.operand;
    switch (link.kind) {
      case Kind::load_words: return apply<Kind::load_words>(place);
      case Kind::load_signed_bytes: return apply_bytes<Kind::load_words, std::int8_t>(place);
      case Kind::load_unsigned_bytes: return apply_bytes<Kind::load_words>(place);
      case Kind::and_bytes: return apply_bytes<Kind::bit_and>(place);
      case Kind::or_bytes: return apply_bytes<Kind::bit_or>(place);
      case Kind::store_words:
        return walk(place, [&](Floats& x, std::byte* at)
                               HWY_ATTR { lanes.store(x, reinterpret_cast<float*>(at)); });
      case Kind::store_bytes: return store_bytes(place);
      case Kind::keep: return;
      case Kind::to_float:
        return map([](Floats x) HWY_ATTR { return hn::ConvertTo(kFloats, as_integers(x)); });
      case Kind::to_signed_byte:
        return map([](Floats x) HWY_ATTR {
          return as_floats(hn::ShiftRight<24>(hn::ShiftLeft<24>(with_low_byte_of(x))));
        });
      case Kind::to_unsigned_byte:
        return map([](Floats x) HWY_ATTR {
          return as_floats(hn::And(with_low_byte_of(x), hn::Set(kIntegers, 0xFF)));
        });
      case Kind::neg: return map([](Floats x) HWY_ATTR { return hn::Neg(x); });
      case Kind::abs: return map([](Floats x) HWY_ATTR { return hn::Abs(x); });
      case Kind::round: return map([](Floats x) HWY_ATTR { return hn::Round(x); });
      case Kind::square: return map([](Floats x) HWY_ATTR { return hn::Mul(x, x); });
      case Kind::is_nan:
        return map([](Floats x) HWY_ATTR { return hn::IfThenElseZero(hn::IsNaN(x), truth()); });
      case Kind::is_false: return map([](Floats x) HWY_ATTR { return hn::Xor(x, truth()); });
      case Kind::sigmoid:
        if (!are_within(kModerateLogit)) break;
        return map([](Floats x)
                       HWY_ATTR { return hn::Div(splat(1), hn::Add(splat(1), moderate_odds(x))); });
      case Kind::exp:
        if (!are_within(kModerateExponent)) break;
        return map([](Floats x) HWY_ATTR { return moderate_exp(x); });
      case Kind::call: break;
      case Kind::look_up:
        return map([table = static_cast<const float*>(link.table)](Floats x) HWY_ATTR {
          return hn::GatherIndex(kFloats, table, hn::And(as_integers(x), hn::Set(kIntegers, 0xFF)));
        });
      case Kind::check_finite:
        return each([&](Floats& x, int)
                        HWY_ATTR { checked = hn::Or(checked, lanes.used_or(0, hn::Sub(x, x))); });
      case Kind::add: return apply<Kind::add>(place);
      case Kind::sub: return apply<Kind::sub>(place);
      case Kind::reversed_sub: return apply<Kind::reversed_sub>(place);
      case Kind::mul: return apply<Kind::mul>(place);
      case Kind::div: return apply<Kind::div>(place);
      case Kind::reversed_div: return apply<Kind::reversed_div>(place);
      case Kind::min: return apply<Kind::min>(place);
      case Kind::max: return apply<Kind::max>(place);
      case Kind::at_most: return apply<Kind::at_most>(place);
      case Kind::at_least: return apply<Kind::at_least>(place);
      case Kind::less: return apply<Kind::less>(place);
      case Kind::greater: return apply<Kind::greater>(place);
      case Kind::less_equal: return apply<Kind::less_equal>(place);
      case Kind::greater_equal: return apply<Kind::greater_equal>(place);
      case Kind::equal: return apply<Kind::equal>(place);
      case Kind::add_integers: return apply<Kind::add_integers>(place);
      case Kind::sub_integers: return apply<Kind::sub_integers>(place);
      case Kind::bit_and: return apply<Kind::bit_and>(place);
      case Kind::bit_or: return apply<Kind::bit_or>(place);
      case Kind::select: return select(place, link.otherwise);
      case Kind::shift: return apply<Kind::add>(link.numbers[0]);
      case Kind::scale: return apply<Kind::mul>(link.numbers[0]);
      case Kind::divide: return apply<Kind::div>(link.numbers[0]);
      case Kind::scale_and_shift:
        apply<Kind::mul>(link.numbers[0]);
        // Fused, they would round once, and so unlike the same steps in another layout.
        map(in_order);
        return apply<Kind::add>(link.numbers[1]);
      case Kind::clamp:
        apply<Kind::at_least>(link.numbers[0]);
        return apply<Kind::at_most>(link.numbers[1]);
      case Kind::quantize: return quantize(link.quantization);
      default: __builtin_unreachable();
    }
    call(link.function);
  }
};

// A part of the tile that is still to be computed.
struct Area {
  std::int64_t first_row;
  std::int64_t end_row;
  std::int64_t first_column;
  std::int64_t end_column;
};

// The hardware does not foresee a walk down many rows, so each block fetches the one below it.
template <int kCount, class Lanes>
HWY_INLINE void prefetch_below(const Block<kCount, Lanes>& block, std::span<const Place> inputs) {
  for (const Place& input : inputs) {
    if (block.column * input.column_bytes % (kLineFloats * sizeof(float)) != 0) continue;
    const std::byte* at = block.start_of(input) + kCount * input.row_bytes;
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i, at += input.row_bytes) __builtin_prefetch(at, 0, 2);
  }
}

struct PlacedChain {
  std::span<const PlacedLink> links;
  /// The operands that may be far from the cache.
  std::span<const Place> inputs;
};

// Computes as many whole blocks as fit the area's start in that direction, and leaves the rest.
template <int kCount, class Lanes>
HWY_NOINLINE HWY_FLATTEN bool run_blocks(const PlacedChain& chain, Direction direction, Lanes lanes,
                                         Area& area) {
  const std::int64_t height = direction == kDown ? kCount : 1;
  const std::int64_t width = direction == kDown ? kLanes : kCount * kLanes;
  const std::span<const PlacedLink> links = chain.links;
  Area own = area;
  if (direction == kDown) {
    area.first_row = own.end_row -= (own.end_row - own.first_row) % kCount;
  } else {
    area.first_column = own.end_column -= (own.end_column - own.first_column) % (kCount * kLanes);
  }
  if (own.first_column == own.end_column) return true;
  Block<kCount, Lanes> block{lanes, direction, 0, 0, splat(0)};
  for (block.row = own.first_row; block.row < own.end_row; block.row += height) {
    for (block.column = own.first_column; block.column < own.end_column; block.column += width) {
      if (kCount > kSmallBlock && direction == kDown) prefetch_below(block, chain.inputs);
      for (const PlacedLink& link : links) block.run(link);
    }
  }
  return hn::AllFalse(kFloats, hn::IsNaN(block.checked));
}

bool run_placed(const PlacedChain& chain, TileSize size) {
  const std::int64_t whole = size.columns / kLanes * kLanes;
  Area area{0, size.rows, 0, whole};
  bool has_passed = run_blocks<kLargeBlock>(chain, kAlong, Whole{}, area);
  has_passed &= run_blocks<kLargeBlock>(chain, kDown, Whole{}, area);
  has_passed &= run_blocks<kSmallBlock>(chain, kAlong, Whole{}, area);
  has_passed &= run_blocks<kSmallBlock>(chain, kDown, Whole{}, area);
  has_passed &= run_blocks<1>(chain, kDown, Part{kLanes}, area);
  Area edge{0, size.rows, whole, size.columns};
  const Part part{size.columns - whole};
  has_passed &= run_blocks<kLargeBlock / 2>(chain, kDown, part, edge);
  return run_blocks<1>(chain, kDown, part, edge) && has_passed;
}

// Gives the link a form that needs no address, or merges it into the one before and returns false.
bool take_number(PlacedLink& link, PlacedLink* before) {
  float number = 0;
  std::memcpy(&number, link.operand.data, sizeof number);
  const auto become = [&](Kind kind, float first, float second = 0) {
    link.kind = kind;
    link.numbers = {first, second};
    return true;
  };
  switch (link.kind) {
    case Kind::sub: number = -number; [[fallthrough]];
    case Kind::add:
      if (before == nullptr || before->kind != Kind::scale) return become(Kind::shift, number);
      before->kind = Kind::scale_and_shift;
      break;
    case Kind::at_most:
      if (before == nullptr || before->kind != Kind::clamp || before->numbers[1] != kInfinity)
        return become(Kind::clamp, -kInfinity, number);
      break;
    case Kind::mul: return become(Kind::scale, number);
    case Kind::div: return become(Kind::divide, number);
    case Kind::at_least: return become(Kind::clamp, number, kInfinity);
    default: return true;
  }
  before->numbers[1] = number;
  return false;
}

// If the links from `first` up to the cast `last` end in a quantisation, one link replaces those.
// Returns the new last one.
PlacedLink* merge_quantization(const PlacedLink* first, PlacedLink* last) {
  PlacedLink* start = last;
  const auto take = [&](Kind kind) { return start != first && start[-1].kind == kind && --start; };
  if (!take(Kind::clamp)) return last;
  const auto [low, high] = start->numbers;
  const float zero = take(Kind::shift) ? start->numbers[0] : 0;
  const float least = last->kind == Kind::to_signed_byte ? -128 : 0;
  const auto is_byte = [&](float x) {
    return x >= least && x <= least + 255 && x == std::floor(x);
  };
  if (!take(Kind::round) || !is_byte(low) || !is_byte(high) || !is_byte(zero) || low > high)
    return last;
  // With a step in this range, nothing overflows, and what underflows rounds to 0 anyway.
  const bool divides = start != first && start[-1].kind == Kind::divide &&
                       start[-1].numbers[0] > 0x1p-64F && start[-1].numbers[0] < 0x1p64F;
  const float step = divides ? (--start)->numbers[0] : 1;
  start->kind = Kind::quantize;
  start->quantization = {.step = step,
                         .reciprocal = 1 / step,
                         .zero = static_cast<std::int32_t>(zero),
                         .least = (low - zero) * step,
                         .most = (high - zero) * step,
                         .for_nan = -zero * step};
  return start;
}

bool run_links(std::span<const Link> links, const Tile* tiles, TileSize size) {
  alignas(64) std::array<std::array<std::byte, kLargeBlock * kVectorBytes>, kMostChainSteps> spills;
  // Rows that follow each other without gaps are one long row, which has only one ragged end.
  bool is_dense = true;
  const auto place_of = [&](int operand, std::int64_t width) -> Place {
    if (operand < 0) return {spills[~operand].data(), 0, 0, {kVectorBytes, kVectorBytes}, false};
    const Tile& tile = tiles[operand];
    if (tile.is_splat) width = 0;
    is_dense &= tile.row_bytes == size.columns * width;
    return {tile.data, tile.row_bytes, width, {kLanes * width, tile.row_bytes}, tile.is_splat};
  };
  std::array<PlacedLink, kMostLinks> placed;
  PlacedLink* next = placed.data();
  std::array<Place, kMostLinks> inputs;
  std::size_t input_count = 0;
  for (const Link& link : links) {
    const Kind kind = next->kind = link.kind;
    next->function = link.function;
    next->table = link.table;
    if (kind < Kind::keep || kind >= Kind::add) {
      const bool has_words =
          kind == Kind::load_words || kind == Kind::store_words || kind >= Kind::add;
      next->operand = place_of(link.operand, has_words ? sizeof(float) : 1);
      if (link.reads_input && next->operand.row_bytes != 0 && !next->operand.is_splat)
        inputs[input_count++] = next->operand;
    }
    if (kind == Kind::select) next->otherwise = place_of(link.otherwise, sizeof(float));
    if (kind == Kind::to_signed_byte || kind == Kind::to_unsigned_byte)
      next = merge_quantization(placed.data(), next);
    const bool has_number =
        kind >= Kind::add && next->operand.is_splat && next->operand.row_bytes == 0;
    if (!has_number || take_number(*next, next == placed.data() ? nullptr : next - 1)) ++next;
  }
  return run_placed({{placed.data(), next}, {inputs.data(), input_count}},
                    is_dense ? TileSize{1, size.rows * size.columns} : size);
}

}  // namespace
}  // namespace tinforge::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tinforge::cpu {

HWY_EXPORT(run_links);

bool run_chain(std::span<const Link> links, const Tile* tiles, TileSize size) {
  return HWY_DYNAMIC_DISPATCH(run_links)(links, tiles, size);
}

}  // namespace tinforge::cpu
#endif
