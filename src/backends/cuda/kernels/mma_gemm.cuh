// A GEMM or implicit-GEMM convolution on mma.sync, with a multistage cp.async pipeline. kWarpsInK
// sets of warps do split-K within the block, so that small tiles still keep a multiprocessor busy.

constexpr int kTileWarps = kRowWarps * kColumnWarps;
constexpr int kThreads = 32 * kTileWarps * kWarpsInK;
// With few rows, a stage has room for only kLeftRows.
constexpr int kBlockBytes = (kLeftRows + kTileColumns) * 128;
constexpr int kRounds = ceil_div(kBlocksInK, kWarpsInK);
constexpr int kAhead = smaller(kRounds, kStages);
// The warps of each slice of K load their own block, in pieces of 16 bytes.
constexpr int kLoaders = 32 * kTileWarps;
constexpr int kLeftPieces = ceil_div(kLeftRows * 8, kLoaders);
constexpr int kRightPieces = kTileColumns * 8 / kLoaders;
constexpr int kPieces = kRightPieces + kLeftPieces;
constexpr int kPairs = kWarpColumns / 16;
// sm_75 has no asynchronous copies, so a round's pieces wait in registers until the next barrier.
constexpr bool kHoldsPieces = __CUDA_ARCH__ < 800 && kRounds > kStages&& kPieceBytes == 16;

// A warp's operands for 32 bytes of K.
struct Operands {
  u32 left[kSlabs][4], right[kPairs][4];
};

// Where a piece of a packed block lies in weights of [n,k], as in pack_weights.
INLINE const void* unpacked_piece(const Args& a, int block, int first_column, u32 piece) {
  const u32 row = piece / 8;
  const int column = first_column + row / (4 * kRun) * (4 * kRun) + row % 8 / 2 * kRun +
                     row % (4 * kRun) / 8 * 2 + row % 2;
  return reinterpret_cast<const char*>(a.in1) +
         i64(smaller(column, kColumns - 1)) * kBlocksInK * 128 +
         (block * 128 + (piece ^ row) % 8 * 16);
}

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
  LeftRow left_rows[kLeftPieces];
  Packet<u32, 4> held[kPieces];
  // The weights' pieces come first.
  const auto is_loaded = [&](int piece) {
    const int row = loader / 8 + (piece - kRightPieces) * (kLoaders / 8);
    return piece < kRightPieces ||
           (loader % 8 < 2 * kSteps && (kLeftRows * 8 % kLoaders == 0 || row < kLeftRows));
  };
  const auto target_of = [&](int round, int piece) {
    if (piece < kRightPieces)
      return block_at(round) + kLeftRows * 128 + (piece * kLoaders + loader) * 16;
    const int row = loader / 8 + (piece - kRightPieces) * (kLoaders / 8);
    return block_at(round) + row * 128 + (loader % 8 ^ row % 8) * 16;
  };
  const auto load_piece = [&](int round, int piece, bool holds) {
    if (!has_block(round) || !is_loaded(piece)) return;
    const int block = round * kWarpsInK + k_slice, k = block * kBlockK + loader % 8 * (kBlockK / 8);
    const bool is_left = piece >= kRightPieces;
    bool exists = !is_left || kGemmK % kBlockK == 0 || k < kGemmK;
    const void* source = weight_block(a, block, first_column) + (piece * kLoaders + loader) * 16;
    if (kReadsUnpacked && !is_left)
      source = unpacked_piece(a, block, first_column, piece * kLoaders + loader);
    if (is_left) source = left_element(a, left_rows[piece - kRightPieces], k, exists);
    if (is_left && kPieceBytes < 16)
      copy_in_pieces<kPieceBytes>(target_of(round, piece), source,
                                  (kGemmK - k) * int(sizeof(Element)));
    else if (holds)
      held[piece] = load_if<4>(exists, static_cast<const u32*>(source));
    else if (is_left && kRereadsPixels)
      copy_async<true>(target_of(round, piece), source, exists);
    else
      copy_async(target_of(round, piece), source, exists);
  };

  EACH(round, kAhead)
    EACH(piece, kRightPieces) load_piece(round, piece, false);
  EACH(i, kLeftPieces)
    left_rows[i] = left_row(a, smaller(first_row + loader / 8 + i * (kLoaders / 8), rows(a) - 1),
                            first_column);
  Accumulators tile;
  tile.start(a, first_row + warp_row, first_column + warp_column, k_slice == 0);
  wait_for_inputs(a);
  EACH(round, kAhead) {
    EACH(piece, kLeftPieces) load_piece(round, kRightPieces + piece, false);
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

  const auto meet = [] { kTileWarps == 1 ? __syncwarp() : __syncthreads(); };
  const auto read = [&](Operands& x, int round, int step) {
    const int row = smaller(warp_row + lane % 16, kLeftRows - 1);
    const u32 left = block_at(round) + row * 128 + ((2 * step + lane / 16) ^ row % 8) * 16;
    const u32 right = block_at(round) + (kLeftRows + warp_column + lane % 8 + lane / 16 * 8) * 128 +
                      ((2 * step + lane / 8 % 2) ^ lane % 8) * 16;
    EACH(s, kSlabs) load_matrices(x.left[s], left + s * 16 * 128);
    EACH(pair, kPairs) load_matrices(x.right[pair], right + pair * 16 * 128);
  };
  // Each step reads the next one's operands first. So the barrier between two rounds comes before
  // the last step's multiplications, which then hide it and the copies into the freed stage.
  Operands operands[2];
  const auto run_round = [&](int round, bool loads) {
    EACH(step, kSteps) {
      if (step < kSteps - 1) {
        read(operands[(step + 1) % 2], round, step + 1);
      } else if (kRounds > 1) {
        if (kHoldsPieces && round > 0 && round - 1 + kAhead < kRounds)
          EACH(piece, kPieces)
            if (is_loaded(piece)) store_shared(target_of(round - 1, piece), held[piece].word);
        wait_for_copies<(kAhead > 1 ? kAhead - 2 : 0)>();
        meet();
        read(operands[0], round + 1, 0);
        // The left operand may come from further away, so it goes first.
        if (loads)
          EACH(i, kPieces) load_piece(round + kAhead, kPieces - 1 - i, kHoldsPieces);
        commit_copies();
      }
      if (!has_block(round)) continue;
      const Operands& x = operands[step % 2];
      EACH(pair, kPairs)
        EACH(s, kSlabs) {
          multiply_add<Element>(&tile.fragments[s][8 * pair], x.left[s], x.right[pair][0],
                                x.right[pair][1]);
          multiply_add<Element>(&tile.fragments[s][8 * pair + 4], x.left[s], x.right[pair][2],
                                x.right[pair][3]);
        }
    }
  };
  wait_for_copies<kAhead - 1>();
  meet();
  read(operands[0], 0, 0);
#pragma unroll 1
  for (int round = 0; round < kRounds - kAhead; ++round) run_round(round, true);
  if (threadIdx.x == 0) a.lookahead.prefetch(true);
#pragma unroll 1
  for (int round = kRounds - kAhead; round < kRounds; ++round) run_round(round, false);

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
