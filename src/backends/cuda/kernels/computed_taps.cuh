// A depthwise convolution's weights where they are no constant, and so lie as [channels, taps].

struct Taps {
  Accumulator of[kEpilogueWidth];
  INLINE Accumulator operator[](int v) const { return of[v]; }
};

INLINE Taps weights_at(const Args& a, int tap, i64 channel) {
  Taps taps;
  EACH(v, kEpilogueWidth)
    taps.of[v] = widen(a.in1[(channel + v) * (kKernelZ * kKernelY * kKernelX) + tap]);
  return taps;
}
