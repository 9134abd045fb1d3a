// A warp's share of a product: kSlabs slabs of 16 rows, kSlabPitch apart, by kWarpColumns.
// The weights' rows are shuffled (see pack_weights) so that the sums that the matrix instructions
// give a thread are runs of 8 neighbouring columns. Results then go straight to memory.
struct Accumulators {
  static constexpr int kRuns = kSlabs * kWarpColumns / 16;
  static constexpr int kRunsPerRow = kWarpColumns / 32;

  float sum[kSlabs][kWarpColumns / 2];
  Fetched fetched[kRuns];
  i64 first_row;
  int first_column;

  INLINE float& at(int run, int i) {
    const int half_slab = run / kRunsPerRow;
    return sum[half_slab / 2][run % kRunsPerRow * 16 + i / 2 * 4 + half_slab % 2 * 2 + i % 2];
  }
  INLINE i64 row_of(int run) const {
    return first_row + (run / kRunsPerRow / 2 * kSlabPitch + run / kRunsPerRow % 2 * 8);
  }
  INLINE int column_of(int run) const { return first_column + run % kRunsPerRow * 32; }

  // It reads only constants. The bias is padded to whole tiles.
  INLINE void start(const Args& a, i64 row, int column, bool adds_bias) {
    first_row = row + threadIdx.x % 32 / 4;
    first_column = column + threadIdx.x % 4 * 8;
    EACH(group, kRunsPerRow) {
      const auto bias = load_if<8, true>(kHasBias && adds_bias, bias_of(a) + column_of(group));
      EACH(half_slab, 2 * kSlabs)
        EACH(i, 8) at(half_slab * kRunsPerRow + group, i) = bias[i];
    }
  }

  INLINE void fetch_run(const Args& a, int run) {
    if constexpr (kEpilogueWidth == 8) {
      const int column =
          kColumns % kTileColumns == 0 ? column_of(run) : smaller(column_of(run), kColumns - 8);
      fetched[run] = fetch(a, smaller(row_of(run), rows(a) - 1), column);
    }
  }

  template <class Owns>
  INLINE void fetch_first(const Args& a, Owns owns) {
    EACH(run, kFetchAhead)
      if (owns(run)) fetch_run(a, run);
  }

  template <class Owns>
  INLINE void finish_all(const Args& a, Owns owns) {
    EACH(run, kRuns) {
      if (owns(run) && row_of(run) < rows(a)) {
        EACH(part, 8 / kEpilogueWidth) {
          const int column = column_of(run) + part;
          if (kColumns % kTileColumns != 0 && column >= kColumns) continue;
          float values[kEpilogueWidth];
          EACH(i, kEpilogueWidth) values[i] = at(run, part + i);
          finish(a, row_of(run), column, values,
                 kEpilogueWidth == 8 ? fetched[run] : fetch(a, row_of(run), column));
        }
      }
      // The registers of finished sums take further loads.
      EACH(i, kFetchGrowth) {
        const int later = kFetchAhead + run * kFetchGrowth + i;
        if (later < kRuns && owns(later)) fetch_run(a, later);
      }
    }
  }
};

// Tiles go through the smaller operand first, so that the larger one is read from memory once.
INLINE void locate_tile(u32 tile, u32 row_tiles, u32& row_tile, u32& column_tile) {
  row_tile = kRowsFirst ? tile % row_tiles : tile / kColumnTiles;
  column_tile = kRowsFirst ? tile / row_tiles : tile % kColumnTiles;
}

// Packed weights are blocks of 64 in depth; in each, a row of 128 bytes for every column.
INLINE const char* weight_block(const Args& a, int block, int column) {
  return reinterpret_cast<const char*>(a.in1) +
         (i64(block) * kColumnTiles * kTileColumns + column) * 128;
}
