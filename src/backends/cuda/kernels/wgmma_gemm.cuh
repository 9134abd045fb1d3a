// A warp-specialised GEMM or implicit-GEMM convolution on wgmma. One thread feeds a ring of stages
// by TMA. Two warpgroups either share each tile or ping-pong, so that one's epilogue runs beside
// the other's main loop. A cluster either multicasts the weights or does split-K.
constexpr int kConsumers = 128 * kGroups;
constexpr int kThreads = kConsumers + (kMovesRegisters ? 128 : 32);
constexpr int kLeftBytes = (kTileRows + kHalo) * kRowBytes;
constexpr int kRightBytes = kTileColumns * kRowBytes;
// A stage has the weights of kStageTaps blocks of K. Left tiles have a ring of their own, long
// enough that a stage's release frees the tile that comes with its next use.
constexpr int kStageBytes = kStageTaps * kRightBytes;
constexpr int kLeftPitch = ceil_div(kLeftBytes, 1024) * 1024;
constexpr int kStagesPerLeft = kStripTaps / kStageTaps;
constexpr int kRingBytes = kStages * kStageBytes + kLeftTiles * kLeftPitch;
constexpr int kPartialBytes = kSplits > 1 ? kTileRows * kTileColumns * 4 : 0;
constexpr int kPair = kMulticast ? 2 : 1;
constexpr int kCluster = kPair * kSplits;
constexpr int kTileWarps = kPingPong ? 4 : 4 * kGroups;

// Counted in stages.
struct BlocksInK {
  int first, count;
};

struct Schedule {
  u32 base = shared_address(shared_memory);
  u32 rank = blockIdx.x % kCluster;
  u32 first_unit = blockIdx.x / kCluster;
  u32 unit_step = gridDim.x / kCluster;
  u32 row_units;

  INLINE explicit Schedule(const Args& a)
      : row_units(ceil_div<i64>(tiled_rows(a), kTileRows * kPair)) {}
  INLINE u32 units() const { return row_units * kColumnTiles; }
  INLINE u32 stage(int index) const { return base + index * kStageBytes; }
  INLINE u32 left(int index) const { return stage(kStages) + index * kLeftPitch; }
  INLINE u32 partials() const { return base + kRingBytes; }
  INLINE u32 full(int index) const { return partials() + kPartialBytes + 8 * index; }
  INLINE u32 empty(int index) const { return full(kStages + index); }
  INLINE u32 gathered() const { return full(2 * kStages); }
  INLINE void locate(u32 unit, int& row, int& column) const {
    u32 row_unit, column_tile;
    locate_tile(unit, row_units, row_unit, column_tile);
    row = (row_unit * kPair + rank % kPair) * kTileRows;
    column = column_tile * kTileColumns;
  }
  INLINE BlocksInK blocks(const Args& a, u32 unit) const {
    BlocksInK all{0, kBlocksInK};
#if SKIPS_TAPS
    int row, column;
    locate(unit, row, column);
    find_live_blocks(a, row - rank % kPair * kTileRows, kPair * kTileRows, all.first, all.count);
#endif
    if constexpr (kSplits == 1) return {all.first / kStageTaps, all.count / kStageTaps};
    const int lefts = all.count / kStripTaps, before = rank * lefts / kSplits;
    return {all.first / kStageTaps + before * kStagesPerLeft,
            (int((rank + 1) * lefts / kSplits) - before) * kStagesPerLeft};
  }
};

struct Ring {
  int index = 0;
  u32 phase = 0;
  // The left tile, and how many stages have used it.
  int own_left = 0, uses = 0;

  INLINE int left() const { return kStagesPerLeft == 1 ? index : own_left; }
  INLINE void next() {
    if (++index == kStages) index = 0, phase ^= 1;
    if (kStagesPerLeft == 1 || ++uses < kStagesPerLeft) return;
    uses = 0;
    if (++own_left == kLeftTiles) own_left = 0;
  }
  INLINE void skip(int count) {
    phase ^= (index + count) / kStages % 2;
    index = (index + count) % kStages;
    own_left = (own_left + count / kStagesPerLeft) % kLeftTiles;
  }
};

INLINE void produce(const Args& a, const TensorMap& map, const Schedule& s) {
  const u64 policy = cache_policy(a.lookahead.streams && s.row_units <= 2);
  const auto load_weights = [&](int index, int place, int column, bool are_there) {
    expect_bytes(s.full(index),
                 (are_there ? 0 : kStageBytes) + (place % kStagesPerLeft == 0 ? kLeftBytes : 0));
    if (are_there) return;
    EACH(tap, kStageTaps) {
      const int offset = s.rank % kPair * (kRightBytes / kPair);
      const u32 target = s.stage(index) + tap * kRightBytes + offset;
      const char* source = weight_block(a, block_at(place * kStageTaps + tap), column) + offset;
      if constexpr (kMulticast)
        copy_bytes_to_blocks(target, source, kRightBytes / 2, s.full(index), 3);
      else
        copy_bytes(target, source, kRightBytes, s.full(index), policy);
    }
  };
  int row, column;
  s.locate(s.first_unit, row, column);
  prefetch_map(map);
  BlocksInK blocks = s.blocks(a, s.first_unit);
  int early = smaller(kStages, blocks.count);
  for (int i = 0; i < early; ++i) load_weights(i, blocks.first + i, column, false);
  wait_for_inputs(a);
  Ring ring;
  bool has_lapped = false;
  for (u32 unit = s.first_unit; unit < s.units(); unit += s.unit_step, early = 0) {
    s.locate(unit, row, column);
    const TileOrigin origin = tile_origin(a, row);
    blocks = s.blocks(a, unit);
    for (int i = 0; i < blocks.count; ++i, ring.next()) {
      has_lapped |= ring.phase;
      if (i >= early) {
        wait_for_phase(s.empty(ring.index), ring.phase ^ 1);
        load_weights(ring.index, blocks.first + i, column, kKeepsWeights && has_lapped);
      }
      if (ring.uses > 0) continue;
      load_left(a, s.left(ring.left()), map, origin, column,
                block_at((blocks.first + i) * kStageTaps), s.full(ring.index));
    }
  }
  a.lookahead.prefetch(true);
  // Under multicast, a block must not exit while the other may still arrive on its barriers, so it
  // waits for every stage to be released.
  for (int i = 0; kMulticast && i < kStages; ++i, ring.next())
    wait_for_phase(s.empty(ring.index), ring.phase ^ 1);
}

// Split-K's reduction: each run of accumulators has an owner in the cluster, and the other blocks
// send it their partial results through distributed shared memory.
INLINE int place_of(int run) { return threadIdx.x / 32 * Accumulators::kRuns + run; }

INLINE void reduce_split_k(const Schedule& s, Accumulators& tile) {
  constexpr int kShareBytes = kPartialBytes / kSplits;
  const auto offset_of = [](int run, int part) {
    return (place_of(run) / kSplits * (kRun / 4) + part) * 512 + threadIdx.x % 32 * 16;
  };
  EACH(run, tile.kRuns) {
    const u32 owner = place_of(run) % kSplits;
    if (owner == s.rank) continue;
    EACH(h, kRun / 4) {
      const FourAccumulators four = tile.four(run, h);
      send(in_block(s.partials() + s.rank * kShareBytes + offset_of(run, h), owner),
           in_block(s.gathered(), owner), four.at);
    }
  }
  wait_for_phase(s.gathered(), 0);
  EACH(run, tile.kRuns)
    if (place_of(run) % kSplits == s.rank)
      EACH(other, kSplits - 1)
        EACH(h, kRun / 4) {
          const int sender = other + (other >= s.rank);
          tile.add(run, h,
                   *reinterpret_cast<const FourAccumulators*>(
                       shared_memory + kRingBytes + sender * kShareBytes + offset_of(run, h)));
        }
}

INLINE void consume(const Args& a, const Schedule& s) {
  const int group = __shfl_sync(~0u, threadIdx.x / 128, 0);
  const int group_row = kPingPong ? 0 : group * kSlabs * 64;
  const auto owns = [&](int run) { return kSplits == 1 || place_of(run) % kSplits == s.rank; };
  const auto release = [&](int index) {
    if constexpr (kMulticast) {
      if (threadIdx.x % 32 < 2) arrive_in_block(s.empty(index), threadIdx.x % 32);
    } else if (kReusesStages && threadIdx.x % 32 == 0) {
      arrive(s.empty(index));
    }
  };
  Ring ring;
  if (kPingPong) ring.skip(group * s.blocks(a, s.first_unit).count);
  const u32 own_first = s.first_unit + (kPingPong ? group * s.unit_step : 0);
  for (u32 unit = own_first; unit < s.units(); unit += (kPingPong ? 2 : 1) * s.unit_step) {
    int row, column;
    s.locate(unit, row, column);
    Accumulators tile;
    tile.start(a, row + group_row + threadIdx.x / 32 % 4 * 16, column, kSplits == 1 || s.rank == 0);
    if (unit == own_first) wait_for_inputs(a);
    tile.fetch_first(a, owns);
    if (kPingPong && unit != s.first_unit)
      asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");

    const int blocks = s.blocks(a, unit).count;
    int previous = 0;
    EACH(slab, kSlabs) pin(tile.fragments[slab]);
#pragma unroll 1
    for (int i = 0; i < blocks; ++i) {
      wait_for_phase(s.full(ring.index), ring.phase);
      const u32 first_row = group_row + ring.uses * kStageTaps * kTapShift;
      const u64 left = describe_matrix<kRowBytes>(s.left(ring.left()) + first_row * kRowBytes);
      const u64 right = describe_matrix<kRowBytes>(s.stage(ring.index));
      begin_wgmma();
      // The swizzle goes by the address, so a matrix may start at any row of a strip.
      EACH(tap, kStageTaps)
        EACH(step, kLiveSteps)
          EACH(slab, kSlabs) {
            const u64 shifted = left + ((slab * 64 + tap * kTapShift) * kRowBytes / 16 + step * 2);
            wgmma_tile(tile.fragments[slab], shifted, right + (tap * kRightBytes / 16 + step * 2),
                       true);
          }
      commit_wgmma();
      wait_for_wgmma<1>();
      if (i > 0) release(previous);
      previous = ring.index;
      ring.next();
    }
    if (kPingPong && unit + s.unit_step < s.units())
      asm volatile("bar.arrive %0, 256;" ::"r"(2 - group) : "memory");
    wait_for_wgmma<0>();
    EACH(slab, kSlabs) pin(tile.fragments[slab]);
    release(previous);
    if (kPingPong) ring.skip(s.blocks(a, smaller(unit + s.unit_step, s.units() - 1)).count);

    if constexpr (kSplits > 1) reduce_split_k(s, tile);
    tile.finish_all(a, owns);
    if constexpr (kSplits > 1) break;
  }
}

KERNEL(kThreads, kBlocksAtOnce)
gemm(const __grid_constant__ Args a, const __grid_constant__ TensorMap map) {
  const Schedule s(a);
  if (HAS_DEVICE_SIZE && s.first_unit >= s.units()) return wait_for_inputs(a);
  if (threadIdx.x == 0) {
    EACH(index, kStages) {
      init_barrier(s.full(index), 1);
      init_barrier(s.empty(index), kTileWarps * kPair);
    }
    if constexpr (kSplits > 1) {
      init_barrier(s.gathered(), 1);
      expect_bytes(s.gathered(), kPartialBytes / kSplits * (kSplits - 1));
    }
    publish_barriers();
  }
  __syncthreads();
  if constexpr (kCluster > 1) sync_cluster();

  if (threadIdx.x >= kConsumers) {
    if constexpr (kMovesRegisters) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == kConsumers) produce(a, map, s);
  } else {
    if constexpr (kMovesRegisters) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume(a, s);
  }
}
