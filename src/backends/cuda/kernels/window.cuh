// A direct depthwise convolution or pool, with register tiling. A thread computes kEpilogueWidth
// channels of kTileY x kTileX outputs, and reads each input pixel under them once.

constexpr int kWidth = kEpilogueWidth;
constexpr int kTaps = kKernelZ * kKernelY * kKernelX;
constexpr int kSpanX = (kTileX - 1) * kStrideX + (kKernelX - 1) * kDilationX + 1;
constexpr int kSpanY = (kTileY - 1) * kStrideY + (kKernelY - 1) * kDilationY + 1;

// The tap that output `output` of a tile has at input `position`, or -1.
INLINE constexpr int tap_at(int position, int output, int stride, int dilation, int kernel) {
  const int offset = position - output * stride;
  return offset >= 0 && offset % dilation == 0 && offset / dilation < kernel ? offset / dilation
                                                                             : -1;
}

#if POOLS_BYTES
// The larger of two 16-bit numbers has the larger high byte, so one instruction compares two pairs.
struct Totals {
  static constexpr u32 kShift = is_same<Accumulator, i8> ? 0x80808080 : 0;
  u32 even[kWidth / 4], odd[kWidth / 4];

  INLINE void start(Same) {
    EACH(w, kWidth / 4) even[w] = odd[w] = 0;
  }
  INLINE void add(const Packet<Accumulator, kWidth>& pixel, Same, bool exists) {
    EACH(w, kWidth / 4) {
      const u32 word = exists ? pixel.word[w] ^ kShift : 0;
      even[w] = __vmaxu2(even[w], word << 8), odd[w] = __vmaxu2(odd[w], word);
    }
  }
  INLINE Accumulator operator[](int v) const {
    return Accumulator((__byte_perm(even[v / 4], odd[v / 4], 0x7351) ^ kShift) >> v % 4 * 8);
  }
};
#else
struct Totals {
  Accumulator accumulators[kWidth];

  INLINE void start(const auto& first) {
    EACH(v, kWidth) accumulators[v] = first[v];
  }
  INLINE void add(const auto& pixel, const auto& weights, bool exists) {
    EACH(v, kWidth) absorb(accumulators[v], pixel[v], weights[v], exists);
  }
  INLINE Accumulator operator[](int v) const {
    const Accumulator count = Accumulator(kKernelZ) * kKernelY * kKernelX;
    // 16 bits hide the reciprocal's rounding.
    if constexpr (kAverages && is_half<Element>) return accumulators[v] * (1 / count);
    return kAverages ? accumulators[v] / count : accumulators[v];
  }
};
#endif

KERNEL(kThreads, 1) window(const __grid_constant__ Args a) {
  const Counter tiles_x = ceil_div<i64>(output_x(a), kTileX),
                tiles_y = ceil_div<i64>(output_y(a), kTileY);
  const Counter wanted = Counter(blockIdx.x) * kThreads + threadIdx.x;
  const Counter id = smaller<Counter>(wanted, work_items(a) - 1);
  const Counter tile = id / Counter(channels(a) / kWidth);
  const i64 channel = id % Counter(channels(a) / kWidth) * kWidth;
  const int x = tile % tiles_x * kTileX, y = tile / tiles_x % tiles_y * kTileY;
  const Counter plane = tile / tiles_x / tiles_y;
  const i64 image = plane / Counter(output_z(a));
  const int left = x * kStrideX - int(pad_x(a)), top = y * kStrideY - int(pad_y(a));
  const int front = int(plane % Counter(output_z(a))) * kStrideZ - int(pad_z(a));

  Totals totals[kTileY][kTileX];
  const auto first = first_value(a, channel);
  EACH(j, kTileY)
    EACH(i, kTileX) totals[j][i].start(first);
  const auto read = [&](int z, int row, int column, bool& exists) {
    exists = is_inside(a, z, row, column);
    return load_if<kWidth>(exists, a.in0 + pixel_offset(a, image, z, row, column) + channel);
  };

  if constexpr (kIsUnrolled) {
    if (kHasComputedWeights) wait_for_inputs(a);
    decltype(weights_at(a, 0, 0)) weights[kTaps];
    EACH(tap, kTaps) weights[tap] = weights_at(a, tap, channel);
    if (!kHasComputedWeights) wait_for_inputs(a);
    EACH(z, kKernelZ)
      EACH(row, kSpanY)
        EACH(column, kSpanX) {
          bool exists;
          const auto pixel = read(front + z * kDilationZ, top + row, left + column, exists);
          EACH(j, kTileY)
            EACH(i, kTileX) {
              const int tap_y = tap_at(row, j, kStrideY, kDilationY, kKernelY),
                        tap_x = tap_at(column, i, kStrideX, kDilationX, kKernelX);
              if (tap_y < 0 || tap_x < 0) continue;
              totals[j][i].add(pixel, weights[(z * kKernelY + tap_y) * kKernelX + tap_x], exists);
            }
        }
  } else if constexpr (kTileX > 1) {
    // A large kernel goes a line at a time, whose weights alone are in registers.
    wait_for_inputs(a);
#pragma unroll 1
    for (int line = 0; line < kKernelZ * kKernelY; ++line) {
      const int z = front + line / kKernelY * kDilationZ, row = top + line % kKernelY * kDilationY;
      decltype(weights_at(a, 0, 0)) weights[kKernelX];
      EACH(tap, kKernelX) weights[tap] = weights_at(a, line * kKernelX + tap, channel);
      EACH(column, kSpanX) {
        bool exists;
        const auto pixel = read(z, row, left + column, exists);
        EACH(i, kTileX) {
          const int tap = tap_at(column, i, kStrideX, kDilationX, kKernelX);
          if (tap >= 0) totals[0][i].add(pixel, weights[tap], exists);
        }
      }
    }
  } else {
    wait_for_inputs(a);
    for (int z = 0; z < kKernelZ; ++z) {
      for (int row = 0; row < kKernelY; ++row) {
#pragma unroll 4
        for (int column = 0; column < kKernelX; ++column) {
          bool exists;
          const auto pixel = read(front + z * kDilationZ, top + row * kDilationY,
                                  left + column * kDilationX, exists);
          const auto weights = weights_at(a, (z * kKernelY + row) * kKernelX + column, channel);
          totals[0][0].add(pixel, weights, exists);
        }
      }
    }
  }

  if (wanted != id) return;
  EACH(j, kTileY)
    EACH(i, kTileX) {
      if (y + j >= output_y(a) || x + i >= output_x(a)) continue;
      const i64 row = (plane * output_y(a) + y + j) * output_x(a) + x + i;
      Accumulator values[kWidth];
      EACH(v, kWidth) values[v] = totals[j][i][v];
      finish(a, row, channel, values, fetch(a, row, channel));
    }
}
