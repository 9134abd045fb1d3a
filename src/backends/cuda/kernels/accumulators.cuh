// A warp's accumulator fragments and fused epilogue, for mma.sync and wgmma: kSlabs slabs of 16
// rows, kSlabPitch apart, by kWarpColumns. The weights are permuted (see pack_weights) so that a
// thread holds runs of kRun neighbouring columns, and stores them with no shared memory.

constexpr int kBlockK = kRowBytes / sizeof(Element);
// Each matrix instruction takes 32 bytes of K.
constexpr int kSteps = smaller(ceil_div<int>(kGemmK * sizeof(Element), 32), kRowBytes / 32);

// Packed weights are blocks along K; in each, a row of kRowBytes for every column.
INLINE const char* weight_block(const Args& a, int block, int column) {
  return reinterpret_cast<const char*>(a.in1) +
         (i64(block) * kColumnTiles * kTileColumns + column) * kRowBytes;
}

#if HAS_IDLE_WEIGHTS
// Channels that an output does not read have zero weights, which turn an infinity or a NaN there
// into a NaN. So an accumulator that is a NaN is computed again, from the channels that it reads.
INLINE float plain_sum(const Args& a, i64 row, int column) {
  constexpr int kChunk = 16 / sizeof(Element), kGroup = 4 * kRun;
  const int tile_column = column / kTileColumns * kTileColumns;
  const LeftRow left = left_row(a, row, tile_column);
  const int first_own = column / kGroupColumns * kGroupChannels - first_channel(tile_column);
  // The inverse of column_at, and the swizzle, as in pack_weights.
  const int packed =
      column / kGroup * kGroup + column % kRun / 2 * 8 + column % kGroup / kRun * 2 + column % 2;
  const int swizzle = packed * kRowBytes / 128 % (kRowBytes / 16);
  const auto value_of = [](auto x) {
    if constexpr (sizeof x == 1)
      return op::from_float8(x);
    else
      return widen(x);
  };
  float sum = kHasBias ? bias_of(a)[column] : 0.f;
#pragma unroll 1
  for (int i = 0; i < kKernelZ * kKernelY * kKernelX * kGroupChannels; ++i) {
    const int tap = i / kGroupChannels, own = i % kGroupChannels;
    bool exists = tap % kKernelX < kKernelX - 1 || own < kGroupChannels - kUnreadChannels;
    const Element* x = left_element(a, left, tap * kTapChannels + first_own + own, exists);
    const int k = tap * kTapPitch + first_own + own;
    const auto* weights = reinterpret_cast<const Element*>(weight_block(a, k / kBlockK, packed));
    if (exists) sum += value_of(*x) * value_of(weights[k % kBlockK ^ swizzle * kChunk]);
  }
  return sum;
}
#endif

struct alignas(16) FourAccumulators {
  Accumulator at[4];
};

struct Accumulators {
  static constexpr int kRunsPerRow = kWarpColumns / (4 * kRun);
  static constexpr int kRows = 2 * kSlabs;
  static constexpr int kRuns = kRows * kRunsPerRow;

  Accumulator fragments[kSlabs][kWarpColumns / 2];
  Fetched fetched[kRuns];
  Columns columns[kRunsPerRow];
  i64 first_row;
  int first_column;
#if HAS_HALO
  int result_rows[kRows];
#endif

  // Where a thread's rows share what they load for each column, runs go down before across.
  static INLINE int down(int run) { return kSharesColumns ? run % kRows : run / kRunsPerRow; }
  static INLINE int across(int run) { return kSharesColumns ? run / kRows : run % kRunsPerRow; }
  static INLINE int run_at(int h, int group) {
    return kSharesColumns ? group * kRows + h : h * kRunsPerRow + group;
  }

  INLINE Accumulator& at(int run, int i) {
    return fragments[down(run) / 2][across(run) * 2 * kRun + i / 2 * 4 + down(run) % 2 * 2 + i % 2];
  }
  INLINE FourAccumulators four(int run, int part) {
    return {at(run, 4 * part), at(run, 4 * part + 1), at(run, 4 * part + 2), at(run, 4 * part + 3)};
  }
  INLINE void add(int run, int part, FourAccumulators more) {
    EACH(i, 4) at(run, 4 * part + i) += more.at[i];
  }
  INLINE i64 row_of(int run) const { return result_row(down(run)); }
  INLINE i64 tiled_row(int h) const { return first_row + (h / 2 * kSlabPitch + h % 2 * 8); }
#if HAS_HALO
  INLINE i64 result_row(int h) const { return result_rows[h]; }
  // Tiles count each line's halo as rows too. Those get a row past the last, and are dropped.
  INLINE void find_rows(const Args& a) {
    EACH(h, kRows) {
      const u32 row = tiled_row(h), line = row / u32(output_x(a) + kHalo);
      const bool exists = row - line * u32(output_x(a) + kHalo) < output_x(a);
      result_rows[h] = exists ? row - line * kHalo : rows(a);
    }
  }
#else
  INLINE i64 result_row(int h) const { return tiled_row(h); }
  INLINE void find_rows(const Args&) {}
#endif
  INLINE int column_of(int run) const { return first_column + across(run) * 4 * kRun; }
  INLINE int column_to_read(int run) const {
    return kColumns % kTileColumns == 0 ? column_of(run) : smaller(column_of(run), kColumns - kRun);
  }

  // It reads only constants. The bias is padded to whole tiles.
  INLINE void start(const Args& a, i64 row, int column, bool adds_bias) {
    first_row = row + threadIdx.x % 32 / 4;
    // A warp of 16 columns holds one half of each run of 8.
    first_column = kWarpColumns == 16 ? column / 32 * 32 + column % 32 / 4 + threadIdx.x % 4 * 8
                                      : column + threadIdx.x % 4 * kRun;
    find_rows(a);
    EACH(group, kRunsPerRow) {
      const auto bias =
          load_if<kRun, true>(kHasBias && adds_bias, bias_of(a) + column_of(run_at(0, group)));
      EACH(h, kRows)
        EACH(i, kRun) at(run_at(h, group), i) = bias[i];
    }
  }

  INLINE void fetch_run(const Args& a, int run) {
    if constexpr (kEpilogueWidth == kRun)
      fetched[run] = fetch(a, smaller(row_of(run), rows(a) - 1), column_to_read(run));
  }

  template <class Owns>
  INLINE void fetch_first(const Args& a, Owns owns) {
    EACH(run, kFetchAhead)
      if (owns(run)) fetch_run(a, run);
    EACH(group, kHoldsColumns ? kRunsPerRow : 0)
      columns[group] = fetch_columns(a, 0, column_to_read(run_at(0, group)));
  }

  template <class Owns>
  INLINE void finish_all(const Args& a, Owns owns) {
    u32 spoilt_runs = 0;
    EACH(run, kRuns) {
      if (kSharesColumns && !kHoldsColumns && down(run) == 0) {
        EACH(ahead, kColumnsAhead + 1) {
          const int group = across(run) + ahead;
          if ((run == 0 || ahead == kColumnsAhead) && group < kRunsPerRow)
            columns[group] = fetch_columns(a, 0, column_to_read(group * kRows));
        }
      }
      if (owns(run) && row_of(run) < rows(a) && !note_nan(run, spoilt_runs)) {
        EACH(part, kRun / kEpilogueWidth) {
          const int column = column_of(run) + part * kEpilogueWidth;
          if (kColumns % kTileColumns != 0 && column >= kColumns) continue;
          Accumulator values[kEpilogueWidth];
          EACH(i, kEpilogueWidth) values[i] = at(run, part * kEpilogueWidth + i);
          finish(
              a, row_of(run), column, values,
              kEpilogueWidth == kRun ? fetched[run] : fetch(a, row_of(run), column),
              kSharesColumns || kHoldsColumns ? columns[across(run)] : fetch_columns(a, 0, column));
        }
      }
      // The registers of finished accumulators take further loads.
      EACH(i, kFetchGrowth) {
        const int later = kFetchAhead + run * kFetchGrowth + i;
        if (later < kRuns && owns(later)) fetch_run(a, later);
      }
    }
    if (spoilt_runs != 0) finish_plainly(a, spoilt_runs);
  }

#if HAS_IDLE_WEIGHTS
  INLINE bool note_nan(int run, u32& runs) {
    static_assert(kRuns <= 32);
    bool has_nan = false;
    EACH(i, kRun) has_nan |= op::is_nan(at(run, i));
    runs |= u32(has_nan) << run;
    return has_nan;
  }

  INLINE void finish_plainly(const Args& a, u32 runs) const {
#pragma unroll 1
    for (int i = 0; i < kRuns * (kRun / kEpilogueWidth); ++i) {
      const int run = i % kRuns, column = column_of(run) + i / kRuns * kEpilogueWidth;
      if ((runs >> run & 1) == 0 || column >= kColumns) continue;
      Accumulator values[kEpilogueWidth] = {};
#pragma unroll 1
      for (int next = 0; next < kEpilogueWidth; ++next) {
        EACH(v, kEpilogueWidth - 1) values[v] = values[v + 1];
        values[kEpilogueWidth - 1] = plain_sum(a, row_of(run), column + next);
      }
      finish(a, row_of(run), column, values, fetch(a, row_of(run), column));
    }
  }
#else
  INLINE bool note_nan(int, u32&) { return false; }
  INLINE void finish_plainly(const Args&, u32) const {}
#endif
};

// Tiles go through the smaller operand first, so that the larger one is read from memory once. If
// L2 cannot hold even that, they go through it in bands.
INLINE void locate_tile(u32 tile, u32 row_tiles, u32& row_tile, u32& column_tile) {
  u32 inner = kRowsFirst ? row_tiles : kColumnTiles, first = 0;
  if constexpr (kBand > 0) {
    const u32 in_band = kBand * (kRowsFirst ? kColumnTiles : row_tiles);
    first = tile / in_band * kBand;
    inner = smaller<u32>(kBand, inner - first);
    tile %= in_band;
  }
  row_tile = kRowsFirst ? first + tile % inner : tile / inner;
  column_tile = kRowsFirst ? tile / inner : first + tile % inner;
}
