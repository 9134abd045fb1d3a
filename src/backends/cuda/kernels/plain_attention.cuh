// Attention with an online softmax in float32 arithmetic, for any strides and head sizes. A block
// takes 64 queries by 64 keys, and 64 columns of a head at a time; a thread has 4 by 4 of those.

constexpr int kSide = 64, kPitch = kSide + 4;
constexpr int kKeyChunks = ceil_div(kHeadSize, kSide);
constexpr int kValueChunks = ceil_div(kValueHeadSize, kSide);
using Tile = float[kSide][kPitch];

extern __shared__ __align__(16) float tiles[];

// Zeros lie past the `rows` and the `columns`.
INLINE void fill(Tile& tile, const Element* source, i64 stride, int rows, int columns) {
  constexpr int kPieces = kSide / kScreeningWidth;
#pragma unroll 4
  for (int i = threadIdx.x; i < kSide * kPieces; i += 256) {
    const int row = i / kPieces, column = i % kPieces * kScreeningWidth;
    const auto piece =
        load_if<kScreeningWidth>(row < rows && column < columns, source + row * stride + column);
    float wide[kScreeningWidth];
    EACH(v, kScreeningWidth) wide[v] = piece[v];
    store(&tile[row][column], wide);
  }
}

KERNEL(256, kValueChunks <= 2 ? 2 : 1) attention(const __grid_constant__ Args a) {
  auto& [query_tile, key_tile, weight_tile] = *reinterpret_cast<Tile(*)[3]>(tiles);
  const u32 query_tiles = ceil_div<int>(query_count(a), kSide), heads = head_count(a);
  const int first_query = (query_tiles - 1 - blockIdx.x % query_tiles) * kSide;
  const u32 head = blockIdx.x / query_tiles % heads, key_head = head / u32(heads_per_key(a));
  const int across = threadIdx.x % 16, down = threadIdx.x / 16 * 4;
  float results[4][kValueChunks][4] = {}, total[4] = {}, peak[4];
  EACH(q, 4) peak[q] = MINUS_INFINITY;

  wait_for_inputs(a);
  const Sequence s(a, blockIdx.x / query_tiles / heads);
  const int queries = s.queries - first_query;
  if (queries <= 0) return;
  const bool is_busy = int(threadIdx.x / 32 * 8) < queries;
  const auto fill_queries = [&](int chunk) {
    fill(query_tile, s.q(head) + first_query * q_stride1(a) + chunk * kSide, q_stride1(a), queries,
         kHeadSize - chunk * kSide);
  };
  if constexpr (kKeyChunks == 1) fill_queries(0);
#if HAS_MASK_TILES
  const bool may_skip = may_skip_tiles<256, kSide>(s, head, first_query, ceil_div(s.keys, kSide));
#endif
  for (int first = 0; first < s.keys; first += kSide) {
#if HAS_MASK_TILES
    const int mask_tile = s.tile(head, first_query, first);
    if (mask_tile == kHidden && may_skip) continue;
#else
    const int mask_tile = HAS_MASK ? kMixed : kZeros;
#endif
    float scores[4][4] = {};
#pragma unroll 1
    for (int chunk = 0; chunk < kKeyChunks; ++chunk) {
      __syncthreads();
      if constexpr (kKeyChunks > 1) fill_queries(chunk);
      fill(key_tile, s.k(key_head) + first * k_stride1(a) + chunk * kSide, k_stride1(a),
           s.keys - first, kHeadSize - chunk * kSide);
      __syncthreads();
      const int columns = is_busy ? smaller(kSide, kHeadSize - chunk * kSide) : 0;
#pragma unroll 4
      for (int d = 0; d < columns; d += 4) {
        Packet<float, 4> keys[4];
        EACH(j, 4) keys[j] = load<4>(&key_tile[across + 16 * j][d]);
        EACH(q, 4) {
          const auto query = load<4>(&query_tile[down + q][d]);
          EACH(v, 4)
            EACH(j, 4) scores[q][j] += query[v] * keys[j][v];
        }
      }
    }
    if (is_busy)
      EACH(q, 4) {
        float most = peak[q];
        EACH(j, 4) {
          const int key = first + across + 16 * j;
          const float mask = mask_tile == kZeros ? 0.f : s.mask(head, first_query + down + q, key);
          scores[q][j] = s.masked_at(key, scores[q][j], mask);
          most = fmaxf(most, scores[q][j]);
        }
        most = reduce_neighbours<16>(most, [](float x, float y) { return fmaxf(x, y); });
        const float fade = unless_nan(expf(peak[q] - finite_or_zero(most)));
        peak[q] = most;
        total[q] *= fade;
        EACH(j, 4) {
          const float weight = expf(scores[q][j] - finite_or_zero(most));
          total[q] += weight;
          weight_tile[down + q][across + 16 * j] = unless_nan(weight);
        }
        EACH(chunk, kValueChunks)
          EACH(v, 4) results[q][chunk][v] *= fade;
      }
    EACH(chunk, kValueChunks) {
      __syncthreads();
      fill(key_tile, s.v(key_head) + first * v_stride1(a) + chunk * kSide, v_stride1(a),
           s.keys - first, kValueHeadSize - chunk * kSide);
      __syncthreads();
#pragma unroll 4
      for (int key = 0; key < (is_busy ? kSide : 0); key += 4) {
        Packet<float, 4> values[4];
        EACH(j, 4) values[j] = load<4>(&key_tile[key + j][4 * across]);
        EACH(q, 4) {
          const auto weights = load<4>(&weight_tile[down + q][key]);
          EACH(j, 4)
            EACH(v, 4) results[q][chunk][v] += weights[j] * values[j][v];
        }
      }
    }
  }

  EACH(q, 4) {
    const float sum = reduce_neighbours<16>(total[q], [](float x, float y) { return x + y; });
    const bool is_zero = gives_zeros(sum, s.keys);
    const i64 row = s.result_row(head, first_query + down + q);
    EACH(chunk, kValueChunks)
      EACH(part, 4 / kEpilogueWidth) {
        const int column = chunk * kSide + 4 * across + part * kEpilogueWidth;
        if (down + q >= queries || column >= kValueHeadSize) continue;
        float values[kEpilogueWidth];
        EACH(v, kEpilogueWidth) {
          const float result = results[q][chunk][part * kEpilogueWidth + v];
          values[v] = is_zero ? result * 0.f : result / sum;
        }
        finish(a, row, column, values, fetch(a, row, column));
      }
  }
}
