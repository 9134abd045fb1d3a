// Gathers and transposes. A transpose turns squares whose rows are 128 bits long; an image's two or
// three channels are interleaved instead.

#include <algorithm>

#include "backends/cpu/simd/kernels.hpp"
#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/move_kernels.cpp"
#include <hwy/foreach_target.h>
// This comes after foreach_target.h.
#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tinforge::cpu::HWY_NAMESPACE {
namespace {

constexpr std::int64_t kWordBytes = sizeof(float);

void gather_rows(Tile source, Tile offsets, Tile result, TileSize size) {
  const std::int64_t whole = size.columns / kLanes * kLanes;
  const Part part{size.columns - whole};
  for (std::int64_t row = 0; row < size.rows; ++row) {
    const float* from = source.row<float>(row) + *offsets.row<std::int64_t>(row);
    auto* to = result.row<float>(row);
    for (std::int64_t i = 0; i < whole; i += kLanes) Whole::store(Whole::load(from + i), to + i);
    if (part.count > 0) part.store(part.load(from + whole), to + whole);
  }
}

std::int64_t copy_near(Tile source, std::int64_t source_stride, Tile target,
                       std::int64_t target_stride, TileSize size) {
  const std::int64_t whole = size.columns / kLanes * kLanes;
  const auto each_vector = [&](const auto& copy) HWY_ATTR {
    for (std::int64_t row = 0; row < size.rows; ++row) {
      for (std::int64_t i = 0; i < whole; i += kLanes)
        copy(source.row<float>(row) + i * source_stride,
             target.row<float>(row) + i * target_stride);
    }
    return whole;
  };
  if (source_stride == -1 && target_stride == 1) {
    return each_vector([](const float* from, float* to) HWY_ATTR {
      Whole::store(hn::Reverse(kFloats, Whole::load(from - (kLanes - 1))), to);
    });
  }
  if (source_stride == 2 && target_stride == 1) {
    // The element after the last need not exist, so it is not read.
    return each_vector([](const float* from, float* to) HWY_ATTR {
      const Floats high = hn::Slide1Down(kFloats, Whole::load(from + kLanes - 1));
      Whole::store(hn::ConcatEven(kFloats, high, Whole::load(from)), to);
    });
  }
  // Only AVX-512's masked stores are quick.
  if (source_stride != 1 || target_stride != 2 || kLanes != 16) return 0;
  return each_vector([](const float* from, float* to) HWY_ATTR {
    const auto is_even = hn::Dup128MaskFromMaskBits(kFloats, 0b0101);
    const Floats x = Whole::load(from);
    hn::BlendedStore(hn::InterleaveWholeLower(kFloats, x, x), is_even, kFloats, to);
    hn::BlendedStore(hn::InterleaveWholeUpper(kFloats, x, x), is_even, kFloats, to + kLanes);
  });
}

// Block i holds four elements of the row that is 4 * i further down.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_blocks(Tag tag, const std::byte* first, std::int64_t row_bytes) {
  if constexpr (hn::MaxLanes(tag) == 4) {
    return hn::LoadU(tag, reinterpret_cast<const float*>(first));
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_blocks(half, first + hn::MaxLanes(half) * row_bytes, row_bytes),
                       load_blocks(half, first, row_bytes));
  }
}

// As many rows as the tag has lanes, by four columns.
template <class Tag>
HWY_INLINE void turn(Tag tag, Tile source, Tile target, std::int64_t row, std::int64_t column) {
  const auto load = [&](std::int64_t i) HWY_ATTR {
    return load_blocks(tag, source.row(row + i) + column * kWordBytes, source.row_bytes);
  };
  const auto store = [&](hn::Vec<Tag> x, std::int64_t i)
                         HWY_ATTR { hn::StoreU(x, tag, target.row<float>(column + i) + row); };
  const auto a = load(0);
  const auto b = load(1);
  const auto c = load(2);
  const auto d = load(3);
  const auto ac_low = hn::InterleaveLower(tag, a, c);
  const auto bd_low = hn::InterleaveLower(tag, b, d);
  const auto ac_high = hn::InterleaveUpper(tag, a, c);
  const auto bd_high = hn::InterleaveUpper(tag, b, d);
  store(hn::InterleaveLower(tag, ac_low, bd_low), 0);
  store(hn::InterleaveUpper(tag, ac_low, bd_low), 1);
  store(hn::InterleaveLower(tag, ac_high, bd_high), 2);
  store(hn::InterleaveUpper(tag, ac_high, bd_high), 3);
}

// The last piece along each axis overlaps the one before it. Bands keep the source's lines in cache
// until they are used up.
template <class Tag>
void turn_all(Tag tag, Tile source, Tile target, TileSize size) {
  constexpr std::int64_t kBandRows = 32;
  constexpr std::int64_t kLineWords = 16;
  constexpr std::int64_t kPageBytes = 4096;
  const bool is_distant = source.row_bytes >= kPageBytes;
  const std::int64_t ahead = std::min<std::int64_t>(size.columns, 4 * kLineWords);
  const std::int64_t height = hn::MaxLanes(tag);
  for (std::int64_t first = 0; first < size.rows; first += kBandRows) {
    const std::int64_t end = std::min(first + kBandRows, size.rows);
    for (std::int64_t column = 0; column < size.columns; column += 4) {
      // The hardware does not follow so many distant rows. The next tile usually continues them.
      for (std::int64_t row = first; is_distant && column % kLineWords == 0 && row < end; ++row)
        __builtin_prefetch(source.row(row) + (column + ahead) * kWordBytes, 0, 2);
      for (std::int64_t row = first; row < end; row += height) {
        turn(tag, source, target, std::min(row, size.rows - height),
             std::min(column, size.columns - 4));
      }
    }
  }
}

// Each round of perfect shuffles swaps one bit of an element's row with one of its column.
template <class Word>
HWY_INLINE void turn_square(Tile source, Tile target, std::int64_t row, std::int64_t column) {
  const hn::Full128<Word> tag;
  constexpr int kSide = 16 / sizeof(Word);
  std::array<hn::Vec<decltype(tag)>, kSide> rows;
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) rows[i] = hn::LoadU(tag, source.row<Word>(row + i) + column);
#pragma GCC unroll 4
  for (int round = 1; round < kSide; round *= 2) {
    const auto before = rows;
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kSide / 2; ++i) {
      rows[2 * i] = hn::InterleaveLower(tag, before[i], before[i + kSide / 2]);
      rows[2 * i + 1] = hn::InterleaveUpper(tag, before[i], before[i + kSide / 2]);
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) hn::StoreU(rows[i], tag, target.row<Word>(column + i) + row);
}

// These two return how far they have come along the long axis.
template <class Word>
std::int64_t interleave(Tile source, Word* target, TileSize size) {
  const hn::ScalableTag<Word> tag;
  const std::int64_t lanes = hn::MaxLanes(tag);
  std::int64_t i = 0;
  for (; i + lanes <= size.columns; i += lanes) {
    const auto row = [&](int index)
                         HWY_ATTR { return hn::LoadU(tag, source.row<Word>(index) + i); };
    if (size.rows == 2) hn::StoreInterleaved2(row(0), row(1), tag, target + 2 * i);
    if (size.rows == 3) hn::StoreInterleaved3(row(0), row(1), row(2), tag, target + 3 * i);
  }
  return i;
}

template <class Word>
std::int64_t deinterleave(const Word* source, Tile target, TileSize size) {
  const hn::ScalableTag<Word> tag;
  const std::int64_t lanes = hn::MaxLanes(tag);
  std::int64_t i = 0;
  for (; i + lanes <= size.rows; i += lanes) {
    std::array<hn::Vec<decltype(tag)>, 3> parts{};
    if (size.columns == 2) hn::LoadInterleaved2(tag, source + 2 * i, parts[0], parts[1]);
    if (size.columns == 3) hn::LoadInterleaved3(tag, source + 3 * i, parts[0], parts[1], parts[2]);
    for (int column = 0; column < size.columns; ++column)
      hn::StoreU(parts[column], tag, target.row<Word>(column) + i);
  }
  return i;
}

template <class Word>
void transpose_as(Tile source, Tile target, TileSize size) {
  constexpr std::int64_t kWidth = sizeof(Word);
  constexpr std::int64_t kSide = 16 / kWidth;
  if (kWidth == kWordBytes && size.columns >= kSide && size.rows >= kLanes)
    return turn_all(kFloats, source, target, size);
  if (size.columns >= kSide && size.rows >= kSide) {
    for (std::int64_t row = 0; row < size.rows; row += kSide) {
      for (std::int64_t column = 0; column < size.columns; column += kSide) {
        turn_square<Word>(source, target, std::min(row, size.rows - kSide),
                          std::min(column, size.columns - kSide));
      }
    }
    return;
  }
  TileSize done{};
  if ((size.rows == 2 || size.rows == 3) && target.row_bytes == size.rows * kWidth) {
    done.columns = interleave(source, target.row<Word>(0), size);
  } else if ((size.columns == 2 || size.columns == 3) &&
             source.row_bytes == size.columns * kWidth) {
    done.rows = deinterleave(source.row<Word>(0), target, size);
  }
  const auto copy = [&](std::int64_t row, std::int64_t column) {
    target.row<Word>(column)[row] = source.row<Word>(row)[column];
  };
  // The long axis goes inside, unless each store would then touch a cache line of its own.
  constexpr std::int64_t kLineBytes = 64;
  if (size.rows < size.columns && target.row_bytes < kLineBytes) {
    for (std::int64_t row = done.rows; row < size.rows; ++row) {
      for (std::int64_t column = done.columns; column < size.columns; ++column) copy(row, column);
    }
    return;
  }
  for (std::int64_t column = done.columns; column < size.columns; ++column) {
    for (std::int64_t row = done.rows; row < size.rows; ++row) copy(row, column);
  }
}

void transpose_by_width(Tile source, Tile target, TileSize size, std::int64_t width) {
  switch (width) {
    case 1: return transpose_as<std::uint8_t>(source, target, size);
    case 2: return transpose_as<std::uint16_t>(source, target, size);
    case 4: return transpose_as<std::uint32_t>(source, target, size);
    default: return transpose_as<std::uint64_t>(source, target, size);
  }
}

}  // namespace
}  // namespace tinforge::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tinforge::cpu {

HWY_EXPORT(gather_rows);
HWY_EXPORT(copy_near);
HWY_EXPORT(transpose_by_width);

void gather_word_rows(Tile source, Tile offsets, Tile result, TileSize size) {
  HWY_DYNAMIC_DISPATCH(gather_rows)(source, offsets, result, size);
}

std::int64_t copy_near_words(Tile source, std::int64_t source_stride, Tile target,
                             std::int64_t target_stride, TileSize size) {
  return HWY_DYNAMIC_DISPATCH(copy_near)(source, source_stride, target, target_stride, size);
}

void transpose_tile(Tile source, Tile target, TileSize size, std::int64_t width) {
  HWY_DYNAMIC_DISPATCH(transpose_by_width)(source, target, size, width);
}

}  // namespace tinforge::cpu
#endif
