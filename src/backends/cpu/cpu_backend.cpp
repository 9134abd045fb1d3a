#include "backends/cpu/cpu_backend.hpp"

#include <hwy/base.h>
#include <hwy/timer.h>

#include <algorithm>
#include <array>

#include "backends/cpu/gemm/low_precision_gemm.hpp"
#include "backends/cpu/simd/kernels.hpp"
#include "backends/cpu/tactics.hpp"
#include "backends/cpu/window_walk.hpp"
#include "backends/host_backend.hpp"
#include "backends/reference/reference_backend.hpp"
#include "base/error.hpp"
#include "base/parallel.hpp"
#include "base/thread_pool.hpp"

namespace tinforge {
namespace {

using cpu::Team;

// Below this many multiply-adds, a layer is over too soon for a choice to matter.
constexpr double kLeastTunedWork = 1 << 16;

// Holds the reference kernels, which use the whole pool, to the team's size.
class FallbackLauncher final : public Launcher {
 public:
  FallbackLauncher(const Layer& layer, const Sizes& sizes, Team team)
      : tactic_(make_reference_tactic(layer)), launcher_(tactic_->prepare(sizes)), team_(team) {}

  std::size_t scratch_bytes() const override { return launcher_->scratch_bytes(); }

  void launch(const LaunchArgs& args) override {
    const ThreadLimit limit(team_.size());
    launcher_->launch(args);
  }

 private:
  std::unique_ptr<Tactic> tactic_;
  std::unique_ptr<Launcher> launcher_;
  Team team_;
};

std::string processor_name() {
  std::array<char, 100> name{};
  if (!hwy::platform::GetCpuString(name.data())) return "x86-64 processor";
  const std::string text = name.data();
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

bool is_sequential(const Layer& layer) {
  return layer.anchor && is_any<op::Cumulative, op::Scatter, op::TopK>(*layer.anchor);
}

bool needs_widening(const Layer& layer) {
  const auto operands = std::span(layer.inputs).first(layer.anchor_inputs);
  return !is_sequential(layer) && compute_type(layer.anchor_type.dtype) == DataType::float32 &&
         std::ranges::any_of(operands, [](const Operand& input) { return is_half(input.dtype); });
}

// The family that runs the layer unless another is timed and found faster.
std::string first_family(const Layer& layer) {
  if (!layer.anchor) return "tiles";
  if (is_sequential(layer)) return "sequence";
  if (cpu::low_precision_problem(layer)) return "pairs";
  if (layer.anchor_type.dtype != DataType::float32) return "reference";
  if (layer.as<op::MatMul>() != nullptr) return "matmul";
  if (layer.as<op::Attention>() != nullptr) {
    const bool has_other_mask =
        layer.anchor_inputs > 3 && size_of(layer.inputs[3].dtype) != sizeof(float);
    return has_other_mask ? "reference" : "attention";
  }
  if (!is_any<op::Conv, op::Pool>(*layer.anchor) || !cpu::WindowWalk::suits(layer)) {
    return "reference";
  }
  return layer.as<op::Pool>() != nullptr || cpu::is_depthwise(layer) ? "window" : "conv";
}

// The tile at which Winograd's method should beat a direct convolution, or 0. It needs enough
// channels to pay for its transforms, and enough tiles to pay for reading its larger weights.
std::int64_t promising_winograd_side(const Layer& layer, const Sizes& sizes) {
  const Ints result = evaluate(layer.anchor_type.shape, sizes);
  if (std::min(result[3], layer.inputs[0].shape[3].value()) < 16) return 0;
  for (const std::int64_t side : {4, 2}) {
    const std::int64_t tiles = result[0] * ceil_div(result[1], side) * ceil_div(result[2], side);
    if (tiles >= 12 && std::min(result[1], result[2]) >= side) return side;
  }
  return 0;
}

// It reads the weights where they lie, and so takes neither time nor memory to load.
TacticConfig unpacked_matmul() { return {"matmul", {{"packs", 0}}}; }

// Null if the family has none on this processor.
std::unique_ptr<cpu::LowPrecisionKernel> byte_kernel(std::string_view family,
                                                     const cpu::LowPrecisionProblem& problem) {
  if (family == "pairs") return cpu::make_pair_kernel(problem);
  if (family == "quads" && cpu::has_quad_kernel()) return cpu::make_quad_kernel(problem);
  if (family == "onednn" && cpu::has_vnni()) return cpu::make_onednn_low_precision_kernel(problem);
  return nullptr;
}

class CpuBackend final : public HostBackend {
 public:
  explicit CpuBackend(int threads) : team_(threads) {
    reserve_workers(threads);
    const std::string processor = processor_name();
    info_ = {.name = "cpu",
             .description = processor,
             .fingerprint = fmt::format("{}; {}; {} threads; cache {}; oneDNN {}", processor,
                                        cpu::gemm_kernels().instruction_set, threads,
                                        cpu::core_cache_bytes(), cpu::onednn_version()),
             .cache_bytes = static_cast<std::size_t>(cpu::last_cache_bytes())};
  }

  const DeviceInfo& info() const override { return info_; }

  Capabilities capabilities() const override {
    return {.max_head_size = 1024,
            .mask_tile = cpu::kMaskTile,
            .wants_convolutions_as_matmuls = true,
            .multiplies_bytes = true};
  }

  std::vector<TacticConfig> candidates(const Layer& layer, const TacticContext& context) override {
    if (needs_widening(layer)) {
      std::vector<TacticConfig> configs = candidates(cpu::widened_anchor(layer), context);
      // At the highest level oneDNN may emulate the instructions, which is how they are tested.
      if (cpu::low_precision_problem(layer) &&
          (context.optimization_level == 5 || cpu::multiplies_natively(layer.inputs[0].dtype))) {
        configs.push_back({"onednn_half"});
      }
      return configs;
    }
    const std::string family = first_family(layer);
    std::vector<TacticConfig> configs{{family}};
    if (family == "pairs" && cpu::has_vnni()) {
      if (cpu::has_quad_kernel()) return {{"quads"}, {"onednn"}};
      return {{"onednn"}, {family}};
    }
    if (family != "matmul" && family != "conv") return configs;
    const int level = context.optimization_level;
    if (cpu::suits_winograd(layer)) {
      const std::int64_t promising = promising_winograd_side(layer, context.typical);
      for (const std::int64_t side : {4, 2}) {
        const TacticConfig config{"winograd", {{"side", side}}};
        if (side == promising) configs.insert(configs.begin(), config);
        if (side != promising && level >= 4) configs.push_back(config);
      }
    }
    if (level == 0 || (level < 5 && multiply_adds(layer, context.typical) < kLeastTunedWork)) {
      return configs;
    }
    if (cpu::suits_onednn(layer)) configs.push_back({"onednn"});
    // AVX-512's wide panels fit the first-level cache only if they are shallow.
    if (level >= (cpu::gemm_kernels().lanes == 16 ? 3 : 4)) {
      configs.push_back({family, {{"depth", 128}}});
    }
    if (level >= 4) {
      configs.push_back({family, {{"depth", 1024}}});
      configs.push_back({family, {{"columns", 128}, {"rows", 96}}});
    }
    if (level == 5 && family == "matmul") configs.push_back(unpacked_matmul());
    return configs;
  }

  std::unique_ptr<Tactic> make_tactic(const Layer& layer, const TacticConfig& config,
                                      const TacticContext& context) override {
    const std::string& family = config.family;
    if (family == "reference") {
      return std::make_unique<cpu::PlainTactic<FallbackLauncher>>(layer, team_);
    }
    if (needs_widening(layer)) {
      if (const auto halves = cpu::low_precision_problem(layer);
          halves && family == "onednn_half") {
        return cpu::make_low_precision_tactic(layer, cpu::make_onednn_low_precision_kernel(*halves),
                                              team_);
      }
      return cpu::make_widened_tactic(
          layer, make_tactic(cpu::widened_anchor(layer), config, context), team_);
    }
    const std::string first = first_family(layer);
    if (family == "onednn" && (first == "matmul" || first == "conv") && cpu::suits_onednn(layer)) {
      return cpu::make_onednn_tactic(layer, team_);
    }
    if (const auto bytes = cpu::low_precision_problem(layer)) {
      if (auto kernel = byte_kernel(family, *bytes)) {
        return cpu::make_low_precision_tactic(layer, std::move(kernel), team_);
      }
    }
    const std::int64_t side = config.get("side");
    if (family == "winograd" && first == "conv" && cpu::suits_winograd(layer) &&
        (side == 2 || side == 4)) {
      return cpu::make_winograd_tactic(layer, side, team_);
    }
    if (family != first) fail<UnsupportedError>("the tactic {} does not suit this layer", family);
    if (family == "tiles") return cpu::make_program_tactic(layer, team_);
    if (family == "matmul") {
      return cpu::make_matmul_tactic(layer, context.runs_once ? unpacked_matmul() : config, team_);
    }
    if (family == "conv") return cpu::make_conv_tactic(layer, config, team_);
    if (family == "window") return cpu::make_window_tactic(layer, team_);
    if (family == "attention") return cpu::make_attention_tactic(layer, team_);
    return cpu::make_sequence_tactic(layer, team_);
  }

 private:
  Team team_;
  DeviceInfo info_;
};

}  // namespace

std::shared_ptr<Backend> make_cpu_backend(int threads) {
  if (threads < 0 || threads > kMostThreads) {
    fail<InputError>("{} threads were asked for; the number must be 0 (the usable cores) to {}",
                     threads, kMostThreads);
  }
  return std::make_shared<CpuBackend>(threads > 0 ? threads
                                                  : std::min(default_threads(), kMostThreads));
}

}  // namespace tinforge
