// NVRTC needs no GPU, so the generated kernels are compiled on every machine.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <future>
#include <map>
#include <ranges>

#include "backends/cuda/cuda_backend.hpp"
#include "backends/cuda/nvrtc.hpp"
#include "backends/cuda/tactics/families.hpp"
#include "backends/cuda/tactics/gemm_shape.hpp"
#include "base/parallel.hpp"
#include "ir/printer.hpp"
#include "passes/pipeline.hpp"
#include "support/cases.hpp"

namespace tinforge::cuda {
namespace {

constexpr GpuTarget kAmpere{86, 28, 99 << 10};
constexpr GpuTarget kHopper{90, 132, 227 << 10};

// What sets a kernel's code paths apart, as opposed to its sizes.
std::string kind_of(const Layer& layer, const TacticConfig& config) {
  std::string kind =
      fmt::format("{} {} {}", config.family, layer.anchor ? name_of(*layer.anchor) : "",
                  layer.inputs.empty() ? DataType::boolean : layer.inputs[0].dtype);
  for (const char* feature :
       {"turns", "paired", "unrolled", "run", "cluster", "interleaved", "shares_screening",
        "decodes", "few_queries", "beside", "warps", "strips", "unpacked"})
    kind += config.get(feature) > 0 ? feature : "";
  for (const char* feature : {"splits", "depth_warps", "slices"})
    kind += config.get(feature) > 1 ? feature : "";
  if (config.get("columns") == 16) kind += " half tile";
  if (const auto shape = tensor_core_shape(layer))
    kind += fmt::format(" {} {}", shape->groups > 1, shape->piece_bytes);
  if (const auto* conv = layer.as<op::Conv>()) kind += conv->unread_channels > 0 ? " joined" : "";
  if (const auto* attention = layer.as<op::Attention>()) {
    const auto mask = mask_type(layer);
    kind += fmt::format(" {} {} {}", attention->has_mask_tiles, attention->has_lengths,
                        mask ? mask->dtype : DataType::boolean);
  }
  if (layer.program && layer.program->pair_distance > 0) kind += " pairs";
  if (layer.anchor && layer.outputs.size() > 1) kind += " stores";
  if (layer.is_in_place) kind += " in place";
  if (size_of(layer.outputs.back().dtype) == 1) kind += " to bytes";
  return layer.anchor ? kind : kind + summary_of(layer);
}

// Set TINFORGE_TEST_ALL_KERNELS to compile them all, and not one of each kind.
void compile_cases(const GpuTarget& target, bool only_anchors) {
  const bool wants_all = std::getenv("TINFORGE_TEST_ALL_KERNELS") != nullptr;
  LayeredTuningCache tuning_cache;
  std::map<std::string, std::pair<std::string, std::string>> sources;
  for (const test::Case& test_case : test::all_cases()) {
    for (const Layer& layer : test_case.layers(capabilities_of(target)).layers) {
      Configs configs = list_generated(layer, {test_case.sizes[0], false, 3, tuning_cache}, target);
      EXPECT_FALSE(configs.empty()) << to_string(layer);
      // The back end makes this one itself, so no family lists it.
      if (!configs.empty() && configs[0].family == kWeightOnlyGemmFamily.name)
        configs.push_back({configs[0].family, {{"decodes", 1}}});
      const bool is_low_precision =
          layer.anchor_type.dtype == DataType::float16 || is_8_bit_matmul(layer);
      if (only_anchors && !(layer.anchor && is_low_precision)) continue;
      for (const TacticConfig& config : configs) {
        const KernelSpec spec = generate(layer, config, target);
        for (const KernelLaunch& launch : spec.launches)
          EXPECT_LE(launch.shared_bytes, target.shared_bytes);
        sources.try_emplace(wants_all ? spec.source : kind_of(layer, config),
                            test_case.name + ": " + to_string(config), spec.source);
      }
    }
  }
  const std::vector jobs(std::views::values(sources).begin(), std::views::values(sources).end());
  parallel_jobs(std::ssize(jobs), [&](std::int64_t i) {
    try {
      EXPECT_TRUE(compile_kernels(jobs[i].second, target, tuning_cache).starts_with("\177ELF"));
    } catch (const DeviceError& error) {
      ADD_FAILURE() << jobs[i].first << ": " << error.what();
    }
  });
}

TEST(CudaKernels, RecurrencesCompileAndHoldTheirWeightsWhereTheyFit) {
  using Cell = op::Recurrence::Cell;
  LayeredTuningCache tuning_cache;
  const auto holds = [&](Cell cell, std::int64_t hidden, std::int64_t batch,
                         const GpuTarget& target) {
    const op::Recurrence recurrence{cell, true, false};
    const std::int64_t gates = recurrence.gates() * hidden;
    test::CaseBuilder b(DataType::float32, 0);
    Values operands{b.in({9, batch, gates}), b.weights({hidden, gates}), b.weights({gates})};
    operands.resize(operands.size() + recurrence.states(), b.in({batch, hidden}));
    b.out(b.emit_all(recurrence, operands).back());
    const Layer layer = to_layers(b.done().graph, {capabilities_of(target)}).layers.at(0);
    const TacticConfig config = list_generated(layer, {{}, false, 3, tuning_cache}, target).at(0);
    const std::string source = generate(layer, config, target).source;
    EXPECT_TRUE(compile_kernels(source, target, tuning_cache).starts_with("\177ELF"));
    return config.get("holds") != 0;
  };
  EXPECT_TRUE(holds(Cell::lstm, 512, 16, kHopper));
  EXPECT_TRUE(holds(Cell::lstm, 1024, 16, kHopper));
  EXPECT_TRUE(holds(Cell::rnn, 33, 1, kAmpere));
  EXPECT_FALSE(holds(Cell::gru, 1024, 2, {86, 28, kAmpere.shared_bytes}));
}

// The kernels of the case's first matmul.
std::vector<KernelSpec> gemms_of(std::string_view name) {
  const auto& cases = test::all_cases();
  const test::Case& found = *std::ranges::find_if(
      cases, [&](const test::Case& one) { return one.name.starts_with(name); });
  const LayerGraph graph = found.layers(capabilities_of(kHopper));
  const Layer& layer = *std::ranges::find_if(graph.layers, &Layer::is_matmul);
  LayeredTuningCache tuning_cache;
  std::vector<KernelSpec> specs;
  for (const TacticConfig& config :
       kMmaGemmFamily.list(layer, {{}, false, 3, tuning_cache}, kHopper))
    specs.push_back(kMmaGemmFamily.generate(layer, config, kHopper));
  return specs;
}

TEST(CudaKernels, AHeadCanShareItsWeightsWithTheEmbedding) {
  EXPECT_EQ(std::ranges::count(gemms_of("linear_head"), "", &KernelSpec::packing), 1);
}

TEST(CudaKernels, HalfTilesShareThePackingOfWholeOnes) {
  const KernelSpec best = gemms_of("linear_of_few_columns").at(0);
  EXPECT_EQ(best.launches.at(0).blocks, 96 / 16);
  EXPECT_EQ(best.packing, "tiles 96 4160 128 8 0");
}

TEST(CudaKernels, CompilingLeavesTheProgramsSignalHandlers) {
  struct sigaction own{};
  own.sa_sigaction = [](int, siginfo_t*, void*) {};
  own.sa_flags = SA_SIGINFO;
  std::map<int, struct sigaction> before{{SIGINT, {}}, {SIGTERM, {}}};
  for (auto& [signal, action] : before) sigaction(signal, &own, &action);
  // Enough at once to load further copies of NVRTC.
  std::vector<std::future<void>> threads(10);
  for (std::size_t thread = 0; thread < threads.size(); ++thread) {
    threads[thread] = std::async(std::launch::async, [thread] {
      LayeredTuningCache tuning_cache;
      for (int i = 0; i < 12; ++i) {
        compile_kernels(fmt::format("__global__ void k{}_{}() {{}}", thread, i), kAmpere,
                        tuning_cache);
      }
    });
  }
  for (auto& thread : threads) thread.get();
  for (const auto& [signal, action] : before) {
    struct sigaction after{};
    sigaction(signal, &action, &after);
    EXPECT_EQ(after.sa_sigaction, own.sa_sigaction);
    EXPECT_EQ(after.sa_flags & (SA_SIGINFO | SA_RESTART), SA_SIGINFO);
  }
}

TEST(CudaKernels, CompileForHopper) { compile_cases(kHopper, false); }
TEST(CudaKernels, MatrixKernelsCompileForAmpere) { compile_cases(kAmpere, true); }

}  // namespace
}  // namespace tinforge::cuda
