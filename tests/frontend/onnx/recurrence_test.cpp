// A back end's kernel for op::Recurrence must agree with the formula that it replaces.
#include <fmt/format.h>

#include <algorithm>

#include "backends/cuda/cuda_backend.hpp"
#include "frontend/onnx/model_test.hpp"
#include "support/tensors.hpp"
#include "tinforge/log.hpp"

namespace tinforge::test {
namespace {

struct Network {
  std::string op;
  std::int64_t gates;
  std::string attributes;
  std::int64_t hidden;
  bool has_lengths;

  // Its weights are constant expressions, so that the text stays short.
  std::string text() const {
    const auto noise = [&](std::string_view name, const Ints& shape) {
      return fmt::format(
          "{0}0 = Constant<value_float = 0.5>()  {0}1 = Constant<value_float = {1}.0>()"
          "  {0}2 = Constant<value_float = 1.0>()  {0}3 = Constant<value_ints = {2}>()"
          "  {0}4 = Range({0}0, {0}1, {0}2)  {0}5 = Mul({0}4, {0}4)  {0}6 = Sin({0}5)"
          "  {0}7 = Mul({0}6, small)  {0} = Reshape({0}7, {0}3)\n",
          name, element_count(shape), to_string(shape));
    };
    const bool is_lstm = op == "LSTM";
    return fmt::format(
        "g (float[t,n,3] x, int32[n] lengths, float[2,n,{0}] first) => (y, h{1}) {{"
        " small = Constant<value_float = 0.2>() {2} {3} {4}"
        " y, h{1} = {5}<hidden_size = {0}, direction = \"bidirectional\"{6}>(x, w, r, b, {7}, "
        "first{8}) }}",
        hidden, is_lstm ? ", c" : "", noise("w", {2, gates * hidden, 3}),
        noise("r", {2, gates * hidden, hidden}), noise("b", {2, 2 * gates * hidden}), op,
        attributes, has_lengths ? "lengths" : "\"\"", is_lstm ? ", first" : "");
  }
};

bool is_claimed(const Network& network, Claims claims) {
  const Graph graph = import_onnx(text_model(network.text()), {.claims = std::move(claims)});
  return std::ranges::any_of(graph.nodes,
                             [](const auto& node) { return is_any<op::Recurrence>(node->op); });
}

TEST(Recurrence, SurvivesImportOnlyIfItIsClaimedAndStandard) {
  const Claims claims{cuda::capabilities_of({90, 132}).claims};
  EXPECT_TRUE(is_claimed({"LSTM", 4, "", 4}, claims));
  EXPECT_FALSE(is_claimed({"LSTM", 4, "", 4}, {}));
  EXPECT_FALSE(is_claimed({"LSTM", 4, "", 256}, {claims.of_backend, {{"n", 4096}}}));
  EXPECT_FALSE(is_claimed({"LSTM", 4, ", clip = 1.0", 4}, claims));
  EXPECT_FALSE(is_claimed({"GRU", 3, "", 4}, claims));
  EXPECT_FALSE(is_claimed({"RNN", 1, ", activations = [\"Relu\", \"Relu\"]", 4}, claims));
}

using Recurrences = ModelTest;

TEST_P(Recurrences, MatchTheirFormula) {
  // At the highest level, the tuner also checks a GPU's kernels against each other.
  set_log_handler(
      [](LogLevel level, std::string_view text) { EXPECT_NE(level, LogLevel::warning) << text; });
  std::mt19937 random(0);
  for (const Network& network : {Network{"LSTM", 4, "", 5, true},
                                 {"LSTM", 4, "", 130, false},
                                 {"GRU", 3, ", linear_before_reset = 1", 70, true},
                                 {"RNN", 1, "", 33, false},
                                 {"GRU", 3, ", linear_before_reset = 1", 132, false}}) {
    OnnxRunner device =
        runner(network.text(),
               {.optimization_level = 5, .typical = {{"t", 8}, {"n", network.hidden % 3 * 9 + 1}}});
    OnnxRunner formula(text_model(network.text()), find_device("reference").backend);
    for (const auto& [steps, batch] : {std::pair(1, 1), {6, 3}, {7, 29}, {0, 2}}) {
      const std::vector inputs{
          random_tensor(DataType::float32, {steps, batch, 3}, {-1, 1}, random),
          random_tensor(DataType::int32, {batch}, {0, static_cast<double>(steps)}, random),
          random_tensor(DataType::float32, {2, batch, network.hidden}, {-1, 1}, random)};
      const std::vector<Tensor> expected = formula.run(inputs);
      const std::vector<Tensor> found = device.run(inputs);
      for (std::size_t i = 0; i < expected.size(); ++i) {
        ASSERT_EQ(found[i].shape(), expected[i].shape());
        EXPECT_THAT(numbers(found[i]),
                    testing::Pointwise(testing::DoubleNear(2e-5), numbers(expected[i])))
            << network.op << " of " << network.hidden << ", " << steps << " x " << batch;
      }
    }
  }
  set_log_handler({});
}

TEST_P(Recurrences, MatchTheirFormulaIn16Bits) {
  set_log_handler(
      [](LogLevel level, std::string_view text) { EXPECT_NE(level, LogLevel::warning) << text; });
  std::mt19937 random(0);
  for (const Network& network : {Network{"LSTM", 4, "", 21, true},
                                 {"GRU", 3, ", linear_before_reset = 1", 70, true},
                                 {"RNN", 1, "", 33, false},
                                 {"LSTM", 4, "", 300, false}}) {
    OnnxRunner device =
        runner(network.text(), {.precision = {DataType::float16}, .typical = {{"t", 8}, {"n", 9}}});
    OnnxRunner formula(text_model(network.text()), find_device("reference").backend);
    for (const auto& [steps, batch] : {std::pair(1, 1), {5, 11}, {0, 2}}) {
      const std::vector inputs{
          random_tensor(DataType::float32, {steps, batch, 3}, {-1, 1}, random),
          random_tensor(DataType::int32, {batch}, {0, static_cast<double>(steps)}, random),
          random_tensor(DataType::float32, {2, batch, network.hidden}, {-1, 1}, random)};
      const std::vector<Tensor> expected = formula.run(inputs);
      const std::vector<Tensor> found = device.run(inputs);
      for (std::size_t i = 0; i < expected.size(); ++i)
        EXPECT_EQ(difference(found[i], expected[i], {5e-3, 5e-3}), "")
            << network.op << " of " << network.hidden;
    }
  }
  set_log_handler({});
}

TINFORGE_TEST_ON_DEVICES(Recurrences);

}  // namespace
}  // namespace tinforge::test
