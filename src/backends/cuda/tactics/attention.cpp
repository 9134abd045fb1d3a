// Attention tactics: flash attention on tensor cores for 16-bit floats, with a cost model that
// picks its tiles, and an online softmax in plain arithmetic for all else.

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cuda/codegen/epilogue.hpp"
#include "backends/cuda/codegen/wgmma.hpp"
#include "backends/cuda/cuda_backend.hpp"
#include "backends/cuda/tactics/families.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kMaskTableLength = 256;

struct AttentionSizes {
  explicit AttentionSizes(const Layer& layer)
      : batch(layer.inputs[0].shape[0]),
        queries(layer.inputs[0].shape[1]),
        heads(layer.inputs[0].shape[2]),
        keys(layer.inputs[1].shape[1]),
        head_size(layer.inputs[0].shape[3].value()),
        value_head_size(layer.inputs[2].shape[3].value()),
        has_mask(layer.as<op::Attention>()->has_mask),
        has_query_mask(has_mask && layer.inputs[operand::kMask].shape[2] != 1) {}

  Dim blocks(std::int64_t queries_per_block) const {
    return batch * heads * ceil_div(queries, queries_per_block);
  }

  Dim batch;
  Dim queries;
  Dim heads;
  Dim keys;
  std::int64_t head_size;
  std::int64_t value_head_size;
  bool has_mask;
  bool has_query_mask;
};

Dim stride_of(const Operand& operand, int axis) {
  return operand.shape[axis] == 1 ? 0 : operand.strides[axis];
}

bool has_aligned_rows(const Operand& operand, std::int64_t elements) {
  return operand.offset.is_multiple_of(elements) && operand.shape[3].is_multiple_of(elements) &&
         operand.strides[3] == 1 && std::ranges::all_of(std::array{0, 1, 2}, [&](int axis) {
           return stride_of(operand, axis).is_multiple_of(elements);
         });
}

// Each key tile of each head has a byte of scratch memory if blocks share their screening, for the
// head that lies `lookahead` further on.
void print_problem(KernelSource& source, const Layer& layer, std::int64_t screening_width,
                   const Dim& lookahead = 0) {
  const op::Attention& attention = *layer.as<op::Attention>();
  const AttentionSizes sizes(layer);
  source.line("#define HAS_MASK {:d}\n#define HAS_MASK_TILES {:d}", attention.has_mask,
              attention.has_mask_tiles);
  source.line("using Element = {};", stored_type(layer.anchor_type.dtype));
  source.line("enum MaskTile : u8 {{ kZeros, kMixed, kHidden }};");
  source.constant("kMaskSide", kMaskTile);
  source.line("constexpr float kScale = {:a};", attention.scale);
  source.constant("kZeroesNanRows", attention.zeroes_nan_rows);
  source.constant("kHeadSize", sizes.head_size);
  source.constant("kValueHeadSize", sizes.value_head_size);
  source.line("#define HAS_EPILOGUE {:d}", layer.program.has_value());
  source.size_function("query_count", sizes.queries);
  source.size_function("key_count", sizes.keys);
  source.size_function("head_count", sizes.heads);
  source.size_function("heads_per_key", floor_div(sizes.heads, layer.inputs[1].shape[2]));
  constexpr std::array kNames{"q", "k", "v", "mask", "tiles"};
  for (int input = 0; input < layer.anchor_inputs; ++input) {
    for (int axis = 0; axis < 4; ++axis) {
      source.size_function(fmt::format("{}_stride{}", kNames.at(input), axis),
                           stride_of(layer.inputs[input], axis));
    }
  }
  source.constant("kMaskSelects",
                  sizes.has_mask && layer.inputs[operand::kMask].dtype == kSelectingMask);
  source.line("constexpr float kTameMagnitude = {:a};", kTameMagnitude);
  source.constant("kScreeningWidth", screening_width);
  source.line("#define SHARES_SCREENING {:d}", lookahead != 0);
  source.size_function("all_heads", sizes.batch * sizes.heads);
  source.size_function("lookahead", lookahead);
  source.include("attention_masks");
}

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

  std::int64_t threads() const { return 32 * query_warps * key_warps; }
  std::int64_t queries() const { return 16 * slabs * query_warps; }
  std::int64_t keys() const { return key_warps * warp_keys; }
  std::int64_t stages(const AttentionSizes& sizes) const {
    return sizes.keys.upper_bound() <= keys() ? 1 : 2;
  }
  std::int64_t registers(const AttentionSizes& sizes) const {
    const std::int64_t mask = sizes.has_query_mask ? slabs * warp_keys / 2
                              : sizes.has_mask     ? warp_keys / 4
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

bool suits_flash(const Layer& layer) {
  return layer.as<op::Attention>() && is_half(layer.anchor_type.dtype) &&

         std::ranges::all_of(std::span(layer.inputs).first(3),
                             [](const Operand& x) { return has_aligned_rows(x, 8); });
}

Configs list_flash(const Layer& layer, const TacticContext& context, const GpuTarget& target) {
  if (!suits_flash(layer)) return {};
  std::vector<FlashVariant> variants{{4, 1, 1, 64}, {4, 1, 2, 32}, {8, 1, 1, 64}, {4, 1, 1, 32},
                                     {2, 2, 1, 64}, {2, 4, 1, 32}, {1, 4, 1, 32}, {1, 4, 1, 64},
                                     {1, 8, 1, 32}, {1, 4, 1, 16}};
  if (target.has_wgmma()) {
    variants.insert(variants.end(), {{4, 1, 1, 64, true},
                                     {8, 1, 1, 64, true},
                                     {4, 2, 1, 64, true},
                                     {4, 4, 1, 64, true},
                                     {4, 4, 1, 32, true},
                                     {4, 1, 1, 32, true}});
    // A warp's keys may span two tiles of a mask only if it has no summary.
    if (!layer.as<op::Attention>()->has_mask_tiles)
      variants.insert(variants.end(),
                      {{4, 1, 1, 128, true}, {8, 1, 1, 128, true}, {4, 1, 1, 112, true}});
  }
  const AttentionSizes sizes(layer);
  const std::int64_t keys = std::max<std::int64_t>(sizes.keys.evaluate(context.typical), 1);
  std::vector<std::pair<double, TacticConfig>> costed;
  for (const FlashVariant& variant : variants) {
    if (variant.shared_bytes(sizes) > target.shared_bytes ||
        variant.registers(sizes) >
            std::min<std::int64_t>(kMostRegisters, kRegistersPerMultiprocessor / variant.threads()))
      continue;
    const auto per_multiprocessor = static_cast<double>(ceil_div(
        sizes.blocks(variant.queries()).evaluate(context.typical), target.multiprocessors));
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
    if (layer.as<op::Attention>()->has_mask_tiles && per_multiprocessor > 1)
      costed.back().second.parameters["shares_screening"] = 1;
  }
  return cheapest(std::move(costed), 9, context);
}

KernelSpec generate_flash(const Layer& layer, const TacticConfig& config, const GpuTarget& target) {
  const FlashVariant variant{config.get("query_warps"), config.get("key_warps"),
                             config.get("slabs"), config.get("warp_keys"),
                             config.get("wgmma") != 0};
  const AttentionSizes sizes(layer);
  KernelSource source(layer);
  const std::int64_t blocks_at_once = std::clamp<std::int64_t>(
      std::min(
          kRegistersPerMultiprocessor / (variant.threads() * round_up(variant.registers(sizes), 8)),
          target.shared_bytes / variant.shared_bytes(sizes)),
      1, 4);
  // Screening runs one wave of blocks ahead, so that it is done when its head starts.
  const bool shares =
      layer.as<op::Attention>()->has_mask_tiles && config.get("shares_screening") != 0;
  const Dim lookahead = ceil_div(Dim(target.multiprocessors * blocks_at_once),
                                 max(ceil_div(sizes.queries, variant.queries()), 1)) +
                        1;
  print_problem(source, layer, 8, shares ? lookahead : 0);
  print_epilogue(source, layer, 8);
  source.constant("kQueryWarps", variant.query_warps);
  source.constant("kKeyWarps", variant.key_warps);
  source.constant("kSlabs", variant.slabs);
  source.constant("kWarpKeys", variant.warp_keys);
  source.constant("kStages", variant.stages(sizes));
  source.constant("kBlocksAtOnce", blocks_at_once);
  source.constant("kTableOffset", variant.table_offset(sizes));
  source.constant("kMaskTableLength", kMaskTableLength);
  source.constant("kHasWholeTiles", sizes.keys.is_multiple_of(variant.warp_keys));
  source.constant("kHasKeyMask", sizes.has_mask && !sizes.has_query_mask);
  source.constant("kHasPairedMask",
                  sizes.has_mask && has_aligned_rows(layer.inputs[operand::kMask], 2));
  source.include("tensor_core");
  source.line("#define USES_WARPGROUPS {:d}", variant.uses_warpgroups);
  if (variant.uses_warpgroups) {
    source.include("hopper");
    print_wgmma(source, "wgmma_scores", layer.anchor_type.dtype, variant.warp_keys,
                WgmmaForm::left_in_registers);
    print_wgmma(source, "wgmma_values", layer.anchor_type.dtype,
                round_up(sizes.value_head_size, 16), WgmmaForm::right_transposed);
  }
  for (const char* part : {"attention_tiles", "running_softmax", "flash_attention"})
    source.include(part);
  const Dim heads = sizes.batch * sizes.heads;
  const Dim key_tiles = ceil_div(sizes.keys, kMaskTile);
  std::vector<KernelLaunch> launches;
  if (shares) launches.push_back({"start_screening", min(heads, lookahead) * key_tiles, 128});
  launches.push_back({"attention", sizes.blocks(variant.queries()), variant.threads(),
                      variant.shared_bytes(sizes)});
  KernelSpec spec = source.finish(std::move(launches));
  if (shares) spec.scratch_bytes = heads * key_tiles;
  return spec;
}

// It is listed beside the flash kernels too, so that the tuner can check them against it.
Configs list_plain(const Layer& layer, const TacticContext& /*context*/,
                   const GpuTarget& /*target*/) {
  return layer.as<op::Attention>() ? Configs(1) : Configs{};
}

KernelSpec generate_plain(const Layer& layer, const TacticConfig& /*config*/,
                          const GpuTarget& /*target*/) {
  const AttentionSizes sizes(layer);
  KernelSource source(layer);
  print_problem(source, layer, 1);
  print_epilogue(source, layer, 1);
  source.include("reduce");
  source.include("plain_attention");
  const std::int64_t floats =
      sizes.head_size * (32 + 33) + 32 * round_up(sizes.value_head_size, 32);
  return source.finish({{"attention", sizes.blocks(32), 256, floats * 4}});
}

}  // namespace

const KernelFamily kFlashAttentionFamily{"flash", list_flash, generate_flash};
const KernelFamily kPlainAttentionFamily{"plain_attention", list_plain, generate_plain};

}  // namespace tinforge::cuda
