// Winograd's F(2, 3) only adds and subtracts its inputs, so the points of bytes fit int16. Sums of
// accumulators may wrap around on the way to a result that does not.

#include "backends/cpu/simd/pair_winograd.hpp"

#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/pair_winograd.cpp"
#include <hwy/foreach_target.h>
// This comes after foreach_target.h.
#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tinforge::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<std::int16_t> kShorts;
constexpr hn::ScalableTag<std::int32_t> kSums;
using Shorts = hn::Vec<decltype(kShorts)>;
using Sums = hn::Vec<decltype(kSums)>;

HWY_INLINE std::array<Shorts, 4> line_to_points(Shorts a, Shorts b, Shorts c, Shorts d) {
  return {hn::Sub(a, c), hn::Add(b, c), hn::Sub(c, b), hn::Sub(d, b)};
}

HWY_INLINE std::array<Sums, 2> line_to_pixels(Sums a, Sums b, Sums c, Sums d) {
  return {hn::Add(hn::Add(a, b), c), hn::Add(hn::Sub(b, c), d)};
}

template <class Byte, int kRows, class Lanes>
HWY_INLINE void vector_to_points(const std::byte* const* pixels, std::int64_t channel,
                                 std::int16_t* points, std::int64_t stride, Lanes lanes) {
  const auto load = [&](int pixel) HWY_ATTR {
    return hn::PromoteTo(kShorts,
                         lanes.load(hn::Rebind<Byte, decltype(kShorts)>(),
                                    reinterpret_cast<const Byte*>(pixels[pixel]) + channel));
  };
  std::array<std::array<Shorts, 4>, kRows> rows;
#pragma GCC unroll 4
  for (int y = 0; y < kRows; ++y)
    rows[y] = line_to_points(load(4 * y), load(4 * y + 1), load(4 * y + 2), load(4 * y + 3));
#pragma GCC unroll 4
  for (int x = 0; x < 4; ++x) {
    std::array<Shorts, 4> column{rows[0][x]};
    if constexpr (kRows > 1)
      column = line_to_points(rows[0][x], rows[1][x], rows[2][x], rows[3][x]);
#pragma GCC unroll 4
    for (int y = 0; y < kRows; ++y)
      lanes.store(column[y], kShorts, points + (4 * y + x) * stride + channel);
  }
}

template <class Byte, int kRows>
void to_points(const std::byte* const* pixels, std::int64_t channels, std::int16_t* points,
               std::int64_t stride) {
  std::int64_t channel = 0;
  for (; channel + 2 * kLanes <= channels; channel += 2 * kLanes)
    vector_to_points<Byte, kRows>(pixels, channel, points, stride, Whole{});
  if (channel < channels)
    vector_to_points<Byte, kRows>(pixels, channel, points, stride, Part{channels - channel});
}

template <int kRows>
void to_pixels(const std::int32_t* points, std::int64_t stride, std::int64_t channels,
               TileSize size, TileSize steps, std::int32_t* result) {
  constexpr int kAxes = kRows > 1 ? 2 : 1;
  for (std::int64_t channel = 0; channel < channels; channel += kLanes) {
    const auto load = [&](int point)
                          HWY_ATTR { return hn::LoadU(kSums, points + point * stride + channel); };
    std::array<std::array<Sums, 2>, kRows> rows;
#pragma GCC unroll 4
    for (int y = 0; y < kRows; ++y)
      rows[y] = line_to_pixels(load(4 * y), load(4 * y + 1), load(4 * y + 2), load(4 * y + 3));
#pragma GCC unroll 2
    for (int x = 0; x < 2; ++x) {
      std::array<Sums, 2> column{rows[0][x]};
      if constexpr (kRows > 1)
        column = line_to_pixels(rows[0][x], rows[1][x], rows[2][x], rows[3][x]);
#pragma GCC unroll 2
      for (int y = 0; y < kAxes; ++y) {
        if (y >= size.rows || x >= size.columns) continue;
        Part{channels - channel}.store(hn::ShiftRight<kAxes>(column[y]), kSums,
                                       result + y * steps.rows + x * steps.columns + channel);
      }
    }
  }
}

template <int kRows>
PairWinogradKernels with_rows(bool is_signed) {
  return {is_signed ? to_points<std::int8_t, kRows> : to_points<std::uint8_t, kRows>,
          to_pixels<kRows>};
}

PairWinogradKernels find_pair_winograd(bool is_signed, bool is_square) {
  return is_square ? with_rows<4>(is_signed) : with_rows<1>(is_signed);
}

}  // namespace
}  // namespace tinforge::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tinforge::cpu {

HWY_EXPORT(find_pair_winograd);

PairWinogradKernels pair_winograd_kernels(bool is_signed, bool is_square) {
  return HWY_DYNAMIC_DISPATCH(find_pair_winograd)(is_signed, is_square);
}

}  // namespace tinforge::cpu
#endif
