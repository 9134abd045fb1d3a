// Flash attention's shared-memory tiles and its two matmuls, Q K' and P V: on wgmma, where four
// warps share each read of the keys and values, or on mma.sync.

constexpr int kThreads = 32 * kQueryWarps * kKeyWarps;
constexpr int kQueries = kQueryWarps * kSlabs * 16;
constexpr int kKeys = kKeyWarps * kWarpKeys;
constexpr int kKeySteps = ceil_div(kHeadSize, 16), kValueSteps = ceil_div(kValueHeadSize, 16);

// Sixteen spare bytes a row keep the matrix loads free of bank conflicts. wgmma wants panels of
// 64 swizzled columns.
template <int Rows, int HeadSize, bool IsSwizzled>
struct SharedTile {
  static constexpr int kPitch =
      IsSwizzled ? ceil_div(HeadSize, 64) * 128 : ceil_div(HeadSize, 16) * 32 + 16;
  static constexpr int kBytes = Rows * kPitch;
  u32 base;

  INLINE u32 at(int row, int chunk) const {
    return base + (IsSwizzled ? (chunk / 8 * Rows + row) * 128 + (chunk % 8 ^ row % 8) * 16
                              : row * kPitch + chunk * 16);
  }

  template <int Columns = HeadSize, class RowAt>
  INLINE void fill(RowAt row_at, int first, int count) const {
    constexpr int kChunks = ceil_div(Columns, 16) * 2;
    EACH(i, ceil_div(Rows * kChunks, kThreads)) {
      const u32 index = threadIdx.x + i * kThreads;
      const int row = index / kChunks, chunk = index % kChunks;
      if (Rows * kChunks % kThreads != 0 && row >= Rows) break;
      copy_async(at(row, chunk), row_at(first + row) + chunk * 8,
                 first + row < count && chunk * 8 < Columns);
    }
  }
};
using KeyTile = SharedTile<kKeys, kHeadSize, USES_WARPGROUPS>;
using ValueTile = SharedTile<kKeys, kValueHeadSize, USES_WARPGROUPS>;
// The results pass through it on their way out.
using QueryTile =
    SharedTile<kQueries, (kHeadSize > kValueHeadSize ? kHeadSize : kValueHeadSize), false>;

using Scores = float[kSlabs][kWarpKeys / 2];
using Results = float[kSlabs][kValueSteps * 8];
using QueryParts = u32[kSlabs][kKeySteps][4];

#if USES_WARPGROUPS
INLINE void show_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

INLINE void start_scores(Scores& scores, const QueryParts& queries, KeyTile keys, int first) {
  begin_wgmma();
  EACH(step, kKeySteps)
    wgmma_scores(scores[0], queries[0][step],
                 describe_matrix(keys.at(first, step / 4 * 8)) + step % 4 * 2, step > 0);
  commit_wgmma();
}

INLINE void await_scores(Scores& scores) {
  wait_for_wgmma<0>();
  pin(scores[0]);
}

INLINE void add_values(Results& results, const Scores& weights, ValueTile values, int first) {
  u32 packed[kWarpKeys / 16][4];
  EACH(step, kWarpKeys / 16) pack_weights(packed[step], &weights[0][8 * step]);
  EACH(step, kWarpKeys / 16)
    EACH(i, 4) asm volatile("" : "+r"(packed[step][i])::"memory");
  pin(results[0]);
  begin_wgmma();
  EACH(step, kWarpKeys / 16)
    wgmma_values(results[0], packed[step],
                 describe_matrix(values.at(first, 0), kKeys * 128) + step * 128, true);
  commit_wgmma();
  wait_for_wgmma<0>();
  pin(results[0]);
}
#else
INLINE void show_copies() {}
INLINE void await_scores(Scores&) {}

INLINE void start_scores(Scores& scores, const QueryParts& queries, KeyTile keys, int first) {
  const int lane = threadIdx.x % 32;
  EACH(s, kSlabs)
    EACH(i, kWarpKeys / 2) scores[s][i] = 0;
  EACH(step, kKeySteps)
    EACH(pair, kWarpKeys / 16) {
      u32 b[4];
      load_matrices(b,
                    keys.at(first + pair * 16 + lane % 8 + lane / 16 * 8, 2 * step + lane / 8 % 2));
      EACH(s, kSlabs)
        EACH(h, 2)
          multiply_add<Element>(&scores[s][8 * pair + 4 * h], queries[s][step], b[2 * h],
                                b[2 * h + 1]);
    }
}

INLINE void add_values(Results& results, const Scores& weights, ValueTile values, int first) {
  const int lane = threadIdx.x % 32;
  EACH(step, kWarpKeys / 16) {
    u32 packed[kSlabs][4];
    EACH(s, kSlabs) pack_weights(packed[s], &weights[s][8 * step]);
    EACH(pair, kValueSteps) {
      u32 b[4];
      load_transposed_matrices(b, values.at(first + step * 16 + lane % 16, 2 * pair + lane / 16));
      EACH(s, kSlabs)
        EACH(h, 2)
          multiply_add<Element>(&results[s][8 * pair + 4 * h], packed[s], b[2 * h], b[2 * h + 1]);
    }
  }
}
#endif
