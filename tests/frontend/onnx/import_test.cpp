#include <fmt/format.h>

#include "frontend/onnx/model_test.hpp"
#include "frontend/onnx/unsupported_parts.hpp"
#include "ir/printer.hpp"

namespace tinforge::test {
namespace {

using testing::ElementsAre;

auto importing(const std::string& text) {
  return [text] { import_onnx(text_model(text)); };
}

std::string with_functions(const std::string& graph, const std::vector<std::string>& functions) {
  constexpr std::string_view kSets = R"(opset_import: ["" : 21, "local" : 1])";
  std::string text = fmt::format("<ir_version: 10, {}> {}", kSets, graph);
  for (const std::string& function : functions) {
    text += fmt::format(R"( <domain: "local", {}> {})", kSets, function);
  }
  return text;
}

// Each level is `wrapper` with the next in place of its "@".
std::string nested(int depth, const std::string& wrapper, std::string nodes) {
  for (int level = 0; level < depth; ++level) {
    nodes = std::string(wrapper).replace(wrapper.find('@'), 1, nodes);
  }
  return nodes;
}

TEST(Import, FoldsShapeArithmetic) {
  const Graph graph = import_onnx(text_model(R"(g (float[n, 4, 6] x) => (y)
      <int64 zero = {0}, int64[1] first = {0}, int64[1] rest = {-1}> {
        shape = Shape(x)  batch = Gather(shape, zero)  list = Unsqueeze(batch, first)
        wanted = Concat<axis = 0>(list, rest)  y = Reshape(x, wanted) })"));
  const Value y = graph.outputs.at(0).value;
  EXPECT_EQ(to_string(y.type()), "float32[n,24]");
  EXPECT_EQ(y.input(0), graph.inputs.at(0).value);
  EXPECT_TRUE(graph.checks.empty());
}

TEST(Import, MergesInputSizesThatMustBeEqual) {
  const Graph graph =
      import_onnx(text_model("g (float[?, 3] a, float[?, ?] b) => (y) { y = Add(a, b) }"));
  EXPECT_EQ(graph.inputs[0].value.shape(), graph.inputs[1].value.shape());
  EXPECT_TRUE(graph.assumes_equal_sizes);
}

TEST(Import, AsksForAllInputsThatDecideStructure) {
  const OnnxModel model =
      text_model(R"(g (float[2, 3] x, int64[1] axes, float[n] v, float[] u) => (y, z, w) {
      same = Identity(axes)  y = ReduceSum(x, same)  z = Squeeze(v)  w = Neg(u) })");
  try {
    import_onnx(model);
    FAIL() << "it imported";
  } catch (const NeedsInputs& needs) {
    EXPECT_THAT(needs.values, ElementsAre("axes"));
    EXPECT_THAT(needs.shapes, ElementsAre("u", "v"));
  }
  const Graph graph = import_onnx(model, {.input_shapes = {{"u", {}}, {"v", {1}}},
                                          .input_values = {{"axes", integers_of({1}, {1})}}});
  EXPECT_EQ(graph.inputs.size(), 4);
  EXPECT_EQ(to_string(graph.outputs[0].value.type()), "float32[2,1]");
}

TEST(Import, NamesEveryUnsupportedNode) {
  EXPECT_THAT(importing(R"(g (float[2] x, bool c) => (y) {
      [first] a = custom.Mystery(x)
      [second] b = Relu<leak = 1>(a)
      d = If(c) <then_branch = t () => (r) { [third] r = StringSplit(b) },
                 else_branch = e () => (r) { r = Neg(b) }>
      [fourth] e = Cast<to = 8>(x)
      y = Add(d, e) })"),
              throws<UnsupportedError>("4 parts", "'first' (custom.Mystery)",
                                       "'second' (Relu): attribute 'leak'", "'third' (StringSplit)",
                                       "'fourth' (Cast): strings"));
}

TEST(Import, CountsNodesThatAreRefusedAlike) {
  const auto chain = importing(R"(g (float[2] x) => (y) {
      [first] a = custom.Mystery(x)  [other] b = Relu<leak = 1>(a)
      [second] c = custom.Mystery(b)  [third] y = custom.Mystery(c) })");
  EXPECT_THAT(chain,
              testing::ThrowsMessage<UnsupportedError>(testing::StrEq(
                  "4 parts of the model are not supported:\n"
                  "  node 'first' and 2 more (custom.Mystery): the operator is not supported\n"
                  "  node 'other' (Relu): attribute 'leak' is not supported")));
  EXPECT_THAT(
      chain,
      testing::Throws<UnsupportedParts>(testing::Field(
          &UnsupportedParts::parts,
          testing::Contains("node 'third' (custom.Mystery): the operator is not supported"))));
}

TEST(Import, RefusesOpsetsNewerThanItKnows) {
  const auto with_opsets = [](std::string_view model, std::string_view function = R"("" : 21)") {
    return importing(fmt::format(
        R"(<ir_version: 10, opset_import: [{}, "local" : 9]>
           g (float[2] x) => (y) {{ y = local.F(x) }}
           <domain: "local", opset_import: [{}]> F (x) => (y) {{ y = Neg(x) }})",
        model, function));
  };
  EXPECT_NO_THROW(with_opsets(R"("" : 29, "com.microsoft" : 1)")());
  for (const char* opsets : {R"("" : 30)", R"("ai.onnx" : 30)", R"("" : 13, "ai.onnx" : 30)"}) {
    EXPECT_THAT(with_opsets(opsets), throws<UnsupportedError>("opset 30 of ai.onnx", "is 29"));
  }
  EXPECT_THAT(with_opsets(R"("" : 21, "com.microsoft" : 2)"),
              throws<UnsupportedError>("opset 2 of com.microsoft"));
  EXPECT_THAT(with_opsets(R"("" : 21)", R"("" : 30)"),
              throws<UnsupportedError>("function 'local.F' uses opset 30"));
}

TEST(Import, LeavesBatchNormalizationAsAScaleAndAShift) {
  const Graph graph = import_onnx(text_model(R"(g (float[n, 2, 4] x) => (y)
      <float[2] p = {3, 5}> { y = BatchNormalization(x, p, p, p, p) })"));
  Value value = graph.outputs[0].value;
  for (const Opcode opcode : {Opcode::add, Opcode::mul}) {
    EXPECT_EQ(value.as<op::Pointwise>()->opcode, opcode);
    EXPECT_NE(value.input(1).as<op::Constant>(), nullptr);
    value = value.input(0);
  }
  EXPECT_EQ(value, graph.inputs[0].value);
}

TEST(Import, NamesTheNodeThatIsInvalid) {
  const auto invalid = [](std::string_view node) {
    return importing(
        fmt::format("g (float[2, 3] x) => (y) <int64[2] huge = {{4294967296, 4294967296}},"
                    "float[4] w = {{1, 2, 3, 4}}> {{ [culprit] y = {} }}",
                    node));
  };
  EXPECT_THAT(invalid("Add(x, w)"), throws<ModelError>("'culprit' (Add)", "[2,3] and [4]"));
  EXPECT_THAT(invalid("Add(x, nowhere)"), throws<ModelError>("culprit", "'nowhere'"));
  EXPECT_THAT(invalid("Add(x)"), throws<ModelError>("culprit", "input 1 is missing"));
  EXPECT_THAT(invalid("Softmax<axis = 2>(x)"), throws<ModelError>("culprit", "axis 2"));
  EXPECT_THAT(invalid("Softmax<axis = 0.5>(x)"), throws<ModelError>("culprit", "'axis'"));
  EXPECT_THAT(invalid("ConstantOfShape(huge)"), throws<ModelError>("culprit", "too large"));
  EXPECT_THAT(invalid("Reshape(x, huge)"), throws<ModelError>("culprit", "overflows"));
}

TEST(Import, RefusesDataShorterThanItsShape) {
  for (const std::int64_t count : {std::int64_t{5}, std::int64_t{1} << 40, std::int64_t{-1}}) {
    EXPECT_THAT([&] { import_onnx(parse_onnx(model_with_weight(count, std::string(16, 'x')))); },
                throws<ModelError>("tensor 'w'"));
  }
}

TEST(Import, RefusesCyclesAndDoubleWrites) {
  EXPECT_THAT(importing("g (float[2] x) => (y) { a = Add(x, y)  y = Neg(a) }"),
              throws<ModelError>("cycle"));
  EXPECT_THAT(importing("g (float[2] x) => (y) { y = Abs(x)  y = Neg(x) }"),
              throws<ModelError>("both write 'y'"));
  EXPECT_THAT(importing(with_functions(
                  "g (float[2] x) => (y) { y = local.A(x) }",
                  {"A (x) => (y) { y = local.B(x) }", "B (x) => (y) { y = local.A(x) }"})),
              throws<ModelError>("calls itself"));
}

TEST(Import, LimitsNesting) {
  const auto branches = [](int depth) {
    return importing(fmt::format(
        "g (float[2] x, bool c) => (y) {{ {} }}",
        nested(depth, "y = If(c) <then_branch = t () => (y) { @ }, else_branch = e () => (x) {}>",
               "y = Neg(x)")));
  };
  EXPECT_NO_THROW(branches(32)());
  EXPECT_THAT(branches(33), throws<UnsupportedError>("nested more than 32"));
}

TEST(Import, RefusesModelsThatExpandExponentially) {
  std::vector<std::string> functions{"F30 (x) => (y) { y = Neg(x) }"};
  for (int i = 0; i < 30; ++i) {
    functions.push_back(
        fmt::format("F{0} (x) => (y) {{ t = local.F{1}(x)  y = local.F{1}(t) }}", i, i + 1));
  }
  EXPECT_THAT(importing(with_functions("g (float[2] x) => (y) { y = local.F0(x) }", functions)),
              throws<UnsupportedError>("more than 2000000 nodes"));
  const std::string scans =
      nested(20, "y = Scan(y0, w) <num_scan_inputs = 1, body = b (y0, row) => (y) { @ }>",
             "y = Identity(y0)");
  EXPECT_THAT(importing(fmt::format("g (float[2] y0) => (y) <float[4] w = {{1, 2, 3, 4}}> {{ {} }}",
                                    scans)),
              throws<UnsupportedError>("too many nodes"));
}

TEST(Import, TakesLongChainsInAnyOrder) {
  constexpr int kLength = 50000;
  std::string nodes;
  for (int i = kLength; i > 0; --i) nodes += fmt::format("v{} = Sin(v{}) ", i, i - 1);
  const Graph graph =
      import_onnx(text_model(fmt::format("g (float[n] v0) => (v{}) {{ {} }}", kLength, nodes)));
  EXPECT_EQ(graph.nodes.size(), kLength + 1);
}

}  // namespace
}  // namespace tinforge::test
