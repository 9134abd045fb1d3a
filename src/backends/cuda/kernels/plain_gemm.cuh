// A shared-memory tiled GEMM or convolution of any type and layout, without tensor cores: 64x64 for
// a block, and 4x4 for a thread. `left`, `right`, `column_at`, `with_bias` and PLACE are generated
// for the layer. Batches include the groups of a convolution.

KERNEL(256, 1) gemm(const __grid_constant__ Args a) {
  constexpr int kStep = 16;
  __shared__ Accumulator left_tile[kStep][65], right_tile[kStep][65];
  const i64 column_tiles = ceil_div(columns(a), 64LL), row_tiles = ceil_div(rows(a), 64LL);
  if (HAS_DEVICE_SIZE && blockIdx.x >= column_tiles * row_tiles) return wait_for_inputs(a);
  const i64 first_column = blockIdx.x % column_tiles * 64;
  const i64 first_row = blockIdx.x / column_tiles % row_tiles * 64;
  const i64 batch = blockIdx.x / column_tiles / row_tiles;
  const int across = threadIdx.x % 16, down = threadIdx.x / 16;
  const auto place_of = [&](int j) {
    return (j / kEpilogueWidth * 16 + across) * kEpilogueWidth + j % kEpilogueWidth;
  };
  Accumulator accumulators[4][4] = {};
  wait_for_inputs(a);
  for (i64 start = 0; start < k_size(a); start += kStep) {
    const i64 k = start + across;
    EACH(i, 4) {
      const int line = down + 16 * i;
      left_tile[across][line] = k < k_size(a) && first_row + line < rows(a)
                                    ? left(a, batch, first_row + line, k)
                                    : Accumulator(0);
      right_tile[across][line] = k < k_size(a) && first_column + line < columns(a)
                                     ? right(a, batch, k, column_at(first_column + line))
                                     : Accumulator(0);
    }
    __syncthreads();
    EACH(step, kStep)
      EACH(i, 4)
        EACH(j, 4) {
          const Accumulator x = left_tile[step][down + 16 * i], y = right_tile[step][place_of(j)];
          if constexpr (is_float<Accumulator>)
            accumulators[i][j] += x * y;
          else
            accumulators[i][j] = op::add(accumulators[i][j], op::mul(x, y));
        }
    __syncthreads();
  }
  EACH(i, 4)
    EACH(part, 4 / kEpilogueWidth) {
      i64 row = first_row + down + 16 * i, column = first_column + place_of(part * kEpilogueWidth);
      if (row >= rows(a) || column >= columns(a)) continue;
      PLACE;
      Accumulator sums[kEpilogueWidth];
      EACH(v, kEpilogueWidth)
        sums[v] = with_bias(a, column_at(column + v), accumulators[i][part * kEpilogueWidth + v]);
      finish(a, row, column, sums, fetch(a, row, column));
    }
}
