// Stockham's FFT of the short signals that fill a tile of shared memory, a radix at a time. It
// computes in `Scalar`, float or double.

struct alignas(2 * sizeof(Scalar)) Complex {
  Scalar x, y;
};
INLINE Complex operator+(Complex p, Complex q) { return {p.x + q.x, p.y + q.y}; }
INLINE Complex operator-(Complex p, Complex q) { return {p.x - q.x, p.y - q.y}; }
INLINE Complex operator*(Complex p, Scalar factor) { return {p.x * factor, p.y * factor}; }
INLINE Complex operator*(Complex p, Complex q) {
  return {p.x * q.x - p.y * q.y, p.x * q.y + p.y * q.x};
}
INLINE Complex conjugate(Complex p) { return {p.x, -p.y}; }
INLINE Complex times_minus_i(Complex p) { return {p.y, -p.x}; }

INLINE void sin_cos_pi(float x, float& sine, float& cosine) { sincospif(x, &sine, &cosine); }
INLINE void sin_cos_pi(double x, double& sine, double& cosine) { sincospi(x, &sine, &cosine); }

// exp(-2 pi i step / period), for a step of at most half the period.
INLINE Complex root_of_unity(u32 step, u32 period) {
  const Scalar turns = Scalar(step) / Scalar(period);
  Complex root;
  sin_cos_pi(-2 * turns, root.y, root.x);
  return root;
}

// For any step below the period, from its nearer end: a smaller angle is rounded by less.
INLINE Complex any_root_of_unity(u32 step, u32 period) {
  const Complex root = root_of_unity(smaller(step, period - step), period);
  return step > period - step ? conjugate(root) : root;
}

// The same for an odd radix, as constants.
INLINE Complex small_root(int step, int radix);

template <int Radix>
INLINE void butterfly(Complex (&v)[Radix]) {
  if constexpr (Radix % 2 == 0) {
    constexpr int kHalf = Radix / 2;
    constexpr Scalar kDiagonal = 0.70710678118654752440;
    Complex even[kHalf], odd[kHalf];
    EACH(i, kHalf) even[i] = v[2 * i], odd[i] = v[2 * i + 1];
    butterfly(even);
    butterfly(odd);
    EACH(i, kHalf) {
      const int eighths = i * 8 / Radix;
      Complex turned = eighths >= 2 ? times_minus_i(odd[i]) : odd[i];
      if (eighths % 2 != 0) turned = (turned + times_minus_i(turned)) * kDiagonal;
      v[i] = even[i] + turned, v[i + kHalf] = even[i] - turned;
    }
  } else if constexpr (Radix > 1) {
    // Opposite terms share a cosine, and a sine but for its sign.
    constexpr int kPairs = Radix / 2;
    const Complex first = v[0];
    Complex sums[kPairs], differences[kPairs];
    EACH(i, kPairs) {
      sums[i] = v[i + 1] + v[Radix - 1 - i];
      differences[i] = times_minus_i(v[i + 1] - v[Radix - 1 - i]);
      v[0] = v[0] + sums[i];
    }
    EACH(k, kPairs) {
      Complex cosines = first, sines{};
      EACH(i, kPairs) {
        const Complex root = small_root((k + 1) * (i + 1) % Radix, Radix);
        cosines = cosines + sums[i] * root.x;
        sines = sines + differences[i] * root.y;
      }
      v[k + 1] = cosines - sines, v[Radix - 1 - k] = cosines + sines;
    }
  }
}

// Swizzled, so that strides of any power of two, and the runs that `join` writes, meet no bank
// twice. The swizzle distributes over XOR.
struct Signals {
  Complex values[kTile];

  static INLINE u32 byte_of(u32 i) {
    const u32 high = i >> 4 ^ i >> 8;
    const u32 mask =
        sizeof(Complex) == 8 ? (high ^ high << 1) & 15 : (i >> 3 ^ i >> 6 ^ i >> 9) & 7;
    return (i ^ mask) * u32(sizeof(Complex));
  }
  // At `base + offset`. If the two share no bit, a constant offset costs one instruction.
  template <bool SharesNoBit>
  INLINE Complex& at(u32 base, u32 offset) {
    const u32 byte = SharesNoBit ? byte_of(base) ^ byte_of(offset) : byte_of(base + offset);
    return *reinterpret_cast<Complex*>(reinterpret_cast<char*>(values) + byte);
  }
  INLINE Complex& operator[](u32 i) { return at<false>(i, 0); }
};

// Joins transforms of length `done` into ones `Radix` times as long, in the first `size` values.
template <int Radix, bool IsPowerOfTwo>
INLINE void join(Signals& tile, u32 size, u32 length, u32 done) {
  constexpr int kOwn = ceil_div(kTile / Radix, kThreads);
  // The remainder tells the compiler its range.
  const u32 thread = threadIdx.x % kThreads, stride = length / Radix;
  Complex v[kOwn][Radix];
  EACH(i, kOwn) {
    const u32 item = i * kThreads + thread, j = item % stride;
    if (item * Radix >= size) continue;
    EACH(r, Radix) v[i][r] = tile.at<IsPowerOfTwo>(item / stride * length + j, r * stride);
    if (done > 1) {
      Complex powers[Radix];
      EACH(r, Radix) {
        if (r == 0) continue;
        // A power multiplies the error of its root, so the high ones start from a second root.
        const int part = r > 3 && Radix > 6 ? 3 : 1;
        const bool is_root = r == 1 || (r == 3 && Radix > 6);
        powers[r] =
            is_root ? root_of_unity(j % done * r, done * Radix) : powers[part] * powers[r - part];
        v[i][r] = v[i][r] * powers[r];
      }
    }
    butterfly(v[i]);
  }
  __syncthreads();
  EACH(i, kOwn) {
    const u32 item = i * kThreads + thread, k = item % done;
    if (item * Radix < size)
      EACH(r, Radix) tile.at<IsPowerOfTwo>((item - k) * Radix + k, r * done) = v[i][r];
  }
  __syncthreads();
}

template <int... Radices>
struct FixedRadices {
  static constexpr u32 length = (1 * ... * Radices);

  INLINE void transform(Signals& tile, u32 size) const {
    u32 done = 1;
    ((join<Radices, (length & (length - 1)) == 0>(tile, size, length, done), done *= Radices), ...);
  }
};

struct PowerOfTwo {
  u32 length;

  INLINE void transform(Signals& tile, u32 size) const {
    u32 done = 1u << (31 - __clz(length)) % 3;
    if (done == 2) join<2, true>(tile, size, length, 1);
    if (done == 4) join<4, true>(tile, size, length, 1);
#pragma unroll 1
    for (; done < length; done *= 8) join<8, true>(tile, size, length, done);
  }
};
