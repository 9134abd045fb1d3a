// PTX wrappers for sm_90a: mbarriers, TMA loads (tiled, im2col and multicast), distributed shared
// memory, and wgmma's descriptors and fences.

struct alignas(64) TensorMap {
  u64 opaque[16];
};

INLINE void init_barrier(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}
INLINE void expect_bytes(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}
INLINE void arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
INLINE void wait_for_phase(u32 barrier, u32 parity) {
  asm volatile(
      "{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done "
      "bra AGAIN; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// The same place in another block of the cluster.
INLINE u32 in_block(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}
INLINE void arrive_in_block(u32 barrier, u32 rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(barrier, rank))
               : "memory");
}
template <class T>
INLINE void send(u32 target, u32 barrier, const T (&four)[4]) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2,%3,%4,%5}, "
      "[%1];" ::"r"(target),
      "r"(barrier), "r"(u32(to_bits(four[0]))), "r"(u32(to_bits(four[1]))),
      "r"(u32(to_bits(four[2]))), "r"(u32(to_bits(four[3])))
      : "memory");
}
INLINE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}
// Shows new barriers to TMA and to the cluster.
INLINE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
}

INLINE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}
INLINE u64 cache_policy(bool evicts_first) {
  u64 policy;
  if (evicts_first)
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  else
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}
INLINE void copy_bytes(u32 target, const void* source, int bytes, u32 barrier, u64 policy) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], "
      "[%1], %2, [%3], %4;" ::"r"(target),
      "l"(source), "r"(bytes), "r"(barrier), "l"(policy)
      : "memory");
}
INLINE void copy_bytes_to_blocks(u32 target, const void* source, int bytes, u32 barrier,
                                 u16 ranks) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], "
      "[%1], %2, [%3], %4;" ::"r"(target),
      "l"(source), "r"(bytes), "r"(barrier), "h"(ranks)
      : "memory");
}
INLINE void copy_tile(u32 target, const TensorMap& map, int column, int row, u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, "
      "{%3,%4}], [%2];" ::"r"(target),
      "l"(&map), "r"(barrier), "r"(column), "r"(row)
      : "memory");
}
INLINE void copy_head_tile(u32 target, const TensorMap& map, int column, int row, int head,
                           int batch, u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, "
      "{%3,%4,%5,%6}], [%2];" ::"r"(target),
      "l"(&map), "r"(barrier), "r"(column), "r"(row), "r"(head), "r"(batch)
      : "memory");
}
INLINE void copy_volumes(u32 target, const TensorMap& map, int channel, int x, int y, int z,
                         int image, u16 right, u16 down, u16 back, u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], "
      "[%1, {%3,%4,%5,%6,%7}], [%2], {%8,%9,%10};" ::"r"(target),
      "l"(&map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(z), "r"(image), "h"(right),
      "h"(down), "h"(back)
      : "memory");
}
INLINE void copy_patches(u32 target, const TensorMap& map, int channel, int x, int y, int image,
                         u16 right, u16 down, u32 barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], "
      "[%1, {%3,%4,%5,%6}], [%2], {%7,%8};" ::"r"(target),
      "l"(&map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(image), "h"(right), "h"(down)
      : "memory");
}

// A matrix in shared memory, as rows of 128 or 64 swizzled bytes in groups of eight.
// Only a transposed one that is wider than 64 needs the distance between its panels.
template <u64 RowBytes = 128>
INLINE u64 describe_matrix(u32 address, u64 panel_bytes = 16) {
  return u64(address % (1 << 18) / 16) | panel_bytes / 16 << 16 | RowBytes / 2 << 32 |
         128 / RowBytes << 62;
}
INLINE void begin_wgmma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_wgmma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending>
INLINE void wait_for_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}
// Keeps the compiler from moving a use of the accumulators across the wait for them.
template <int N>
INLINE void pin(float (&accumulators)[N]) {
  EACH(i, N) asm volatile("" : "+f"(accumulators[i])::"memory");
}
template <int N>
INLINE void pin(int (&accumulators)[N]) {
  EACH(i, N) asm volatile("" : "+r"(accumulators[i])::"memory");
}
