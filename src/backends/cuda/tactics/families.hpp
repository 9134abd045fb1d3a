#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "backends/cuda/codegen/kernel_spec.hpp"
#include "backends/cuda/gpu_target.hpp"
#include "backends/tactic.hpp"

#pragma GCC visibility push(default)

namespace tinforge::cuda {

using Configs = std::vector<TacticConfig>;

/// A kind of generated kernel. It needs no GPU.
struct KernelFamily {
  std::string_view name;
  /// The configs worth timing, the likeliest first; none if it cannot run the layer.
  Configs (*list)(const Layer& layer, const TacticContext& context, const GpuTarget& target);
  KernelSpec (*generate)(const Layer& layer, const TacticConfig& config, const GpuTarget& target);
};

extern const KernelFamily kProgramFamily;
extern const KernelFamily kWgmmaGemmFamily;
extern const KernelFamily kMmaGemmFamily;
extern const KernelFamily kBatchedGemmFamily;
extern const KernelFamily kSimtGemmFamily;
extern const KernelFamily kPlainGemmFamily;
/// With `decodes=1`, it only writes the weights to scratch memory, as [columns, K].
extern const KernelFamily kWeightOnlyGemmFamily;
extern const KernelFamily kWindowFamily;
extern const KernelFamily kPipelinedAttentionFamily;
extern const KernelFamily kFlashAttentionFamily;
extern const KernelFamily kPlainAttentionFamily;
extern const KernelFamily kSequenceFamily;
extern const KernelFamily kClusterRecurrenceFamily;
extern const KernelFamily kRecurrenceFamily;
extern const KernelFamily kSuppressFamily;
extern const KernelFamily kRoiAlignFamily;
extern const KernelFamily kFourierFamily;

/// The `list` of a family that has one way to run these anchors.
template <class... Anchors>
Configs one_config_for(const Layer& layer, const TacticContext& /*context*/,
                       const GpuTarget& /*target*/) {
  return Configs(layer.anchor && is_any<Anchors...>(*layer.anchor) ? 1 : 0);
}

std::span<const KernelFamily* const> all_families();

/// Every generated tactic for the layer, the likeliest first.
Configs list_generated(const Layer& layer, const TacticContext& context, const GpuTarget& target);
/// Throws UnsupportedError if no family has the config's name.
KernelSpec generate(const Layer& layer, const TacticConfig& config, const GpuTarget& target);

/// The configs of least cost: `usual` of them at the default optimisation level.
Configs cheapest(std::vector<std::pair<double, TacticConfig>> costed, std::size_t usual,
                 const TacticContext& context);

}  // namespace tinforge::cuda

#pragma GCC visibility pop
