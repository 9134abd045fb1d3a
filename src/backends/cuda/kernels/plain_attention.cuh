// Attention with an online softmax in float32 arithmetic, for any strides and head sizes. A warp
// takes four queries; its lanes are keys for Q K', and columns for P V.

constexpr int kWarpQueries = 4, kQueries = 8 * kWarpQueries, kKeys = 32;
constexpr int kColumnsPerLane = ceil_div(kValueHeadSize, 32);

extern __shared__ float tiles[];

KERNEL(256, 1) attention(const __grid_constant__ Args a) {
  auto& query_tile = *reinterpret_cast<float (*)[kHeadSize][kQueries]>(tiles);
  auto& key_tile = *reinterpret_cast<float (*)[kHeadSize][kKeys + 1]>(&query_tile + 1);
  auto& value_tile = *reinterpret_cast<float (*)[kKeys][kColumnsPerLane * 32]>(&key_tile + 1);
  const float kMinusInfinity = __uint_as_float(0xFF800000);
  const i64 queries = query_count(a), keys = key_count(a),
            query_tiles = ceil_div<i64>(queries, kQueries);
  const i64 first_query = blockIdx.x % query_tiles * kQueries;
  const i64 head = blockIdx.x / query_tiles % head_count(a),
            batch = blockIdx.x / query_tiles / head_count(a);
  const i64 key_head = head / heads_per_key(a);
  const int lane = threadIdx.x % 32, warp_query = threadIdx.x / 32 * kWarpQueries;
  float result[kWarpQueries][kColumnsPerLane] = {}, total[kWarpQueries] = {}, peak[kWarpQueries];
  EACH(q, kWarpQueries) peak[q] = kMinusInfinity;

  wait_for_inputs(a);
  for (int i = threadIdx.x; i < kQueries * kHeadSize; i += 256) {
    const i64 query = smaller(first_query + i / kHeadSize, queries - 1);
    query_tile[i % kHeadSize][i / kHeadSize] = widen(
        a.in0[batch * q_stride0(a) + query * q_stride1(a) + head * q_stride2(a) + i % kHeadSize]);
  }
#if HAS_MASK_TILES
  const bool may_skip =
      may_skip_tiles<256, kQueries>(a, batch, head, first_query, ceil_div<i64>(keys, kMaskSide));
#endif
  for (i64 first = 0; first < keys; first += kKeys) {
#if HAS_MASK_TILES
    const int mask_tile = a.in4[batch * tiles_stride0(a) + head * tiles_stride1(a) +
                                first_query / kMaskSide * tiles_stride2(a) + first / kMaskSide];
    if (mask_tile == kHidden && may_skip) continue;
#else
    const int mask_tile = kMixed;
#endif
    __syncthreads();
    for (int i = threadIdx.x; i < kKeys * kHeadSize; i += 256) {
      const i64 key = smaller(first + i / kHeadSize, keys - 1);
      key_tile[i % kHeadSize][i / kHeadSize] =
          widen(a.in1[batch * k_stride0(a) + key * k_stride1(a) + key_head * k_stride2(a) +
                      i % kHeadSize]);
    }
    for (int i = threadIdx.x; i < kKeys * kValueHeadSize; i += 256) {
      const i64 key = first + i / kValueHeadSize;
      value_tile[i / kValueHeadSize][i % kValueHeadSize] =
          key < keys ? widen(a.in2[batch * v_stride0(a) + key * v_stride1(a) +
                                   key_head * v_stride2(a) + i % kValueHeadSize])
                     : 0.f;
    }
    __syncthreads();

    float scores[kWarpQueries] = {};
#pragma unroll 8
    for (int d = 0; d < kHeadSize; ++d) {
      const auto four = load<kWarpQueries>(&query_tile[d][warp_query]);
      EACH(q, kWarpQueries) scores[q] += four[q] * key_tile[d][lane];
    }
    EACH(q, kWarpQueries) {
      float score = first + lane < keys ? __fmul_rn(scores[q], kScale) : kMinusInfinity;
#if HAS_MASK
      const i64 query = smaller(first_query + warp_query + q, queries - 1);
      if (mask_tile != kZeros && first + lane < keys) {
        score = masked(scores[q],
                       reinterpret_cast<const float*>(
                           a.in3)[batch * mask_stride0(a) + head * mask_stride1(a) +
                                  query * mask_stride2(a) + (first + lane) * mask_stride3(a)]);
      }
#endif
      const float most = fmaxf(
          peak[q], reduce_neighbours<32>(score, [](float x, float y) { return fmaxf(x, y); }));
      const float shift = most == kMinusInfinity ? 0.f : most;
      const float fade = unless_nan(expf(peak[q] - shift));
      peak[q] = most;
      scores[q] = expf(score - shift);
      total[q] = total[q] * fade + scores[q];
      scores[q] = unless_nan(scores[q]);
      EACH(c, kColumnsPerLane) result[q][c] *= fade;
    }
#pragma unroll 8
    for (int key = 0; key < kKeys; ++key) {
      EACH(q, kWarpQueries) {
        const float weight = __shfl_sync(~0u, scores[q], key);
        EACH(c, kColumnsPerLane) result[q][c] += weight * value_tile[key][32 * c + lane];
      }
    }
  }

  EACH(q, kWarpQueries) {
    const i64 query = first_query + warp_query + q;
    const float sum = reduce_neighbours<32>(total[q], [](float x, float y) { return x + y; });
    const bool is_zero = keys == 0 || (kZeroesNanRows && !(sum > 0));
    EACH(c, kColumnsPerLane) {
      if (query >= queries || 32 * c + lane >= kValueHeadSize) continue;
      const i64 row = (batch * queries + query) * head_count(a) + head;
      const float value[1] = {is_zero ? result[q][c] * 0.f : result[q][c] / sum};
      finish(a, row, 32 * c + lane, value, fetch(a, row, 32 * c + lane));
    }
  }
}
