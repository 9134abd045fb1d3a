// Flash attention's online softmax: a running maximum and total for each query, and the final
// normalisation and store. In each slab of 16 queries a thread has parts of two rows.

#define MINUS_INFINITY __uint_as_float(0xFF800000)

template <class Combine>
INLINE float across_quad(float x, Combine combine) {
  x = combine(x, __shfl_xor_sync(~0u, x, 1));
  return combine(x, __shfl_xor_sync(~0u, x, 2));
}
// Subtracting a maximum of -inf would turn masked scores into NaN.
INLINE float finite_or_zero(float x) { return x == MINUS_INFINITY ? 0.f : x; }

// What a row's results are multiplied by.
INLINE float normaliser(float total, int keys) {
  return keys == 0 || (kZeroesNanRows && !(total > 0)) ? 0.f : __fdividef(1.f, total);
}

// Where the block's queries leave, eight columns at a time.
struct Output {
  const Args& a;
  i64 first_row;

  INLINE i64 row_of(int query) const { return first_row + query * head_count(a); }
  INLINE void put(int query, int column, const float (&values)[8]) const {
    finish(a, row_of(query), column, values, fetch(a, row_of(query), column));
  }
  INLINE void put(int query, int column, const Element* staged) const {
#if HAS_EPILOGUE
    const auto packet = load<8>(staged);
    float values[8];
    EACH(v, 8) values[v] = packet[v];
    put(query, column, values);
#else
    *reinterpret_cast<uint4*>(a.out + row_of(query) * kValueHeadSize + column) =
        *reinterpret_cast<const uint4*>(staged);
#endif
  }
};

struct RunningSoftmax {
  Results results = {};
  float peak[kSlabs][2];
  float total[kSlabs][2] = {};

  INLINE RunningSoftmax() {
    EACH(s, kSlabs)
      EACH(h, 2) peak[s][h] = MINUS_INFINITY;
  }

  // Turns scores into weights. Raw scores have no mask, and still lack the scale.
  // Returns false, and does nothing, if raw scores are so large that scaling and shifting them in
  // one instruction would not bring the peak to zero.
  template <bool AreRaw>
  INLINE bool weigh(Scores& scores) {
    constexpr float kLargestRawPeak = 4096;
    float peaks[kSlabs][2];
    bool is_moderate = true;
    EACH(s, kSlabs)
      EACH(h, 2) {
        float most = scores[s][2 * h];
        EACH(j, kWarpKeys / 8)
          most = fmaxf(most, fmaxf(scores[s][4 * j + 2 * h], scores[s][4 * j + 2 * h + 1]));
        most = across_quad(most, [](float x, float y) { return fmaxf(x, y); });
        peaks[s][h] = fmaxf(peak[s][h], AreRaw ? __fmul_rn(most, kScale) : most);
        is_moderate &= fabsf(peaks[s][h]) < kLargestRawPeak;
      }
    if (AreRaw && !__all_sync(~0u, is_moderate)) return false;
    EACH(s, kSlabs)
      EACH(h, 2) {
        const float shift = AreRaw ? peaks[s][h] : finite_or_zero(peaks[s][h]);
        const float fade = unless_nan(quick::exp2((peak[s][h] - shift) * kLog2E));
        peak[s][h] = peaks[s][h];
        float sums[2] = {total[s][h] * fade, 0.f};
        if constexpr (kStages > 1)
          EACH(j, kValueSteps * 2)
            EACH(e, 2) results[s][4 * j + 2 * h + e] *= fade;
        EACH(j, kWarpKeys / 8)
          EACH(e, 2) {
            float& score = scores[s][4 * j + 2 * h + e];
            score = quick::exp2(AreRaw ? fmaf(score, kScale * kLog2E, -shift * kLog2E)
                                       : (score - shift) * kLog2E);
            sums[e] += score;
          }
        total[s][h] = sums[0] + sums[1];
      }
    return true;
  }

  INLINE float row_total(int s, int h) const {
    return across_quad(total[s][h], [](float x, float y) { return x + y; });
  }

  // For a warp that has seen all the keys.
  INLINE void store_alone(Output output, int rows, int keys, QueryTile staging,
                          int first_row) const {
    constexpr int kChunks = kValueHeadSize / 8;
    const int lane = threadIdx.x % 32;
    char* own = shared_memory + (staging.at(first_row, 0) - shared_address(shared_memory));
    EACH(s, kSlabs)
      EACH(h, 2) {
        const float factor = normaliser(row_total(s, h), keys);
        u32* row =
            reinterpret_cast<u32*>(own + (16 * s + 8 * h + lane / 4) * staging.kPitch) + lane % 4;
        EACH(j, kChunks)
          row[4 * j] = pack_pair<Element>(results[s][4 * j + 2 * h] * factor,
                                          results[s][4 * j + 2 * h + 1] * factor);
      }
    __syncwarp();
    EACH(i, ceil_div(kSlabs * 16 * kChunks, 32)) {
      const int row = (lane + 32 * i) / kChunks, chunk = (lane + 32 * i) % kChunks;
      if (row >= kSlabs * 16 || first_row + row >= rows) break;
      output.put(first_row + row, 8 * chunk,
                 reinterpret_cast<const Element*>(own + row * staging.kPitch) + 8 * chunk);
    }
  }

  // For warps that have each seen a share of the keys. It overwrites all tiles.
  INLINE void store_merged(Output output, int rows, int keys, int share, int first_row) const {
    constexpr int kChunks = kValueHeadSize / 8;
    // Each row's peak and total lie in its spare columns.
    constexpr int kPeak = kValueSteps * 16, kTotal = kPeak + 1;
    auto& parts = *reinterpret_cast<float (*)[kKeyWarps][kQueries][kPeak + 8]>(shared_memory);
    const int lane = threadIdx.x % 32;
    __syncthreads();
    EACH(s, kSlabs)
      EACH(h, 2) {
        float* row = parts[share][first_row + 16 * s + 8 * h + lane / 4];
        EACH(j, kChunks)
          *reinterpret_cast<float2*>(row + 8 * j + lane % 4 * 2) = {results[s][4 * j + 2 * h],
                                                                    results[s][4 * j + 2 * h + 1]};
        const float sum = row_total(s, h);
        if (lane % 4 == 0) *reinterpret_cast<float2*>(row + kPeak) = {peak[s][h], sum};
      }
    __syncthreads();
    EACH(i, ceil_div(kQueries * kChunks, kThreads)) {
      const u32 index = threadIdx.x + i * kThreads;
      const int row = index / kChunks, column = index % kChunks * 8;
      if (row >= kQueries || row >= rows) break;
      float most = MINUS_INFINITY, sum = 0, values[8] = {};
      EACH(w, kKeyWarps) most = fmaxf(most, parts[w][row][kPeak]);
      EACH(w, kKeyWarps) {
        const float fade =
            unless_nan(quick::exp2((parts[w][row][kPeak] - finite_or_zero(most)) * kLog2E));
        sum = fmaf(fade, parts[w][row][kTotal], sum);
        const auto part = load<8>(&parts[w][row][column]);
        EACH(v, 8) values[v] = fmaf(fade, part[v], values[v]);
      }
      EACH(v, 8) values[v] *= normaliser(sum, keys);
      output.put(row, column, values);
    }
  }
};
