// A persistent RNN, GRU or LSTM on tensor cores, for 16-bit weights on Hopper. A cluster takes
// eight rows of the batch, and each warp four hidden units, whose weights stay in its registers. At
// each step a warp sends its units to every block through distributed shared memory, so the only
// wait is for those bytes to arrive.

constexpr int kThreads = 256, kPadded = 32 * kCluster;
// A state is [unit, row], as the right operand of mma.sync wants it.
constexpr int kStateBytes = kPadded * 16;

KERNEL(kThreads, 1) recur(const __grid_constant__ Args a) {
  const int lane = threadIdx.x % 32;
  const int warp = blockIdx.x % kCluster * (kThreads / 32) + threadIdx.x / 32;
  // Two lanes get two gates each of one unit, for two rows. They swap, to have one row each.
  const bool is_second = (lane & 4) != 0;
  const int own_unit = 4 * warp + lane / 8, unit = smaller(own_unit, kHidden - 1);
  const i64 first_row = i64(blockIdx.x / kCluster) * 8,
            own_row = first_row + lane % 4 * 2 + is_second;
  const i64 row = smaller(own_row, batch(a) - 1), place = row * kHidden + unit;
  const bool exists = own_unit == unit && own_row == row;
  const auto state_at = [](int which) {
    return shared_address(shared_memory) + which * kStateBytes;
  };
  const auto arrival_of = [&](int which) { return state_at(2) + 8 * which; };

  Packet<Element, 8> weights[kPadded / 16];
  EACH(i, kPadded / 16)
    weights[i] = load<8, true>(a.in1 + ((warp * (kPadded / 16) + i) * 32 + lane) * 8);
  float bias[GATES], memory = 0;
  EACH(gate, GATES) bias[gate] = a.in2[gate * kHidden + unit];
  if (threadIdx.x == 0) {
    EACH(which, 2) init_barrier(arrival_of(which), 1);
    EACH(which, 2) expect_bytes(arrival_of(which), kStateBytes);
    publish_barriers();
  }
  wait_for_inputs(a);
  for (int i = threadIdx.x; i < kPadded * 8; i += kThreads) {
    const i64 from = smaller(first_row + i / kPadded, batch(a) - 1) * kHidden + i % kPadded;
    reinterpret_cast<Element*>(shared_memory)[i % kPadded * 8 + i / kPadded] =
        narrow<Element>(i % kPadded < kHidden ? first_state(a, from) : 0.f);
  }
  float hidden = a.in3[place];
#if GATES == 4
  memory = a.in4[place];
#endif
  const i64 length = length_of(a, row);
  const auto time_at = [&](int step) { return kBackwards ? steps(a) - 1 - step : step; };
  Element coming[GATES];
  const auto fetch = [&](int step) {
    if (step < steps(a))
      EACH(gate, GATES) coming[gate] = gate_input(a, time_at(step), row, gate, unit);
  };
  fetch(0);
  __syncthreads();
  sync_cluster();

#pragma unroll 1
  for (int step = 0; step < steps(a); ++step) {
    const int which = step % 2;
    float input[GATES], sums[4][4] = {};
    EACH(gate, GATES) input[gate] = widen(coming[gate]);
    fetch(step + 1);
    if (step > 0) {
      wait_for_phase(arrival_of(which), (step - 1) / 2 % 2);
      if (threadIdx.x == 0) expect_bytes(arrival_of(which), kStateBytes);
    }
    EACH(i, kPadded / 32) {
      u32 state[4];
      load_transposed_matrices(state, state_at(which) + (32 * i + lane) * 16);
      EACH(h, 2)
        multiply_add<Element>(sums[i % 2 * 2 + h], weights[2 * i + h].word, state[2 * h],
                              state[2 * h + 1]);
    }
    float all[4], own[GATES];
    EACH(i, 4) sums[0][i] = (sums[0][i] + sums[1][i]) + (sums[2][i] + sums[3][i]);
    EACH(h, 2) {
      const float first = sums[0][2 * h], second = sums[0][2 * h + 1];
      const float got = __shfl_xor_sync(~0u, is_second ? first : second, 4);
      all[h] = is_second ? got : first;
      all[2 + h] = is_second ? second : got;
    }
    EACH(gate, GATES) own[gate] = all[gate] + bias[gate];
    float next_memory = memory;
    const float next = next_state(own, input, hidden, next_memory);
    const bool is_on = time_at(step) < length;
    if (is_on) hidden = next, memory = next_memory;

    if (step + 1 < steps(a)) {
      const float sent = own_unit == unit ? hidden : 0.f;
      const u32 pair = pack_pair<Element>(sent, __shfl_xor_sync(~0u, sent, 4));
      u32 eight_rows[4];
      EACH(i, 4) eight_rows[i] = __shfl_sync(~0u, pair, i, 8);
      EACH(i, ceil_div(kCluster, 8)) {
        if (const u32 rank = 8 * i + lane % 8; rank < kCluster)
          send(in_block(state_at(1 - which) + own_unit * 16, rank),
               in_block(arrival_of(1 - which), rank), eight_rows);
      }
    }
    if (exists) put_output(a, time_at(step) * batch(a) * kHidden + place, is_on ? next : 0.f);
  }
  if (!exists) return;
  a.out[place] = hidden;
#if GATES == 4
  a.out1[place] = memory;
#endif
}
