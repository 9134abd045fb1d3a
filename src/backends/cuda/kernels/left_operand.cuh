// Addresses a GEMM's left operand by row and k: a strided matrix, or for an implicit-GEMM
// convolution, the im2col matrix, which is never stored.

#if IS_CONVOLUTION
struct LeftRow {
  const Element* corner;
  int z, y, x;
};

// As GemmShape::first_channel.
INLINE int first_channel(u32 column) {
  constexpr int kChunk = 16 / sizeof(Element);
  return smaller<u32>(column / kGroupColumns * kGroupChannels / kChunk * kChunk, kLastFirstChannel);
}

INLINE LeftRow left_row(const Args& a, i64 row, int column) {
  const Pixel p = window_corner(a, RowCounter(row), output_x(a));
  return {a.in0 + (pixel_offset(a, p.image, p.z, p.y, p.x) + first_channel(column)), p.z, p.y, p.x};
}

INLINE const Element* left_element(const Args& a, const LeftRow& row, u32 k, bool& exists) {
  const u32 tap = k / kTapChannels;
  const int x = tap % kKernelX * kDilationX;
  const int y = tap / kKernelX % kKernelY * kDilationY;
  const int z = kKernelZ > 1 ? tap / (kKernelX * kKernelY) * kDilationZ : 0;
  exists = exists && is_inside(a, kHasZ ? row.z + z : 0, row.y + y, row.x + x);
  return row.corner + (pixel_offset(a, 0, z, y, x) + k % kTapChannels);
}
#else
using LeftRow = const Element*;

INLINE LeftRow left_row(const Args& a, i64 row, int = 0) {
  return a.in0 + row * left_row_stride(a);
}
INLINE const Element* left_element(const Args& a, LeftRow row, u32 k, bool&) {
  return row + k * left_k_stride(a);
}
#endif
