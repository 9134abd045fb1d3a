// A product or convolution of any type and layout, in tiles of 64x64 with no matrix instructions.
// `left`, `right` and `finish_one` know the layer. Batches include the groups of a convolution.
KERNEL(256, 1) product(const __grid_constant__ Args a) {
  constexpr int kStep = 16;
  __shared__ Sum left_tile[kStep][65], right_tile[kStep][65];
  const i64 column_tiles = ceil_div(columns(a), 64LL), row_tiles = ceil_div(rows(a), 64LL);
  const i64 first_column = blockIdx.x % column_tiles * 64;
  const i64 first_row = blockIdx.x / column_tiles % row_tiles * 64;
  const i64 batch = blockIdx.x / column_tiles / row_tiles;
  const int across = threadIdx.x % 16, down = threadIdx.x / 16;
  Sum sums[4][4] = {};
  wait_for_inputs(a);
  for (i64 start = 0; start < depth(a); start += kStep) {
    const i64 k = start + across;
    EACH(i, 4) {
      const int line = down + 16 * i;
      left_tile[across][line] =
          k < depth(a) && first_row + line < rows(a) ? left(a, batch, first_row + line, k) : Sum(0);
      right_tile[across][line] = k < depth(a) && first_column + line < columns(a)
                                     ? right(a, batch, k, first_column + line)
                                     : Sum(0);
    }
    __syncthreads();
    EACH(step, kStep)
      EACH(i, 4)
        EACH(j, 4) {
          const Sum x = left_tile[step][down + 16 * i], y = right_tile[step][across + 16 * j];
          if constexpr (is_float<Sum>)
            sums[i][j] += x * y;
          else
            sums[i][j] = op::add(sums[i][j], op::mul(x, y));
        }
    __syncthreads();
  }
  EACH(i, 4)
    EACH(j, 4) {
      const i64 row = first_row + down + 16 * i, column = first_column + across + 16 * j;
      if (row < rows(a) && column < columns(a)) finish_one(a, batch, row, column, sums[i][j]);
    }
}
