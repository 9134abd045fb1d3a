// The arithmetic of one hidden unit of an RNN, GRU or LSTM, for both of their kernels.

INLINE float cell_sigmoid(float x) { return is_half<Element> ? quick::sigmoid(x) : op::sigmoid(x); }
INLINE float cell_tanh(float x) {
  return is_half<Element> ? fmaf(2.f, quick::sigmoid(2 * x), -1.f) : op::tanh(x);
}

// The inputs' part of a gate.
INLINE Element gate_input(const Args& a, i64 step, i64 row, int gate, int unit) {
  return a.in0[step * step_stride(a) + row * row_stride(a) + gate * kHidden + unit];
}

// No later hidden state is larger than both this and 1.
INLINE float first_state(const Args& a, i64 place) {
  const float state[1] = {a.in3[place]};
  if constexpr (is_same<Element, Half>)
    op::checked_float16(state, a.fault, a.fault_code + kOverflow);
  return state[0];
}

INLINE float next_state(const float (&own)[GATES], const float (&input)[GATES], float before,
                        float& memory) {
  const auto gate = [&](int which) { return cell_sigmoid(own[which] + input[which]); };
#if GATES == 4
  memory = gate(2) * memory + gate(0) * cell_tanh(own[3] + input[3]);
  return gate(1) * cell_tanh(memory);
#elif GATES == 3
  const float update = gate(0);
  return (1 - update) * cell_tanh(input[2] + gate(1) * own[2]) + update * before;
#else
  return cell_tanh(own[0] + input[0]);
#endif
}
