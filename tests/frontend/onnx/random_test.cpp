// Each bound is six standard errors or more, so a right generator all but never fails.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "frontend/onnx/model_test.hpp"

namespace tinforge::test {
namespace {

constexpr int kCount = 40000;

double mean_of(const Tensor& draws, const auto& function) {
  double sum = 0;
  for (const double x : numbers(draws)) sum += function(x);
  return sum / static_cast<double>(draws.size());
}

double share_below(const Tensor& draws, double limit) {
  return mean_of(draws, [&](double x) { return x < limit; });
}

using RandomOps = ModelTest;

TEST_P(RandomOps, UniformFillsItsRangeEvenly) {
  const Tensor y = first_output(
      "g () => (y) { y = RandomUniform<low = 2.0, high = 6.0, shape = [200, 200]>() }", {});
  EXPECT_EQ(share_below(y, 2), 0);
  EXPECT_EQ(share_below(y, 6.000001), 1);
  for (const double limit : {3, 4, 5}) EXPECT_NEAR(share_below(y, limit), (limit - 2) / 4, 0.016);
}

TEST_P(RandomOps, HalfPrecisionUniformStaysBelowOne) {
  const Tensor y = first_output("g (float16[n] x) => (y) { y = RandomUniformLike(x) }",
                                {Tensor(DataType::float16, {kCount})});
  EXPECT_EQ(y.type(), DataType::float16);
  EXPECT_EQ(share_below(y, 1), 1);
}

TEST_P(RandomOps, NormalHasItsQuantilesAndNodesAreIndependent) {
  const auto y = runner(R"(g (float[n] x) => (a, product) {
      a = RandomNormalLike<mean = 5.0, scale = 2.0>(x)
      b = RandomNormalLike(x)  c = RandomNormalLike(x)  product = Mul(b, c) })")
                     .run({Tensor(DataType::float32, {kCount})});
  for (const double z : {-2, -1, 0, 1, 2}) {
    EXPECT_NEAR(share_below(y[0], 5 + 2 * z), std::erfc(-z / std::sqrt(2)) / 2, 0.016);
  }
  EXPECT_NEAR(mean_of(y[1], std::identity()), 0, 0.032);
}

TEST_P(RandomOps, OnlyASeedRepeatsADraw) {
  OnnxRunner model = runner(
      "g () => (a, b) { a = RandomNormal<shape = [8]>()  b = RandomNormal<shape = [8], seed = "
      "1.0>() }");
  const auto first = model.run({});
  const auto second = model.run({});
  EXPECT_NE(numbers(first[0]), numbers(second[0]));
  EXPECT_EQ(numbers(first[1]), numbers(second[1]));
}

TEST_P(RandomOps, ASeedDrawsAnewAtEachTripOfALoop) {
  const auto loop = [](std::string_view body) {
    return fmt::format(
        "y = Loop(three, yes) <body = b (i, go) => (on, y) {{ on = Identity(go) {} }}>", body);
  };
  const auto scan = [](std::string_view rows, std::string_view body) {
    return fmt::format("y = Scan({}) <num_scan_inputs = 1, body = b (row) => (y) {{ {} }}>", rows,
                       body);
  };
  const std::string draw = "y = RandomUniform<shape = [4], seed = 1.0, dtype = 11>()";
  const std::string branch = fmt::format(
      "y = If(yes) <then_branch = t () => (y) {{ {0} }}, else_branch = e () => (y) {{ {0} }}>",
      draw);
  const std::string mapped = fmt::format(
      "s = SplitToSequence(fixed)  m = SequenceMap(s) <body = b (part) => (y) {{ {} }}>"
      "y = ConcatFromSequence<axis = 0>(m)",
      draw);
  for (const auto& [nodes, count] :
       std::vector<std::pair<std::string, std::size_t>>{{loop(draw), 12},
                                                        {loop(loop(draw)), 36},
                                                        {loop(branch), 12},
                                                        {loop("y = local.Draw()"), 12},
                                                        {scan("fixed", draw), 12},
                                                        {scan("free", draw), 12},
                                                        {scan("fixed", loop(draw)), 36},
                                                        {mapped, 12}}) {
    OnnxRunner model = runner(fmt::format(
        R"(<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
           g (int64 three, bool yes, float[3] fixed, float[n] free) => (y) {{ {} }}
           <domain: "local", opset_import: ["" : 21]> Draw () => (y) {{ {} }})",
        nodes, draw));
    const Tensor rows(DataType::float32, {3});
    const std::vector inputs{integers_of({}, {3}), truth(true), rows, rows};
    const std::vector<double> drawn = numbers(model.run(inputs)[0]);
    EXPECT_EQ(std::set(drawn.begin(), drawn.end()).size(), count) << nodes;
    EXPECT_EQ(numbers(model.run(inputs)[0]), drawn) << nodes;
  }
}

TEST_P(RandomOps, OldDropoutTrainsIfItSaysSo) {
  const Tensor y = first_output(R"(<ir_version: 3, opset_import: ["" : 6]>
      g (float[n] x) => (y) { y = Dropout<is_test = 0, ratio = 0.75>(x) })",
                                {floats({kCount}, std::vector<double>(kCount, 1))});
  EXPECT_NEAR(share_below(y, 4), 0.75, 0.014);
}

TEST_P(RandomOps, BernoulliAndDropoutFollowTheirChances) {
  const auto y =
      runner(R"(g (float[n] p) => (coin, kept, mask) <float ratio = {0.75}, bool yes = {1}> {
      coin = Bernoulli(p)  kept, mask = Dropout(p, ratio, yes) })")
          .run({floats({kCount}, std::vector<double>(kCount, 0.125))});
  EXPECT_NEAR(mean_of(y[0], std::identity()), 0.125, 0.011);
  EXPECT_NEAR(mean_of(y[2], std::identity()), 0.25, 0.014);
  std::vector<double> expected = numbers(y[2]);
  for (double& value : expected) value *= 0.5;
  EXPECT_EQ(numbers(y[1]), expected);
}

TEST_P(RandomOps, MultinomialFollowsItsLogits) {
  const Tensor y =
      first_output("g (float[1, 4] x) => (y) { y = Multinomial<sample_size = 40000>(x) }",
                   {floats({1, 4}, {std::log(1), std::log(0), std::log(3), std::log(6)})});
  EXPECT_NEAR(share_below(y, 1), 0.1, 0.01);
  EXPECT_EQ(share_below(y, 2), share_below(y, 1));
  EXPECT_NEAR(share_below(y, 3), 0.4, 0.016);
  const Tensor even =
      first_output("g (float[1, 2] x) => (y) { y = Multinomial<sample_size = 40000>(x) }",
                   {floats({1, 2}, {-1e9, -1e9})});
  EXPECT_NEAR(share_below(even, 1), 0.5, 0.016);
}

TINFORGE_TEST_ON_ALL_DEVICES(RandomOps);

}  // namespace
}  // namespace tinforge::test
