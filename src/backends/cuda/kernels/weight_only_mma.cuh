// GEMV with weight-only quantisation on tensor cores, in weight_only_gemm's layout. A block takes
// 16 columns, which are the rows of an mma.sync, and its warps share out K.
//
// Each lane of a quad loads 16 bytes of a column, which have one scale and one zero point. So that
// scales can be applied in float32, the lanes' sums are kept apart: of the instruction's 8 columns,
// 4 * r + t holds the activations of row r for lane t, and zeros for the other lanes.

constexpr int kLaneK = 128 / kBits;
constexpr int kSteps = kGemmK / (4 * kLaneK);
// A warp takes kAhead steps at once, and stages their activations in pieces of 16 bytes.
constexpr int kLanePieces = kLaneK / 8;
constexpr int kStagedPieces = kAhead * 4 * kLanePieces;
constexpr bool kIsFloat16 = is_same<Element, Half>;
// The number whose last place is 1, which spares a conversion.
constexpr float kOffset = kIsFloat16 ? 1024 : 128;
constexpr u32 kOffsetBits = kIsFloat16 ? 0x64006400 : 0x43004300;

INLINE u32 multiply_add_pairs(u32 x, float factor, u32 y) {
  const u32 factors = pack_pair<Element>(factor, factor);
  if constexpr (kIsFloat16)
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(factors), "r"(y));
  else
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(factors), "r"(y));
  return x;
}

// A lane's part of one column.
struct Piece {
  Packet<u32, 4> quantized;
  float zero;
  float scales[2];  // Of the two lanes whose sums this one gets.
};

INLINE Piece load_piece(const Args& a, i64 column, u32 step) {
  const u32 t = threadIdx.x % 4, k = 4 * kLaneK * step;
  const float* scales = a.in3 + column * (kGemmK / kScaleBlock);
  Piece piece{load<4, true>(reinterpret_cast<const u32*>(a.in1) + column * (16 * kSteps) +
                            (16 * step + 4 * t)),
              __ldg(a.in4 + column * (kGemmK / kZeroBlock) +
                    (kZeroBlock == kGemmK ? 0 : (k + t * kLaneK) / kZeroBlock))};
  if constexpr (kScaleBlock == kLaneK) {
    const auto both = load<2, true>(scales + (4 * step + t % 2 * 2));
    EACH(i, 2) piece.scales[i] = both[i];
  } else {
    EACH(i, 2) {
      const u32 lane = t % 2 * 2 + (kScaleBlock % (2 * kLaneK) == 0 ? 0 : i);
      piece.scales[i] = __ldg(scales + (k + lane * kLaneK) / kScaleBlock);
    }
  }
  return piece;
}

// What is left of a zero point after its whole part.
INLINE float fraction_of(float zero) {
  return zero - (widen(narrow<Element>(kOffset + zero)) - kOffset);
}

// Pairs of one word's weights less their zero point: neighbours in 8 bits, and four apart in 4.
template <bool HasFraction>
INLINE u32 centered_pair(const Piece& piece, int p) {
  const auto twice = [](float x) { return pack_pair<Element>(x, x); };
  const float whole = widen(narrow<Element>(kOffset + piece.zero));
  const u32 word = piece.quantized.word[p * kBits / 16];
  // float16 has room for a byte's upper half where it lies, which spares a shift.
  const bool is_upper = kBits == 4 && kIsFloat16 && p % 2 == 1;
  u32 bits = __byte_perm(word, kOffsetBits, p % 2 ? 0x5352 : 0x5150);
  if constexpr (kBits == 4) {
    asm("lop3.b32 %0, %1, %2, %3, 0xEA;"
        : "=r"(bits)
        : "r"(word >> (p % 4 - is_upper) * 4), "r"(is_upper ? 0x00F000F0 : 0x000F000F),
          "r"(kOffsetBits));
  }
  bits = is_upper ? multiply_add_pairs(bits, 1.f / 16, twice(kOffset * 15 / 16 - whole))
                  : multiply_add_pairs(bits, 1, twice(-whole));
  return HasFraction ? multiply_add_pairs(bits, 1, twice(-fraction_of(piece.zero))) : bits;
}

// Eight activations in the order of those pairs.
INLINE uint4 in_pairs(const Packet<Element, 8>& x) {
  if constexpr (kBits == 8) return {x.word[0], x.word[1], x.word[2], x.word[3]};
  return {__byte_perm(x.word[0], x.word[2], 0x5410), __byte_perm(x.word[0], x.word[2], 0x7632),
          __byte_perm(x.word[1], x.word[3], 0x5410), __byte_perm(x.word[1], x.word[3], 0x7632)};
}

// The last row is zeros. The padding keeps a quad's lanes in banks of their own.
using Staged = uint4[kRows + 1][kStagedPitch];
INLINE constexpr u32 padded(u32 piece) { return piece + piece / 8; }

template <bool HasFraction>
INLINE void multiply(const Piece (&pieces)[kAhead][2], const Staged& staged, int turns,
                     float (&sums)[kRows / 2][2]) {
  const u32 g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  EACH(turn, kAhead) {
    if (kSteps % kAhead != 0 && turn >= turns) break;
    float d[kRows / 2][4] = {};
    EACH(j, kLanePieces) {
      u32 left[2][4];
      EACH(i, 8)
        left[i / 4][i % 4] = centered_pair<HasFraction>(pieces[turn][i % 2], 4 * j + i / 2);
      EACH(pass, kRows / 2) {
        const uint4 x = staged[g % 4 == t ? 2 * pass + g / 4 : kRows]
                              [padded(t * kLanePieces) + padded(4 * turn * kLanePieces) + j];
        multiply_add<Element>(d[pass], left[0], x.x, x.y);
        multiply_add<Element>(d[pass], left[1], x.z, x.w);
      }
    }
    EACH(pass, kRows / 2)
      EACH(i, 4)
        sums[pass][i / 2] = fmaf(d[pass][i], pieces[turn][i / 2].scales[i % 2], sums[pass][i / 2]);
  }
}

KERNEL(32 * kWarps, kBlocksAtOnce) gemm(const __grid_constant__ Args a) {
  constexpr int kColumnBlocks = ceil_div(kColumns, 16);
  constexpr int kFinishes = ceil_div(16 * kRows / kEpilogueWidth, 32 * kWarps);
  __shared__ float parts[kWarps][kRows][16];
  const u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
  Staged& staged = reinterpret_cast<Staged*>(shared_memory)[warp];
  const int first_column = blockIdx.x % kColumnBlocks * 16;
  const i64 first_row = i64(blockIdx.x / kColumnBlocks) * kRows;
  Piece pieces[kAhead][2];
  const auto load_weights = [&](u32 first) {
    EACH(turn, kAhead)
      EACH(half, 2) {
        pieces[turn][half] =
            load_piece(a, column_at(smaller<int>(first_column + g + 8 * half, kColumns - 1)),
                       kSteps % (kAhead * kWarps) == 0 ? first + turn
                                                       : smaller<u32>(first + turn, kSteps - 1));
      }
  };
  // Where a thread's results lie in the block's tile.
  const auto result_at = [](int i) { return (threadIdx.x + 32 * kWarps * i) * kEpilogueWidth; };
  const auto finishes = [&](int i) {
    return result_at(i) < 16 * kRows && first_row + result_at(i) / 16 < rows(a) &&
           first_column + result_at(i) % 16 < kColumns;
  };
  load_weights(warp * kAhead);
  float results[kFinishes][kEpilogueWidth];
  EACH(i, kFinishes)
    EACH(v, kEpilogueWidth)
      results[i][v] =
          load_if<1, true>(finishes(i), a.in2 + column_at(first_column + result_at(i) % 16 + v))[0];
  for (u32 piece = lane; piece < kStagedPieces; piece += 32) staged[kRows][padded(piece)] = {};
  wait_for_inputs(a);
  Fetched fetched[kFinishes];
  EACH(i, kFinishes)
    if (finishes(i))
      fetched[i] = fetch(a, first_row + result_at(i) / 16, first_column + result_at(i) % 16);

  float sums[kRows / 2][2] = {};
#pragma unroll 1
  for (u32 round = 0; round < ceil_div(kSteps, kWarps * kAhead); ++round) {
    const u32 first = (round * kWarps + warp) * kAhead;
    if (kSteps % (kWarps * kAhead) != 0 && first >= kSteps) break;
    if (round > 0) load_weights(first);
    __syncwarp();
    EACH(row, kRows)
      EACH(i, ceil_div(kStagedPieces, 32)) {
        const u32 piece = lane + 32 * i, k = first * 4 * kLaneK + 8 * piece;
        if (piece < kStagedPieces) {
          staged[row][padded(piece)] = in_pairs(load_if<8>(first_row + row < rows(a) && k < kGemmK,
                                                           left_row(a, first_row + row) + k));
        }
      }
    bool has_fraction = false;
    EACH(turn, kAhead)
      EACH(half, 2) has_fraction |= fraction_of(pieces[turn][half].zero) != 0;
    __syncwarp();
    if (threadIdx.x == 0 && round == 0) a.lookahead.prefetch(true);
    if (__any_sync(~0u, has_fraction))
      multiply<true>(pieces, staged, kSteps - first, sums);
    else
      multiply<false>(pieces, staged, kSteps - first, sums);
  }
  EACH(pass, kRows / 2)
    EACH(half, 2) {
      const float sum = sums[pass][half] + __shfl_xor_sync(~0u, sums[pass][half], 1);
      if (t % 2 == 0) parts[warp][2 * pass + t / 2][g + 8 * half] = sum;
    }
  __syncthreads();
  EACH(i, kFinishes) {
    if (!finishes(i)) continue;
    const u32 row = result_at(i) / 16, column = result_at(i) % 16;
    EACH(v, kEpilogueWidth)
      EACH(other, kWarps) results[i][v] += parts[other][row][column + v];
    finish(a, first_row + row, first_column + column, results[i], fetched[i]);
  }
}
