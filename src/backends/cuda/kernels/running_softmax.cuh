// The online softmax of the tensor-core kernels: a running maximum and total for each query. Of
// each slab of 16 queries, a thread has parts of two rows.

template <class Combine>
INLINE float across_quad(float x, Combine combine) {
  x = combine(x, __shfl_xor_sync(~0u, x, 1));
  return combine(x, __shfl_xor_sync(~0u, x, 2));
}

// What a row's results are multiplied by.
INLINE float normaliser(float total, int keys) {
  return gives_zeros(total, keys) ? 0.f : __fdividef(1.f, total);
}

// A row that gives zeros still multiplies them by the values, which may not be finite. So its NaNs
// stay in its total, and leave its weights.
INLINE void pack_weights(u32 (&packed)[4], const float* eight) {
  EACH(i, 4) {
    packed[i] = pack_pair<Element>(eight[2 * i], eight[2 * i + 1]);
    if constexpr (kZeroesNanRows) packed[i] = max_of_pairs<Element>(packed[i], 0);
  }
}

// Results leave eight columns at a time.
INLINE void put(const Args& a, i64 row, int column, const float (&values)[8]) {
  finish(a, row, column, values, fetch(a, row, column));
}
INLINE void put(const Args& a, i64 row, int column, const Packet<Element, 8>& rounded) {
#if HAS_EPILOGUE
  float values[8];
  EACH(v, 8) values[v] = rounded[v];
  put(a, row, column, values);
#else
  *reinterpret_cast<uint4*>(a.out + row * kValueHeadSize + column) = {
      rounded.word[0], rounded.word[1], rounded.word[2], rounded.word[3]};
#endif
}

struct RunningSoftmax {
  float peak[2] = {MINUS_INFINITY, MINUS_INFINITY};
  float total[2] = {};
  // What the last `weigh` has made of all earlier weights.
  float fade[2];

  // Turns scores into weights. Raw ones need no mask, so one instruction scales and shifts them,
  // unless they are so large that it would not bring the peak to zero.
  template <int N, class Mask>
  INLINE void weigh(float (&scores)[N], bool is_raw, Mask apply_mask) {
    constexpr float kLargestRawPeak = 4096;
    // The peak lags by up to this much, so that the results seldom need to fade.
    constexpr float kLeastRise = 3;
    float peaks[2], offsets[2], factor = kScale * kLog2E;
    const auto find_peaks = [&](float scale) {
      EACH(h, 2) {
        float most[2] = {scores[2 * h], scores[2 * h + 1]};
        EACH(j, N / 4 - 1)
          EACH(e, 2) most[e] = fmaxf(most[e], scores[4 * j + 4 + 2 * h + e]);
        const float all =
            across_quad(fmaxf(most[0], most[1]), [](float x, float y) { return fmaxf(x, y); });
        const float largest = __fmul_rn(all, scale);
        peaks[h] = largest - peak[h] > kLeastRise ? largest : peak[h];
        offsets[h] = -peaks[h] * kLog2E;
      }
    };
    const auto are_moderate = [&] {
      return __all_sync(~0u, fmaxf(fabsf(peaks[0]), fabsf(peaks[1])) < kLargestRawPeak);
    };
    is_raw &= kScale > 0 && kSoftcap == 0;
    if (is_raw) {
      find_peaks(kScale);
      is_raw = are_moderate();
    }
    if (!is_raw) {
      apply_mask();
      find_peaks(1);
      factor = kLog2E;
      if (!are_moderate()) {
        EACH(i, N) scores[i] -= finite_or_zero(peaks[i / 2 % 2]);
        offsets[0] = offsets[1] = 0;
      }
    }
    EACH(h, 2) {
      fade[h] = unless_nan(quick::exp2((peak[h] - finite_or_zero(peaks[h])) * kLog2E));
      peak[h] = peaks[h];
      float sums[2] = {total[h] * fade[h], 0.f};
      EACH(j, N / 4)
        EACH(e, 2) {
          float& score = scores[4 * j + 2 * h + e];
          score = quick::exp2(fmaf(score, factor, offsets[h]));
          sums[e] += score;
        }
      total[h] = sums[0] + sums[1];
    }
  }

  template <int N>
  INLINE void fade_results(float (&results)[N]) const {
    EACH(i, N) results[i] *= fade[i / 2 % 2];
  }

  INLINE float row_total(int h) const {
    return across_quad(total[h], [](float x, float y) { return x + y; });
  }
};
