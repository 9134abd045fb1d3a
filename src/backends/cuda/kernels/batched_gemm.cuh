// A batched GEMM of two 16-bit operands, read in place, on mma.sync with a multistage cp.async
// pipeline. A warp takes 32 columns by half of the tile's rows.

constexpr int kColumnWarps = kTileColumns / 32, kThreads = 64 * kColumnWarps;
constexpr int kSlabs = kTileRows / 32, kBlockK = 64;

// `Side` rows or columns by a block of K, in lines that lie as the operand's do. Sixteen spare
// bytes a line keep the matrix loads free of bank conflicts.
template <int Side, bool IsAlongK, int PieceBytes>
struct SharedTile {
  static constexpr int kLines = IsAlongK ? Side : kBlockK,
                       kChunks = (IsAlongK ? kBlockK : Side) / 8;
  static constexpr int kPitch = 16 * kChunks + 16, kBytes = kLines * kPitch;
  u32 base;

  INLINE u32 at(int line, int chunk) const { return base + line * kPitch + chunk * 16; }

  INLINE void fill(const Element* matrix, i64 stride, i64 first, i64 extent, i64 k,
                   i64 k_size) const {
    const Element* source = matrix + (IsAlongK ? first * stride + k : k * stride + first);
    const int across = smaller<i64>(extent - first, Side),
              along = smaller<i64>(k_size - k, kBlockK);
    EACH(i, kLines * kChunks / kThreads) {
      const u32 index = threadIdx.x + i * kThreads;
      const int line = index / kChunks, chunk = index % kChunks;
      const int left =
          line < (IsAlongK ? across : along) ? (IsAlongK ? along : across) - 8 * chunk : 0;
      if constexpr (PieceBytes == 16)
        copy_async(at(line, chunk), source + line * stride + chunk * 8, left > 0);
      else
        copy_in_pieces<PieceBytes>(at(line, chunk), source + line * stride + chunk * 8, 2 * left);
    }
  }

  // Four matrices of 8 by 8: this lane's is `across` rows or columns and `along` K from a corner.
  INLINE void read(u32 (&fragments)[4], int across, int along) const {
    if constexpr (IsAlongK)
      load_matrices(fragments, at(across + threadIdx.x % 8, along / 8));
    else
      load_transposed_matrices(fragments, at(along + threadIdx.x % 8, across / 8));
  }
};
using LeftTile = SharedTile<kTileRows, kLeftAlongK, kLeftPieceBytes>;
using RightTile = SharedTile<kTileColumns, kRightAlongK, kRightPieceBytes>;

KERNEL(kThreads, 2) gemm(const __grid_constant__ Args a) {
  const u32 column_tiles = ceil_div<i64>(columns(a), kTileColumns),
            row_tiles = ceil_div<i64>(rows(a), kTileRows);
  const i64 first_column = blockIdx.x % column_tiles * i64(kTileColumns);
  const i64 first_row = blockIdx.x / column_tiles % row_tiles * i64(kTileRows);
  const u32 batch = blockIdx.x / column_tiles / row_tiles;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int warp_row = warp / kColumnWarps * kSlabs * 16, warp_column = warp % kColumnWarps * 32;
  const u32 rounds = ceil_div<i64>(k_size(a), kBlockK);
  const auto left_of = [](u32 round) {
    return LeftTile{shared_address(shared_memory) +
                    round % kStages * (LeftTile::kBytes + RightTile::kBytes)};
  };
  const auto right_of = [&](u32 round) {
    return RightTile{left_of(round).base + LeftTile::kBytes};
  };
  const auto load_round = [&](u32 round) {
    if (const i64 k = i64(round) * kBlockK; round < rounds) {
      left_of(round).fill(left_matrix(a, batch), left_stride(a), first_row, rows(a), k, k_size(a));
      right_of(round).fill(right_matrix(a, batch), right_stride(a), first_column, columns(a), k,
                           k_size(a));
    }
    commit_copies();
  };

  float sums[kSlabs][16] = {};
  wait_for_inputs(a);
  // With one stage there is one round.
  constexpr int kAhead = kStages > 1 ? kStages - 1 : 1;
  EACH(round, kAhead) load_round(round);
#pragma unroll 1
  for (u32 round = 0; round < rounds; ++round) {
    wait_for_copies<kAhead - 1>();
    __syncthreads();
    if constexpr (kStages > 1) load_round(round + kAhead);
    EACH(step, kSteps) {
      u32 right[2][4];
      EACH(pair, 2)
        right_of(round).read(right[pair], warp_column + 16 * pair + lane / 16 * 8,
                             16 * step + lane / 8 % 2 * 8);
      EACH(s, kSlabs) {
        u32 left[4];
        left_of(round).read(left, warp_row + 16 * s + lane / 8 % 2 * 8, 16 * step + lane / 16 * 8);
        EACH(j, 4)
          multiply_add<Element>(&sums[s][4 * j], left, right[j / 2][j % 2 * 2],
                                right[j / 2][j % 2 * 2 + 1]);
      }
    }
  }

  EACH(s, kSlabs)
    EACH(h, 2) {
      u32 words[2][4];
      EACH(e, 2) {
        EACH(j, 4) words[e][j] = __float_as_uint(sums[s][4 * j + 2 * h + e]);
        transpose_quad(words[e]);
      }
      const i64 row = first_row + warp_row + 16 * s + 8 * h + lane / 4;
      EACH(part, 8 / kEpilogueWidth) {
        const i64 column = first_column + warp_column + lane % 4 * 8 + part * kEpilogueWidth;
        if (row >= rows(a) || column >= columns(a)) continue;
        float values[kEpilogueWidth];
        EACH(v, kEpilogueWidth) {
          const int i = part * kEpilogueWidth + v;
          values[v] = __uint_as_float(words[i % 2][i / 2]);
        }
        finish(a, batch * rows(a) + row, column, values, fetch(a, batch * rows(a) + row, column));
      }
    }
}
