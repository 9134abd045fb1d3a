// Results that are in range, though a step on the way to them might not be.
#include "frontend/onnx/node_test.hpp"

namespace tinforge::test {
namespace {

using Numerics = NodeTest;

constexpr double kHalfUlp = 1e-3;

TEST_P(Numerics, TheMeanOfNothingIsZero) {
  const std::string node = "k = Constant<value_ints = [0]>() y = ReduceMean(a, k)";
  expect({node, {zeros({0, 2})}}, {0, 0});
  expect({node, {halves({2, 1}, {60000, 50016})}}, {55008}, kHalfUlp);
}

TEST_P(Numerics, BatchNormalizationCancelsItsMean) {
  const std::string node = "y = BatchNormalization(a, b, c, d, e)";
  for (const DataType type : {DataType::float16, DataType::bfloat16, DataType::float32}) {
    const auto one = [&](double x) { return float_tensor(type, {1}, {x}); };
    const double factor = 1 / std::sqrt(numbers(one(0.0009))[0] + 1e-5);
    expect({node, {float_tensor(type, {2, 1}, {120, 121}), one(1), one(0), one(120), one(0.0009)}},
           {0, factor}, type == DataType::bfloat16 ? 8e-3 : kHalfUlp);
  }
  const auto one = [](double x) { return halves({1}, {x}); };
  // The factor is beyond float16.
  expect({node, {halves({1, 1}, {0.125}), one(1000), one(0), one(0), one(0)}},
         {125 / std::sqrt(1e-5)}, kHalfUlp);
  // A mean that is small enough for x * factor + shift.
  expect({node, {halves({1, 1}, {60.0625}), one(1), one(0), one(60), one(0.09375)}},
         {0.0625 / std::sqrt(0.09376)}, kHalfUlp);
}

TEST_P(Numerics, OldBatchNormalizationTrainsIfItSaysSo) {
  const Tensor one = floats({1}, {1});
  expect({"y = BatchNormalization<is_test = 0>(a, b, c, b, b)",
          {floats({2, 1}, {8, 14}), one, zeros({1})},
          6},
         {-1, 1});
}

TEST_P(Numerics, AnIntegerDividedByZeroIsAnError) {
  for (const char* node : {"y = Div(a, b)", "y = Mod(a, b)", "y = Mod<fmod = 1>(a, b)"}) {
    expect_error({node, {integers_of({2}, {7, 7}), integers_of({2}, {2, 0})}}, "divided by zero");
  }
  expect({"y = Div(a, b)", {integers_of({2}, {7, -7}), integers_of({2}, {2, 2})}}, {3, -3});
  expect({"y = Div(a, b)", {floats({1}, {7}), zeros({1})}}, {kInf});
}

TEST_P(Numerics, SumsOfHalvesAreRoundedOnce) {
  const Tensor large = halves({1, 1, 1}, {40000});
  const Tensor negative = halves({1, 1, 1}, {-40000});
  expect({"y = Sum(a, a, b)", {large, negative}}, {40000});
  expect({"y = com.microsoft.BiasAdd(a, a, b)", {large, negative}}, {40000});
  expect({"y = com.microsoft.SkipLayerNormalization(a, a, b)",
          {halves({1, 1, 2}, {40000, -40000}), halves({2}, {1, 1})}},
         {1, -1});
  const Tensor table = halves({1, 2}, {40000, -40000});
  expect({"y = com.microsoft.EmbedLayerNormalization(a, , b, b, , c, c)",
          {integers_of({1, 1}, {0}, DataType::int32), table, halves({2}, {1, 1})}},
         {2, 0});
  // 2048 + 1 is 2048 in float16.
  expect({R"(y = ScatterElements<reduction = "add">(a, b, c))",
          {halves({1}, {2048}), integers_of({4}, {0, 0, 0, 0}), halves({4}, {1, 1, 1, 1})}},
         {2052});
  expect({"y = Col2Im<pads = [1, 1]>(a, b, c)",
          {halves({1, 3, 3}, {0, 0, 2048, 0, 1, 0, 1, 0, 0}), integers_of({1}, {3}),
           integers_of({1}, {3})}},
         {0, 2050, 0});
}

TEST_P(Numerics, ProductsOfHalvesAreScaledBeforeTheyAreRounded) {
  const Tensor large = halves({1, 1}, {1024});
  const Tensor small = halves({1, 1}, {1.0 / 1024});
  expect({"y = Gemm<alpha = 0.03125>(a, a)", {large}}, {32768});
  expect({"y = Gemm<alpha = 1048576.0>(a, a)", {small}}, {1});
  expect({"y = Gemm<beta = 1048576.0>(a, b, b)", {large, small}}, {1025});
  expect({"y = com.microsoft.FusedMatMul<alpha = 0.03125>(a, a)", {large}}, {32768});
  expect({R"(y = Einsum<equation = "ij,jk,kl->il">(a, a, b))", {large, small}}, {1024});
  expect({R"(y = Einsum<equation = "ij,ik->i">(a, b))", {halves({1, 2}, {40960, 40960}), small}},
         {80});
  expect({"y = com.microsoft.MatMulIntegerToFloat(a, a, b, b, , , c)",
          {integers_of({1, 1}, {128}, DataType::uint8), halves({1}, {2}), halves({1}, {-32768})}},
         {32768});
  expect({"y = LeakyRelu<alpha = 0.00000001>(a)", {halves({1}, {-60000})}}, {-6e-4}, kHalfUlp);
}

TEST_P(Numerics, NormsNeitherOverflowNorVanish) {
  using enum DataType;
  for (const auto& [type, unit] : std::vector<std::pair<DataType, double>>{{float16, 0x1p13},
                                                                           {bfloat16, 0x1p100},
                                                                           {float32, 0x1p100},
                                                                           {float32, 0x1p-100},
                                                                           {float64, 0x1p900},
                                                                           {float64, 0x1p-900}}) {
    const Tensor x = float_tensor(type, {1, 1, 2}, {3 * unit, -4 * unit});
    const double tolerance = is_half(type) ? 4e-3 : 1e-5;
    expect({"y = ReduceL2(a)", {x}}, {5 * unit});
    expect({"y = LpNormalization(a)", {x}}, {0.6, -0.8}, tolerance);
    expect({"y = LpPool<kernel_shape = [2], pads = [1, 0]>(a)", {x}}, {3 * unit, 5 * unit});
    expect({"y = GlobalLpPool<p = 12>(a)", {x}},
           {std::pow(std::pow(3, 12) + std::pow(4, 12), 1.0 / 12) * unit}, tolerance);
  }
  expect({"y = MeanVarianceNormalization<axes = [0]>(a)", {floats({2}, {3e30, 5e30})}}, {-1, 1});
  expect({"y = LpNormalization<p = 1>(a)", {floats({2}, {3e38, 3e38})}}, {0.5, 0.5});
  expect({"y = ReduceL2(a)", {integers_of({2}, {300000, 400000}, int32)}}, {500000});
  expect({"y = LpPool<kernel_shape = [2], strides = [2], p = 3>(a)",
          {floats({1, 1, 8}, {0, 0, 1, kInf, 1, kNan, 0, -2})}},
         {0, kInf, kNan, 2});
}

TEST_P(Numerics, AWindowMayBeFarLargerThanItsImage) {
  const std::string window = "<kernel_shape = [1280, 1280], strides = [1280, 1280], ceil_mode = 1>";
  const Tensor x = halves({1, 1, 2, 2}, {0.125, 0.25, 0.5, 0.125});
  expect({"y = AveragePool" + window + "(a)", {x}}, {0.25});
  expect({"y = MaxPool" + window + "(a)", {x}}, {0.5});
}

TEST_P(Numerics, StashTypeMayBeDouble) {
  // The mean, 2^24 + 1, is not a float32.
  const std::vector inputs{floats({1, 1, 2}, {1 << 24, (1 << 24) + 2}), floats({1}, {1}),
                           zeros({1})};
  expect({"y = LayerNormalization<stash_type = 11>(a, b)", {inputs[0], floats({2}, {1, 1})}},
         {-1, 1});
  expect({"y = GroupNormalization<num_groups = 1, stash_type = 11>(a, b, c)", inputs}, {-1, 1});
}

TEST_P(Numerics, CeluKeepsItsDigitsNearZero) {
  expect({"y = Celu<alpha = 2.0>(a)", {floats({4}, {-1e-7, -1e-20, -kInf, 1e30})}},
         {-1e-7, -1e-20, -2, 1e30});
  expect({"y = Celu<alpha = -1.0>(a)", {floats({2}, {-1e-7, -20})}}, {-1e-7, -std::expm1(20)});
}

TEST_P(Numerics, DeterminantSurvivesItsPartialProducts) {
  expect({"y = Det(a)", {floats({3, 3}, {1e30, 0, 0, 0, 1e30, 0, 0, 0, 1e-30})}}, {1e30});
}

TEST_P(Numerics, RecurrencesNeverReadPastTheirLengths) {
  const Tensor one = floats({1, 1, 1}, {1});
  const auto rnn = [&](const char* direction, std::int64_t length) {
    return Nodes{
        fmt::format(R"(y = RNN<direction = "{}", activations = ["Relu"]>(a, b, b, , c))",
                    direction),
        {floats({3, 1, 1}, {1, 2, kNan}), one, integers_of({1}, {length}, DataType::int32)}};
  };
  expect(rnn("forward", 2), {1, 3, 0});
  expect(rnn("reverse", 2), {3, 2, 0});
  expect_error(rnn("forward", 4), "out of range");
  expect_error(rnn("forward", -1), "out of range");
}

TEST_P(Numerics, SettingsThatMakeNoSenseAreErrors) {
  const Tensor minus_one = integers_of({1}, {-1});
  const Tensor image = zeros({1, 1, 2, 2});
  for (const Nodes& nodes : std::vector<Nodes>{
           {"y = Gather(a, b)", {zeros({1, 2}), integers_of({1}, {1})}},
           {"y = ReverseSequence(a, b)", {zeros({2, 1}), minus_one}},
           {"y = TensorScatter(a, b, c)", {zeros({1, 4, 1}), zeros({1, 2, 1}), minus_one}, 24},
           {"y = RoiAlign(a, b, c)", {image, floats({1, 4}, {0, 0, 1, 1}), minus_one}},
           {"y = MaxRoiPool<pooled_shape = [1, 1]>(a, b)",
            {image, floats({1, 5}, {-1, 0, 0, 1, 1})}},
           {"y = com.microsoft.RotaryEmbedding<num_heads = 1>(a, b, c, c)",
            {zeros({1, 1, 2}), minus_one.reshaped({1, 1}), zeros({3, 1})}}}) {
    expect_error(nodes, "out of range");
  }
  expect_error({"y = Range(a, b, c)", {floats({}, {1.5}), zeros({}), zeros({})}}, "step");
  expect_error({"y = STFT(a, b, c, b)", {zeros({1, 8, 1}), integers_of({}, {4}), zeros({2})}},
               "frame_length");
}

TEST_P(Numerics, NanIsNoIndex) {
  expect({"y = OneHot(a, b, c)", {floats({2}, {kNan, 0}), floats({}, {2}), floats({2}, {0, 1})}},
         {0, 0, 1, 0});
  expect({R"(y = GridSample<mode = "nearest">(a, b))",
          {floats({1, 1, 1, 2}, {1, 2}), floats({1, 1, 2, 2}, {kNan, 0, 0.5, 0})}},
         {kNan, 2});
}

TINFORGE_TEST_ON_ALL_DEVICES(Numerics);

}  // namespace
}  // namespace tinforge::test
