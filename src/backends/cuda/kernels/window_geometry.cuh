// Index arithmetic for the sliding window of a channels-last convolution or pool. There are always
// three spatial axes here: z, y, x.

struct Pixel {
  i64 image;
  int z, y, x;
};

// The first input pixel under the window of an output pixel, with lines counted as `width` long.
template <class Counter>
INLINE Pixel window_corner(const Args& a, Counter pixel, i64 width) {
  const Counter line = pixel / Counter(width);
  const Counter plane = line / Counter(output_y(a));
  const Counter image = plane / Counter(output_z(a));
  return {i64(image), int(plane - image * output_z(a)) * kStrideZ - int(pad_z(a)),
          int(line - plane * output_y(a)) * kStrideY - int(pad_y(a)),
          int(pixel - line * width) * kStrideX - int(pad_x(a))};
}

INLINE bool is_inside(const Args& a, int z, int y, int x) {
  return u32(z) < u32(input_z(a)) && u32(y) < u32(input_y(a)) && u32(x) < u32(input_x(a));
}

INLINE i64 pixel_offset(const Args& a, i64 image, int z, int y, int x) {
  return (((image * input_z(a) + z) * input_y(a) + y) * input_x(a) + x) * channels(a);
}
