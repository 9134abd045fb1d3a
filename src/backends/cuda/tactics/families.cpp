// The table of generated kernel families, and the pruning of their candidates by estimated cost
// before autotuning.

#include "backends/cuda/tactics/families.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::array kFamilies{
    &kProgramFamily,           &kWindowFamily,      &kWgmmaGemmFamily,
    &kMmaGemmFamily,           &kBatchedGemmFamily, &kPipelinedAttentionFamily,
    &kFlashAttentionFamily,    &kSimtGemmFamily,    &kPlainGemmFamily,
    &kPlainAttentionFamily,    &kSequenceFamily,    &kWeightOnlyGemmFamily,
    &kClusterRecurrenceFamily, &kRecurrenceFamily,  &kSuppressFamily,
    &kRoiAlignFamily,          &kFourierFamily};

}  // namespace

std::span<const KernelFamily* const> all_families() { return kFamilies; }

Configs list_generated(const Layer& layer, const TacticContext& context, const GpuTarget& target) {
  Configs configs;
  for (const KernelFamily* family : kFamilies) {
    for (TacticConfig& config : family->list(layer, context, target)) {
      config.family = family->name;
      configs.push_back(std::move(config));
    }
  }
  return configs;
}

KernelSpec generate(const Layer& layer, const TacticConfig& config, const GpuTarget& target) {
  for (const KernelFamily* family : kFamilies) {
    if (family->name == config.family) return family->generate(layer, config, target);
  }
  fail<UnsupportedError>("there is no tactic '{}'", config.family);
}

Configs cheapest(std::vector<std::pair<double, TacticConfig>> costed, std::size_t usual,
                 const TacticContext& context) {
  constexpr std::array kShareByLevel{0.0, 0.25, 0.5, 1.0, 2.0, 5.0};
  const double share = kShareByLevel[std::clamp(context.optimization_level, 0, 5)];
  const auto count =
      std::max<std::size_t>(1, static_cast<std::size_t>(share * static_cast<double>(usual)));
  std::ranges::stable_sort(costed, {}, [](const auto& entry) { return entry.first; });
  Configs configs;
  for (auto& [cost, config] : costed) {
    if (configs.size() < count && std::ranges::count(configs, config) == 0)
      configs.push_back(std::move(config));
  }
  return configs;
}

}  // namespace tinforge::cuda
