// A persistent RNN, GRU or LSTM. Each warp owns one hidden unit and keeps that unit's weights in
// registers, split over its lanes. Steps are separated by a barrier of the whole grid, so the
// launch is cooperative. The hidden state alternates between the first output and scratch memory.

constexpr int kSlices = ceil_div(kHidden, 32 * kWidth);
constexpr int kThreads = 32 * kUnits * kRowWarps;

INLINE u64* arrivals(const Args& a) { return reinterpret_cast<u64*>(a.scratch); }

// The state that `left` more steps turn into the last one.
INLINE float* state_before(const Args& a, i64 left) {
  return left % 2 == 0 ? a.out : reinterpret_cast<float*>(a.scratch + kStateOffset);
}

KERNEL(256, 1) start(const __grid_constant__ Args a) {
  wait_for_inputs(a);
  const i64 item = i64(blockIdx.x) * 256 + threadIdx.x;
  if (item == 0) *arrivals(a) = 0;
  if (item >= batch(a) * kHidden) return;
  state_before(a, steps(a))[item] = first_state(a, item);
#if GATES == 4
  a.out1[item] = a.in4[item];
#endif
}

INLINE void meet_grid(const Args& a, u64 meetings) {
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile("red.release.gpu.global.add.u64 [%0], 1;" ::"l"(arrivals(a)) : "memory");
    for (u64 seen = 0; seen < meetings * gridDim.x;)
      asm volatile("ld.acquire.gpu.global.u64 %0, [%1];"
                   : "=l"(seen)
                   : "l"(arrivals(a))
                   : "memory");
  }
  __syncthreads();
}

struct alignas(4 * kWidth) Slice {
  float at[kWidth];
};

// Zeros past the end of the row.
INLINE Slice slice_of(const float* row, int slice) {
  const int first = (slice * 32 + threadIdx.x % 32) * kWidth;
  return first < kHidden ? *reinterpret_cast<const Slice*>(row + first) : Slice{};
}

INLINE const float* weights_of(const Args& a, int gate, int unit) {
  return reinterpret_cast<const float*>(a.in1) + (i64(gate) * kHidden + unit) * kHidden;
}

// Each halving leaves a lane half of its rows, until each 32 / kRows lanes have one row's totals.
INLINE void add_up_lanes(float (&totals)[kRows][GATES]) {
  EACH(level, 5) {
    const int distance = 16 >> level, kept = kRows >> (level + 1);
    const bool is_upper = kept > 0 && (threadIdx.x & distance) != 0;
    EACH(row, kept > 0 ? kept : 1)
      EACH(gate, GATES) {
        const float lower = totals[row][gate], upper = totals[row + kept][gate];
        totals[row][gate] =
            (is_upper ? upper : lower) + __shfl_xor_sync(~0U, is_upper ? lower : upper, distance);
      }
  }
}

KERNEL(kThreads, 1) recur(const __grid_constant__ Args a) {
  const int warp = threadIdx.x / 32, first_unit = blockIdx.x * kUnits + warp % kUnits;
  Slice held[kHoldsWeights ? kSlices : 1][GATES];
  if (kHoldsWeights && first_unit < kHidden) {
    EACH(slice, kHoldsWeights ? kSlices : 0)
      EACH(gate, GATES) held[slice][gate] = slice_of(weights_of(a, gate, first_unit), slice);
  }
  for (i64 step = 0; step < steps(a); ++step) {
    const i64 now = kBackwards ? steps(a) - 1 - step : step;
    const float* state = state_before(a, steps(a) - step);
    float* next = state_before(a, steps(a) - step - 1);
    if (step > 0) meet_grid(a, step);
    for (int unit = first_unit; unit < kHidden; unit += gridDim.x * kUnits) {
      for (i64 first = warp / kUnits * kRows; first < batch(a); first += kRowWarps * kRows) {
        // Rows past the batch repeat its last one, and store nothing.
        const i64 own_row = first + threadIdx.x % 32 / (32 / kRows);
        const i64 row = smaller(own_row, batch(a) - 1), place = row * kHidden + unit;
        float input[GATES], own[GATES], memory = 0;
        EACH(gate, GATES) {
          input[gate] = widen(gate_input(a, now, row, gate, unit));
          own[gate] = a.in2[gate * kHidden + unit];
        }
        const float before = state[place];
#if GATES == 4
        memory = a.out1[place];
#endif
        float totals[kRows][GATES] = {};
#pragma unroll kHoldsWeights ? kSlices : 1
        for (int slice = 0; slice < kSlices; ++slice) {
          Slice weights[GATES];
          EACH(gate, GATES) {
            weights[gate] = kHoldsWeights ? held[kHoldsWeights ? slice : 0][gate]
                                          : slice_of(weights_of(a, gate, unit), slice);
          }
          EACH(i, kRows) {
            const Slice x = slice_of(state + smaller(first + i, batch(a) - 1) * kHidden, slice);
            EACH(gate, GATES)
              EACH(v, kWidth) totals[i][gate] += x.at[v] * weights[gate].at[v];
          }
        }
        add_up_lanes(totals);
        if (own_row != row || threadIdx.x % (32 / kRows) != 0) continue;
        EACH(gate, GATES) own[gate] += totals[0][gate];
        const float hidden = next_state(own, input, before, memory);
        const bool is_on = now < length_of(a, row);
        next[place] = is_on ? hidden : before;
        put_output(a, now * batch(a) * kHidden + place, is_on ? hidden : 0);
#if GATES == 4
        if (is_on) a.out1[place] = memory;
#endif
      }
    }
  }
}
