// A GEMM or implicit-GEMM convolution in float32, with register tiling and a cp.async pipeline. A
// thread has kThreadRows rows of kRuns runs of 4 columns. kSlices sets of warps do split-K.

constexpr int kSliceThreads = kRowThreads * kColumnThreads;
constexpr int kTileRows = kRowThreads * kThreadRows, kTileVectors = kColumnThreads * kRuns;
constexpr int kColumnTiles = ceil_div(kColumns, 4 * kTileVectors);
constexpr int kRounds = ceil_div(kGemmK, kBlockK* kSlices);
constexpr int kLeftPieces = ceil_div(kTileRows * kBlockK / 4, kSliceThreads);

// The spare vector keeps neighbouring rows in banks of their own.
struct Stage {
  Packet<float, 4> left[kTileRows][kBlockK / 4 + 1], right[kBlockK][kTileVectors];
};
using Sums = float[kThreadRows][kRuns][4];

INLINE void multiply(const Stage& stage, int down, int across, Sums& sums) {
  EACH(step, kBlockK / 4) {
    Packet<float, 4> left[kThreadRows];
    EACH(i, kThreadRows)
      left[i] = load<4>(reinterpret_cast<const float*>(&stage.left[down + i * kRowThreads][step]));
    EACH(k, 4)
      EACH(run, kRuns) {
        const auto right = load<4>(reinterpret_cast<const float*>(
            &stage.right[4 * step + k][across + run * kColumnThreads]));
        EACH(i, kThreadRows)
          EACH(v, 4) sums[i][run][v] = fmaf(left[i][k], right[v], sums[i][run][v]);
      }
  }
}

// Leaves each row's whole sums with the slice that owns it.
INLINE void add_slices(int slice, int member, Sums& sums) {
  auto& parts =
      *reinterpret_cast<float (*)[kSlices][kThreadRows][kRuns][kSliceThreads][4]>(shared_memory);
  __syncthreads();
  EACH(i, kThreadRows)
    EACH(run, kRuns) store(parts[slice][i][run][member], sums[i][run]);
  __syncthreads();
  EACH(i, kThreadRows)
    EACH(run, kRuns) {
      if ((i * kRuns + run) % kSlices != slice) continue;
      EACH(v, 4) sums[i][run][v] = 0;
      EACH(other, kSlices) {
        const auto part = load<4>(parts[other][i][run][member]);
        EACH(v, 4) sums[i][run][v] += part[v];
      }
    }
}

KERNEL(kSliceThreads* kSlices, kBlocksAtOnce) gemm(const __grid_constant__ Args a) {
  const int slice = threadIdx.x / kSliceThreads, member = threadIdx.x % kSliceThreads;
  const int down = member / kColumnThreads, across = member % kColumnThreads;
  const i64 first_row = i64(blockIdx.x / kColumnTiles) * kTileRows;
  const int column_tile = blockIdx.x % kColumnTiles;
  auto& stages = *reinterpret_cast<Stage(*)[kStages][kSlices]>(shared_memory);
  wait_for_inputs(a);
  if (first_row >= rows(a)) return;

  constexpr int kRowPieces = kBlockK / 4, kRowsAtOnce = kSliceThreads / kRowPieces;
  LeftRow left_rows[kLeftPieces];
  EACH(i, kLeftPieces)
    left_rows[i] =
        left_row(a, smaller(first_row + member / kRowPieces + i * kRowsAtOnce, rows(a) - 1), 0);
  // The weights are packed by tile, and padded with zeros to whole rounds.
  const auto load_round = [&](int round) {
    Stage& stage = stages[round % kStages][slice];
    const int first_k = (round * kSlices + slice) * kBlockK, k = first_k + member % kRowPieces * 4;
    EACH(i, kLeftPieces) {
      const int row = member / kRowPieces + i * kRowsAtOnce;
      bool exists = kGemmK % (kBlockK * kSlices) == 0 || k < kGemmK;
      const float* source = left_element(a, left_rows[i], k, exists);
      if (kTileRows % kRowsAtOnce == 0 || row < kTileRows)
        copy_async(shared_address(&stage.left[row][member % kRowPieces]), source, exists);
    }
    const float* weights =
        a.in1 + (i64(column_tile) * kRounds * kSlices * kBlockK + first_k) * (4 * kTileVectors);
    EACH(i, ceil_div(kBlockK * kTileVectors, kSliceThreads)) {
      const int piece = member + i * kSliceThreads;
      if (kBlockK * kTileVectors % kSliceThreads == 0 || piece < kBlockK * kTileVectors)
        copy_async(shared_address(stage.right) + 16 * piece, weights + 4 * piece);
    }
  };
  EACH(round, kStages - 1) {
    if (round < kRounds) load_round(round);
    commit_copies();
  }
  Sums sums = {};
#pragma unroll 1
  for (int round = 0; round < kRounds; ++round) {
    wait_for_copies<kStages - 2>();
    __syncthreads();
    if (round + kStages - 1 < kRounds) load_round(round + kStages - 1);
    commit_copies();
    multiply(stages[round % kStages][slice], down, across, sums);
  }
  if constexpr (kSlices > 1) add_slices(slice, member, sums);

  EACH(i, kThreadRows)
    EACH(run, kRuns)
      EACH(part, 4 / kEpilogueWidth) {
        const i64 row = first_row + down + i * kRowThreads;
        const int column = 4 * (column_tile * kTileVectors + across + run * kColumnThreads) +
                           part * kEpilogueWidth;
        if ((i * kRuns + run) % kSlices != slice || row >= rows(a) || column >= kColumns) continue;
        const auto bias = load_if<kEpilogueWidth, true>(bias_of(a) != nullptr, bias_of(a) + column);
        float values[kEpilogueWidth];
        EACH(v, kEpilogueWidth) values[v] = sums[i][run][part * kEpilogueWidth + v] + bias[v];
        finish(a, row, column, values, fetch(a, row, column));
      }
}
