// Loads tiles of a GEMM's left operand by TMA: in tiled mode for a matrix, and in im2col mode for
// an implicit-GEMM convolution. There a tile may be a strip, with a halo of kHalo more pixels, of
// which each tap along x reads a shifted part.

#if IS_CONVOLUTION
using TileOrigin = Pixel;
constexpr int kBlocksPerTap = ceil_div<int>(kTapChannels, kBlockK);
constexpr int kStripTaps = kHalo > 0 ? kKernelX : 1, kTapShift = kDilationX;

// Under multicast, the second block of the last cluster may have no rows. It loads from the
// tensor's last pixel onwards.
INLINE Pixel tile_origin(const Args& a, int row) {
  return window_corner(a, u32(smaller<i64>(row, tiled_rows(a) - 1)), output_x(a) + kHalo);
}

// The block of K that comes at `place`, when those that share a strip come together.
INLINE int block_at(int place) {
  const int strip = place / kStripTaps;
  return (strip / kBlocksPerTap * kStripTaps + place % kStripTaps) * kBlocksPerTap +
         strip % kBlocksPerTap;
}

INLINE void load_left(const Args& a, u32 target, const TensorMap& map, const Pixel& origin,
                      int column, int block, u32 barrier) {
  const int tap = block / kBlocksPerTap;
  const int channel = first_channel(column) + block % kBlocksPerTap * kBlockK;
  const int right = tap % kKernelX * kDilationX, down = tap / kKernelX % kKernelY * kDilationY;
  if constexpr (kHasZ)
    copy_volumes(target, map, channel, origin.x, origin.y, origin.z, int(origin.image), right, down,
                 tap / (kKernelX * kKernelY) * kDilationZ, barrier);
  else
    copy_patches(target, map, channel, origin.x, origin.y, int(origin.image), right, down, barrier);
}

// Leaves out the taps along the outermost axis that lie in the padding for all of these rows.
INLINE void find_live_blocks(const Args& a, int row, int row_count, int& first, int& count) {
  constexpr int kTaps = kHasZ ? kKernelZ : kKernelY, kDilation = kHasZ ? kDilationZ : kDilationY;
  const Pixel top = tile_origin(a, row), bottom = tile_origin(a, row + row_count - 1);
  if (top.image != bottom.image) return;
  const int to_start = -(kHasZ ? bottom.z : bottom.y);
  const int to_end = kHasZ ? input_z(a) - top.z : input_y(a) - top.y;
  int begin = 0, end = 1;
  EACH(tap, kTaps - 1) begin += tap * kDilation < to_start, end += (tap + 1) * kDilation < to_end;
  first = begin * (kBlocksInK / kTaps);
  count = (end > begin ? end - begin : 1) * (kBlocksInK / kTaps);
}
#else
using TileOrigin = int;
constexpr int kStripTaps = 1, kTapShift = 0;

INLINE int block_at(int place) { return place; }
INLINE int tile_origin(const Args&, int row) { return row; }
INLINE void load_left(const Args& a, u32 target, const TensorMap& map, int row, int, int block,
                      u32 barrier) {
  copy_tile(target, map, block * kBlockK, row, barrier);
}
#endif
