#include <gtest/gtest.h>

#include "base/convert.hpp"
#include "ir/builder.hpp"

namespace tinforge {
namespace {

TEST(Builder, FoldingTheSameThingTwiceGivesOneNode) {
  Builder b;
  const Value part = b.constant(float_tensor(DataType::float32, {384}, std::vector(384, 0.5)));
  EXPECT_EQ(b.concat({part, part, part}, 0), b.concat({part, part, part}, 0));
}

}  // namespace
}  // namespace tinforge
