template <int kWidth>
struct alignas(sizeof(float) * kWidth) Floats {
  float at[kWidth];
};

// Each thread loads kWidth elements at once, so the count must be a multiple of that.
template <int kWidth>
__global__ void swiglu(const Floats<kWidth>* gate, const Floats<kWidth>* up, Floats<kWidth>* result,
                       long long count, float beta) {
  const long long index = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index * kWidth >= count) return;
  const Floats<kWidth> x = gate[index];
  Floats<kWidth> y = up[index];
  for (int i = 0; i < kWidth; ++i) y.at[i] *= x.at[i] / (1 + expf(-beta * x.at[i]));
  result[index] = y;
}
