#include "base/convert.hpp"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <numeric>

namespace tinforge {
namespace {

TEST(Convert, WidensEveryFloat16Exactly) {
  Tensor halves(DataType::float16, {65536 + 3});
  const auto bits = halves.values<std::uint16_t>();
  std::iota(bits.begin(), bits.end(), std::uint16_t{0});
  const Tensor wide = converted(halves, DataType::float32);
  for (std::size_t i = 0; i < bits.size(); ++i) {
    const float expected = float16_to_float(bits[i]);
    const float found = wide.values<float>()[i];
    ASSERT_TRUE(std::isnan(expected) ? std::isnan(found)
                                     : std::bit_cast<int>(found) == std::bit_cast<int>(expected))
        << bits[i];
  }
}

TEST(Convert, TheLargestMagnitudeCountsInfinitiesButNotNans) {
  for (const DataType type : {DataType::float16, DataType::float32, DataType::float64}) {
    for (const std::size_t place : {0, 2047, 2048, 5002}) {
      std::vector<double> values(5003, 0.5);
      values[1] = values[5001] = -NAN;
      values[place] = -3;
      EXPECT_EQ(largest_magnitude(float_tensor(type, {5003}, values)), 3);
      values[place] = -HUGE_VAL;
      EXPECT_EQ(largest_magnitude(float_tensor(type, {5003}, values)), HUGE_VAL);
    }
    EXPECT_EQ(largest_magnitude(float_tensor(type, {0}, {})), 0);
  }
}

}  // namespace
}  // namespace tinforge
