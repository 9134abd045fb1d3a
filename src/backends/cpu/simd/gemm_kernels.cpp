// The float32 GEMM microkernel: outer products into a register tile of six rows by one panel, with
// software prefetch. Also its packing routine, and attention's dot products and softmax.

#include <algorithm>
#include <cstring>
#include <numbers>
#include <utility>

#include "backends/cpu/simd/kernels.hpp"
#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/gemm_kernels.cpp"
#include <hwy/foreach_target.h>
// This comes after foreach_target.h.
#include "backends/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tinforge::cpu::HWY_NAMESPACE {
namespace {

constexpr std::int64_t kPanelColumns = kPanelVectors * kLanes;
constexpr std::int64_t kUnroll = 4;
constexpr int kRowPanels = 8 / kPanelVectors;

// Given the choice of instruction, GCC shuffles and spills a strip's accumulators, which costs a
// sixth of the speed.
HWY_INLINE void accumulate(Floats& sum, Floats a, Floats b) {
#if HWY_TARGET <= HWY_AVX2
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// The accumulators of one strip. Every loop over them is unrolled, so that they stay in registers.
template <int kRows, int kVectors>
class Accumulators {
 public:
  HWY_INLINE Accumulators(Rows start, std::int64_t first_row) {
#pragma GCC unroll 24
    for (int i = 0; i < kCount; ++i) accumulators_[i] = hn::Zero(kFloats);
    if (start.data == nullptr) return;
#pragma GCC unroll 24
    for (int i = 0; i < kCount; ++i) accumulators_[i] = Whole::load(at(start, first_row, i));
  }

  HWY_INLINE void multiply_add(const float* left, std::int64_t stride, const float* right) {
    std::array<Floats, kVectors> columns;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) columns[v] = Whole::load(right + v * kLanes);
#pragma GCC unroll 24
    for (int i = 0; i < kCount; ++i) {
      accumulate(accumulators_[i], splat(left[i / kVectors * stride]), columns[i % kVectors]);
    }
  }

  HWY_INLINE void store(const Destination& to, std::int64_t first_row, bool clamps) {
    if (to.residual != nullptr) {
#pragma GCC unroll 24
      for (int i = 0; i < kCount; ++i) {
        accumulators_[i] = hn::Add(
            accumulators_[i], Whole::load(at({to.residual, to.residual_stride}, first_row, i)));
      }
    }
    if (clamps) {
#pragma GCC unroll 24
      for (int i = 0; i < kCount; ++i) accumulators_[i] = clamp(accumulators_[i], to.low, to.high);
    }
    const std::int64_t stride = to.stride;
    float* target = to.data + first_row * stride;
#pragma GCC unroll 24
    for (int i = 0; i < kCount; ++i) {
      Whole::store(accumulators_[i], target + i / kVectors * stride + i % kVectors * kLanes);
    }
  }

 private:
  static constexpr int kCount = kRows * kVectors;

  static HWY_INLINE const float* at(Rows rows, std::int64_t first_row, int i) {
    return rows.data + (first_row + i / kVectors) * rows.stride + i % kVectors * kLanes;
  }

  std::array<Floats, kCount> accumulators_;
};

// Memory that is prefetched a little at each iteration of a strip's loop.
struct Prefetch {
  const char* next;
  std::int64_t step;
};

template <int kRows, int kColumns>
HWY_INLINE void prefetch_rows(Rows rows, std::int64_t first_row) {
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
    for (int column = 0; column < kColumns; column += kLineFloats) {
      __builtin_prefetch(rows.data + (first_row + row) * rows.stride + column);
    }
  }
}

// Computes the rows [first_row, end_row), which are a whole number of strips.
template <int kRows, int kVectors>
void multiply_strips(const PanelGemm& gemm, std::int64_t first_row, std::int64_t end_row,
                     Prefetch& upcoming) {
  const std::int64_t left_stride = gemm.left.stride;
  const std::int64_t right_stride = gemm.right.stride;
  const std::uint64_t k_size = gemm.k_size;
  const Destination& to = gemm.result;
  const bool clamps = to.clamps();
  Prefetch prefetch = upcoming;
  for (std::int64_t row = first_row; row < end_row; row += kRows) {
    Accumulators<kRows, kVectors> accumulators(gemm.start, row);
    // Short pieces of many rows are a pattern that the processor does not foresee.
    prefetch_rows<kRows, kVectors * kLanes>({to.data, to.stride}, row + kRows);
    prefetch_rows<kRows, 32>(gemm.left, row + kRows);
    if (to.residual != nullptr) {
      prefetch_rows<kRows, kVectors * kLanes>({to.residual, to.residual_stride}, row);
    }
    const float* left = gemm.left.data + row * left_stride;
    const float* right = gemm.right.data;
    const float* const end = left + k_size;
    for (const float* stop = end - k_size % kUnroll; left != stop; left += kUnroll) {
      __builtin_prefetch(prefetch.next, 0, 2);
      prefetch.next += prefetch.step;
#pragma GCC unroll 4
      for (int k = 0; k < kUnroll; ++k, right += right_stride) {
        accumulators.multiply_add(left + k, left_stride, right);
      }
    }
    for (; left != end; ++left, right += right_stride)
      accumulators.multiply_add(left, left_stride, right);
    accumulators.store(to, row, clamps);
  }
  upcoming = prefetch;
}

using StripKernel = void (*)(const PanelGemm&, std::int64_t, std::int64_t, Prefetch&);

template <int... kIndices>
constexpr auto strip_table(std::integer_sequence<int, kIndices...> /*indices*/) {
  return std::array<StripKernel, sizeof...(kIndices)>{
      multiply_strips<kIndices % kStripRows + 1, kIndices / kStripRows + 1>...};
}

StripKernel strip_kernel(std::int64_t rows, std::int64_t columns) {
  static constexpr auto kTable =
      strip_table(std::make_integer_sequence<int, kStripRows * kPanelVectors>());
  return kTable[(columns - 1) / kLanes * kStripRows + rows - 1];
}

void pack_rows(const float* source, std::int64_t row_stride, TileSize size, float* target,
               std::int64_t target_stride) {
  for (std::int64_t row = 0; row < size.rows; ++row) {
    const float* from = source + row * row_stride;
    float* to = target + row * target_stride;
    std::int64_t column = 0;
    for (; column + kLanes <= size.columns; column += kLanes) {
      Whole::store(Whole::load(from + column), to + column);
    }
    if (column == size.columns) continue;
    Whole::store(Part{size.columns - column}.load(from + column), to + column);
  }
}

// Columns that do not fill their last vector go through a buffer.
void multiply_ragged_strip(const PanelGemm& gemm, std::int64_t first_row, std::int64_t rows,
                           Prefetch& prefetch) {
  alignas(64) std::array<float, kStripRows * kPanelColumns> buffer;
  PanelGemm padded = gemm;
  padded.left.data += first_row * gemm.left.stride;
  padded.result = {buffer.data(), kPanelColumns};
  if (const Rows start = gemm.start; start.data != nullptr) {
    pack_rows(start.data + first_row * start.stride, start.stride, {rows, gemm.columns},
              buffer.data(), kPanelColumns);
    padded.start = {buffer.data(), kPanelColumns};
  }
  strip_kernel(rows, gemm.columns)(padded, 0, rows, prefetch);
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < gemm.columns; column += kLanes) {
      deliver(Whole::load(&buffer[row * kPanelColumns + column]), gemm.result, first_row + row,
              column, Part{gemm.columns - column});
    }
  }
}

void multiply(const PanelGemm& gemm);

// In a dense result, what a row's last vector spills is overwritten by the rows after it. So only
// the last few need the buffer. Returns how many are done.
std::int64_t multiply_spilling(const PanelGemm& gemm) {
  const Destination& to = gemm.result;
  if (to.stride != gemm.columns || to.residual != nullptr || gemm.start.stride != 0 ||
      gemm.rows < 2 * kLanes) {
    return 0;
  }
  alignas(64) std::array<float, kPanelColumns> bias;
  PanelGemm whole = gemm;
  whole.columns = (gemm.columns + kLanes - 1) / kLanes * kLanes;
  whole.rows -= (whole.columns - 1) / gemm.columns;
  if (gemm.start.data != nullptr) {
    pack_rows(gemm.start.data, 0, {1, gemm.columns}, bias.data(), 0);
    whole.start.data = bias.data();
  }
  multiply(whole);
  return whole.rows;
}

void multiply(const PanelGemm& gemm) {
  constexpr std::int64_t kLine = 64;
  const std::int64_t iterations = gemm.k_size / kUnroll;
  const std::int64_t all_iterations = (gemm.rows + kStripRows - 1) / kStripRows * iterations;
  Prefetch prefetch{reinterpret_cast<const char*>(gemm.right.data), 0};
  if (gemm.upcoming != nullptr && all_iterations > 0) {
    prefetch = {static_cast<const char*>(gemm.upcoming),
                std::min(kLine, (gemm.upcoming_bytes + all_iterations - 1) / all_iterations)};
  }
  const bool is_ragged = gemm.columns % kLanes != 0;
  for (std::int64_t row = is_ragged ? multiply_spilling(gemm) : 0, end = 0; row < gemm.rows;
       row = end) {
    // A very short strip is bound by FMA latency, so the last two share their rows evenly.
    const std::int64_t left = gemm.rows - row;
    const std::int64_t rows = left <= kStripRows ? left : std::min(kStripRows, (left + 1) / 2);
    const std::int64_t strips = left / rows - (left % rows != 0 && left > 2 * rows ? 1 : 0);
    end = row + (is_ragged ? 1 : strips) * rows;
    if (is_ragged) {
      multiply_ragged_strip(gemm, row, rows, prefetch);
    } else {
      strip_kernel(rows, gemm.columns)(gemm, row, end, prefetch);
    }
  }
}

// One panel's accumulators are too few to hide the latency of a multiply-add.
void multiply_row(const PanelGemm& gemm, std::int64_t panel_step) {
  constexpr int kCount = kRowPanels * kPanelVectors;
  std::array<Floats, kCount> sums;
#pragma GCC unroll 16
  for (int i = 0; i < kCount; ++i)
    sums[i] = gemm.start.data != nullptr ? Whole::load(gemm.start.data + i * kLanes) : splat(0);
  const float* right = gemm.right.data;
  for (const float* left = gemm.left.data; left != gemm.left.data + gemm.k_size; ++left) {
    const Floats x = splat(*left);
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) {
      sums[i] = hn::MulAdd(
          x, Whole::load(right + i / kPanelVectors * panel_step + i % kPanelVectors * kLanes),
          sums[i]);
    }
    right += kPanelColumns;
  }
#pragma GCC unroll 16
  for (int i = 0; i < kCount; ++i) deliver(sums[i], gemm.result, 0, i * kLanes, Whole{});
}

void pack(const float* source, std::int64_t row_stride, std::int64_t column_stride, TileSize size,
          float* target, std::int64_t target_stride) {
  if (column_stride == 1) return pack_rows(source, row_stride, size, target, target_stride);
  const bool is_transposed = row_stride == 1;
  if (is_transposed) {
    constexpr std::int64_t kBytes = sizeof(float);
    transpose_tile(
        {reinterpret_cast<std::byte*>(const_cast<float*>(source)), column_stride * kBytes},
        {reinterpret_cast<std::byte*>(target), target_stride * kBytes}, {size.columns, size.rows},
        kBytes);
  }
  const std::int64_t padded = (size.columns + kLanes - 1) / kLanes * kLanes;
  for (std::int64_t row = 0; row < size.rows; ++row) {
    for (std::int64_t column = is_transposed ? size.columns : 0; column < padded; ++column) {
      target[row * target_stride + column] =
          column < size.columns ? source[row * row_stride + column * column_stride] : 0;
    }
  }
}

// Adds up the vector's blocks of four lanes, and stores those.
template <class Tag>
HWY_INLINE void store_folded(Tag tag, hn::Vec<Tag> x, float* result) {
  if constexpr (hn::MaxLanes(tag) == 4) {
    hn::StoreU(x, tag, result);
  } else {
    const hn::Half<Tag> half;
    store_folded(half, hn::Add(hn::LowerHalf(half, x), hn::UpperHalf(half, x)), result);
  }
}

// Four rows of whole vectors, which share the shuffles that sum their lanes.
HWY_INLINE void four_dots(const float* vector, Rows matrix, std::int64_t columns, float* result) {
  std::array<Floats, 4> sums;
#pragma GCC unroll 4
  for (Floats& sum : sums) sum = hn::Zero(kFloats);
  for (std::int64_t i = 0; i < columns; i += kLanes) {
    const Floats x = Whole::load(vector + i);
#pragma GCC unroll 4
    for (int row = 0; row < 4; ++row)
      sums[row] = hn::MulAdd(x, Whole::load(matrix.data + row * matrix.stride + i), sums[row]);
  }
  const auto paired = [](Floats a, Floats b) HWY_ATTR {
    return hn::Add(hn::InterleaveLower(kFloats, a, b), hn::InterleaveUpper(kFloats, a, b));
  };
  store_folded(kFloats, paired(paired(sums[0], sums[2]), paired(sums[1], sums[3])), result);
}

void dots(const float* vector, Rows matrix, TileSize size, float* result) {
  const std::int64_t whole = size.columns / kLanes * kLanes;
  const Part part{size.columns - whole};
  std::int64_t row = 0;
  for (; part.count == 0 && row + 4 <= size.rows; row += 4)
    four_dots(vector, {matrix.data + row * matrix.stride, matrix.stride}, whole, result + row);
  for (; row < size.rows; ++row) {
    const float* other = matrix.data + row * matrix.stride;
    Floats sum = hn::Zero(kFloats);
    if (part.count > 0) sum = hn::Mul(part.load(vector + whole), part.load(other + whole));
    for (std::int64_t i = 0; i < whole; i += kLanes) {
      sum = hn::MulAdd(Whole::load(vector + i), Whole::load(other + i), sum);
    }
    result[row] = hn::ReduceSum(kFloats, sum);
  }
}

// exp(x - peak). What is too small to count becomes 0, since subnormal weights would be slow.
HWY_INLINE Floats share_of(Floats x, Floats peak) {
  const Floats power = hn::Mul(hn::Sub(x, peak), splat(std::numbers::log2e_v<float>));
  return hn::IfThenZeroElse(hn::Lt(power, splat(-100)), small_power_of_two(power));
}

template <bool kSelects, class Lanes>
HWY_INLINE Floats masked(const float* scores, float scale, const float* mask, std::int64_t first,
                         Lanes lanes) {
  const Floats value = mask != nullptr ? lanes.load(mask + first) : hn::Zero(kFloats);
  const Floats sum = hn::MulAdd(lanes.load(scores + first), splat(scale), value);
  if constexpr (!kSelects) return sum;
  const hn::RebindToUnsigned<decltype(kFloats)> words;
  const auto flag = hn::Set(words, 1);
  const auto replaces = hn::RebindMask(kFloats, hn::TestBit(hn::BitCast(words, value), flag));
  return hn::IfThenElse(replaces, hn::AndNot(hn::BitCast(kFloats, flag), value), sum);
}

template <bool kSelects>
float exponentiate_with(float* scores, std::int64_t count, float scale, const float* mask) {
  const std::int64_t whole = count / kLanes * kLanes;
  const Part part{count - whole};
  Floats last = splat(-kInfinity);
  if (part.count > 0) {
    last = hn::IfThenElse(hn::FirstN(kFloats, part.count),
                          masked<kSelects>(scores, scale, mask, whole, part), last);
  }
  Floats peak = last;
  for (std::int64_t i = 0; i < whole; i += kLanes) {
    const Floats x = masked<kSelects>(scores, scale, mask, i, Whole{});
    Whole::store(x, scores + i);
    peak = hn::Max(peak, x);
  }
  // Subtracting a maximum of -inf would turn hidden scores into NaN.
  peak = hn::Max(splat(std::numeric_limits<float>::lowest()), hn::MaxOfLanes(kFloats, peak));
  Floats sum = share_of(last, peak);
  if (part.count > 0) part.store(sum, scores + whole);
  for (std::int64_t i = 0; i < whole; i += kLanes) {
    const Floats share = share_of(Whole::load(scores + i), peak);
    Whole::store(share, scores + i);
    sum = hn::Add(sum, share);
  }
  return hn::ReduceSum(kFloats, sum);
}

float exponentiate(float* scores, std::int64_t count, float scale, const float* mask,
                   bool selects) {
  return (selects ? exponentiate_with<true> : exponentiate_with<false>)(scores, count, scale, mask);
}

float sum_squares(Rows matrix, TileSize size, const float* weights) {
  Floats total = hn::Zero(kFloats);
  for (std::int64_t row = 0; row < size.rows; ++row) {
    Floats sum = hn::Zero(kFloats);
    const auto add = [&](auto lanes, std::int64_t column) HWY_ATTR {
      const Floats x = lanes.load(matrix.data + row * matrix.stride + column);
      sum = hn::MulAdd(weights != nullptr ? hn::Mul(x, lanes.load(weights + column)) : x, x, sum);
    };
    std::int64_t column = 0;
    for (; column + kLanes <= size.columns; column += kLanes) add(Whole{}, column);
    if (column < size.columns) add(Part{size.columns - column}, column);
    total = hn::Add(total, sum);
  }
  return hn::ReduceSum(kFloats, total);
}

const GemmKernels* kernel_table() {
  static const GemmKernels table{hwy::TargetName(HWY_TARGET),
                                 kLanes,
                                 kPanelColumns,
                                 kRowPanels * kPanelColumns,
                                 multiply,
                                 multiply_row,
                                 pack,
                                 dots,
                                 exponentiate,
                                 sum_squares};
  return &table;
}

}  // namespace
}  // namespace tinforge::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tinforge::cpu {

HWY_EXPORT(kernel_table);

const GemmKernels& gemm_kernels() { return *HWY_DYNAMIC_DISPATCH(kernel_table)(); }

}  // namespace tinforge::cpu
#endif
