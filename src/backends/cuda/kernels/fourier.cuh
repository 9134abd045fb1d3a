// The discrete Fourier transform, in Stockham passes through global memory whose radices are whole
// transforms in shared memory. Most rows take one pass. A length that has a large prime factor, or
// is not fixed, becomes a convolution of a power of two, by Bluestein's algorithm. The inverse is
// the conjugate of the conjugate's transform.

INLINE Complex pair_at(const Real* at) {
  if constexpr (!kIsInputAligned) return {at[0], at[1]};
  const auto pair = load<2>(at);
  return {pair[0], pair[1]};
}

INLINE Complex input_at(const Args& a, i64 row, u32 i) {
  const Real* at = a.in0 + (row * length(a) + i) * kParts;
  if constexpr (kParts == 1) return {at[0], 0};
  return kIsInverse ? conjugate(pair_at(at)) : pair_at(at);
}

INLINE void put_term(const Args& a, i64 row, u32 term, Complex value) {
  const Real parts[2] = {Real(value.x), Real(kIsInverse ? -value.y : value.y)};
  if (term >= terms(a)) return;
  Real* at = a.out + (row * terms(a) + term) * 2;
  if constexpr (kIsOutputAligned)
    store(at, parts);
  else
    at[0] = parts[0], at[1] = parts[1];
}

// The passes write the two halves of `between` by turns.
INLINE Complex* written_by(const Args& a, int pass, i64 row) {
  return between(a) + (pass % 2 * buffer_rows(a) + row) * padded(a);
}

// Joins transforms of length `done` into ones `plan.length` times as long. A column is the values
// that one such butterfly takes, and neighbouring threads take neighbouring addresses.
template <int Batch, class Plan, class Read, class Write>
INLINE void run_pass(const Args& a, Plan plan, i64 row_count, u32 done, Read read, Write write) {
  __shared__ Signals tile;
  const u32 radix = plan.length, stride = u32(padded(a)) / radix, room = kTile / radix;
  const u32 first = blockIdx.x * room, columns = smaller<i64>(room, row_count * stride - first);
  const auto column_at = [&](u32 i, bool is_dense) { return is_dense ? i / radix : i % room; };
  const auto place_at = [&](u32 i, bool is_dense) { return is_dense ? i % radix : i / room; };
#pragma unroll 1
  for (u32 start = threadIdx.x; start < kTile; start += Batch * kThreads) {
    Complex values[Batch];
    EACH(n, Batch) {
      const u32 i = smaller(start + n * kThreads, room * radix - 1);
      const u32 column = first + smaller(column_at(i, stride == 1), columns - 1);
      values[n] = read(column / stride, column % stride + place_at(i, stride == 1) * stride);
    }
    EACH(n, Batch) {
      const u32 i = start + n * kThreads, column = column_at(i, stride == 1);
      const u32 r = place_at(i, stride == 1), k = (first + column) % done;
      if (done > 1) values[n] = values[n] * any_root_of_unity(k * r, done * radix);
      if (i < room * radix) tile[column * radix + r] = values[n];
    }
  }
  __syncthreads();
  plan.transform(tile, columns * radix);
  for (u32 i = threadIdx.x; i < room * radix; i += kThreads) {
    const u32 column = column_at(i, done == 1), r = place_at(i, done == 1);
    if (column >= columns) continue;
    const u32 j = (first + column) % stride, k = j % done;
    write((first + column) / stride, (j - k) * radix + k + r * done, tile[column * radix + r]);
  }
}

template <int Pass, u32 Done, class Plan>
INLINE void fixed_pass(const Args& a, Plan plan) {
  const auto read = [&](i64 row, u32 i) {
    return Pass == 0 ? input_at(a, row, i) : written_by(a, Pass - 1, row)[i];
  };
  const auto write = [&](i64 row, u32 i, Complex value) {
    if (Done * plan.length == length(a))
      put_term(a, row, i, value);
    else
      written_by(a, Pass, row)[i] = value;
  };
  run_pass<kTile / kThreads>(a, plan, rows(a), Done, read, write);
}

// A real row of even length is transformed as a complex one of half that length, whose terms k and
// half - k then give those of its even and its odd samples.
template <class Plan>
INLINE void transform_real_rows(const Args& a, Plan plan) {
  constexpr u32 kHalf = Plan::length, kRoom = kTile / kHalf, kPairs = ceil_div(kHalf, 2u);
  constexpr bool kIsPowerOfTwo = (kHalf & (kHalf - 1)) == 0;
  // So many rows share a root of unity.
  constexpr u32 kSharing = smaller(kRoom, 4u);
  __shared__ Signals tile;
  const i64 first = i64(blockIdx.x) * kRoom;
  const u32 own_rows = smaller<i64>(kRoom, rows(a) - first), size = own_rows * kHalf;
  const Real* from = a.in0 + first * 2 * kHalf;
  Complex pairs[kTile / kThreads] = {};
  EACH(i, kTile / kThreads) {
    if (i * kThreads + threadIdx.x < size)
      pairs[i] = pair_at(from + 2 * threadIdx.x + 2 * i * kThreads);
  }
  EACH(i, kTile / kThreads) tile.at<true>(threadIdx.x, i * kThreads) = pairs[i];
  __syncthreads();
  // Missing rows are zeros: a constant size spares the passes their branches.
  plan.transform(tile, kRoom * kHalf);
  for (u32 item = threadIdx.x; item < ceil_div(own_rows, kSharing) * kPairs; item += kThreads) {
    const u32 k = item % kPairs;
    const Complex root = times_minus_i(root_of_unity(k, 2 * kHalf)) * 0.5;
    EACH(i, kSharing) {
      const u32 row = item / kPairs * kSharing + i;
      if (row >= own_rows) continue;
      const Complex own = tile.at<kIsPowerOfTwo>(row * kHalf, k);
      const Complex opposite =
          conjugate(tile.at<kIsPowerOfTwo>(row * kHalf, k == 0 ? 0 : kHalf - k));
      const Complex even = (own + opposite) * 0.5, odd = (own - opposite) * root;
      put_term(a, first + row, k, even + odd);
      put_term(a, first + row, kHalf + k, even - odd);
      if (k == 0) continue;
      put_term(a, first + row, kHalf - k, conjugate(even - odd));
      put_term(a, first + row, 2 * kHalf - k, conjugate(even + odd));
    }
  }
  // The middle term is its own opposite.
  for (u32 row = threadIdx.x; kHalf % 2 == 0 && row < own_rows; row += kThreads) {
    const Complex middle = tile[row * kHalf + kHalf / 2];
    put_term(a, first + row, kHalf / 2, conjugate(middle));
    put_term(a, first + row, kHalf + kHalf / 2, middle);
  }
}

// exp(-pi i n^2 / length), with its phase reduced exactly.
INLINE Complex chirp(const Args& a, u32 n) {
  const u32 period = 2 * length(a);
  return any_root_of_unity(u64(n) * n % period, period);
}

// The steps of the forward transform, which has the filter as one more row, and then those of the
// inverse one. A length that is itself a power of two needs only the first.
INLINE void power_of_two_pass(const Args& a, int step) {
  const bool convolves = padded(a) != length(a), is_back = step >= kMostPasses;
  const int count = passes(a), pass = step % kMostPasses, written = is_back ? count + pass : pass;
  const int bits = 31 - __clz(u32(padded(a)));
  const int bits_done = bits * pass / count, own_bits = bits * (pass + 1) / count - bits_done;
  const auto read = [&](i64 row, u32 i) -> Complex {
    if (written > 0) {
      const Complex value = written_by(a, written - 1, row)[i];
      return pass > 0 ? value : conjugate(value * written_by(a, written - 1, rows(a))[i]);
    }
    if (!convolves) return input_at(a, row, i);
    const bool is_filter = row == rows(a);
    const u32 n = is_filter && i >= length(a) ? padded(a) - i : i;
    if (n >= length(a)) return {};
    const Complex factor = chirp(a, n);
    return is_filter ? conjugate(factor) * (Scalar(1) / u32(padded(a)))
                     : input_at(a, row, n) * factor;
  };
  const auto write = [&](i64 row, u32 i, Complex value) {
    if (pass + 1 < count || is_back != convolves)
      written_by(a, written, row)[i] = value;
    else if (i < terms(a))
      put_term(a, row, i, convolves ? conjugate(value) * chirp(a, i) : value);
  };
  run_pass<1>(a, PowerOfTwo{1u << own_bits}, rows(a) + (convolves && !is_back), 1u << bits_done,
              read, write);
}
