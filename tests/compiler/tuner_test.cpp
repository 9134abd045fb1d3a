#include <gmock/gmock.h>

#include <cstring>

#include "backends/host_backend.hpp"
#include "backends/reference/reference_backend.hpp"
#include "base/error.hpp"
#include "compiler/compile.hpp"
#include "support/cases.hpp"
#include "tinforge/log.hpp"

namespace tinforge::test {
namespace {

// Time on this device is what its tactics say that they took.
class ClockedQueue final : public Queue {
 public:
  explicit ClockedQueue(std::unique_ptr<Queue> host) : host_(std::move(host)) {}
  void copy(void* target, const void* source, std::size_t bytes) override {
    host_->copy(target, source, bytes);
  }
  void fill(void* target, std::uint8_t byte, std::size_t bytes) override {
    host_->fill(target, byte, bytes);
  }
  void synchronize() override {}
  std::int32_t* fault() override { return host_->fault(); }
  double time(const std::function<void()>& work) override {
    seconds = 0;
    work();
    return seconds;
  }

  double seconds = 0;

 private:
  std::unique_ptr<Queue> host_;
};

class ScriptedTactic final : public Tactic {
 public:
  ScriptedTactic(const Layer& layer, TacticConfig config)
      : right_(make_reference_tactic(layer)), config_(std::move(config)) {}
  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    return std::make_unique<Scripted>(right_->prepare(sizes), config_);
  }
  // Each "packs" is another packing, whose tail the reference kernel does not read.
  std::optional<Tensor> derive_weight(int /*input*/, const Tensor& buffer) const override {
    if (packing().empty()) return std::nullopt;
    Tensor padded(buffer.type(), {buffer.size() + config_.get("packs")});
    std::memcpy(padded.data(), buffer.data(), buffer.bytes());
    return padded;
  }
  std::string packing() const override {
    return config_.get("packs") == 0 ? "" : std::to_string(config_.get("packs"));
  }

 private:
  struct Scripted final : Launcher {
    Scripted(std::unique_ptr<Launcher> launcher, const TacticConfig& own)
        : right(std::move(launcher)), config(own) {}
    void launch(const LaunchArgs& args) override {
      right->launch(args);
      if (config.family == "wrong") *static_cast<float*>(args.output) += 1;
      static_cast<ClockedQueue&>(args.queue).seconds +=
          static_cast<double>(config.get("ms")) * 1e-3;
    }
    std::unique_ptr<Launcher> right;
    const TacticConfig& config;
  };

  std::unique_ptr<Tactic> right_;
  TacticConfig config_;
};

class ScriptedBackend final : public HostBackend {
 public:
  const DeviceInfo& info() const override { return device; }
  Capabilities capabilities() const override { return {}; }
  std::unique_ptr<Queue> create_queue() override {
    return std::make_unique<ClockedQueue>(HostBackend::create_queue());
  }
  std::vector<TacticConfig> candidates(const Layer& /*layer*/,
                                       const TacticContext& /*context*/) override {
    return offered;
  }
  std::unique_ptr<Tactic> make_tactic(const Layer& layer, const TacticConfig& config,
                                      const TacticContext& context) override {
    if (config.family == "unsuited") fail<UnsupportedError>("it does not suit");
    context.tuning_cache.put("kernel of " + config.family, "code");
    return std::make_unique<ScriptedTactic>(layer, config);
  }

  std::vector<TacticConfig> offered{{"unsuited"}, {"slow", {{"ms", 9}}}, {"fast", {{"ms", 2}}}};
  DeviceInfo device{"scripted", "scripted", "scripted"};
};

class Tuner : public testing::Test {
 protected:
  // Three equal layers.
  Compilation build(unsigned seed = 0, int level = 3) {
    CaseBuilder b(DataType::float32, seed);
    Value x = b.in({4, 4});
    for (int i = 0; i < 3; ++i) x = b.matmul(x, b.weights({4, 4}));
    b.out(x);
    return compile(b.done().graph, *backend, {.optimization_level = level}, tuning_cache);
  }

  std::shared_ptr<ScriptedBackend> backend = std::make_shared<ScriptedBackend>();
  LayeredTuningCache tuning_cache;
};

TEST_F(Tuner, TimesEqualLayersOnceAndKeepsOnlyTheWinnersKernel) {
  const auto compiled = build();
  EXPECT_EQ(compiled.timed_layers, 1);
  ASSERT_EQ(compiled.executable.choices.size(), 1);
  EXPECT_EQ(compiled.executable.choices[0].config.family, "fast");
  EXPECT_TRUE(compiled.choices.contains("kernel of fast"));
  EXPECT_FALSE(tuning_cache.find("kernel of slow"));
}

TEST_F(Tuner, OtherWeightsTimeNothing) {
  build(0);
  const auto again = build(1);
  EXPECT_EQ(again.timed_layers, 0);
  EXPECT_EQ(again.executable.choices[0].config.family, "fast");
}

TEST_F(Tuner, LevelZeroTakesTheFirstThatSuits) {
  const auto compiled = build(0, 0);
  EXPECT_EQ(compiled.timed_layers, 0);
  EXPECT_EQ(compiled.executable.choices[0].config.family, "slow");
}

TEST_F(Tuner, AFastWrongTacticLosesWithAWarning) {
  backend->offered.push_back({"wrong", {{"ms", 1}}});
  backend->offered.push_back({"wrong", {{"ms", 1}, {"twin", 1}}});
  std::string warnings;
  set_log_handler([&](LogLevel level, std::string_view text) {
    warnings += level == LogLevel::warning ? text : "";
  });
  const auto compiled = build();
  set_log_handler({});
  EXPECT_EQ(compiled.executable.choices[0].config.family, "fast");
  EXPECT_THAT(warnings, testing::HasSubstr("'wrong ms=1' disagrees"));
}

TEST_F(Tuner, PlansHoldAWeightInTwoPackingsAtMost) {
  WeightStore store(backend);
  std::vector<std::shared_ptr<const Plan>> plans;
  Ints chosen;
  for (const std::int64_t fastest : {1, 2, 3, 4}) {
    backend->offered.clear();
    for (const std::int64_t packs : {1, 2, 3, 4})
      backend->offered.push_back(
          {"any", {{"ms", packs == fastest ? 1 : 10 - packs}, {"packs", packs}}});
    CaseBuilder b(DataType::float32, 0);
    b.out(b.matmul(b.in({fastest, 128}), b.weights({128, 128})));
    Compilation compiled = compile(b.done().graph, *backend, {.store = &store}, tuning_cache);
    plans.push_back(load(compiled.executable, compiled.tactics, backend, {.store = &store}));
    chosen.push_back(plans.back()->steps[0].config.get("packs"));
  }
  EXPECT_THAT(chosen, testing::ElementsAre(1, 2, 2, 2));
  EXPECT_EQ(store.bytes(), (2 * 128 * 128 + 1 + 2) * sizeof(float));
}

TEST_F(Tuner, WithOnePackingLaterPlansFollowTheFirstAndATiedTableStaysAsItIs) {
  backend->device.uses_host_memory = false;
  WeightStore store(backend);
  std::vector<std::shared_ptr<const Plan>> plans;
  const auto chosen = [&](std::int64_t fastest, std::int64_t width, bool is_tied) {
    backend->offered = {{"cublaslt", {{"ms", 9}}},
                        {"any", {{"ms", 3}, {"packs", 3 - fastest}}},
                        {"any", {{"ms", 1}, {"packs", fastest}}}};
    CaseBuilder b(DataType::float32, 0);
    const Value table = b.weights({width, width});
    const Value x = b.in({fastest, width});
    b.out(b.matmul(x, table));
    if (is_tied) b.out(b.mul(b.in({width, width}), table));
    const CompileOptions options{.knobs = {{"weight_packings", "1"}}, .store = &store};
    Compilation compiled = compile(b.done().graph, *backend, options, tuning_cache);
    plans.push_back(load(compiled.executable, compiled.tactics, backend, {.store = &store}));
    const auto& layers = plans.back()->graph.layers;
    const auto matmul = std::ranges::find_if(layers, &Layer::is_matmul_or_conv);
    return plans.back()->steps[matmul - layers.begin()].config.get("packs");
  };
  EXPECT_EQ(chosen(1, 128, false), 1);
  EXPECT_EQ(chosen(2, 128, false), 1);
  EXPECT_EQ(chosen(1, 96, true), 0);
}

TEST(GuessedSizes, AreOneForABatchAndPassTheChecks) {
  CaseBuilder b(DataType::float32, 0);
  b.out(b.in({Dim::symbol("batch"), Dim::symbol("length"), Dim::symbol("given")}));
  b.require(Dim::symbol("length"), Relation::at_most, 77, "too long");
  EXPECT_EQ(guess_input_sizes(b.done().graph, {{"given", 5}}),
            (Sizes{{"batch", 1}, {"given", 5}, {"length", 64}}));
}

}  // namespace
}  // namespace tinforge::test
