// What the passes make for a GPU, checked on any machine by the reference kernels.
#include <gmock/gmock.h>

#include "backends/cuda/cuda_backend.hpp"
#include "backends/reference/reference_backend.hpp"
#include "passes/pass_test.hpp"
#include "support/devices.hpp"
#include "support/plans.hpp"

namespace tinforge::test {
namespace {

using testing::Contains;
using testing::Not;
using testing::StartsWith;

Capabilities of_hopper() { return cuda::capabilities_of({90, 132}); }

std::vector<Case> float32_cases(const std::string& prefix) {
  std::vector<Case> found;
  for (const Case& one : all_cases()) {
    if (one.name.starts_with(prefix) && one.precision.type == DataType::float32 &&
        !one.precision.storage_type)
      found.push_back(one);
  }
  EXPECT_FALSE(found.empty());
  return found;
}

TEST(GpuLowering, KeepsTheResults) {
  std::vector<Case> cases = float32_cases("fused_");
  std::ranges::move(float32_cases("indexed_"), std::back_inserter(cases));
  std::ranges::move(float32_cases("mask_"), std::back_inserter(cases));
  for (const Case& one : cases) {
    Executor source = reference_executor(one.sample().graph);
    Executor lowered = executor_for(one.sample().graph, make_reference_backend(of_hopper()),
                                    {.typical = one.sizes[0]});
    for (const Sizes& sizes : one.sizes) {
      const std::vector<Tensor> inputs = one.sample().inputs(sizes);
      const std::vector<Tensor> expected = source.run(inputs);
      const std::vector<Tensor> found = lowered.run(inputs);
      for (std::size_t i = 0; i < expected.size(); ++i)
        EXPECT_EQ(difference(found[i], expected[i], {1e-4, 1e-4}), "") << one.name;
    }
  }
}

TEST(GpuLowering, GatesAndRotationsAreEpilogues) {
  for (const char* prefix : {"fused_gate", "fused_rotary"}) {
    for (const Case& one : float32_cases(prefix)) {
      const LayerGraph graph = one.layers(of_hopper());
      EXPECT_EQ(std::ranges::count_if(graph.layers, &Layer::is_matmul), 1) << one.name;
      const Layer& matmul = *std::ranges::find_if(graph.layers, &Layer::is_matmul);
      EXPECT_TRUE(matmul.program && matmul.program->pair_distance > 0)
          << one.name << to_string(graph);
    }
  }
}

TEST(GpuLowering, NoMaskIsStored) {
  for (const char* prefix : {"fused_window", "fused_relative", "fused_soft_cap", "fused_bias"}) {
    const Case one = float32_cases(prefix).at(0);
    const LayerGraph graph = one.layers(of_hopper());
    const auto attention = std::ranges::find_if(
        graph.layers, [](const Layer& layer) { return layer.mask.has_value(); });
    ASSERT_NE(attention, graph.layers.end()) << one.name;
    EXPECT_EQ(attention->as<op::Attention>()->has_mask_tiles, !one.name.starts_with("fused_bias"))
        << one.name;
    const Shape& mask = attention->mask->type.shape;
    for (const Layer& layer : graph.layers)
      EXPECT_FALSE(exact_div(product(layer.outputs[0].shape), mask[2] * mask[3]))
          << to_string(layer);
  }
}

TEST(GpuLowering, AReductionStoresWhatItIsTheFirstToRead) {
  EXPECT_THAT(float32_cases("fused_residual").at(0).layers(of_hopper()).layers, testing::SizeIs(1));
  // The chunks' moments, the groups' moments, and the result.
  const LayerGraph norm = float32_cases("fused_norm_of_2_").at(0).layers(of_hopper());
  EXPECT_EQ(std::ranges::count_if(norm.layers,
                                  [](const Layer& layer) { return layer.program->row_axes > 0; }),
            2)
      << to_string(norm);
}

TEST(GpuLowering, AttentionIsFoundInUnusualViews) {
  for (const char* prefix : {"fused_weights_second", "fused_bias_in_a_split"}) {
    EXPECT_THAT(summaries_of(float32_cases(prefix).at(0).layers(of_hopper())),
                Contains(StartsWith("attention")));
  }
}

TEST(GpuLowering, AMaskLooksUpNoSmallTable) {
  for (const char* prefix : {"fused_table_of", "fused_buckets"}) {
    for (const Layer& layer : float32_cases(prefix).at(0).layers(of_hopper()).layers) {
      for (const Instruction& step : layer.mask.value_or(MaskProgram{}).program.steps)
        EXPECT_EQ(step.offset, Instruction::kNone) << to_string(layer);
    }
  }
}

TEST(GpuLowering, AConstantBandIsNotStored) {
  for (const Case& one : float32_cases("mask_constant")) {
    const LayerGraph graph = one.layers(of_hopper());
    const bool has_table = std::ranges::any_of(
        graph.buffers, [](const Buffer& buffer) { return buffer.value.bytes() >= 140 * 200; });
    EXPECT_EQ(has_table, one.name.starts_with("mask_constant_of_two_bands")) << to_string(graph);
  }
}

// An encoder layer with masked mean pooling.
Sample padded_batch() {
  CaseBuilder b(DataType::float32, 0);
  const Dim n = Dim::symbol("n");
  const Value x = b.in({n, 100, 64});
  const Value is_token =
      b.binary(Opcode::less, b.iota(100, 1, 2), b.in(DataType::int64, {n, 1}, Range{0, 100}));
  const Value mask = b.select(b.reshape(is_token, {n, 1, 1, 100}), b.scalar(b.type(), 0),
                              b.scalar(b.type(), -3e38));
  const auto linear = [&](Value y) { return b.matmul(y, b.weights({64, 64}, 64)); };
  const auto heads = [&] { return b.reshape(linear(x), {n, 100, 2, 32}); };
  const Value mixed = b.emit(op::Attention{0.5, false, true}, {heads(), heads(), heads(), mask});
  const Value normal =
      b.emit(op::Normalize{{2}, 1e-5, true}, {b.add(linear(b.reshape(mixed, x.shape())), x)});
  const Value weights = b.cast(b.reshape(is_token, {n, 100, 1}), b.type());
  b.out(b.reduce(ReduceKind::sum, b.mul(b.unary(Opcode::gelu, linear(normal)), weights), {1}));
  return b.done();
}

TEST(GpuLowering, PacksLargeBatchesWithNoHostStep) {
  const auto lowered = [](std::int64_t batch) {
    return to_layers(padded_batch().graph,
                     {of_hopper(), {DataType::float16}, {}, false, {{"n", batch}}});
  };
  EXPECT_TRUE(lowered(64).device_size);
  EXPECT_THAT(summaries_of(lowered(64)), Not(Contains(StartsWith("read_sizes"))));
  EXPECT_FALSE(lowered(2).device_size);
}

TEST(GpuLowering, PackedTokensKeepTheResultsOnCuda) {
  const Device gpu = find_device("cuda");
  if (!gpu.backend) GTEST_SKIP() << gpu.absence;
  Executor source = reference_executor(padded_batch().graph);
  for (const int level : {0, 3}) {
    Executor packed = executor_for(
        padded_batch().graph, gpu.backend,
        {.precision = {DataType::float16}, .optimization_level = level, .typical = {{"n", 64}}});
    ASSERT_TRUE(packed.plan().graph.device_size);
    // Later runs replay a graph, with other lengths.
    for (unsigned seed = 0; const std::int64_t batch : {50, 50, 50, 50, 1, 1, 1, 0}) {
      const std::vector<Tensor> inputs = padded_batch().inputs({{"n", batch}}, seed++);
      EXPECT_EQ(difference(packed.run(inputs)[0], source.run(inputs)[0], {1e-2, 0.1}), "") << seed;
    }
  }
}

}  // namespace
}  // namespace tinforge::test
