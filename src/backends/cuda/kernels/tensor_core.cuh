// PTX wrappers: asynchronous copies to shared memory (cp.async), fragment loads (ldmatrix) and
// warp-wide tensor-core instructions (mma.sync). sm_75 gets the same functions from what it has.

extern __shared__ __align__(1024) char shared_memory[];

INLINE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

INLINE void store_shared(u32 target, const u32 (&word)[4]) {
  asm volatile("st.shared.v4.b32 [%0], {%1,%2,%3,%4};" ::"r"(target), "r"(word[0]), "r"(word[1]),
               "r"(word[2]), "r"(word[3])
               : "memory");
}

#if __CUDA_ARCH__ >= 800
// Writes 16 zero bytes, and reads nothing, unless the source `exists`.
template <bool KeepsInL1 = false>
INLINE void copy_async(u32 target, const void* source, bool exists = true) {
  if constexpr (KeepsInL1)
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
                 "r"(exists ? 16 : 0)
                 : "memory");
  else
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
                 "r"(exists ? 16 : 0)
                 : "memory");
}
INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int Pending>
INLINE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}
#else
// A copy through registers, which is done at once.
template <bool KeepsInL1 = false>
INLINE void copy_async(u32 target, const void* source, bool exists = true) {
  store_shared(target, load_if<4>(exists, static_cast<const u32*>(source)).word);
}
INLINE void commit_copies() {}
template <int Pending>
INLINE void wait_for_copies() {}
#endif

// As copy_async, from a source that is aligned only to `Piece` bytes, and has only `available`
// bytes.
template <int Piece>
INLINE void copy_in_pieces(u32 target, const void* source, int available) {
  const char* bytes = static_cast<const char*>(source);
  u32 word[4] = {};
  if constexpr (Piece < 4) {
    EACH(i, 8)
      if (2 * i < available) word[i / 2] |= u32(static_cast<const u16*>(source)[i]) << i % 2 * 16;
    *reinterpret_cast<uint4*>(shared_memory + (target - shared_address(shared_memory))) = {
        word[0], word[1], word[2], word[3]};
  } else if constexpr (__CUDA_ARCH__ >= 800) {
    EACH(i, 16 / Piece) {
      asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(target + i * Piece),
                   "l"(bytes + i * Piece), "n"(Piece), "r"(i * Piece < available ? Piece : 0)
                   : "memory");
    }
  } else {
    EACH(i, 4)
      if (4 * i / Piece * Piece < available) word[i] = static_cast<const u32*>(source)[i];
    store_shared(target, word);
  }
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

#if __CUDA_ARCH__ >= 800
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
#else
// sm_75's tensor cores lack bfloat16, so lanes trade their fragments and use float32 arithmetic.
// Each quad of lanes holds two rows of the left operand, and one column of the right one.
__device__ __noinline__ float4 multiply_add_bfloat16(float4 d, uint4 a, uint2 b) {
  const int lane = threadIdx.x % 32;
  const auto add = [](float& sum, u32 x, u32 y) {
    sum = fmaf(__uint_as_float(x << 16), __uint_as_float(y << 16), sum);
    sum = fmaf(__uint_as_float(x & 0xFFFF0000), __uint_as_float(y & 0xFFFF0000), sum);
  };
  EACH(half, 2)
    EACH(j, 4) {
      const u32 upper = __shfl_sync(~0u, half ? a.z : a.x, lane / 4 * 4 + j);
      const u32 lower = __shfl_sync(~0u, half ? a.w : a.y, lane / 4 * 4 + j);
      const u32 even = __shfl_sync(~0u, half ? b.y : b.x, lane % 4 * 8 + j);
      const u32 odd = __shfl_sync(~0u, half ? b.y : b.x, lane % 4 * 8 + 4 + j);
      add(d.x, upper, even), add(d.y, upper, odd), add(d.z, lower, even), add(d.w, lower, odd);
    }
  return d;
}

// Its instructions take half as much of K, and for bytes also half as many rows.
template <class T>
INLINE void multiply_add(float* d, const u32 (&a)[4], u32 b0, u32 b1) {
  if constexpr (is_same<T, Half>) {
    EACH(half, 2) {
      asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
          "{%0,%1,%2,%3};"
          : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
          : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
    }
  } else {
    static_assert(is_same<T, BFloat16>);
    const float4 sums =
        multiply_add_bfloat16({d[0], d[1], d[2], d[3]}, {a[0], a[1], a[2], a[3]}, {b0, b1});
    d[0] = sums.x, d[1] = sums.y, d[2] = sums.z, d[3] = sums.w;
  }
}

#define MMA(left)                                                                          \
  asm("mma.sync.aligned.m8n8k16.row.col.s32." left ".s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};" \
      : "+r"(d[i % 2 * 2]), "+r"(d[i % 2 * 2 + 1])                                         \
      : "r"(a[i]), "r"(i / 2 ? b1 : b0))

template <class T>
INLINE void multiply_add(int* d, const u32 (&a)[4], u32 b0, u32 b1) {
  EACH(i, 4) {
    if constexpr (is_same<T, u8>)
      MMA("u8");
    else
      MMA("s8");
  }
}
#endif
