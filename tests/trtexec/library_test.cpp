#include <gmock/gmock.h>

#include "tinforge/trtexec.hpp"
#include "toolkit/tune/routes.hpp"

namespace tinforge::test {
namespace {

TEST(Routes, AreMadeOneAtATimeHoweverManyThereAre) {
  std::vector<Knob> knobs;
  std::string expression;
  for (char name = 'a'; name < 'a' + 20; ++name) {
    knobs.push_back({{name}, "0", {"0", "1", "2", "3", "4", "5", "6", "7", "8", "9"}});
    expression += std::string{'-', name} + "=[0|1|2|3|4|5|6|7|8|9] ";
  }
  const RouteSpace space(expression, knobs);
  EXPECT_EQ(space.count_combinations(), 1e20);
  int count = 0;
  Route last;
  EXPECT_FALSE(space.each_combination([&](const Route& route) {
    last = route;
    return count++ < 1234;
  }));
  EXPECT_THAT(to_string(last), testing::EndsWith("-p=0 -q=1 -r=2 -s=3 -t=4"));
}

TEST(Trtexec, IsAFunctionWhoseHookChangesTheBuild) {
  testing::internal::CaptureStdout();
  const int code = run_trtexec(
      {"mine", "--onnx=" TINFORGE_SOURCE_DIR "/examples/digits/digits.onnx", "--fp16", "--skipInference"},
      [](EngineOptions& options) {
        EXPECT_EQ(options.precision, Precision::fp16);
        options = {.device = "reference", .cache = {.mode = CacheMode::off}};
      });
  const std::string log = testing::internal::GetCapturedStdout();
  EXPECT_EQ(code, 0);
  EXPECT_THAT(log, testing::HasSubstr("(reference)"));
  EXPECT_THAT(log, testing::HasSubstr("&&&& PASSED"));
}

}  // namespace
}  // namespace tinforge::test
