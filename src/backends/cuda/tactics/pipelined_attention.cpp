// Hopper's persistent, warp-specialised attention, for sequences long enough to fill its pipeline.

#include <algorithm>

#include "backends/cuda/codegen/wgmma.hpp"
#include "backends/cuda/tactics/attention_problem.hpp"
#include "backends/cuda/tactics/families.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kWidestPart = 256;
constexpr std::int64_t kBarrierBytes = 256;
constexpr std::int64_t kMostStages = 3;
// What a consumer needs beside its scores, weights and results.
constexpr std::int64_t kOtherRegisters = 32;
// With fewer, the other family's small blocks win, where it can run the layer.
constexpr std::int64_t kFewestQueries = 128;
constexpr std::int64_t kFewestKeys = 192;
constexpr std::int64_t kFewestKeysWithGathers = 1024;
// A round over one tile of keys, and an item, cost as much as so many more keys.
constexpr std::int64_t kRoundKeys = 16;
constexpr std::int64_t kItemKeys = 128;

struct Variant {
  std::int64_t groups;
  std::int64_t keys;

  std::int64_t queries() const { return 64 * groups; }
  std::int64_t consumer_registers() const { return groups == 2 ? 232 : 160; }
  std::int64_t producer_registers() const { return groups == 2 ? 40 : 32; }
};

std::int64_t value_parts(const AttentionSizes& sizes) {
  return ceil_div(sizes.value_head_size, kWidestPart);
}
std::int64_t part_size(const AttentionSizes& sizes) {
  return round_up(ceil_div(sizes.value_head_size, value_parts(sizes)), 16);
}

std::int64_t shared_bytes(const Variant& variant, const AttentionSizes& sizes,
                          std::int64_t stages) {
  const std::int64_t key_row = 2 * round_up(sizes.head_size, 64);
  return variant.queries() * key_row +
         stages * variant.keys * (key_row + 2 * round_up(part_size(sizes), 64)) + kBarrierBytes;
}

// TMA would read what lies past a length, and cannot repeat a token.
bool suits(const Layer& layer, const GpuTarget& target) {
  if (!target.has_wgmma() || !suits_tensor_cores(layer)) return false;
  const op::Attention& attention = *layer.as<op::Attention>();
  return !attention.is_packed && !attention.has_lengths &&
         std::ranges::all_of(std::span(layer.inputs).first(3), [](const Operand& x) {
           return x.shape[3] != 0 && (x.shape[1] == 1 || x.strides[1].lower_bound() > 0);
         });
}

Configs list(const Layer& layer, const TacticContext& context, const GpuTarget& target) {
  if (!suits(layer, target)) return {};
  const AttentionSizes sizes(layer);
  const std::int64_t keys = sizes.keys.evaluate(context.typical);
  const bool is_small =
      keys < kFewestKeysWithGathers &&
      2 * sizes.blocks(kFewestQueries).evaluate(context.typical) < target.multiprocessors;
  if ((sizes.queries.evaluate(context.typical) < kFewestQueries || keys < kFewestKeys || is_small ||
       (sizes.gathers && keys < kFewestKeysWithGathers)) &&
      std::max(sizes.head_size, sizes.value_head_size) <= kWidestPart) {
    return {};
  }
  std::vector<std::pair<double, TacticConfig>> costed;
  for (const Variant& variant : {Variant{2, 128}, {3, 128}, {2, 64}, {3, 64}, {2, 32}}) {
    std::int64_t stages = kMostStages;
    while (stages > 1 && shared_bytes(variant, sizes, stages) > target.shared_bytes) --stages;
    const std::int64_t registers = kOtherRegisters + variant.keys * 3 / 4 + part_size(sizes) / 2;
    if (stages < 2 || registers > variant.consumer_registers() ||
        (variant.keys < 64 && !costed.empty()))
      continue;
    const std::int64_t items =
        sizes.blocks(variant.queries()).evaluate(context.typical) * value_parts(sizes);
    const std::int64_t rounds = ceil_div(items, target.multiprocessors);
    const std::int64_t item =
        ceil_div(keys, variant.keys) * (variant.keys + kRoundKeys) + kItemKeys;
    costed.emplace_back(
        static_cast<double>(rounds * item * variant.groups),
        TacticConfig{{}, {{"groups", variant.groups}, {"keys", variant.keys}, {"stages", stages}}});
  }
  return cheapest(std::move(costed), 3, context);
}

KernelSpec generate_pipelined(const Layer& layer, const TacticConfig& config,
                              const GpuTarget& target) {
  const Variant variant{config.get("groups"), config.get("keys")};
  const AttentionSizes sizes(layer);
  KernelSource source(layer);
  print_attention(source, layer,
                  {.skips_tiles = sizes.has_tiles,
                   .keys_at_once = variant.keys,
                   .piece = 8,
                   .epilogue_width = 8,
                   .slices_mask = true});
  source.constant("kGroups", variant.groups);
  source.constant("kKeys", variant.keys);
  source.constant("kStages", config.get("stages"));
  source.constant("kHasUnevenItems", sizes.has_tiles && sizes.mask->shape[2] != 1);
  source.constant("kPartSize", part_size(sizes));
  source.constant("kConsumerRegisters", variant.consumer_registers());
  source.constant("kProducerRegisters", variant.producer_registers());
  source.include("tensor_core");
  source.include("hopper");
  const DataType type = layer.anchor_type.dtype;
  print_wgmma(source, "wgmma_scores", type, variant.keys, WgmmaForm::shared);
  print_wgmma(source, "wgmma_values", type, part_size(sizes), WgmmaForm::right_transposed);
  for (const char* part : {"quad", "running_softmax", "pipelined_attention"}) source.include(part);

  const Dim units = sizes.blocks(variant.queries()) * value_parts(sizes);
  const KernelLaunch launch{"attention", min(units, target.multiprocessors),
                            128 * (variant.groups + 1),
                            shared_bytes(variant, sizes, config.get("stages"))};
  KernelSpec spec = source.finish(std::vector(1 + sizes.has_tiles, launch));
  if (sizes.has_tiles) spec.scratch_bytes = 4 * target.multiprocessors;
  spec.tiles = {{0, variant.queries()}, {1, variant.keys}, {2, variant.keys}};
  return spec;
}

}  // namespace

const KernelFamily kPipelinedAttentionFamily{"pipelined_attention", list, generate_pipelined};

}  // namespace tinforge::cuda
