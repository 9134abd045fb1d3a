// GEMV with weight-only quantisation on tensor cores, in weight_only_gemm's layout. A block takes
// 16 columns, which are the rows of an mma.sync, and its warps share out K.
//
// Each lane of a quad loads 16 bytes of a column, which have one scale and one zero point. So that
// scales can be applied in float32, the lanes' sums are kept apart: of the instruction's 8 columns,
// 4 * r + t holds the activations of row r for lane t, and zeros for the other lanes.

constexpr int kLaneK = 128 / kBits;
constexpr int kSteps = kGemmK / (4 * kLaneK);
constexpr int kAhead = smaller(ceil_div(kSteps, kWarps), 4);
constexpr bool kIsFloat16 = is_same<Element, Half>;
// The number whose last place is 1, which spares a conversion.
constexpr float kOffset = kIsFloat16 ? 1024 : 128;
constexpr u32 kOffsetBits = kIsFloat16 ? 0x64006400 : 0x43004300;

INLINE u32 add_pairs(u32 x, u32 y) {
  if constexpr (kIsFloat16)
    asm("add.rn.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
  else
    asm("fma.rn.bf16x2 %0, %0, %2, %1;" : "+r"(x) : "r"(y), "r"(0x3F803F80));
  return x;
}

// A lane's part of one column.
struct Piece {
  Packet<u32, 4> quantized;
  float zero;
  float scales[2];  // Of the two lanes whose sums this one gets.
};

INLINE Piece load_piece(const Args& a, i64 column, int step) {
  const int t = threadIdx.x % 4, k = 4 * kLaneK * step;
  Piece piece{
      load<4, true>(reinterpret_cast<const u32*>(a.in1) + 4 * (4 * (column * kSteps + step) + t)),
      __ldg(a.in4 + column * (kGemmK / kZeroBlock) + (k + t * kLaneK) / kZeroBlock)};
  EACH(i, 2) {
    piece.scales[i] = __ldg(a.in3 + column * (kGemmK / kScaleBlock) +
                            (k + (t % 2 * 2 + i) * kLaneK) / kScaleBlock);
  }
  return piece;
}

// Pairs of weights less their zero point: neighbours in 8 bits, and four apart in 4 bits.
INLINE void center(const Piece& piece, u32 (&pairs)[kLaneK / 2]) {
  // In two parts, as a zero point need not be whole.
  const float whole = widen(narrow<Element>(kOffset + piece.zero));
  const float rest = piece.zero - (whole - kOffset);
  const u32 first = pack_pair<Element>(-whole, -whole), second = pack_pair<Element>(-rest, -rest);
  EACH(p, kLaneK / 2) {
    const u32 word = piece.quantized.word[p * kBits / 16];
    u32 bits = __byte_perm(word, kOffsetBits, p % 2 ? 0x5352 : 0x5150);
    if constexpr (kBits == 4) {
      asm("lop3.b32 %0, %1, 0x000F000F, %2, 0xEA;"
          : "=r"(bits)
          : "r"(word >> p % 4 * 4), "r"(kOffsetBits));
    }
    pairs[p] = add_pairs(add_pairs(bits, first), second);
  }
}

INLINE u32 matching_pair(const Packet<Element, kLaneK>& x, int p) {
  if constexpr (kBits == 8) return x.word[p];
  const int word = p / 4 * 4 + p % 4 / 2;
  return __byte_perm(x.word[word], x.word[word + 2], p % 2 ? 0x7632 : 0x5410);
}

KERNEL(32 * kWarps, 1) gemm(const __grid_constant__ Args a) {
  constexpr int kColumnBlocks = ceil_div(kColumns, 16);
  __shared__ float parts[kWarps][kRows][16];
  const int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  const int first_column = blockIdx.x % kColumnBlocks * 16;
  const i64 first_row = i64(blockIdx.x / kColumnBlocks) * kRows;
  Piece pieces[kAhead][2];
  const auto load_weights = [&](int first) {
    EACH(turn, kAhead)
      EACH(half, 2) {
        pieces[turn][half] = load_piece(a, smaller(first_column + g + 8 * half, kColumns - 1),
                                        smaller(first + turn, kSteps - 1));
      }
  };
  load_weights(warp * kAhead);
  wait_for_inputs(a);
  float sums[kRows / 2][2] = {};
  for (int first = warp * kAhead; first < kSteps; first += kWarps * kAhead) {
    if (first != warp * kAhead) load_weights(first);
    EACH(turn, kAhead) {
      if (kSteps % kAhead != 0 && first + turn >= kSteps) break;
      u32 weights[2][kLaneK / 2];
      EACH(half, 2) center(pieces[turn][half], weights[half]);
      EACH(pass, kRows / 2) {
        const i64 row = first_row + 2 * pass + g / 4;
        const auto x = load_if<kLaneK>(g % 4 == t && row < rows(a),
                                       left_row(a, row) + (4 * (first + turn) + t) * kLaneK);
        float d[4] = {};
        EACH(j, kLaneK / 4) {
          const u32 left[4] = {weights[0][2 * j], weights[1][2 * j], weights[0][2 * j + 1],
                               weights[1][2 * j + 1]};
          multiply_add<Element>(d, left, matching_pair(x, 2 * j), matching_pair(x, 2 * j + 1));
        }
        EACH(i, 4)
          sums[pass][i / 2] = fmaf(d[i], pieces[turn][i / 2].scales[i % 2], sums[pass][i / 2]);
      }
    }
  }
  EACH(pass, kRows / 2)
    EACH(half, 2) {
      const float sum = sums[pass][half] + __shfl_xor_sync(~0u, sums[pass][half], 1);
      if (t % 2 == 0) parts[warp][2 * pass + t / 2][g + 8 * half] = sum;
    }
  __syncthreads();
  for (int i = threadIdx.x; i < 16 * kRows; i += 32 * kWarps) {
    const i64 row = first_row + i / 16;
    const int column = first_column + i % 16;
    if (row >= rows(a) || column >= kColumns) continue;
    const Fetched fetched = fetch(a, row, column);
    float value[1] = {widen(a.in2[column])};
    EACH(other, kWarps) value[0] += parts[other][i / 16][i % 16];
    finish(a, row, column, value, fetched);
  }
}
