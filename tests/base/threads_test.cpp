// The preset `threads` builds these alone under ThreadSanitizer.
#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <thread>

#include "base/convert.hpp"
#include "tinforge/tinforge.hpp"

namespace tinforge {
namespace {

constexpr int kThreads = 4;

void on_threads(const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) threads.emplace_back(work, thread);
}

Tensor filled(const Ints& shape, double value) {
  return float_tensor(DataType::float32, shape, std::vector<double>(element_count(shape), value));
}

// Each layer takes a mean, so an input of equal values comes out as it went in.
void define_means(GraphBuilder& g) {
  const GraphValue x = g.input("x", DataType::float32, {1, 16, "length"});
  const GraphValue mixed = g.conv(x, g.constant(filled({16, 16, 2}, 1.0 / 32)));
  const GraphValue rows =
      g.matmul(mixed.transpose({0, 2, 1}), g.constant(filled({16, 16}, 1.0 / 16)));
  const GraphValue heads = rows.reshape({1, -1, 2, 8});
  g.output("y", g.max(g.attention(heads, heads, heads), {1, 2, 3}));
}

TEST(Threads, ShareAnEngineWhileItCompilesAVariant) {
  const auto define = [](GraphBuilder& g) {
    const GraphValue a = g.input("a", DataType::float32, {"n"});
    g.output("y", a + g.input("b", DataType::float32, {"m"}));
  };
  const Engine engine = open_engine(define, {.threads = 1, .cache = {.mode = CacheMode::off}});
  std::atomic<int> right = 0;
  on_threads([&](int thread) {
    Context context = engine.create_context();
    for (int size = 1; size <= 50; ++size) {
      const Tensor b = filled({size % 2 == 0 ? size : 1}, thread);
      const Tensor y = context.run({{"a", filled({size}, thread)}, {"b", b}}).at("y");
      right += to_vector<double>(y) == std::vector<double>(size, 2 * thread) ? 1 : 0;
      if (size % 10 == 1) right += engine.info().layers > 0 && !engine.to_bytes().empty() ? 1 : 0;
    }
  });
  EXPECT_EQ(right, 55 * kThreads);
}

TEST(Threads, OpenOneColdEntryAndRunEachOthersEngines) {
  const std::string folder = testing::TempDir() + "tinforge-threads-" + std::to_string(getpid());
  std::vector<std::optional<Engine>> engines(kThreads);
  on_threads([&](int thread) {
    engines[thread] =
        open_engine(define_means, {.threads = 1,
                                   .input_shapes = {{"x", {1, 16, 300}}},
                                   .cache = {.directory = folder, .mode = CacheMode::use}});
  });
  int builds = 0;
  for (const auto& engine : engines)
    builds += engine.value().cache_report().status == CacheStatus::miss ? 1 : 0;
  EXPECT_EQ(builds, 1);
  on_threads([&](int thread) {
    for (int length = 2; length < 40; ++length) {
      Context context = engines[length % kThreads].value().create_context();
      const Tensor y = context.run({{"x", filled({1, 16, length}, thread)}}).at("y");
      EXPECT_NEAR(to_vector<double>(y).at(0), thread, 1e-4);
    }
  });
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace tinforge
