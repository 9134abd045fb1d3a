// A batched GEMM of two 16-bit operands, read in place, on mma.sync with double-buffered cp.async.
// A warp takes 32 columns by half of the tile's rows.

constexpr int kColumnWarps = kTileColumns / 32, kThreads = 64 * kColumnWarps;
constexpr int kSlabs = kTileRows / 32, kBlockK = 64;

// Sixteen spare bytes a line keep the matrix loads free of bank conflicts.
template <int Lines, int Length>
struct SharedTile {
  static constexpr int kPitch = 2 * Length + 16, kBytes = Lines * kPitch;
  u32 base;

  INLINE u32 at(int line, int chunk) const { return base + line * kPitch + chunk * 16; }
  INLINE void fill(const Element* source, i64 stride, i64 lines, i64 length) const {
    EACH(i, Lines * Length / 8 / kThreads) {
      const u32 index = threadIdx.x + i * kThreads;
      const int line = index / (Length / 8), chunk = index % (Length / 8);
      copy_async(at(line, chunk), source + line * stride + chunk * 8,
                 line < lines && chunk * 8 < length);
    }
  }
};
using LeftTile = SharedTile<kTileRows, kBlockK>;
using RightTile =
    SharedTile<kRightAlongK ? kTileColumns : kBlockK, kRightAlongK ? kBlockK : kTileColumns>;

KERNEL(kThreads, 2) gemm(const __grid_constant__ Args a) {
  const u32 column_tiles = ceil_div<i64>(columns(a), kTileColumns),
            row_tiles = ceil_div<i64>(rows(a), kTileRows);
  const i64 first_column = blockIdx.x % column_tiles * i64(kTileColumns);
  const i64 first_row = blockIdx.x / column_tiles % row_tiles * i64(kTileRows);
  const u32 batch = blockIdx.x / column_tiles / row_tiles;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int warp_row = warp / kColumnWarps * kSlabs * 16, warp_column = warp % kColumnWarps * 32;
  const auto left_of = [](int stage) {
    return LeftTile{shared_address(shared_memory) + stage * (LeftTile::kBytes + RightTile::kBytes)};
  };
  const auto right_of = [&](int stage) {
    return RightTile{left_of(stage).base + LeftTile::kBytes};
  };
  const auto load_stage = [&](int stage, int k) {
    left_of(stage).fill(left_matrix(a, batch) + first_row * left_stride(a) + k, left_stride(a),
                        rows(a) - first_row, kGemmK - k);
    const i64 stride = right_stride(a), width = columns(a) - first_column;
    if constexpr (kRightAlongK)
      right_of(stage).fill(right_matrix(a, batch) + first_column * stride + k, stride, width,
                           kGemmK - k);
    else
      right_of(stage).fill(right_matrix(a, batch) + k * stride + first_column, stride, kGemmK - k,
                           width);
    commit_copies();
  };

  float sums[kSlabs][16] = {};
  wait_for_inputs(a);
  load_stage(0, 0);
#pragma unroll 1
  for (int k = 0, stage = 0; k < kGemmK; k += kBlockK, stage ^= 1) {
    wait_for_copies<0>();
    __syncthreads();
    if (k + kBlockK < kGemmK) load_stage(stage ^ 1, k + kBlockK);
    EACH(step, smaller(ceil_div(kGemmK, 16), kBlockK / 16)) {
      u32 right[2][4];
      EACH(pair, 2) {
        const int column = warp_column + 16 * pair;
        if constexpr (kRightAlongK)
          load_matrices(right[pair], right_of(stage).at(column + lane % 8 + lane / 16 * 8,
                                                        2 * step + lane / 8 % 2));
        else
          load_transposed_matrices(
              right[pair], right_of(stage).at(16 * step + lane % 16, column / 8 + lane / 16));
      }
      EACH(s, kSlabs) {
        u32 left[4];
        load_matrices(left, left_of(stage).at(warp_row + 16 * s + lane % 16, 2 * step + lane / 16));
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
