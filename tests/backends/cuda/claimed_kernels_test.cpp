// The kernels of ops that the shared cases lack, as no reference kernel runs them. With a GPU,
// test_claimed_kernels.py checks their results.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "backends/cuda/cuda_backend.hpp"
#include "backends/cuda/nvrtc.hpp"
#include "backends/cuda/tactics/families.hpp"
#include "base/error.hpp"
#include "passes/pipeline.hpp"
#include "support/cases.hpp"

namespace tinforge::cuda {
namespace {

constexpr GpuTarget kOldestGpu{80, 108, 163 << 10};

KernelSpec spec_of(const Op& operation, const std::vector<TensorType>& types) {
  test::CaseBuilder b(DataType::float32, 0);
  Values operands;
  for (const auto& [type, shape] : types) operands.push_back(b.in(type, shape));
  b.out(b.emit(operation, operands));
  const Layer layer = to_layers(b.done().graph, {capabilities_of(kOldestGpu)}).layers.at(0);
  LayeredTuningCache tuning_cache;
  return generate(layer, list_generated(layer, {{}, false, 3, tuning_cache}, kOldestGpu).at(0),
                  kOldestGpu);
}

void expect_to_compile(const Op& operation, const std::vector<TensorType>& types) {
  LayeredTuningCache tuning_cache;
  EXPECT_TRUE(compile_kernels(spec_of(operation, types).source, kOldestGpu, tuning_cache)
                  .starts_with("\177ELF"));
}

TEST(CudaKernels, ClaimedOpsCompile) {
  using enum DataType;
  const Dim n = Dim::symbol("n");
  expect_to_compile(op::NonZero{n}, {{boolean, {n, 7, n}}});
  expect_to_compile(
      op::Suppress{n, 1},
      {{float32, {1, n, 4}}, {float32, {3, n}}, {boolean, {3, n}}, {float32, {}}, {int32, {3, n}}});
  expect_to_compile(op::RoiAlign{7, 7, true},
                    {{float32, {1, n, n, 8}}, {int64, {n}}, {float32, {n, 2, 3}}});
  expect_to_compile(op::Fourier{201, false}, {{float32, {n, 400, 1}}});
  expect_to_compile(op::Fourier{2310, true}, {{float64, {n, 2310, 2}}});
  expect_to_compile(op::Fourier{n, false}, {{float32, {3, n, 2}}});
}

TEST(CudaKernels, SuppressionNeedsMemoryInProportionToItsBoxes) {
  using enum DataType;
  const Dim n = Dim::symbol("n");
  const KernelSpec spec =
      spec_of(op::Suppress{n, 0},
              {{float32, {1, n, 4}}, {float32, {1, n}}, {boolean, {1, n}}, {float32, {}}});
  EXPECT_LT(spec.scratch_bytes.evaluate(spec.complete_sizes({{"n", 1'000'000}})), 24'000'000);
}

TEST(CudaKernels, ARowPastThe32BitIndicesOfASortIsRefused) {
  const KernelSpec spec = spec_of(op::TopK{5, true}, {{DataType::uint8, {Dim::symbol("n")}}});
  EXPECT_THAT(
      [&] { spec.complete_sizes({{"n", 1LL << 32}}); },
      testing::ThrowsMessage<InputError>(testing::HasSubstr("4294967296 elements in a row")));
}

TEST(CudaKernels, AScatterOfDistinctRowsHasNoElectionAndABoundedCopy) {
  using enum DataType;
  const KernelSpec spec = spec_of(op::Scatter{.is_unique = true},
                                  {{float16, {1 << 24, 64}}, {int64, {8}}, {float16, {8, 64}}});
  EXPECT_EQ(spec.scratch_bytes, 0);
  Shape blocks;
  for (const KernelLaunch& launch : spec.launches) blocks.push_back(launch.blocks);
  EXPECT_THAT(evaluate(blocks), testing::ElementsAre(4 * kOldestGpu.multiprocessors, 1));
}

}  // namespace
}  // namespace tinforge::cuda
