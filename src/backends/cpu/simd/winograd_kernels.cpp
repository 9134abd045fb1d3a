// The input and output transforms of Winograd's F(2, 3) and F(4, 3) along one axis or two,
// vectorised along the channels. The input transform also sums squares, for the accuracy check of
// each tile.

#include <algorithm>

#include "backends/cpu/simd/kernels.hpp"
#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/winograd_kernels.cpp"
#include <hwy/foreach_target.h>
// This comes after foreach_target.h.
#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tinforge::cpu::HWY_NAMESPACE {
namespace {

template <std::size_t kCount>
using Line = std::array<Floats, kCount>;

constexpr float kNear2 = kNearPoint * kNearPoint;
constexpr float kFar2 = kFarPoint * kFarPoint;

// a + factor * b
HWY_INLINE Floats plus(Floats a, float factor, Floats b) { return hn::MulAdd(splat(factor), b, a); }

HWY_INLINE Line<4> line_to_points(const Line<4>& d) {
  return {hn::Sub(d[0], d[2]), hn::Add(d[1], d[2]), hn::Sub(d[2], d[1]), hn::Sub(d[3], d[1])};
}

HWY_INLINE Line<6> line_to_points(const Line<6>& d) {
  const Floats near_even = plus(d[4], -kFar2, d[2]);
  const Floats near_odd = plus(d[3], -kFar2, d[1]);
  const Floats far_even = plus(d[4], -kNear2, d[2]);
  const Floats far_odd = plus(d[3], -kNear2, d[1]);
  return {plus(near_even, -kNear2, plus(d[2], -kFar2, d[0])),
          plus(near_even, kNearPoint, near_odd),
          plus(near_even, -kNearPoint, near_odd),
          plus(far_even, kFarPoint, far_odd),
          plus(far_even, -kFarPoint, far_odd),
          plus(plus(d[5], -kFar2, d[3]), -kNear2, near_odd)};
}

HWY_INLINE Line<2> line_to_pixels(const Line<4>& m) {
  return {hn::Add(hn::Add(m[0], m[1]), m[2]), hn::Add(hn::Sub(m[1], m[2]), m[3])};
}

HWY_INLINE Line<4> line_to_pixels(const Line<6>& m) {
  const Floats near_even = hn::Add(m[1], m[2]);
  const Floats near_odd = hn::Sub(m[1], m[2]);
  const Floats far_even = hn::Add(m[3], m[4]);
  const Floats far_odd = hn::Sub(m[3], m[4]);
  return {hn::Add(hn::Add(m[0], near_even), far_even),
          plus(hn::Mul(near_odd, splat(kNearPoint)), kFarPoint, far_odd),
          plus(hn::Mul(near_even, splat(kNear2)), kFar2, far_even),
          plus(plus(m[5], kNear2 * kNearPoint, near_odd), kFar2 * kFarPoint, far_odd)};
}

template <std::size_t kCount, std::size_t kLength>
HWY_INLINE Line<kCount> across(const std::array<Line<kLength>, kCount>& lines, int position) {
  Line<kCount> line;
#pragma GCC unroll 6
  for (std::size_t i = 0; i < kCount; ++i) line[i] = lines[i][position];
  return line;
}

// A tile of one row has nothing to transform downwards.
HWY_INLINE Line<1> line_to_points(const Line<1>& d) { return d; }
HWY_INLINE Line<1> line_to_pixels(const Line<1>& m) { return m; }

template <int kRows>
struct Energies {
  static constexpr int kCentral = kRows == 1 ? 2 : 4;
  Floats total;
  Line<kCentral> central;
};

template <int kRows, int kSpan, class Lanes>
HWY_INLINE void vector_to_points(const float* const* pixels, std::int64_t channel, float* points,
                                 std::int64_t stride, Floats weights, bool is_whole,
                                 Energies<kRows>& energies, Lanes lanes) {
  std::array<Line<kSpan>, kRows> rows;
  for (int y = 0; y < kRows; ++y) {
    Line<kSpan> row;
    Floats squares = hn::Zero(kFloats);
#pragma GCC unroll 6
    for (int x = 0; x < kSpan; ++x) {
      row[x] = lanes.load(pixels[y * kSpan + x] + channel);
      squares = hn::MulAdd(row[x], row[x], squares);
    }
    energies.total = hn::MulAdd(squares, weights, energies.total);
    rows[y] = line_to_points(row);
  }
  if (is_whole) {
#pragma GCC unroll 4
    for (int i = 0; i < Energies<kRows>::kCentral; ++i) {
      const Floats x =
          lanes.load(pixels[(kRows / 2 - i / 2) * kSpan + kSpan / 2 - i % 2] + channel);
      energies.central[i] = hn::MulAdd(hn::Mul(x, x), weights, energies.central[i]);
    }
  }
#pragma GCC unroll 6
  for (int x = 0; x < kSpan; ++x) {
    const Line<kRows> column = line_to_points(across(rows, x));
#pragma GCC unroll 6
    for (int y = 0; y < kRows; ++y)
      Whole::store(column[y], points + (y * kSpan + x) * stride + channel);
  }
}

template <int kRows, int kSpan>
TileEnergy to_points(const TileInput& shared, float* points, std::int64_t stride) {
  const TileInput input = shared;  // Vector stores may alias anything but a local copy.
  Energies<kRows> energies{hn::Zero(kFloats)};
  for (Floats& pixel : energies.central) pixel = hn::Zero(kFloats);
  for (std::int64_t patch = 0; patch < input.patches; ++patch, points += input.channels) {
    const float* const* pixels = input.pixels + patch * kRows * kSpan;
    const float* weights = input.weights + patch * input.channels;
    const auto transform = [&](std::int64_t channel, auto lanes) HWY_ATTR {
      vector_to_points<kRows, kSpan>(pixels, channel, points, stride, lanes.load(weights + channel),
                                     patch < input.whole_patches, energies, lanes);
    };
    std::int64_t channel = 0;
    for (; channel + kLanes <= input.channels; channel += kLanes) transform(channel, Whole{});
    if (channel < input.channels) transform(channel, Part{input.channels - channel});
  }
  float least = kInfinity;
  for (const Floats& pixel : energies.central)
    least = std::min(least, hn::ReduceSum(kFloats, pixel));
  return {hn::ReduceSum(kFloats, energies.total), least};
}

template <int kRows, int kSpan, class Lanes>
HWY_INLINE void vector_to_pixels(Rows points, Floats bias, TileSize size, TileSize steps,
                                 const Destination& result, Lanes lanes) {
  constexpr int kHeight = std::max(kRows - 2, 1);
  std::array<Line<kHeight>, kSpan> columns;
#pragma GCC unroll 6
  for (int x = 0; x < kSpan; ++x) {
    Line<kRows> column;
#pragma GCC unroll 6
    for (int y = 0; y < kRows; ++y)
      column[y] = Whole::load(points.data + (y * kSpan + x) * points.stride);
    columns[x] = line_to_pixels(column);
  }
  for (int y = 0; y < kHeight && y < size.rows; ++y) {
    const Line<kSpan - 2> row = line_to_pixels(across(columns, y));
#pragma GCC unroll 4
    for (int x = 0; x < kSpan - 2; ++x) {
      if (x < size.columns)
        deliver(hn::Add(row[x], bias), result, y * steps.rows + x * steps.columns, 0, lanes);
    }
  }
}

template <int kRows, int kSpan>
void to_pixels(Rows points, std::int64_t channels, const float* bias, TileSize size, TileSize steps,
               const Destination& result) {
  for (std::int64_t channel = 0; channel < channels; channel += kLanes) {
    const Part part{channels - channel};
    const Floats added = bias != nullptr ? part.load(bias + channel) : hn::Zero(kFloats);
    const Rows from{points.data + channel, points.stride};
    if (part.count >= kLanes) {
      vector_to_pixels<kRows, kSpan>(from, added, size, steps, result.at(0, channel), Whole{});
    } else {
      vector_to_pixels<kRows, kSpan>(from, added, size, steps, result.at(0, channel), part);
    }
  }
}

template <int kRows, int kSpan>
constexpr WinogradKernels kTransforms{to_points<kRows, kSpan>, to_pixels<kRows, kSpan>};

WinogradKernels find_winograd(std::int64_t side, bool is_square) {
  if (side == 2) return is_square ? kTransforms<4, 4> : kTransforms<1, 4>;
  return is_square ? kTransforms<6, 6> : kTransforms<1, 6>;
}

}  // namespace
}  // namespace tinforge::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tinforge::cpu {

HWY_EXPORT(find_winograd);

WinogradKernels winograd_kernels(std::int64_t side, bool is_square) {
  return HWY_DYNAMIC_DISPATCH(find_winograd)(side, is_square);
}

}  // namespace tinforge::cpu
#endif
