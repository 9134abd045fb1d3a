// GEMM with weight-only quantisation: a GEMV that dequantises 4- or 8-bit weights in registers, or
// a kernel that only dequantises them. Each column's weights, scales and zero points are
// contiguous, and its weights are padded to whole chunks of eight.

constexpr int kChunks = ceil_div(kGemmK, 8);
using Chunk = Packet<u32, kBits / 4>;

INLINE Chunk load_chunk(const Args& a, int column, int chunk) {
  return load<kBits / 4, true>(reinterpret_cast<const u32*>(a.in1) +
                               (i64(column) * kChunks + chunk) * (kBits / 4));
}

template <int Block>
INLINE float parameter_at(const float* all, int column, int chunk, int i) {
  const int k = smaller(8 * chunk + (Block % 8 == 0 || Block == kGemmK ? 0 : i), kGemmK - 1);
  return __ldg(all + i64(column) * (kGemmK / Block) + k / Block);
}

INLINE void dequantize_chunk(const Args& a, Chunk quantized, int column, int chunk,
                             float (&weights)[8]) {
  EACH(i, 8) {
    const u32 bits = quantized.word[i * kBits / 32] >> (i * kBits % 32) & ((1 << kBits) - 1);
#ifdef HAS_LEVELS
    const float whole = __ldg(kLevels + bits);
#else
    // The last place of 2^23 is 1, which spares a conversion.
    const float whole = __uint_as_float(0x4B000000 | bits) - 0x1p23f;
#endif
    weights[i] = (whole - parameter_at<kZeroBlock>(a.in4, column, chunk, i)) *
                 parameter_at<kScaleBlock>(a.in3, column, chunk, i);
  }
}

#if DEQUANTIZES
// Writes the weights to scratch memory, as [columns, K].
KERNEL(256, 1) gemm(const __grid_constant__ Args a) {
  const i64 index = i64(blockIdx.x) * 256 + threadIdx.x;
  const int column = smaller<i64>(index / kChunks, kColumns - 1), chunk = index % kChunks;
  float weights[8];
  dequantize_chunk(a, load_chunk(a, column, chunk), column, chunk, weights);
  wait_for_inputs(a);
  if (index / kChunks >= kColumns) return;
  Element* target = reinterpret_cast<Element*>(a.scratch) + i64(column) * kGemmK + 8 * chunk;
  if constexpr (kGemmK % 8 == 0) {
    store(target, weights);
  } else {
    EACH(i, 8)
      if (8 * chunk + i < kGemmK) target[i] = narrow<Element>(weights[i]);
  }
}
#else
// A warp takes kWarpColumns columns of kRows rows, and its lanes share out K.
KERNEL(128, 1) gemm(const __grid_constant__ Args a) {
  constexpr int kColumnBlocks = ceil_div(kColumns, 4 * kWarpColumns);
  constexpr int kAhead = smaller(ceil_div(kChunks, 32), 8 / kWarpColumns);
  const int lane = threadIdx.x % 32;
  const int first_column = (blockIdx.x % kColumnBlocks * 4 + threadIdx.x / 32) * kWarpColumns;
  const i64 first_row = i64(blockIdx.x / kColumnBlocks) * kRows;
  const auto own_column = [&](int c) { return column_at(smaller(first_column + c, kColumns - 1)); };
  Chunk quantized[kAhead][kWarpColumns];
  const auto load_weights = [&](int first) {
    EACH(turn, kAhead)
      EACH(c, kWarpColumns)
        quantized[turn][c] = load_chunk(a, own_column(c), smaller(first + 32 * turn, kChunks - 1));
  };
  load_weights(lane);
  wait_for_inputs(a);
  if (threadIdx.x == 0) a.lookahead.prefetch(true);
  float accumulators[kRows][kWarpColumns] = {};
  for (int first = lane; first < kChunks; first += 32 * kAhead) {
    if (first != lane) load_weights(first);
    EACH(turn, kAhead) {
      const int chunk = smaller(first + 32 * turn, kChunks - 1);
      const bool exists = first + 32 * turn < kChunks;
      float x[kRows][8];
      EACH(r, kRows) {
        const LeftRow row = left_row(a, smaller(first_row + r, rows(a) - 1));
        if constexpr (kHasAlignedRows) {
          const auto packet = load_if<8>(exists, row + 8 * chunk);
          EACH(i, 8) x[r][i] = packet[i];
        } else {
          EACH(i, 8)
            x[r][i] = load_if<1>(exists && 8 * chunk + i < kGemmK,
                                 row + (8 * chunk + i) * left_k_stride(a))[0];
        }
      }
      EACH(c, kWarpColumns) {
        float weights[8];
        dequantize_chunk(a, quantized[turn][c], own_column(c), chunk, weights);
        EACH(r, kRows)
          EACH(i, 8) accumulators[r][c] = fmaf(x[r][i], weights[i], accumulators[r][c]);
      }
    }
  }
  float own[kEpilogueWidth] = {};
  EACH(r, kRows)
    EACH(c, kWarpColumns) {
      const float sum =
          reduce_neighbours<32>(accumulators[r][c], [](float x, float y) { return x + y; });
      if (lane == r * kWarpColumns + c - c % kEpilogueWidth) own[c % kEpilogueWidth] = sum;
    }
  const i64 row = first_row + lane / kWarpColumns;
  const int place = first_column + lane % kWarpColumns;
  if (lane >= kRows * kWarpColumns || lane % kEpilogueWidth != 0 || row >= rows(a) ||
      place >= kColumns)
    return;
  EACH(v, kEpilogueWidth) own[v] += widen(a.in2[column_at(place + v)]);
  finish(a, row, place, own, fetch(a, row, place));
}
#endif
