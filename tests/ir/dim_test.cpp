#include "ir/dim.hpp"

#include <gtest/gtest.h>

#include <random>

#include "ir/broadcast_size.hpp"
#include "tinforge/error.hpp"

namespace tinforge {
namespace {

TEST(Dim, EqualPolynomialsHaveOneForm) {
  const Dim a = Dim::symbol("a");
  const Dim b = Dim::symbol("b");
  EXPECT_EQ((a + b) * (a - b), a * a - b * b);
  EXPECT_EQ(floor_div((a + 1) * (b + 2) * 6, (b + 2) * 3), a * 2 + 2);
  EXPECT_EQ(floor_div(floor_div(a + 1, 2) + 1, 2), floor_div(a + 3, 4));
  EXPECT_FALSE(exact_div(a * 3, 2));
}

TEST(Dim, BoundsDecideComparisons) {
  const Dim a = Dim::symbol("a");
  EXPECT_EQ(is_equal(a, -1), 0);
  EXPECT_EQ(min(a, std::numeric_limits<std::int64_t>::max()), a);
  EXPECT_EQ(min(min(a, 512), a), min(a, 512));
  EXPECT_FALSE(is_equal(Dim::signed_symbol("s"), -1).is_constant());
}

TEST(Dim, ARemainderIsBounded) {
  const Dim a = floor_div(Dim::symbol("a"), 4);
  const Dim rest = a - floor_div(a, 8) * 8;
  EXPECT_EQ(rest.lower_bound(), 0);
  EXPECT_EQ(rest.upper_bound(), 7);
  const Dim short_by = Dim(8) - rest;
  const Dim padding = short_by - floor_div(short_by, 8) * 8;
  EXPECT_EQ(max(padding, 0), padding);
  EXPECT_TRUE((a + padding).is_multiple_of(8));
}

TEST(Dim, OverflowIsAnError) {
  const Dim a = Dim::symbol("a");
  EXPECT_THROW((a * a).evaluate({{"a", std::int64_t{1} << 40}}), ModelError);
}

TEST(Dim, RandomExpressionsKeepTheirValue) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const Sizes sizes{{"a", random() % 20}, {"s", static_cast<int>(random() % 20) - 10}};
    std::vector<std::pair<Dim, std::int64_t>> pool{{Dim::symbol("a"), sizes.at("a")},
                                                   {Dim::signed_symbol("s"), sizes.at("s")}};
    for (int step = 0; step < 8; ++step) {
      const std::int64_t constant = static_cast<int>(random() % 12) - 3;
      pool.emplace_back(constant, constant);
      const auto [x, x_value] = pool[random() % pool.size()];
      const auto [y, y_value] = pool[random() % pool.size()];
      switch (random() % 7) {
        case 0: pool.emplace_back(x + y, x_value + y_value); break;
        case 1: pool.emplace_back(x * y, x_value * y_value); break;
        case 2: pool.emplace_back(min(x, y), std::min(x_value, y_value)); break;
        case 3: pool.emplace_back(max(x, y), std::max(x_value, y_value)); break;
        case 4: pool.emplace_back(is_less(x, y), x_value < y_value); break;
        case 5:
          pool.emplace_back(x - floor_div(x, constant) * constant,
                            x_value - floor_div(x_value, constant).value() * constant);
          break;
        default:
          if (y_value == 0) break;
          pool.emplace_back(floor_div(x, y), floor_div(x_value, y_value).value());
      }
      const auto& [dim, value] = pool.back();
      ASSERT_EQ(dim.evaluate(sizes), value) << to_string(dim);
      ASSERT_LE(dim.lower_bound(), value) << to_string(dim);
      ASSERT_GE(dim.upper_bound(), value) << to_string(dim);
    }
  }
}

TEST(Dim, RepeatedBroadcastsStaySmall) {
  const Dim p = Dim::symbol("p");
  const Dim q = Dim::symbol("q");
  const Dim both = broadcast_size(p, q);
  EXPECT_EQ(broadcast_size(q, broadcast_size(both, p)), both);
  EXPECT_EQ(both.evaluate({{"p", 1}, {"q", 0}}), 0);
  EXPECT_EQ(both.evaluate({{"p", 5}, {"q", 1}}), 5);
}

}  // namespace
}  // namespace tinforge
