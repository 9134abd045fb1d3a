// A GEMM or implicit-GEMM convolution on mma.sync, with a multistage cp.async pipeline. kWarpsInK
// sets of warps do split-K within the block, so that small tiles still keep a multiprocessor busy.

constexpr int kTileWarps = kRowWarps * kColumnWarps;
constexpr int kThreads = 32 * kTileWarps * kWarpsInK;
constexpr int kBlockBytes = (kTileRows + kTileColumns) * 128;
constexpr int kRounds = ceil_div(kBlocksInK, kWarpsInK);
constexpr int kAhead = kRounds <= kStages ? kRounds : kStages - 1;
// The warps of each slice of K load their own block.
constexpr int kLoaders = 32 * kTileWarps;
constexpr int kRowsPerLoader = kTileRows * 8 / kLoaders;

KERNEL(kThreads, kBlocksAtOnce) gemm(const __grid_constant__ Args a) {
  const int lane = threadIdx.x % 32;
  const int loader = threadIdx.x % kLoaders;
  const int k_slice = threadIdx.x / kLoaders;
  const int warp_row = loader / 32 / kColumnWarps * kSlabs * 16;
  const int warp_column = loader / 32 % kColumnWarps * kWarpColumns;
  if (HAS_DEVICE_SIZE && blockIdx.x >= ceil_div<i64>(rows(a), kTileRows) * kColumnTiles)
    return wait_for_inputs(a);
  u32 row_tile, column_tile;
  locate_tile(blockIdx.x, ceil_div<i64>(rows(a), kTileRows), row_tile, column_tile);
  const i64 first_row = i64(row_tile) * kTileRows;
  const int first_column = column_tile * kTileColumns;

  const auto block_at = [&](int round) {
    return shared_address(shared_memory) + (round % kStages * kWarpsInK + k_slice) * kBlockBytes;
  };
  const auto has_block = [&](int round) {
    return kBlocksInK % kWarpsInK == 0 || round * kWarpsInK + k_slice < kBlocksInK;
  };
  const auto load_weights = [&](int round) {
    if (!has_block(round)) return;
    const char* source = weight_block(a, round * kWarpsInK + k_slice, first_column) + loader * 16;
    const u32 target = block_at(round) + kTileRows * 128 + loader * 16;
    EACH(i, kTileColumns * 8 / kLoaders)
      copy_async(target + i * kLoaders * 16, source + i * kLoaders * 16);
  };
  LeftRow left_rows[kRowsPerLoader];
  const auto load_left = [&](int round) {
    if (!has_block(round) || loader % 8 >= 2 * kSteps) return;
    const int k = (round * kWarpsInK + k_slice) * kBlockK + loader % 8 * (kBlockK / 8);
    EACH(i, kRowsPerLoader) {
      const int row = loader / 8 + i * (kLoaders / 8);
      const u32 target = block_at(round) + row * 128 + (loader % 8 ^ row % 8) * 16;
      bool exists = kGemmK % kBlockK == 0 || k < kGemmK;
      const Element* source = left_element(a, left_rows[i], k, exists);
      if constexpr (kPieceBytes == 16)
        copy_async(target, source, exists);
      else
        copy_in_pieces<kPieceBytes>(target, source, (kGemmK - k) * int(sizeof(Element)));
    }
  };

  EACH(round, kAhead) load_weights(round);
  EACH(i, kRowsPerLoader)
    left_rows[i] = left_row(a, smaller(first_row + loader / 8 + i * (kLoaders / 8), rows(a) - 1),
                            first_column);
  Accumulators tile;
  tile.start(a, first_row + warp_row, first_column + warp_column, k_slice == 0);
  wait_for_inputs(a);
  EACH(round, kAhead) {
    load_left(round);
    commit_copies();
  }
  // The warps of each slice of K run the epilogue for some of the runs.
  const auto owns = [&](int run) {
    int own = k_slice;
    // Otherwise the compiler for sm_100 and later indexes the accumulators by it, in local memory.
    if (__CUDA_ARCH__ >= 1000 && kWarpsInK > 1) asm volatile("" : "+r"(own));
    return run % kWarpsInK == own;
  };
  tile.fetch_first(a, owns);

#pragma unroll 1
  for (int round = 0; round < kRounds; ++round) {
    wait_for_copies<kAhead - 1>();
    if constexpr (kTileWarps == 1)
      __syncwarp();
    else
      __syncthreads();
    if (round + kAhead < kRounds) {
      load_weights(round + kAhead);
      load_left(round + kAhead);
    }
    commit_copies();
    if (!has_block(round)) continue;
    const u32 left = block_at(round) + (warp_row + lane % 16) * 128;
    const u32 right = block_at(round) + (kTileRows + warp_column + lane % 8 + lane / 16 * 8) * 128;
    EACH(step, kSteps) {
      u32 slabs[kSlabs][4];
      EACH(s, kSlabs)
        load_matrices(slabs[s], left + s * 16 * 128 + ((2 * step + lane / 16) ^ lane % 8) * 16);
      EACH(pair, kWarpColumns / 16) {
        u32 b[4];
        load_matrices(b, right + pair * 16 * 128 + ((2 * step + lane / 8 % 2) ^ lane % 8) * 16);
        EACH(s, kSlabs) {
          multiply_add<Element>(&tile.fragments[s][8 * pair], slabs[s], b[0], b[1]);
          multiply_add<Element>(&tile.fragments[s][8 * pair + 4], slabs[s], b[2], b[3]);
        }
      }
    }
  }

  if constexpr (kWarpsInK > 1) {
    auto& partial =
        *reinterpret_cast<FourAccumulators(*)[kWarpsInK][Accumulators::kRuns][kRun / 4][kLoaders]>(
            shared_memory);
    __syncthreads();
    EACH(run, tile.kRuns)
      EACH(h, kRun / 4) partial[k_slice][run][h][loader] = tile.four(run, h);
    __syncthreads();
    EACH(run, tile.kRuns)
      if (owns(run))
        EACH(set, kWarpsInK)
          EACH(h, kRun / 4) {
            if (set != run % kWarpsInK) tile.add(run, h, partial[set][run][h][loader]);
          }
  }
  tile.finish_all(a, owns);
}
