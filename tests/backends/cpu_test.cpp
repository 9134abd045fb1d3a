#include <gtest/gtest.h>
#include <hwy/targets.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "backends/cpu/cpu_backend.hpp"
#include "base/convert.hpp"
#include "support/devices.hpp"
#include "support/plans.hpp"
#include "support/tactic_check.hpp"

namespace tinforge::test {
namespace {

void check_float32_cases(Backend& backend) {
  for (const Case& test_case : all_cases()) {
    const auto [type, storage_type, quantized_type] = test_case.precision;
    if (type != DataType::float32 || storage_type || quantized_type) continue;
    for (const std::string& fault : check_tactics(test_case, backend)) {
      ADD_FAILURE() << test_case.name << " on " << backend.info().fingerprint << ": " << fault;
    }
  }
}

// A transformer block and a convolution, with two symbolic sizes.
Sample changing_model() {
  CaseBuilder b(DataType::float32, 0);
  const Dim batch = Dim::symbol("batch");
  const Dim length = Dim::symbol("length");
  const Value x = b.in({batch, length, 32});
  const Value heads = b.reshape(b.matmul(x, b.weights({32, 32}, 32)), {batch, length, 2, 16});
  const Value mixed = b.emit(op::Attention{0.25, false}, {heads, heads, heads});
  const Value y = b.emit(op::Normalize{{2}, 1e-5, true}, {b.add(b.reshape(mixed, x.shape()), x)});
  const op::Conv conv{WindowSpec{{3}}.over(y), 1};
  b.out(b.unary(Opcode::gelu, b.emit(conv, {y, b.weights({32, 3, 32}, 96)})));
  return b.done();
}

// Resident memory would also count free heap, which comes in huge pages.
std::int64_t allocated_bytes() {
  const struct mallinfo heap = mallinfo();
  return std::int64_t{heap.uordblks} + heap.hblkhd;
}

TEST(CpuBackend, OlderInstructionSetsAreRight) {
  const std::int64_t present = hwy::SupportedTargets();
  for (const std::int64_t target : {HWY_AVX2, HWY_SSE2}) {
    if ((present & target) == 0 || (target == HWY_AVX2 && (present & HWY_AVX3) == 0)) continue;
    hwy::SetSupportedTargetsForTest(target);
    const std::shared_ptr<Backend> backend = make_cpu_backend(1);
    EXPECT_NE(backend->info().fingerprint.find(hwy::TargetName(target)), std::string::npos);
    check_float32_cases(*backend);
    hwy::SetSupportedTargetsForTest(0);
  }
}

// The quotient comes from a reciprocal, which must not show even next to a tie.
TEST(CpuBackend, QuantizesAsADivisionDoes) {
  std::mt19937 random(0);
  for (int trial = 0; trial < 200; ++trial) {
    const float step = trial == 0
                           ? std::nextafter(2.0F, 0.0F)
                           : std::exp2(std::uniform_real_distribution<float>(-70, 70)(random));
    std::vector<double> values{NAN, HUGE_VAL, -HUGE_VAL, 3e38, -3e38, 1e-44, -0.0};
    for (int level = -300; level < 300; ++level) {
      const float tie = (static_cast<float>(level) + 0.5F) * step;
      values.insert(values.end(),
                    {std::nextafter(tie, -INFINITY), tie, std::nextafter(tie, INFINITY)});
    }
    const std::vector inputs{float_tensor(DataType::float32, {std::ssize(values)}, values)};
    const auto graph = [&] {
      CaseBuilder b(DataType::float32, 0);
      const Value whole = b.unary(Opcode::round, b.div(b.in({std::ssize(values)}), step));
      const bool is_signed = trial % 2 == 1;
      const double low = (is_signed ? -128 : 0) + trial % 3;
      const Value shifted = b.add(whole, low + trial);
      const Value bytes =
          b.cast(b.clip(shifted, low, low + 250), is_signed ? DataType::int8 : DataType::uint8);
      b.out(b.cast(bytes, DataType::float32));
      return b.done().graph;
    };
    EXPECT_EQ(difference(executor_for(graph(), make_cpu_backend(1)).run(inputs)[0],
                         reference_executor(graph()).run(inputs)[0], {}),
              "")
        << step;
  }
}

TEST(CpuBackend, NoLayerOfBytesFallsBackOnTheReference) {
  const std::shared_ptr<Backend> backend = make_cpu_backend(1);
  for (const Case& test_case : all_cases()) {
    const std::string& name = test_case.name;
    if (name.find("int8_") == name.npos || name.find("_1x1_") != name.npos) continue;
    const TacticContext context{test_case.sizes[0], false, 0, shared_tuning_cache()};
    for (const Layer& layer : test_case.layers(backend->capabilities()).layers) {
      EXPECT_NE(backend->candidates(layer, context)[0].family, "reference")
          << test_case.name << ": " << summary_of(layer);
    }
  }
}

TEST(CpuBackend, AnOddNumberOfThreadsSharesWorkRightly) {
  check_float32_cases(*make_cpu_backend(5));
}

TEST(CpuBackend, RefusesAnAbsurdNumberOfThreads) {
  EXPECT_THROW(make_cpu_backend(-1), InputError);
  EXPECT_THROW(make_cpu_backend(1 << 20), InputError);
}

TEST(CpuBackend, AThousandSizesDoNotGrowMemory) {
  const Sample sample = changing_model();
  Executor executor = executor_for(changing_model().graph, make_cpu_backend(1));
  Executor reference = reference_executor(changing_model().graph);
  const auto run_sizes = [&](int first, int end) {
    for (int i = first; i < end; ++i) {
      const auto inputs = sample.inputs({{"batch", 10 - i % 10}, {"length", 120 - i / 10}});
      const Tensor output = executor.run(inputs)[0];
      if (i % 200 != 0) continue;
      EXPECT_EQ(difference(output, reference.run(inputs)[0], {1e-4, 1e-4}), "");
    }
  };
  run_sizes(0, 200);
  [[maybe_unused]] const std::int64_t warm = allocated_bytes();
  run_sizes(200, 1200);
#ifndef __SANITIZE_ADDRESS__  // Its quarantine holds on to freed memory.
  EXPECT_LT(allocated_bytes() - warm, 2 << 20);
#endif
}

}  // namespace
}  // namespace tinforge::test
