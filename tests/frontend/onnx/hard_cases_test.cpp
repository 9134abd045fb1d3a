// Kinds of model that other runtimes have been reported to get wrong.
#include <fmt/ranges.h>

#include "frontend/onnx/model_test.hpp"

namespace tinforge::test {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::Pointwise;

using HardCases = ModelTest;

const CompileOptions kHalf{.precision = {DataType::float16}};

TEST_P(HardCases, NormsDoNotOverflowInHalfPrecision) {
  std::vector<double> x(1024);
  std::vector<double> signs(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = 10000 * (signs[i] = i % 2 == 0 ? 1 : -1);
  for (const char* model : {
           R"(g (float[1, 1024] x) => (y) <float two = {2}, float epsilon = {0.00001}> {
                squares = Pow(x, two)  mean = ReduceMean(squares)  sum = Add(mean, epsilon)
                root = Sqrt(sum)  y = Div(x, root) })",
           "g (float[1, 1024] x) => (y) <float[1] one = {1}> { y = LayerNormalization(x, one) }"}) {
    EXPECT_THAT(numbers(first_output(model, {floats({1, 1024}, x)}, kHalf)),
                Pointwise(DoubleNear(2e-3), signs));
  }
}

TEST_P(HardCases, MasksBeyondHalfPrecisionStillWork) {
  const Tensor y = first_output(
      R"(g (float[2, 3] s, float[2, 3] m) => (y) <float one = {1}, float low = {-3.4028234e38}> {
           hidden = Sub(one, m)  mask = Mul(hidden, low)  sum = Add(s, mask)  y = Softmax(sum) })",
      {floats({2, 3}, {1, 2, 3, 1, 2, 3}), floats({2, 3}, {1, 1, 0, 0, 0, 0})}, kHalf);
  EXPECT_THAT(numbers(y),
              Pointwise(DoubleNear(1e-3), {0.2689, 0.7311, 0., 1. / 3, 1. / 3, 1. / 3}));
}

TEST_P(HardCases, IntegersNeverPassThroughFloats) {
  for (const DataType type : {DataType::int32, DataType::int64}) {
    const std::string model =
        fmt::format("g ({0}[3] x) => (y) <{0} n = {{32}}> {{ y = Mod(x, n) }}", type);
    const Tensor x = integers_of({3}, {18542495, 2147483647, 1800000000}, type);
    EXPECT_THAT(numbers(first_output(model, {x})), ElementsAre(31, 31, 0));
  }
  constexpr std::int64_t kBig = (std::int64_t{1} << 62) + 1;
  const auto y = runner(R"(g (int64[2] x) => (top, sum, third, place) <int64 three = {3}> {
      top = ReduceMax(x)  sum = ReduceSum(x)  third = Div(x, three)  place = ArgMax(x) })")
                     .run({integers_of({2}, {kBig - 4, kBig - 3})});
  EXPECT_THAT(to_vector<std::int64_t>(y[0]), ElementsAre(kBig - 3));
  EXPECT_THAT(to_vector<std::int64_t>(y[1]), ElementsAre(kBig - 7 + kBig));
  EXPECT_THAT(to_vector<std::int64_t>(y[2]), ElementsAre((kBig - 4) / 3, (kBig - 3) / 3));
  EXPECT_THAT(to_vector<std::int64_t>(y[3]), ElementsAre(1));
}

TEST_P(HardCases, SliceTakesExtremeBounds) {
  constexpr std::int64_t kLowest = std::numeric_limits<std::int64_t>::min();
  constexpr std::int64_t kHighest = std::numeric_limits<std::int64_t>::max();
  const Tensor x = floats({4}, {1, 2, 3, 4});
  for (const char* size : {"4", "n"}) {
    OnnxRunner slice = runner(fmt::format(
        "g (float[{}] x, int64[1] from, int64[1] to, int64[1] by) => (y) <int64[1] axes = {{0}}>"
        "{{ y = Slice(x, from, to, axes, by) }}",
        size));
    const auto sliced = [&](std::int64_t from, std::int64_t to, std::int64_t by) {
      return numbers(slice.run(
          {x, integers_of({1}, {from}), integers_of({1}, {to}), integers_of({1}, {by})})[0]);
    };
    EXPECT_THAT(sliced(-1, kLowest, -1), ElementsAre(4, 3, 2, 1));
    EXPECT_THAT(sliced(kLowest, kHighest, kHighest), ElementsAre(1));
    EXPECT_THAT(sliced(kHighest, kLowest, kLowest), ElementsAre(4));
    EXPECT_THAT(sliced(kHighest, kLowest, 1), ElementsAre());
  }
  EXPECT_THAT(
      numbers(first_output(R"(g (float[n] x) => (y) <int64[1] back = {-1}, int64[1] axes = {0},
      int64[1] end = {-9223372036854775808}> { y = Slice(x, back, end, axes, back) })",
                           {x})),
      ElementsAre(4, 3, 2, 1));
}

TEST_P(HardCases, EmptyTensorsKeepTheirShapes) {
  const Tensor x(DataType::float32, {1, 20, 0, 768});
  for (const char* shape : {"1, 20, 0, 768", "a, b, c, d"}) {
    const std::string model = fmt::format(
        "g (float[{}] x) => (y, z) <int64 i = {{0}}, int64[3] axes = {{1, 2, 3}}>"
        "{{ y = Gather(x, i)  z = ReduceSum(x, axes) }}",
        shape);
    const auto outputs = runner(model).run({x});
    EXPECT_THAT(outputs[0].shape(), ElementsAre(20, 0, 768));
    EXPECT_THAT(numbers(outputs[1]), ElementsAre(0));
  }
}

TEST_P(HardCases, BranchesMayDifferInShapeAndRank) {
  constexpr std::string_view kModel = R"(g (bool c) => (y) {{ y = If(c) <
      then_branch = t () => (r) {{ r = Constant<value = float[2] {{1, 2}}>() }},
      else_branch = e () => (r) {{ r = Constant<value = float[{}] {{3}}>() }}> }})";
  for (const Ints& shape : {Ints{1}, Ints{1, 1}}) {
    OnnxRunner model = runner(fmt::format(kModel, shape.size() == 1 ? "1" : "1, 1"));
    EXPECT_THAT(numbers(model.run({truth(true)})[0]), ElementsAre(1, 2));
    const Tensor y = model.run({truth(false)})[0];
    EXPECT_THAT(numbers(y), ElementsAre(3));
    EXPECT_EQ(y.shape(), shape);
    EXPECT_EQ(model.builds(), shape.size());
  }
}

TEST_P(HardCases, ScatterHonoursItsReduction) {
  const auto scattered = [&](std::string_view reduction) {
    return numbers(first_output(
        fmt::format(R"(g (float[4] x, int64[3, 1] i, float[3] u) => (y)
                       {{ y = ScatterND<reduction = "{}">(x, i, u) }})",
                    reduction),
        {floats({4}, {0, 0, 0, 0}), integers_of({3, 1}, {1, 1, 3}), floats({3}, {5, 2, 7})}));
  };
  EXPECT_THAT(scattered("add"), ElementsAre(0, 7, 0, 7));
  EXPECT_THAT(scattered("max"), ElementsAre(0, 5, 0, 7));
}

TEST_P(HardCases, NamesAreOnlyText) {
  const OnnxModel model =
      text_model(R"(g (float[?] "onnx::Conv_1", float[?] "input:0") => ("*/ {y}")
                                        { "*/ {y}" = Sub("onnx::Conv_1", "input:0") })");
  EXPECT_EQ(signature_of(model).inputs.at(1).name, "input:0");
  OnnxRunner sub(model, backend, {.input_shapes = {{"onnx::Conv_1", {2}}}});
  EXPECT_THAT(numbers(sub.run({floats({2}, {5, 7}), floats({2}, {1, 2})})[0]), ElementsAre(4, 5));
}

TEST_P(HardCases, UntidyModelsRun) {
  OnnxRunner model = runner(R"(g (float[?, ?] x, float[1] w, float[] unranked) => (y, x, w)
      <float[1] w = {10}, string unused = {"text"}> {
        y = Add(later, unranked)
        dead = NoSuchOperator(x, undefined)
        later = Mul(x, w) })");
  const auto outputs = model.run({floats({1, 2}, {1, 2}), floats({}, {3})});
  EXPECT_THAT(numbers(outputs[0]), ElementsAre(13, 23));
  EXPECT_THAT(numbers(outputs[1]), ElementsAre(1, 2));
  EXPECT_THAT(numbers(outputs[2]), ElementsAre(10));
}

TEST_P(HardCases, IndicesOutOfRangeAreErrors) {
  for (const char* node : {"Gather(x, i)", "GatherElements(x, i)", "GatherND(x, i)",
                           "ScatterElements(x, i, one)", "NegativeLogLikelihoodLoss(row, i)"}) {
    OnnxRunner model = runner(fmt::format(
        "g (float[3] x, int64[1] i) => (y) <float[1] one = {{1}}, int64[1] first = {{0}}>"
        "{{ row = Unsqueeze(x, first)  [culprit] y = {} }}",
        node));
    const Tensor x = floats({3}, {1, 2, 3});
    for (const std::int64_t index : {std::int64_t{3}, std::int64_t{-4}, std::int64_t{1} << 40}) {
      EXPECT_THAT([&] { model.run({x, integers_of({1}, {index})}); },
                  throws<InputError>("out of range", "culprit"))
          << node;
    }
    EXPECT_EQ(model.run({x, integers_of({1}, {-1})}).size(), 1);
  }
}

TEST_P(HardCases, ShapesFromDataAreChecked) {
  OnnxRunner reshape = runner("g (float[6] x, int64[2] s) => (y) { y = Reshape(x, s) }");
  const Tensor x(DataType::float32, {6});
  EXPECT_THAT(reshape.run({x, integers_of({2}, {-1, 2})})[0].shape(), ElementsAre(3, 2));
  EXPECT_THAT(reshape.run({x, integers_of({2}, {0, 1})})[0].shape(), ElementsAre(6, 1));
  EXPECT_EQ(reshape.builds(), 1);
  for (const Ints& shape : {Ints{4, 2}, {-2, -3}, {-1, -1}, {-1, 4}, {1LL << 62, 1LL << 62}}) {
    EXPECT_THROW(reshape.run({x, integers_of({2}, shape)}), Error) << to_string(shape);
  }
}

TEST_P(HardCases, ASizeComputedFromShapesMayBeACode) {
  const auto reshaped = [&](const Ints& from, const Ints& like, std::string_view attributes = "") {
    const auto port = [](char name, const Ints& shape) {
      return fmt::format("float[{}] {}", fmt::join(std::vector(shape.size(), '?'), ","), name);
    };
    const std::string model =
        fmt::format("g ({}, {}) => (y) {{ s = Shape(b)  y = Reshape{}(a, s) }}", port('a', from),
                    port('b', like), attributes);
    return first_output(model, {Tensor(DataType::float32, from), Tensor(DataType::float32, like)})
        .shape();
  };
  EXPECT_THAT(reshaped({3, 0}, {0, 0}), ElementsAre(3, 0));
  EXPECT_THAT(reshaped({3, 0}, {0, 0}, "<allowzero = 1>"), ElementsAre(0, 0));
  EXPECT_THAT(reshaped({3, 4}, {0, 2, 2}), ElementsAre(3, 2, 2));
  EXPECT_THAT(reshaped({3}, {0}), ElementsAre(3));
  EXPECT_THROW(reshaped({3}, {2}), InputError);
  EXPECT_THROW(reshaped({3, 4}, {0, 5}), InputError);

  OnnxRunner shorter = runner(R"(g (float[n, 6] a, float[m] b) => (y)
      <int64[1] one = {1}, int64[1] two = {2}> {
        size = Shape(b)  less = Sub(size, one)  s = Concat<axis = 0>(two, less)  y = Reshape(a, s) })");
  for (const std::int64_t size : {7, 0, 1}) {
    const Tensor y =
        shorter.run({Tensor(DataType::float32, {2, 6}), Tensor(DataType::float32, {size})})[0];
    EXPECT_THAT(y.shape(), ElementsAre(2, 6));
  }
}

TEST_P(HardCases, AComputedZeroThatCannotCopyIsAZero) {
  OnnxRunner swap = runner(R"(g (float[n, m] x) => (y) {
      t = Transpose(x)  s = Shape(t)  y = Reshape(x, s) })");
  EXPECT_THAT(swap.run({Tensor(DataType::float32, {3, 0})})[0].shape(), ElementsAre(0, 3));
  EXPECT_THAT(swap.run({Tensor(DataType::float32, {3, 2})})[0].shape(), ElementsAre(2, 3));
  EXPECT_EQ(swap.builds(), 1);
}

TINFORGE_TEST_ON_ALL_DEVICES(HardCases);

}  // namespace
}  // namespace tinforge::test
