// Loads tiles of a GEMM's left operand by TMA: in tiled mode for a matrix, and in im2col mode for
// an implicit-GEMM convolution.

#if IS_CONVOLUTION
using TileOrigin = Pixel;

// Under multicast, the second block of the last cluster may have no rows. It loads from the
// tensor's last pixel onwards.
INLINE Pixel tile_origin(const Args& a, int row) {
  return window_corner(a, u32(smaller<i64>(row, rows(a) - 1)));
}

INLINE void load_left(const Args& a, u32 target, const TensorMap& map, const Pixel& origin,
                      int column, int block, u32 barrier) {
  constexpr int kBlocksPerTap = ceil_div<int>(kTapChannels, kBlockK);
  const int tap = block / kBlocksPerTap;
  copy_patches(target, map, first_channel(column) + block % kBlocksPerTap * kBlockK, origin.x,
               origin.y, int(origin.image), tap % kKernelX * kDilationX,
               tap / kKernelX * kDilationY, barrier);
}
#else
using TileOrigin = int;

INLINE int tile_origin(const Args&, int row) { return row; }
INLINE void load_left(const Args& a, u32 target, const TensorMap& map, int row, int, int block,
                      u32 barrier) {
  copy_tile(target, map, block * kBlockK, row, barrier);
}
#endif
