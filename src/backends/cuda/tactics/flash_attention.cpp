// Flash attention on tensor cores for 16-bit floats, with a cost model that picks its tiles.

#include <algorithm>
#include <cmath>

#include "backends/cuda/codegen/wgmma.hpp"
#include "backends/cuda/cuda_backend.hpp"
#include "backends/cuda/tactics/attention_problem.hpp"
#include "backends/cuda/tactics/families.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kMaskTableLength = 256;
// Up to this many queries, heads that share their keys share a block, and blocks divide the keys.
constexpr std::int64_t kMostFewQueries = 16;
constexpr std::int64_t kMostKeySplits = 32;  // A warp merges them.
constexpr std::int64_t kFewestKeysInSplit = 128;
constexpr std::int64_t kFewestKeysOfLongRow = 1024;
constexpr std::int64_t kFewestKeysToSkip = 512;

// For each thread: those beside its fragments and its mask, and the most in all.
constexpr std::int64_t kOtherRegisters = 32;
constexpr std::int64_t kMostRegisters = 240;

// The issue cycles of one warp. A round is one tile of keys, and a slab is 16 queries.
constexpr std::int64_t kRoundCycles = 100;
constexpr std::int64_t kWgmmaCyclesPerKey = 4;
constexpr std::int64_t kMmaCyclesPerKey = 2;
constexpr std::int64_t kMmaCyclesPerKeyAndSlab = 5;
constexpr std::int64_t kStoreCyclesPerSlab = 150;
// What a multiprocessor loads, with as many values, and how long each round waits for them.
constexpr double kKeyElementsPerCycle = 12;
constexpr double kLoadLatencyCycles = 400;

struct FlashVariant {
  std::int64_t query_warps;
  std::int64_t key_warps;
  std::int64_t slabs;
  std::int64_t warp_keys;
  bool uses_warpgroups = false;
  bool has_few_queries = false;

  std::int64_t folded_heads(const AttentionSizes& sizes) const {
    const bool folds = has_few_queries && sizes.heads_per_key.is_constant();
    return folds ? std::max<std::int64_t>(sizes.heads_per_key.value(), 1) : 1;
  }
  bool has_row_mask(const AttentionSizes& sizes) const {
    return sizes.mask &&
           (sizes.mask->shape[2] != 1 || (sizes.mask->shape[1] != 1 && folded_heads(sizes) > 1));
  }
  Dim row_blocks(const AttentionSizes& sizes) const {
    const std::int64_t folded = folded_heads(sizes);
    return sizes.batch * floor_div(sizes.heads, folded) *
           ceil_div(sizes.queries * folded, queries());
  }
  Dim key_splits(const AttentionSizes& sizes, const GpuTarget& target) const {
    if (!has_few_queries || key_warps == 1) return 1;
    const Dim idle = floor_div(2 * target.multiprocessors, max(row_blocks(sizes), 1));
    return max(min(min(idle, floor_div(sizes.keys, kFewestKeysInSplit)), kMostKeySplits), 1);
  }
  std::int64_t threads() const { return 32 * query_warps * key_warps; }
  std::int64_t queries() const { return 16 * slabs * query_warps; }
  std::int64_t keys() const { return key_warps * warp_keys; }
  std::int64_t stages(const AttentionSizes& sizes) const {
    return sizes.keys.upper_bound() <= keys() ? 1 : 2;
  }
  std::int64_t registers(const AttentionSizes& sizes) const {
    const std::int64_t mask = has_row_mask(sizes) ? slabs * warp_keys / 2
                              : sizes.mask        ? warp_keys / 4
                                                  : 0;
    return kOtherRegisters + mask +
           slabs * (warp_keys + sizes.value_head_size + sizes.head_size / 2) / 2;
  }
  std::int64_t table_offset(const AttentionSizes& sizes) const {
    const auto padded = [](std::int64_t head_size) { return 2 * round_up(head_size, 16) + 16; };
    const auto pitch = [&](std::int64_t head_size) {
      return uses_warpgroups ? 2 * round_up(head_size, 64) : padded(head_size);
    };
    const std::int64_t tiles =
        stages(sizes) * keys() * (pitch(sizes.head_size) + pitch(sizes.value_head_size)) +
        queries() * padded(std::max(sizes.head_size, sizes.value_head_size));
    return std::max(tiles,
                    key_warps == 1 ? 0 : key_warps * queries() * 2 * padded(sizes.value_head_size));
  }
  std::int64_t shared_bytes(const AttentionSizes& sizes) const {
    return table_offset(sizes) + 2 * kMaskTableLength;
  }
};

Configs list_flash(const Layer& layer, const TacticContext& context, const GpuTarget& target) {
  if (!suits_tensor_cores(layer)) return {};
  const AttentionSizes sizes(layer);
  // Without the summary, a warp still sees where a mask of keys is zeros.
  const bool ignores_tiles = sizes.has_tiles && sizes.mask->shape[2] == 1 &&
                             sizes.keys.evaluate(context.typical) < kFewestKeysToSkip;
  const bool uses_tiles = sizes.has_tiles && !ignores_tiles;
  std::vector<FlashVariant> variants{{4, 1, 1, 64}, {4, 1, 2, 32}, {8, 1, 1, 64}, {4, 1, 1, 32},
                                     {2, 2, 1, 64}, {2, 4, 1, 32}, {1, 4, 1, 32}, {1, 4, 1, 64},
                                     {1, 8, 1, 32}, {1, 4, 1, 16}, {4, 1, 1, 16}, {1, 2, 1, 16}};
  if (target.has_wgmma()) {
    variants.insert(variants.end(), {{4, 1, 1, 64, true},
                                     {8, 1, 1, 64, true},
                                     {4, 2, 1, 64, true},
                                     {4, 4, 1, 64, true},
                                     {4, 4, 1, 32, true},
                                     {4, 1, 1, 32, true},
                                     {8, 1, 1, 32, true}});
    // A warp's keys may span two tiles of a mask only if it has no summary.
    if (!uses_tiles)
      variants.insert(variants.end(),
                      {{4, 1, 1, 128, true}, {8, 1, 1, 128, true}, {4, 1, 1, 112, true}});
  }
  std::vector<std::pair<double, TacticConfig>> costed;
  for (FlashVariant& variant : variants) {
    variant.has_few_queries =
        !sizes.attention.is_packed && sizes.queries.evaluate(context.typical) <= kMostFewQueries;
    // Gathers wait for memory, which takes many small warps to hide.
    if (sizes.gathers && variant.warp_keys * variant.slabs > 32) continue;
    if (variant.shared_bytes(sizes) > target.shared_bytes ||
        variant.registers(sizes) >
            std::min<std::int64_t>(kMostRegisters, kRegistersPerMultiprocessor / variant.threads()))
      continue;
    const std::int64_t splits = variant.key_splits(sizes, target).evaluate(context.typical);
    const std::int64_t keys =
        std::max<std::int64_t>(sizes.keys.evaluate(context.typical) / splits, 1);
    const auto per_multiprocessor = static_cast<double>(ceil_div(
        variant.row_blocks(sizes).evaluate(context.typical) * splits, target.multiprocessors));
    const std::int64_t rounds = ceil_div(keys, variant.keys());
    const std::int64_t key_cycles =
        variant.uses_warpgroups ? kWgmmaCyclesPerKey
                                : kMmaCyclesPerKey + kMmaCyclesPerKeyAndSlab * variant.slabs;
    const auto warp = static_cast<double>(rounds * (kRoundCycles + variant.warp_keys * key_cycles) +
                                          kStoreCyclesPerSlab * variant.slabs);
    const double busy =
        per_multiprocessor *
        std::max(warp * static_cast<double>(variant.threads()) / kLanesPerMultiprocessor,
                 static_cast<double>(keys * sizes.head_size) / kKeyElementsPerCycle);
    costed.emplace_back(
        std::hypot(busy, kCyclesPerIssue * warp + kLoadLatencyCycles * static_cast<double>(rounds)),
        TacticConfig{{},
                     {{"query_warps", variant.query_warps},
                      {"key_warps", variant.key_warps},
                      {"slabs", variant.slabs},
                      {"warp_keys", variant.warp_keys},
                      {"wgmma", variant.uses_warpgroups}}});
    // Shared screening costs a launch, which pays only with more than one wave of blocks. In one
    // wave, the block that skips nothing sets the time anyway.
    if (uses_tiles && !sizes.attention.has_lengths && per_multiprocessor > 1)
      costed.back().second.parameters["shares_screening"] = 1;
    if (ignores_tiles) costed.back().second.parameters["ignores_tiles"] = 1;
    if (variant.has_few_queries) costed.back().second.parameters["few_queries"] = 1;
  }
  // Long sequences go to the pipelined kernel, where there is one.
  const bool has_rival = !kPipelinedAttentionFamily.list(layer, context, target).empty();
  const bool is_long = sizes.keys.evaluate(context.typical) >= kFewestKeysOfLongRow;
  return cheapest(std::move(costed), !has_rival || sizes.gathers ? 9 : is_long ? 2 : 5, context);
}

KernelSpec generate_flash(const Layer& layer, const TacticConfig& config, const GpuTarget& target) {
  const FlashVariant variant{config.get("query_warps"), config.get("key_warps"),
                             config.get("slabs"),       config.get("warp_keys"),
                             config.get("wgmma") != 0,  config.get("few_queries") != 0};
  const AttentionSizes sizes(layer);
  KernelSource source(layer);
  const std::int64_t blocks_at_once = std::clamp<std::int64_t>(
      std::min(
          kRegistersPerMultiprocessor / (variant.threads() * round_up(variant.registers(sizes), 8)),
          target.shared_bytes / variant.shared_bytes(sizes)),
      1, 4);
  // Screening runs one wave of blocks ahead, so that it is done when its head starts.
  const bool skips_tiles =
      sizes.has_tiles && !variant.has_few_queries && config.get("ignores_tiles") == 0;
  const bool shares = skips_tiles && config.get("shares_screening") != 0;
  const Dim lookahead = ceil_div(Dim(target.multiprocessors * blocks_at_once),
                                 max(ceil_div(sizes.queries, variant.queries()), 1)) +
                        1;
  print_attention(source, layer,
                  {.skips_tiles = skips_tiles,
                   .keys_at_once = variant.warp_keys,
                   .piece = 8,
                   .epilogue_width = 8,
                   .lookahead = shares ? lookahead : 0,
                   .slices_mask = variant.has_row_mask(sizes) && variant.folded_heads(sizes) == 1});
  const Dim splits = variant.key_splits(sizes, target);
  source.line("#define SPLITS_KEYS {:d}", splits != 1);
  source.size_function("key_splits", splits);
  source.constant("kFoldedHeads", variant.folded_heads(sizes));
  source.constant("kPrefetchesCache", variant.has_few_queries && target.has_dependent_launch());
  source.constant("kQueryWarps", variant.query_warps);
  source.constant("kKeyWarps", variant.key_warps);
  source.constant("kSlabs", variant.slabs);
  source.constant("kWarpKeys", variant.warp_keys);
  source.constant("kStages", variant.stages(sizes));
  source.constant("kBlocksAtOnce", blocks_at_once);
  source.constant("kTableOffset", variant.table_offset(sizes));
  source.constant("kMaskTableLength", kMaskTableLength);
  source.constant("kHasKeyMask", sizes.mask && !variant.has_row_mask(sizes));
  source.include("tensor_core");
  if (splits != 1) source.include("reduce");
  source.line("#define USES_WARPGROUPS {:d}", variant.uses_warpgroups);
  if (variant.uses_warpgroups) {
    source.include("hopper");
    print_wgmma(source, "wgmma_scores", layer.anchor_type.dtype, variant.warp_keys,
                WgmmaForm::left_in_registers);
    print_wgmma(source, "wgmma_values", layer.anchor_type.dtype,
                round_up(sizes.value_head_size, 16), WgmmaForm::right_transposed);
  }
  for (const char* part :
       {"running_softmax", "attention_tiles", "flash_results", "flash_attention"})
    source.include(part);
  const Dim heads = sizes.batch * sizes.heads;
  const Dim key_tiles = ceil_div(sizes.keys, kMaskTile);
  std::vector<KernelLaunch> launches;
  if (shares) launches.push_back({"start_screening", min(heads, lookahead) * key_tiles, 128});
  launches.push_back({"attention", variant.row_blocks(sizes) * splits, variant.threads(),
                      variant.shared_bytes(sizes)});
  const Dim split_rows = is_less(1, splits) * heads * sizes.queries;
  if (splits != 1)
    launches.push_back(
        {"merge_splits", ceil_div(split_rows * (sizes.value_head_size / 8), 4), 128});
  KernelSpec spec = source.finish(std::move(launches));
  const std::int64_t partial_bytes = 4 * (round_up(sizes.value_head_size, 16) + 8);
  spec.wants_cache = sizes.gathers;
  spec.scratch_bytes = shares ? heads * key_tiles : split_rows * splits * partial_bytes;
  return spec;
}

}  // namespace

const KernelFamily kFlashAttentionFamily{"flash", list_flash, generate_flash};

}  // namespace tinforge::cuda
