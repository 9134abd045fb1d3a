#include "backends/cpu/cpu_backend.hpp"

#include <hwy/base.h>
#include <hwy/timer.h>

#include <algorithm>
#include <array>

#include "backends/cpu/families.hpp"
#include "backends/cpu/gemm/low_precision_gemm.hpp"
#include "backends/cpu/simd/kernels.hpp"
#include "backends/cpu/tactics.hpp"
#include "backends/host_backend.hpp"
#include "base/error.hpp"
#include "base/parallel.hpp"
#include "base/thread_pool.hpp"

namespace tinforge {
namespace {

using cpu::Team;

std::string processor_name() {
  std::array<char, 100> name{};
  if (!hwy::platform::GetCpuString(name.data())) return "x86-64 processor";
  const std::string text = name.data();
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

class CpuBackend final : public HostBackend {
 public:
  explicit CpuBackend(int threads) : team_(threads) {
    reserve_workers(threads);
    const std::string processor = processor_name();
    info_ = {
        .name = "cpu",
        .description = processor,
        .fingerprint = fmt::format("{}; {}; {} threads; cache {}; oneDNN {}", processor,
                                   cpu::gemm_kernels().instruction_set, threads,
                                   cpu::core_cache_bytes(), cpu::onednn_version()),
        .cache_bytes = static_cast<std::size_t>(cpu::last_cache_bytes()),
        .compatibility = fmt::format("{}; {}; oneDNN {}", processor,
                                     cpu::gemm_kernels().instruction_set, cpu::onednn_version())};
  }

  const DeviceInfo& info() const override { return info_; }

  Capabilities capabilities() const override {
    return {.max_head_size = 1024,
            .mask_tile = cpu::kMaskTile,
            .wants_convolutions_as_matmuls = true,
            .multiplies_bytes = true,
            .pads_with_zero_point = true,
            .interprets_programs = true,
            .folds_windows_directly = true,
            .packs_tokens = true,
            .takes_byte_groups =
                [](const op::Conv& conv, const Shape& weights) {
                  return cpu::windows_take_bytes(conv, weights) || cpu::bands_take(conv, weights);
                },
            .claims = [](const Op& composite,
                         const std::vector<Ints>& /*shapes*/) { return needs_claim(composite); }};
  }

  std::vector<TacticConfig> candidates(const Layer& layer, const TacticContext& context) override {
    return cpu::list_tactics(layer, context);
  }

  std::unique_ptr<Tactic> make_tactic(const Layer& layer, const TacticConfig& config,
                                      const TacticContext& context) override {
    return cpu::make_tactic(layer, config, context, team_);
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
