// Stockham's FFT of the short signals that fill a tile of shared memory, a radix at a time. It
// works in float64: a term near 0 is a difference of large ones.

struct alignas(16) Complex {
  double x, y;
};
INLINE Complex operator+(Complex p, Complex q) { return {p.x + q.x, p.y + q.y}; }
INLINE Complex operator-(Complex p, Complex q) { return {p.x - q.x, p.y - q.y}; }
INLINE Complex operator*(Complex p, double factor) { return {p.x * factor, p.y * factor}; }
INLINE Complex operator*(Complex p, Complex q) {
  return {p.x * q.x - p.y * q.y, p.x * q.y + p.y * q.x};
}
INLINE Complex conjugate(Complex p) { return {p.x, -p.y}; }
INLINE Complex times_minus_i(Complex p) { return {p.y, -p.x}; }

// exp(-2 pi i step / period).
INLINE Complex root_of_unity(u32 step, u32 period) {
  const double turns = is_same<Real, double> ? double(step) / period : step * (1.0 / period);
  Complex root;
  sincospi(-2 * turns, &root.y, &root.x);
  return root;
}

// The same for an odd radix, as constants.
INLINE Complex small_root(int step, int radix);

template <int Radix>
INLINE void butterfly(Complex (&v)[Radix]) {
  if constexpr (Radix % 2 == 0) {
    constexpr int kHalf = Radix / 2;
    constexpr double kDiagonal = 0.70710678118654752440;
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

// Swizzled, so that strides of any power of two meet no bank twice.
struct Signals {
  Complex values[kTile];

  INLINE Complex& operator[](u32 i) { return values[i ^ ((i >> 3 ^ i >> 6 ^ i >> 9) & 7)]; }
};

// Joins transforms of length `done` into ones `Radix` times as long, in the first `size` values.
template <int Radix>
INLINE void join(Signals& tile, u32 size, u32 length, u32 done) {
  constexpr int kOwn = ceil_div(kTile / Radix, kThreads);
  const u32 stride = length / Radix;
  Complex v[kOwn][Radix];
  EACH(i, kOwn) {
    const u32 item = i * kThreads + threadIdx.x, j = item % stride;
    if (item * Radix >= size) continue;
    EACH(r, Radix) v[i][r] = tile[item / stride * length + j + r * stride];
    if (done > 1) {
      Complex powers[Radix];
      powers[1] = root_of_unity(j % done, done * Radix);
      EACH(r, Radix) {
        if (r > 1) powers[r] = powers[r / 2] * powers[r - r / 2];
        if (r > 0) v[i][r] = v[i][r] * powers[r];
      }
    }
    butterfly(v[i]);
  }
  __syncthreads();
  EACH(i, kOwn) {
    const u32 item = i * kThreads + threadIdx.x, k = item % done;
    if (item * Radix < size)
      EACH(r, Radix) tile[(item - k) * Radix + k + r * done] = v[i][r];
  }
  __syncthreads();
}

template <int... Radices>
struct FixedRadices {
  static constexpr u32 length = (1 * ... * Radices);

  INLINE void transform(Signals& tile, u32 size) const {
    u32 done = 1;
    ((join<Radices>(tile, size, length, done), done *= Radices), ...);
  }
};

struct PowerOfTwo {
  u32 length;

  INLINE void transform(Signals& tile, u32 size) const {
    u32 done = 1u << (31 - __clz(length)) % 3;
    if (done == 2) join<2>(tile, size, length, 1);
    if (done == 4) join<4>(tile, size, length, 1);
#pragma unroll 1
    for (; done < length; done *= 8) join<8>(tile, size, length, done);
  }
};
