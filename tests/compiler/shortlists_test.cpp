#include "compiler/shortlists.hpp"

#include <gmock/gmock.h>

namespace tinforge::test {
namespace {

TEST(Shortlists, SlowLayersKeepTheirCandidatesAndEachFamilyItsFirst) {
  const std::vector<TacticConfig> all{{"wgmma", {{"tile", 1}}}, {"wgmma", {{"tile", 2}}},
                                      {"wgmma", {{"tile", 3}}}, {"mma", {{"tile", 1}}},
                                      {"cublaslt", {{"a", 1}}}, {"cublaslt", {{"a", 2}}}};
  std::vector<Shortlist> lists{{1e-6, all}, {1e-3, all}};
  trim_shortlists(lists, 6);
  EXPECT_THAT(lists[0].configs, testing::ElementsAre(all[0], all[3], all[4], all[5]));
  EXPECT_EQ(lists[1].configs, all);
}

}  // namespace
}  // namespace tinforge::test
