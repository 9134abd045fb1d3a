#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <array>
#include <cmath>
#include <deque>
#include <random>

#include "backends/cpu/program/match_requantization.hpp"

namespace tinforge::test {
namespace {

using cpu::Link;
using cpu::Tile;
using Kind = Link::Kind;

constexpr cpu::TileSize kSize{11, 48};

class Requantization : public testing::Test {
 protected:
  template <class T>
  Tile tile_of(const std::vector<T>& values, std::int64_t row_bytes) {
    const std::span bytes = std::as_bytes(std::span(values));
    return {memory.emplace_back(bytes.begin(), bytes.end()).data(), row_bytes, values.size() == 1};
  }

  Tile constant(float value) { return tile_of(std::vector{value}, 0); }

  // Halves give ties, and the rare numbers give NaN, infinities and sums past int32.
  Tile factors() {
    constexpr std::array kRare{0.5F, -0.5F, 0.0F, 1e9F, -1e30F, 1e38F, HUGE_VALF, NAN};
    std::vector<float> values(random() % 4 == 0 ? 1 : kSize.columns);
    for (float& value : values) {
      value = random() % 8 == 0 ? kRare[random() % kRare.size()]
                                : std::uniform_real_distribution(-0.2F, 1.0F)(random);
    }
    return tile_of(values, 0);
  }

  void add_term(Kind load) {
    std::vector<std::int32_t> values(kSize.rows * kSize.columns);
    for (std::int32_t& value : values) value = static_cast<std::int32_t>(random() % 900) - 400;
    links.insert(links.end(), {{load, tile_of(values, 4 * kSize.columns)}, {Kind::to_float}});
    add_sometimes({Kind::mul, factors()});
    add_sometimes({Kind::add, factors()});
  }

  void add_sometimes(const Link& link) {
    if (random() % 4 != 0) links.push_back(link);
  }

  void add_ending(Kind cast) {
    found = std::vector<std::uint8_t>(kSize.rows * kSize.columns);
    const Tile output{reinterpret_cast<std::byte*>(found.data()), kSize.columns};
    links.insert(links.end(), {{Kind::round}, {cast}, {Kind::store_bytes, output}});
  }

  void write_random_chain() {
    std::array loads{Kind::load_words, std::array{Kind::load_words, Kind::load_signed_bytes,
                                                  Kind::load_unsigned_bytes}[random() % 3]};
    const bool has_residual = random() % 4 != 0;
    if (has_residual && random() % 2 == 0) std::swap(loads[0], loads[1]);
    links.clear();
    memory.clear();
    add_term(loads[0]);
    if (has_residual) {
      links.push_back({Kind::save});
      add_term(loads[1]);
      links.push_back({Kind::add});
    }
    add_sometimes({Kind::max, constant(0)});
    links.push_back({Kind::mul, factors()});
    add_sometimes({Kind::max, constant(-127)});
    links.push_back({Kind::min, constant(127)});
    add_ending(random() % 2 == 0 ? Kind::to_signed_byte : Kind::to_unsigned_byte);
  }

  bool matches_with(const std::vector<Link>& bounds) {
    links.clear();
    add_term(Kind::load_words);
    links.insert(links.end(), bounds.begin(), bounds.end());
    add_ending(Kind::to_signed_byte);
    return cpu::match_requantization(links).has_value();
  }

  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  std::minstd_rand random{1};
  std::deque<std::vector<std::byte>> memory;
  std::vector<Link> links;
  std::vector<std::uint8_t> found;
};

TEST_F(Requantization, GivesTheBytesOfItsChain) {
  const std::int64_t present = hwy::SupportedTargets();
  for (const std::int64_t target : {HWY_AVX3, HWY_AVX2, HWY_SSE2}) {
    if ((present & target) == 0) continue;
    hwy::SetSupportedTargetsForTest(target);
    for (int trial = 0; trial < 300; ++trial) {
      write_random_chain();
      cpu::chain_kernel().run(links, kSize);
      const std::vector<std::uint8_t> expected = found;
      std::ranges::fill(found, 0xAB);
      const auto job = cpu::match_requantization(links);
      ASSERT_TRUE(job) << "trial " << trial;
      cpu::requantize(*job, kSize);
      ASSERT_EQ(found, expected) << hwy::TargetName(target) << ", trial " << trial;
    }
  }
}

TEST_F(Requantization, NeedsPlainBounds) {
  const Link top{Kind::min, constant(127)};
  EXPECT_TRUE(matches_with({top}));
  EXPECT_FALSE(matches_with({}));
  EXPECT_FALSE(matches_with({{Kind::min, constant(1e19F)}}));
  EXPECT_FALSE(matches_with({{Kind::max, constant(NAN)}, top}));
  EXPECT_FALSE(matches_with({{Kind::max, tile_of(std::vector<float>(kSize.columns), 0)}, top}));
  EXPECT_FALSE(matches_with({top, {Kind::add, constant(3)}}));
}

}  // namespace
}  // namespace tinforge::test
