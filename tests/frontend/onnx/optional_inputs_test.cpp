#include "frontend/onnx/optional_inputs.hpp"

#include "frontend/onnx/model_test.hpp"
#include "ir/folding.hpp"
#include "ir/printer.hpp"

namespace tinforge::test {
namespace {

constexpr std::string_view kWithDefaults =
    "g (float[2] w = {1, 2}, float[2] x, float b = {5}) => (y, z) <float k = {3}> "
    "{ y = Mul(w, k)  z = Add(x, b) }";

TEST(OptionalInputs, AreListedApartFromTheSignature) {
  const OnnxModel model = text_model(kWithDefaults);
  EXPECT_THAT(signature_of(model).inputs, testing::SizeIs(1));
  const auto ports = optional_inputs_of(model);
  ASSERT_THAT(ports, testing::SizeIs(2));
  EXPECT_EQ(ports[0].name, "w");
  EXPECT_EQ(ports[1].name, "b");
  EXPECT_EQ(ports[1].dtype, DataType::float32);
}

TEST(OptionalInputs, AreConstantsUnlessTheyAreGiven) {
  const OnnxModel model = text_model(kWithDefaults);
  const auto first_output = [&](const ImportOptions& options) {
    return numbers(constant_value(import_onnx(model, options).outputs[0].value).value());
  };
  EXPECT_THAT(first_output({}), testing::ElementsAre(3, 6));
  EXPECT_THAT(first_output({.input_values = {{"w", floats({2}, {4, 5})}}}),
              testing::ElementsAre(12, 15));

  const Graph graph = import_onnx(model, {.input_shapes = {{"w", {7}}}});
  ASSERT_THAT(graph.inputs, testing::SizeIs(2));
  EXPECT_EQ(graph.inputs[1].name, "w");
  EXPECT_EQ(graph.outputs[0].value.input(0), graph.inputs[1].value);
  EXPECT_EQ(to_string(graph.outputs[0].value.type()), "float32[7]");
}

}  // namespace
}  // namespace tinforge::test
