// PTX wrappers for sm_80 and later: asynchronous copies to shared memory (cp.async), fragment loads
// (ldmatrix) and warp-wide tensor-core instructions (mma.sync).

extern __shared__ __align__(1024) char shared_memory[];

INLINE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// Writes 16 zero bytes, and reads nothing, unless the source `exists`.
INLINE void copy_async(u32 target, const void* source, bool exists = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
               "r"(exists ? 16 : 0)
               : "memory");
}
// The same from a source that is aligned only to `Piece` bytes, and has only `available` bytes.
template <int Piece>
INLINE void copy_in_pieces(u32 target, const void* source, int available) {
  const char* bytes = static_cast<const char*>(source);
  if constexpr (Piece >= 4) {
    EACH(i, 16 / Piece) {
      asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(target + i * Piece),
                   "l"(bytes + i * Piece), "n"(Piece), "r"(i * Piece < available ? Piece : 0)
                   : "memory");
    }
  } else {
    u32 word[4] = {};
    EACH(i, 8)
      if (2 * i < available) word[i / 2] |= u32(static_cast<const u16*>(source)[i]) << i % 2 * 16;
    *reinterpret_cast<uint4*>(shared_memory + (target - shared_address(shared_memory))) = {
        word[0], word[1], word[2], word[3]};
  }
}
INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int Pending>
INLINE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

INLINE void load_matrices(u32 (&r)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(address)
               : "memory");
}
INLINE void load_transposed_matrices(u32 (&r)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(address)
               : "memory");
}

#define MMA(form, sum)                                                                  \
  asm("mma.sync.aligned." form " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : sum(d[0]), sum(d[1]), sum(d[2]), sum(d[3])                                      \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// One mma.sync of 16 rows by 8 columns over 32 bytes of K, into four accumulators for each thread.
// With float accumulators, bytes are float8.
template <class T>
INLINE void multiply_add(float* d, const u32 (&a)[4], u32 b0, u32 b1) {
  if constexpr (is_same<T, Half>)
    MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  else if constexpr (is_same<T, BFloat16>)
    MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  else
    MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
}
template <class T>
INLINE void multiply_add(int* d, const u32 (&a)[4], u32 b0, u32 b1) {
  if constexpr (is_same<T, u8>)
    MMA("m16n8k32.row.col.s32.u8.s8.s32", "+r");
  else
    MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
}
