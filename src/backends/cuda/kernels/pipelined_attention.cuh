// Persistent, warp-specialised attention for Hopper, after FlashAttention-3. One warp feeds rings
// of keys and values by TMA. kGroups warpgroups of 64 queries take turns at the tensor cores
// (ping-pong), and each issues its next Q K' before the softmax that runs under its last P V.
//
// Hidden tiles are skipped at once, while the spare warps screen all operands. A second launch then
// ends at once, unless they found one that is not tame: it then skips nothing.

constexpr int kConsumers = 128 * kGroups, kQueries = 64 * kGroups;
constexpr int kScreeners = 96;
// Values wider than a warpgroup's registers are computed in parts.
constexpr int kValueParts = ceil_div(kValueHeadSize, kPartSize);
constexpr int kKeyPanels = ceil_div(kHeadSize, 64), kValuePanels = ceil_div(kPartSize, 64);
constexpr int kQueryBytes = kQueries * 128 * kKeyPanels;
constexpr int kKeyBytes = kKeys * 128 * kKeyPanels, kValueBytes = kKeys * 128 * kValuePanels;
constexpr int kBarriersOffset = kQueryBytes + kStages * (kKeyBytes + kValueBytes);

// The buffers of one operand, with their barriers.
template <int Offset, int Bytes, int Stages, int FirstBarrier>
struct Ring {
  int index = 0;
  u32 phase = 0;

  INLINE u32 tile() const { return shared_address(shared_memory) + Offset + index * Bytes; }
  INLINE u32 full() const {
    return shared_address(shared_memory) + kBarriersOffset + 16 * (FirstBarrier + index);
  }
  INLINE u32 empty() const { return full() + 8; }
  INLINE void next() {
    if (++index == Stages) index = 0, phase ^= 1;
  }
  INLINE void await_full() const { wait_for_phase(full(), phase); }
  INLINE void await_empty() const { wait_for_phase(empty(), phase ^ 1); }
  INLINE void release() {
    if (threadIdx.x % 32 == 0) arrive(empty());
    next();
  }
  INLINE void load(const TensorMap& map, int panels, int column, int row, int head, int batch) {
    if (threadIdx.x % 32 == 0) {
      expect_bytes(full(), Bytes);
      for (int panel = 0; panel < panels; ++panel)
        copy_head_tile(tile() + panel * (Bytes / panels), map, column + 64 * panel, row, head,
                       batch, full());
    }
    next();
  }
};
using QueryRing = Ring<0, kQueryBytes, 1, 0>;
using KeyRing = Ring<kQueryBytes, kKeyBytes, kStages, 1>;
using ValueRing = Ring<kQueryBytes + kStages * kKeyBytes, kValueBytes, kStages, 1 + kStages>;
constexpr int kBuffers = 1 + 2 * kStages;

// With each tile of keys comes a note: its first key, whether it is the last, and for each
// warpgroup whether its scores need no mask.
constexpr u32 kIsLast = 8;
INLINE volatile u32& note_of(const KeyRing& keys) {
  return reinterpret_cast<u32*>(shared_memory + kBarriersOffset + 16 * kBuffers)[keys.index];
}

struct Item {
  u32 batch, head, part;
  int first_query;
};

// A block's items. Under a causal mask, later queries have more work. With few items, the largest
// are dealt first, back and forth. With many, a head's must run together to share its keys in L2,
// so a block takes a tile of queries and then its mirror image.
template <class Visit>
INLINE void each_item(const Args& a, Visit visit) {
  constexpr u32 kMostDealtRounds = 4;
  const u32 tiles = ceil_div<int>(query_count(a), kQueries), heads = head_count(a);
  const u32 parts = u32(all_heads(a)) * kValueParts;
  const bool pairs = kHasUnevenItems && parts * tiles > kMostDealtRounds * gridDim.x;
  const bool deals = kHasUnevenItems && !pairs;
  const u32 slots = pairs ? ceil_div(tiles, 2u) : tiles;
#pragma unroll 1
  for (u32 round = 0;; ++round) {
    const bool is_mirrored = pairs && round % 2 == 1;
    const u32 unit = (round >> pairs) * gridDim.x +
                     (deals && round % 2 == 1 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    if (unit >= parts * slots) return;
    const u32 slot = deals ? unit / parts : unit % slots,
              part = deals ? unit % parts : unit / slots;
    if (is_mirrored && 2 * slot + 1 == tiles) continue;
    visit(Item{part / kValueParts / heads, part / kValueParts % heads, part % kValueParts,
               int(is_mirrored ? slot : tiles - 1 - slot) * kQueries});
  }
}

// For a whole warp, whose lanes look at 32 tiles of keys at a time.
INLINE void produce(const Args& a, const TensorMap& q, const TensorMap& k, const TensorMap& v) {
  QueryRing queries;
  KeyRing keys;
  ValueRing values;
  each_item(a, [&](const Item& item) {
    const Sequence s(a, item.batch);
    const u32 key_head = item.head / u32(heads_per_key(a));
    bool is_first = true;
    // A map has one entry along an axis that repeats.
    const auto at = [](u32 position, i64 stride) { return stride != 0 ? position : 0; };
    const auto load = [&](u32 note) {
      keys.await_empty();
      if (threadIdx.x % 32 == 0) note_of(keys) = note;
      keys.load(k, kKeyPanels, 0, note & ~15, at(key_head, k_stride2(a)),
                at(s.batch, k_stride0(a)));
      if (is_first) {
        queries.await_empty();
        queries.load(q, kKeyPanels, 0, item.first_query, at(item.head, q_stride2(a)),
                     at(s.batch, q_stride0(a)));
      }
      is_first = false;
      values.await_empty();
      values.load(v, kValuePanels, item.part * kPartSize, note & ~15, at(key_head, v_stride2(a)),
                  at(s.batch, v_stride0(a)));
      __syncwarp();
    };
    u32 waiting = 0;
    bool has_any = false;
#pragma unroll 1
    for (int start = 0; start < s.keys; start += 32 * kKeys) {
      const int first = start + threadIdx.x % 32 * kKeys;
      u32 are_raw = first + kKeys <= s.keys && (HAS_MASK_TILES || !HAS_MASK) ? 7 : 0;
      bool is_visible = first < s.keys;
#if HAS_MASK_TILES
      bool is_hidden = a.launch == 0;
      EACH(group, kGroups)
        EACH(i, ceil_div(kKeys, kMaskSide)) {
          const u8 kind = s.tile(item.head, smaller(item.first_query + 64 * group, s.queries - 1),
                                 smaller(first + i * kMaskSide, s.keys - 1));
          is_hidden &= kind == kHidden;
          are_raw &= ~(u32(kind != kZeros) << group);
        }
      is_visible &= !is_hidden;
#endif
#pragma unroll 1
      for (u32 left = __ballot_sync(~0u, is_visible); left != 0; left &= left - 1) {
        if (has_any) load(waiting);
        waiting = __shfl_sync(~0u, first | are_raw, __ffs(left) - 1);
        has_any = true;
      }
    }
    if (s.keys > 0) load(waiting | kIsLast);
  });
}

#if HAS_MASK_TILES
INLINE void screen(const Args& a, int thread) {
  const u32 key_heads = head_count(a) / heads_per_key(a), heads = head_count(a);
  const u32 key_tiles = ceil_div<int>(key_count(a), kMaskSide);
  const u32 query_tiles = kScreensQueries ? ceil_div<int>(query_count(a), kMaskSide) : 0;
  bool is_tame = true;
#pragma unroll 1
  for (u32 i = blockIdx.x; i < u32(all_heads(a) / heads_per_key(a)) * key_tiles; i += gridDim.x) {
    is_tame &= are_keys_tame<kScreeners, 2>(Sequence(a, i / key_tiles / key_heads),
                                            i / key_tiles % key_heads, i % key_tiles,
                                            i % key_tiles + 1, thread);
  }
#pragma unroll 1
  for (u32 i = blockIdx.x; i < u32(all_heads(a)) * query_tiles; i += gridDim.x) {
    is_tame &=
        are_queries_tame<kScreeners>(Sequence(a, i / query_tiles / heads), i / query_tiles % heads,
                                     i % query_tiles * kMaskSide, kMaskSide, thread);
  }
  a.scratch[blockIdx.x * (kScreeners / 32) + thread / 32] = __all_sync(~0u, is_tame);
}

INLINE bool was_all_tame(const Args& a) {
  bool is_tame = true;
  for (u32 i = threadIdx.x; i < gridDim.x * (kScreeners / 32); i += blockDim.x)
    is_tame &= a.scratch[i] != 0;
  return __syncthreads_and(is_tame);
}
#endif

INLINE void consume(const Args& a) {
  const int group = __shfl_sync(~0u, threadIdx.x / 128, 0), lane = threadIdx.x % 32;
  const auto take_turn = [&] { asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory"); };
  const auto pass_turn = [&] {
    asm volatile("bar.arrive %0, 256;" ::"r"(group + 1 == kGroups ? 1 : group + 2) : "memory");
  };
  QueryRing queries;
  KeyRing keys;
  ValueRing values;
  if (group == kGroups - 1) pass_turn();
  each_item(a, [&](const Item& item) {
    const Sequence s(a, item.batch);
    const int query = item.first_query + threadIdx.x / 32 * 16 + lane / 4;
    RunningSoftmax softmax;
    float scores[kKeys / 2], results[kPartSize / 2] = {};
    u32 weights[kKeys / 16][4], note;

    const auto await_keys = [&] {
      keys.await_full();
      note = note_of(keys);
    };
    const auto start_scores = [&] {
      const u64 left = describe_matrix(queries.tile() + group * 64 * 128);
      const u64 right = describe_matrix(keys.tile());
      begin_wgmma();
      EACH(step, ceil_div(kHeadSize, 16))
        wgmma_scores(scores, left + (step / 4 * kQueries * 8 + step % 4 * 2),
                     right + (step / 4 * kKeys * 8 + step % 4 * 2), step > 0);
      commit_wgmma();
    };
    const auto weigh = [&] {
      pin(scores);
      keys.release();
      if (note & kIsLast) queries.release();
      const bool is_raw = (HAS_MASK_TILES || !HAS_MASK) && __any_sync(~0u, note >> group & 1);
      softmax.weigh(scores, is_raw, [&] {
        MaskBits<2, kKeys> bits;
        if constexpr (kHasMaskBits) bits.find(s, item.head, query, note & ~15);
        s.apply_mask(scores, note & ~15, [&](int h, int j) {
          const Key key{note & ~15, 8u * j, threadIdx.x % 4 * 2};
          return s.mask_pair(item.head, query + 8 * h, key, bits.pair(h, j));
        });
      });
    };
    const auto pin_weights = [&] {
      EACH(step, kKeys / 16)
        EACH(i, 4) asm volatile("" : "+r"(weights[step][i])::"memory");
    };
    const auto pack = [&] {
      EACH(step, kKeys / 16) pack_weights(weights[step], &scores[8 * step]);
      pin_weights();
      pin(results);
    };
    const auto start_results = [&] {
      values.await_full();
      const u64 right = describe_matrix(values.tile(), kKeys * 128);
      begin_wgmma();
      EACH(step, kKeys / 16) wgmma_values(results, weights[step], right + step * 128, true);
      commit_wgmma();
    };
    const auto await_results = [&] {
      wait_for_wgmma<0>();
      pin(results);
      values.release();
    };

    if (s.keys > 0) {
      await_keys();
      queries.await_full();
      start_scores();
      wait_for_wgmma<0>();
      weigh();
      pack();
#pragma unroll 1
      while (!__any_sync(~0u, note & kIsLast)) {
        await_keys();
        take_turn();
        start_scores();
        start_results();
        pass_turn();
        wait_for_wgmma<1>();
        weigh();
        pin(scores);
        // The branch also keeps ptxas from moving the softmax below the wait.
        if (__any_sync(~0u, softmax.fade[0] != 1 || softmax.fade[1] != 1)) {
          wait_for_wgmma<0>();
          pin(results);
          softmax.fade_results(results);
          pin(results);
        }
        await_results();
        pack();
      }
      start_results();
      await_results();
    }

    EACH(h, 2) {
      const float factor = normaliser(softmax.row_total(h), s.keys);
      EACH(quad, ceil_div(kPartSize, 32)) {
        Packet<Element, 8> eight{};
        EACH(i, 4) {
          const int at = 16 * quad + 4 * i + 2 * h;
          if (at < kPartSize / 2)
            eight.word[i] = pack_pair<Element>(results[at] * factor, results[at + 1] * factor);
        }
        transpose_quad(eight.word);
        const int within = 32 * quad + lane % 4 * 8, column = item.part * kPartSize + within;
        if (query + 8 * h < s.queries && within < kPartSize && column < kValueHeadSize)
          put(a, s.result_row(item.head, query + 8 * h), column, eight);
      }
    }
  });
}

KERNEL(kConsumers + 128, 1)
attention(const __grid_constant__ Args a, const __grid_constant__ TensorMap q,
          const __grid_constant__ TensorMap k, const __grid_constant__ TensorMap v) {
  if (threadIdx.x < kBuffers) {
    const u32 full = shared_address(shared_memory) + kBarriersOffset + 16 * threadIdx.x;
    init_barrier(full, 1);
    init_barrier(full + 8, kConsumers / 32);
    publish_barriers();
  }
  if (threadIdx.x == kConsumers) prefetch_map(q), prefetch_map(k), prefetch_map(v);
  __syncthreads();
  wait_for_inputs(a);
#if HAS_MASK_TILES
  if (a.launch == 1 && was_all_tame(a)) return;
#endif
  if (threadIdx.x >= kConsumers) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kProducerRegisters));
    if (threadIdx.x < kConsumers + 32) produce(a, q, k, v);
#if HAS_MASK_TILES
    else if (a.launch == 0)
      screen(a, threadIdx.x - kConsumers - 32);
#endif
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kConsumerRegisters));
    consume(a);
  }
}
