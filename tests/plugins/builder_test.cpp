#include <gmock/gmock.h>

#include "base/convert.hpp"
#include "tinforge/tinforge.hpp"

namespace tinforge {
namespace {

using testing::ElementsAre;

TEST(Plugin, IsUsedFromAGraphInCode) {
  const auto define = [](GraphBuilder& g) {
    const GraphValue x = g.input("x", DataType::float32, {"rows", 2});
    const GraphValue w = g.constant(float_tensor(DataType::float32, {2}, {1, 10}));
    g.output("sums", g.plugin("Weigh", {x, w}).at(2));
    g.output("echo", g.plugin("Echo", {}, {{"i", 3}, {"f", 0.25}, {"s", "A"}}).at(0));
  };
  const Engine engine = open_engine(
      define, {.device = "cpu", .cache = {.mode = CacheMode::off}, .plugins = {TEST_OPS_LIBRARY}});
  const TensorMap outputs =
      engine.create_context().run({{"x", float_tensor(DataType::float32, {2, 2}, {1, 2, 3, 4})}});
  EXPECT_THAT(to_vector<double>(outputs.at("sums")), ElementsAre(21, 43));
  EXPECT_THAT(to_vector<double>(outputs.at("echo")), ElementsAre(3, 0.25, 'A'));
}

}  // namespace
}  // namespace tinforge
