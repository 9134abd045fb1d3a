// Walks the table of options.
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "base/convert.hpp"
#include "engine/options.hpp"
#include "tinforge/tinforge.hpp"

namespace tinforge {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// A value other than the default for each. A new option needs one.
const std::map<std::string_view, std::string_view> kOtherValues{
    {"device", R"("reference")"},
    {"target", R"(["l4"])"},
    {"precision", R"("bf16")"},
    {"tf32", "true"},
    {"threads", "3"},
    {"optimization_level", "1"},
    {"input_shapes", R"({"x": [5, 8]})"},
    {"profiles", R"([{"x": {"min": [1, 8], "opt": [2, 8], "max": [4, 8]}}])"},
    {"workspace_limit", "1000000"},
    {"name", R"("other")"},
    {"graph_version", R"("2")"},
    {"weights", R"(["weights.safetensors"])"},
    {"cache_dir", R"("elsewhere")"},
    {"cache_mode", R"("never_build")"},
    {"cache_policy", R"("fifo")"},
    {"cache_max_bytes", "100000000"},
    {"cache_cleaning_factor", "0.5"},
    {"quantization", R"("int8")"},
    {"calibration_method", R"("entropy")"},
    {"calibration_percentile", "90"},
    {"calibration_cache", R"("ranges.table")"},
    {"obey_layer_precisions", "true"},
    {"layer_precisions", R"([{"pattern": "*", "type": "float32"}])"},
    {"guard", "false"},
    {"max_error", "0.5"},
    {"plugins", R"(["ops.so"])"},
    {"knobs", R"({"fold_scales": "off"})"},
    {"load_timing_cache", R"("timings")"},
    {"save_timing_cache", R"("timings")"},
    {"error_on_timing_cache_miss", "true"},
    {"load_tactics", R"("tactics.json")"},
    {"save_tactics", R"("tactics.json")"},
    {"ignore_tuned_knobs", "true"},
    {"retune", "true"},
    {"weight_streaming_budget", R"("50%")"},
    {"skip_padding", "true"},
    {"weight_bits", "8"}};

EngineOptions with(EngineOptions options, std::string_view name) {
  set_option(options, name, kOtherValues.at(name));
  return options;
}

TEST(OptionTable, EachOptionIsNotGivenUntilItIsSet) {
  ASSERT_EQ(option_names().size(), kOtherValues.size());
  for (const std::string_view name : option_names()) {
    const EngineOptions options = with({}, name);
    each_option(
        [&](const Option& option, const auto& value) {
          EXPECT_EQ(is_given(options, option, value), option.name == name) << name;
        },
        options);
  }
}

TEST(OptionTable, EachSettingIsStoredAndKeptUnlessItIsGivenAgain) {
  const EngineOptions none;
  const BuildSettings defaults;
  each_option(
      [&](const Option& option, const auto& /*value*/, const auto&... setting) {
        const BuildSettings built = overridden({}, with({}, option.name));
        EXPECT_EQ(built != defaults, sizeof...(setting) > 0) << option.name;
        EXPECT_EQ(parse_settings(describe_settings(built)), built) << option.name;
        EXPECT_EQ(overridden(built, none), built) << option.name;
      },
      none, defaults);
}

TEST(OptionTable, ADefaultOrAnEmptyListThatIsGivenReplacesTheStoredValue) {
  const BuildSettings built = overridden({}, with(with(with({}, "tf32"), "profiles"), "knobs"));
  EngineOptions options;
  set_option(options, "tf32", "false");
  set_option(options, "profiles", "[]");
  set_option(options, "knobs", "{}");
  EXPECT_EQ(overridden(built, options), BuildSettings());
}

TEST(OptionTable, BadNamesAndValuesAreRefusedAndChangeNothing) {
  EngineOptions options = with({}, "input_shapes");
  const auto refuses = [&](const char* name, const char* json, const char* cause) {
    EXPECT_THAT([&] { set_option(options, name, json); },
                ThrowsMessage<InputError>(HasSubstr(cause)));
  };
  refuses("precison", R"("fp16")", "no option 'precison'");
  refuses("precision", R"("fp8")", "one of fp32, fp16, bf16");
  refuses("precision", "fp16", "precision cannot be fp16");
  refuses("threads", "1e12", "a whole number");
  refuses("workspace_limit", "-1", "a whole number");
  refuses("input_shapes", R"({"y": [1.5]})", "a whole number");
  EXPECT_EQ(options.input_shapes, with({}, "input_shapes").input_shapes);
}

// Those that are keyed by their effect have tests beside their features.
TEST(OptionTable, EachOptionThatChangesAnEngineChangesItsKey) {
  const auto folder = std::filesystem::temp_directory_path() / fmt::format("keys{}", getpid());
  const auto define = [](GraphBuilder& g) {
    const GraphValue x = g.input("x", DataType::float32, {"batch", 8});
    g.output(
        "y",
        g.matmul(x, g.constant(float_tensor(DataType::float32, {8, 1}, {1, 2, 3, 4, 5, 6, 7, 8}))));
  };
  const EngineOptions base{.device = "cpu",
                           .precision = Precision::fp16,
                           .threads = 1,
                           .name = "model",
                           .cache = {folder, CacheMode::use}};
  const auto entry_of = [&](const EngineOptions& options) {
    return open_engine(define, options).cache_report().path;
  };
  const std::string usual = entry_of(base);
  std::set<std::string> entries{usual};
  const BuildSettings defaults;
  each_option(
      [&](const Option& option, const auto& /*value*/, const auto&... setting) {
        const bool is_by_value =
            option.keying == Keying::by_value || option.keying == Keying::if_on;
        if (sizeof...(setting) > 0 && option.name != "workspace_limit") {
          EXPECT_TRUE(is_by_value) << option.name;
        }
        const bool changes_device = option.name == "device" || option.name == "threads";
        if (is_by_value || option.keying == Keying::if_reduced || changes_device) {
          EXPECT_TRUE(entries.insert(entry_of(with(base, option.name))).second) << option.name;
        }
      },
      base, defaults);
  const EngineOptions quantized = with(with(base, "quantization"), "guard");
  entries.insert(entry_of(quantized));
  EXPECT_TRUE(entries.insert(entry_of(with(quantized, "calibration_percentile"))).second);
  for (const char* name :
       {"workspace_limit", "cache_mode", "cache_policy", "weight_streaming_budget"})
    EXPECT_EQ(entry_of(with(base, name)), usual) << name;
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace tinforge
