// The op SwiGLU(gate, up) = gate * sigmoid(beta * gate) * up.
#include <cmath>
#include <tinforge/plugin.hpp>

namespace {

namespace tp = tinforge::plugin;

void shape_rule(const tp::Rule& rule) {
  tp::require(rule.input_count() == 2, "it takes two inputs");
  rule.require_equal(rule.input(0), rule.input(1), "the gate and the input that it scales");
  rule.add_output(rule.input(0));
}

void run_on_cpu(const tp::Call& call) {
  const auto gate = call.input(0).values<float>();
  const auto up = call.input(1).values<float>();
  const auto result = call.output(0).values<float>();
  const auto beta = static_cast<float>(call.real("beta", 1));
  for (std::size_t i = 0; i < result.size(); ++i) {
    result[i] = gate[i] / (1 + std::exp(-beta * gate[i])) * up[i];
  }
}

tp::Implementation on_gpu(const char* name, const char* kernel) {
  const auto run = [kernel](const tp::Call& call) {
    const std::int64_t count = call.output(0).size();
    call.launch(kernel, {count}, call.input(0), call.input(1), call.output(0), count,
                call.real("beta", 1));
  };
  return {.name = name,
          .device = TINFORGE_CUDA,
          .elements = {TINFORGE_FLOAT32},
          .kernels = kernel,
          .run = run};
}

tp::Op swiglu() {
  tp::Op op{.name = "SwiGLU", .attributes = "beta", .shape_rule = shape_rule};
  op.implementations.push_back({.name = "cpu", .elements = {TINFORGE_FLOAT32}, .run = run_on_cpu});
  op.implementations.push_back(on_gpu("cuda", "swiglu_cuda"));
#ifdef WITH_TRITON
  op.implementations.push_back(on_gpu("triton", "swiglu_triton"));
#endif
  return op;
}

}  // namespace

TINFORGE_PLUGIN(swiglu())
