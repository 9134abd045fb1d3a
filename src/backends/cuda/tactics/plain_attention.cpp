// Attention in plain float32 arithmetic. It is listed beside the tensor-core kernels too, so that
// the tuner can check them against it.

#include "backends/cuda/tactics/attention_problem.hpp"
#include "backends/cuda/tactics/families.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kSide = 64;
constexpr std::int64_t kTileBytes = kSide * (kSide + 4) * 4;

Configs list(const Layer& layer, const TacticContext& /*context*/, const GpuTarget& /*target*/) {
  return layer.as<op::Attention>() ? Configs(1) : Configs{};
}

KernelSpec generate_plain(const Layer& layer, const TacticConfig& /*config*/,
                          const GpuTarget& /*target*/) {
  const AttentionSizes sizes(layer);
  KernelSource source(layer);
  print_attention(source, layer,
                  {.skips_tiles = sizes.has_tiles,
                   .keys_at_once = kSide,
                   .piece = widest_piece(layer, 4),
                   .epilogue_width = widest_vector(sizes.value_head_size, 4)});
  source.include("reduce");
  source.include("plain_attention");
  return source.finish({{"attention", sizes.blocks(kSide), 256, 3 * kTileBytes}});
}

}  // namespace

const KernelFamily kPlainAttentionFamily{"plain_attention", list, generate_plain};

}  // namespace tinforge::cuda
