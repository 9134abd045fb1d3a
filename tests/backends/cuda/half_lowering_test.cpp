// The passes that a GPU gets in 16 bits, checked on any machine by the reference kernels.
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

std::vector<Case> half_cases(const std::string& prefix) {
  std::vector<Case> found;
  std::ranges::copy_if(all_cases(), std::back_inserter(found), [&](const Case& one) {
    return one.name.starts_with(prefix) && one.name.ends_with("_float16");
  });
  EXPECT_FALSE(found.empty());
  return found;
}

void expect_same_results(const Case& one, const std::shared_ptr<Backend>& backend) {
  Executor source = reference_executor(one.sample().graph);
  Executor lowered = executor_for(one.sample().graph, backend,
                                  {.precision = {one.precision.storage_type},
                                   .optimization_level = 1,
                                   .typical = one.sizes[0]});
  for (const Sizes& sizes : one.sizes) {
    const std::vector<Tensor> inputs = one.sample().inputs(sizes);
    const Tensor expected = source.run(inputs)[0];
    EXPECT_EQ(
        difference(lowered.run(inputs)[0], expected, {1e-2, 1e-2 * typical_magnitude(expected)}),
        "")
        << one.name;
  }
}

TEST(GpuLowering, KeepsTheResultsIn16Bits) {
  for (const char* prefix :
       {"absorbed_", "narrowed_", "conv_5x5_of_one", "conv_9x9_of", "conv_whole_rows"}) {
    for (const Case& one : half_cases(prefix))
      expect_same_results(one, make_reference_backend(of_hopper()));
  }
}

TEST(GpuLowering, PointwiseReadersJoinTheLayerBefore) {
  for (const auto& [prefix, layers] :
       {std::pair("absorbed_activation", 4), {"absorbed_part", 3}, {"absorbed_windows", 3}}) {
    const LayerGraph graph = half_cases(prefix).at(0).layers(of_hopper());
    EXPECT_EQ(graph.layers.size(), layers) << to_string(graph);
  }
}

TEST(GpuLowering, OnlyWhatIsDividedByItsOwnDeviationIsStoredIn16Bits) {
  const auto stored_type = [](bool is_own) {
    CaseBuilder b(DataType::float32, 0);
    const auto linear = [&] { return b.matmul(b.in({4, 16}), b.weights({16, 24})); };
    const Value x = linear();
    const Value deviation =
        b.unary(Opcode::sqrt, b.add(b.reduce(ReduceKind::sum, b.mul(x, x), {1}), 1e-12));
    const Value y = b.div(is_own ? x : linear(), deviation);
    b.out(b.unary(Opcode::tanh, y));
    b.out(b.unary(Opcode::sin, y));
    const LayerGraph graph = to_layers(b.done().graph, {of_hopper(), {DataType::float16}});
    return graph.layers.back().inputs[0].dtype;
  };
  EXPECT_EQ(stored_type(true), DataType::float16);
  EXPECT_EQ(stored_type(false), DataType::float32);
}

TEST(GpuLowering, FewChannelsAreNotPaddedTapByTap) {
  const LayerGraph graph = half_cases("conv_5x5_of_one").at(0).layers(of_hopper());
  EXPECT_EQ(graph.layers.back().inputs[1].shape, (Shape{16, 5, 1, 8}));
}

TEST(GpuLowering, TheSquaresOfFloat16NeedNoFloat64) {
  EXPECT_THAT(to_string(half_cases("narrowed_l2").at(0).layers(of_hopper())),
              Not(testing::HasSubstr("float64")));
}

// Each is checked against the reference, in float32 stored as float16.
class GpuLayouts : public testing::Test {
 protected:
  static LayerGraph checked(const std::function<void(CaseBuilder&)>& build,
                            const std::vector<Sizes>& sizes = {{}}) {
    const Case one{"", {DataType::float32, DataType::float16}, build, sizes};
    for (const auto& backend : {make_reference_backend(of_hopper()), find_device("cuda").backend}) {
      if (backend) expect_same_results(one, backend);
    }
    return one.layers(of_hopper());
  }

  const Dim n = Dim::symbol("n");
};

TEST_F(GpuLayouts, OddColumnsArePaddedAlsoOnCuda) {
  const LayerGraph graph = checked(
      [&](CaseBuilder& b) {
        b.out(b.add(b.matmul(b.in({n, 8}), b.weights({8, 131})), b.weights({131})));
      },
      {{{"n", 4100}}, {{"n", 1}}});
  EXPECT_EQ(std::ranges::find_if(graph.layers, &Layer::is_matmul)->anchor_type.shape[1], 136);
}

TEST_F(GpuLayouts, OddColumnsOfABatchArePaddedAlsoOnCuda) {
  const LayerGraph graph =
      checked([&](CaseBuilder& b) { b.out(b.matmul(b.in({3, 600, 16}), b.in({3, 16, n}))); },
              {{{"n", 301}}, {{"n", 8}}, {{"n", 1}}});
  EXPECT_TRUE(std::ranges::find_if(graph.layers, &Layer::is_matmul)
                  ->anchor_type.shape[2]
                  .is_multiple_of(8));
}

TEST_F(GpuLayouts, AnUnevenKIsPaddedInTheCopyThatRoundsItAlsoOnCuda) {
  const LayerGraph graph =
      checked([&](CaseBuilder& b) { b.out(b.matmul(b.in({n, 131}), b.weights({131, 64}, 131))); },
              {{{"n", 33000}}, {{"n", 1}}});
  ASSERT_THAT(graph.layers, testing::SizeIs(2));
  EXPECT_EQ(graph.layers[1].inputs[0].shape[1], 136);
}

Value convolved(CaseBuilder& b, Value x, std::int64_t channels, std::int64_t groups = 1) {
  const std::int64_t inputs = x.dim(3).value() / groups;
  return b.emit(op::Conv{WindowSpec{{3, 3}}.over(x), groups},
                {x, b.weights({channels, 3, 3, inputs}, 9 * inputs), b.weights({channels})});
}

TEST_F(GpuLayouts, UnevenChannelsStayPaddedBetweenConvolutionsAlsoOnCuda) {
  const LayerGraph graph = checked(
      [&](CaseBuilder& b) {
        const Value x = b.relu(convolved(b, b.in({n, 9, 9, 8}), 13));
        const Value gate = b.matmul(b.reshape(b.mean(x, {1, 2}), {n, 13}), b.weights({13, 13}, 13));
        const Value y = b.mul(convolved(b, x, 13, 13), b.reshape(gate, {n, 1, 1, 13}));
        const Value sum = b.add(convolved(b, b.mul(y, b.weights({1, 1, 1, 13})), 13), x);
        b.out(convolved(b, b.emit(op::Pool{WindowSpec{{2, 2}}.over(sum), true}, {sum}), 16));
      },
      {{{"n", 3}}, {{"n", 1}}});
  for (const Layer& layer : graph.layers) {
    for (const Operand& output : layer.outputs)
      EXPECT_TRUE(output.shape.back().is_multiple_of(8)) << to_string(layer);
  }
}

TEST_F(GpuLayouts, SpareChannelsReachNoResultAlsoOnCuda) {
  checked([](CaseBuilder& b) {
    const Value x = convolved(b, b.in({1, 9, 9, 8}), 13);
    const Value signs = b.div(x, b.unary(Opcode::abs, x));
    const Value y = b.mul(b.mul(signs, signs), x);
    b.out(b.concat(
        {convolved(b, y, 11), convolved(b, b.emit(op::Normalize{{3}, 1e-5, true}, {y}), 8), y}, 3));
  });
}

TEST_F(GpuLayouts, AMaximumOfOnlyPaddingStaysInfiniteAlsoOnCuda) {
  checked([](CaseBuilder& b) {
    const Value x = convolved(b, b.in({1, 6, 6, 8}), 13);
    const Value pooled = b.emit(op::Pool{WindowSpec{{2, 2}, {}, {}, {2, 2}}.over(x), true}, {x});
    const Value weights = b.add(b.unary(Opcode::abs, b.weights({13, 8})), 0.125);
    b.out(b.unary(Opcode::tanh, b.matmul(b.reshape(pooled, {81, 13}), weights)));
  });
}

TEST_F(GpuLayouts, TwoConvolutionsShareTheCopyThatPutsChannelsLastAlsoOnCuda) {
  const LayerGraph graph = checked([](CaseBuilder& b) {
    const Value x = b.transpose(b.relu(b.in({2, 16, 6, 6})), {0, 2, 3, 1});
    const Value mixed =
        b.emit(op::Conv{WindowSpec{{1, 1}}.over(x), 1}, {x, b.weights({8, 1, 1, 16}, 16)});
    b.out(b.add(mixed, convolved(b, x, 8)));
  });
  EXPECT_THAT(graph.layers, testing::SizeIs(3)) << to_string(graph);
}

TEST_F(GpuLayouts, HeadsOfAShortenedSequenceAreReadInPlaceAlsoOnCuda) {
  for (const std::int64_t step : {1, -1}) {
    const LayerGraph graph = checked(
        [&](CaseBuilder& b) {
          const Value x = b.relu(b.slice(b.in({2, n, 6, 16}), 1, 1, n - 1));
          const auto heads = [&](int first) {
            return b.slice(x, 2, first, 2, first == 3 ? step : 1);
          };
          b.out(b.emit(op::Attention{0.5, false}, {heads(0), heads(3), heads(4)}));
        },
        {{{"n", 40}}, {{"n", 2}}});
    EXPECT_EQ(graph.layers.size(), step > 0 ? 3 : 4) << to_string(graph);
  }
}

TEST_F(GpuLayouts, ANormIsStoredInRowsAndAMatMulReadsRowsAlsoOnCuda) {
  const LayerGraph graph = checked([](CaseBuilder& b) {
    const Value y = b.emit(op::Normalize{{1}, 1e-5, true}, {b.in({24, 40})});
    b.out(b.matmul(b.transpose(y, {1, 0}), b.weights({24, 16}, 24)));
  });
  EXPECT_EQ(graph.layers.front().program->store.strides.back(), 1);
  EXPECT_EQ(graph.layers.back().inputs[0].strides[1], 1);
}

TEST_F(GpuLayouts, ALongNormOrSumTakesFewLaunchesOfManyRowsAlsoOnCuda) {
  const auto norm = [](CaseBuilder& b) {
    b.out(b.emit(op::Normalize{{1}, 1e-5, true}, {b.in(b.type(), {2, 140000}, Range{4, 6})}));
  };
  EXPECT_THAT(checked(norm).layers, testing::SizeIs(3));
  const auto sum = [&](CaseBuilder& b) {
    b.out(b.reduce(ReduceKind::sum, b.unary(Opcode::abs, b.in({n})), {0}));
  };
  EXPECT_THAT(checked(sum, {{{"n", 140000}}, {{"n", 7}}, {{"n", 0}}}).layers, testing::SizeIs(2));
}

TEST_F(GpuLayouts, AParallelMlpKeepsItsActivationAlsoOnCuda) {
  const LayerGraph graph = checked([](CaseBuilder& b) {
    const Value x = b.in({9, 16});
    const auto linear = [&] { return b.matmul(x, b.weights({16, 16}, 16)); };
    b.out(b.add(b.matmul(b.matmul(linear(), b.transpose(linear(), {1, 0})), linear()),
                b.matmul(b.unary(Opcode::gelu, linear()), b.weights({16, 16}))));
  });
  EXPECT_THAT(summaries_of(graph), Contains(StartsWith("matmul+gelu")));
}

}  // namespace
}  // namespace tinforge::test
