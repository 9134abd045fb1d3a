// Matrix instructions leave a row's columns spread over a quad of lanes, two at a time.

// Gives each lane of a quad the four words that its lanes had at that lane's position.
INLINE void transpose_quad(u32 (&word)[4]) {
  EACH(level, 2) {
    const int distance = 1 << level;
    const bool is_upper = (threadIdx.x & distance) != 0;
    EACH(i, 2) {
      u32 &low = word[i << (1 - level)], &high = word[(i << (1 - level)) + distance];
      const u32 got = __shfl_xor_sync(~0u, is_upper ? low : high, distance);
      low = is_upper ? got : low;
      high = is_upper ? high : got;
    }
  }
}
