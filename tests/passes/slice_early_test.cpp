#include "passes/slice_early.hpp"

#include "passes/pass_test.hpp"

namespace tinforge::test {
namespace {

using testing::ElementsAre;

class SliceEarly : public PassTest {
 protected:
  Lines matmuls() {
    Lines ops = ops_of(slice_early(before(), capabilities));
    std::erase_if(ops, [](const std::string& op) { return !op.starts_with("matmul"); });
    return ops;
  }

  const Dim m = Dim::symbol("m");
};

TEST_F(SliceEarly, PassesAResidualAndANormThatAreFlattened) {
  const Value x = linear(b.reshape(b.in({n, m, 8}), {n * m, 8}), 8);
  const Value y = b.add(linear(b.sub(x, b.mean(x, {1})), 8), x);
  b.out(b.slice(b.reshape(y, {n, m, 8}), 1, m - 1, 1));
  EXPECT_THAT(matmuls(), ElementsAre("matmul : float32[n,8]", "matmul : float32[n,8]"));
}

TEST_F(SliceEarly, StopsWhereRowsMeet) {
  const Value x = linear(b.in({20, 8}), 8);
  b.out(b.slice(linear(b.sub(x, b.mean(x, {0})), 6), 0, 3, 2));
  EXPECT_THAT(matmuls(), ElementsAre("matmul : float32[20,8]", "matmul : float32[2,6]"));
}

TEST_F(SliceEarly, KeepsWhatAnotherReaderWants) {
  const Value x = linear(b.in({20, 8}), 8);
  const Value y = linear(x, 6);
  b.out(x);
  b.out(b.slice(y, 0, 0, 1));
  const Value z = linear(x, 4);
  b.out(b.mul(b.slice(z, 0, 0, 1), b.slice(z, 0, 1, 1)));
  EXPECT_THAT(matmuls(), ElementsAre("matmul : float32[20,8]", "matmul : float32[1,6]",
                                     "matmul : float32[20,4]"));
}

}  // namespace
}  // namespace tinforge::test
