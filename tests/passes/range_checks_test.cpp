#include "base/convert.hpp"
#include "passes/pass_test.hpp"

namespace tinforge::test {
namespace {

using testing::ElementsAre;

class RangeChecks : public PassTest {
 protected:
  /// For each layer, whether it checks its result.
  std::vector<bool> checks() {
    std::vector<bool> all;
    for (const Layer& layer : layers_after(DataType::float16).layers)
      all.push_back(layer.program && layer.program->steps.back().opcode == Opcode::checked_float16);
    return all;
  }

  Value product(Value x, double weight) {
    const std::vector weights(64 * 64, weight);
    return b.matmul(x, b.constant(float_tensor(DataType::float32, {64, 64}, weights)));
  }

  Value norm(bool is_centered) {
    return b.emit(op::Normalize{.axes = {1}, .epsilon = 1e-5, .centered = is_centered},
                  {b.in({n, 64})});
  }
};

TEST_F(RangeChecks, AnInputAndItsProductsMayOverflow) {
  b.out(product(b.relu(product(b.in({n, 64}), 1)), 1));
  EXPECT_THAT(checks(), ElementsAre(true, true, false));
}

// The norm's rows have an L2 norm of 8, so the first matmul gives about 64, and the next 32,768.
TEST_F(RangeChecks, ANormBoundsTheProductsAfterIt) {
  b.out(product(b.relu(product(b.unary(Opcode::gelu, product(norm(true), -1)), 8)), 1));
  EXPECT_THAT(checks(), ElementsAre(false, false, false, false));
}

TEST_F(RangeChecks, LargeWeightsOutgrowANorm) {
  b.out(product(b.relu(product(norm(false), -1024)), 1));
  EXPECT_THAT(checks(), ElementsAre(false, true, false));
}

TEST_F(RangeChecks, OnlyConstantsClamp) {
  b.out(product(b.clip(b.in({n, 64}), 0, 6), 1));
  const Value x = b.in({n, 64});
  b.out(product(b.binary(Opcode::min, b.relu(x), b.unary(Opcode::tanh, x)), 1));
  EXPECT_THAT(checks(), ElementsAre(false, false, true, false));
}

}  // namespace
}  // namespace tinforge::test
