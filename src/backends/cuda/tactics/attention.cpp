// Attention, on the matrix units for 16-bit floats and in plain arithmetic for all else.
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

struct Extents {
  explicit Extents(const Layer& layer)
      : batch(layer.inputs[0].shape[0]),
        queries(layer.inputs[0].shape[1]),
        heads(layer.inputs[0].shape[2]),
        keys(layer.inputs[1].shape[1]),
        key_depth(layer.inputs[0].shape[3].value()),
        value_depth(layer.inputs[2].shape[3].value()),
        has_mask(layer.anchor_inputs > 3),
        has_query_mask(has_mask && layer.inputs[3].shape[2] != 1) {}

  Dim blocks(std::int64_t queries_per_block) const {
    return batch * heads * ceil_div(queries, queries_per_block);
  }

  Dim batch;
  Dim queries;
  Dim heads;
  Dim keys;
  std::int64_t key_depth;
  std::int64_t value_depth;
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
void print_problem(Source& source, const Layer& layer, std::int64_t screening_width,
                   const Dim& lookahead = 0) {
  const op::Attention& attention = *layer.as<op::Attention>();
  const Extents extents(layer);
  source.line("#define HAS_MASK {:d}\n#define HAS_MASK_TILES {:d}", layer.anchor_inputs > 3,
              layer.anchor_inputs > 4);
  source.line("using Element = {};", stored_type(layer.anchor_type.dtype));
  source.line("enum MaskTile : u8 {{ kZeros, kMixed, kHidden }};");
  source.constant("kMaskSide", kMaskTile);
  source.line("constexpr float kScale = {:a};", attention.scale);
  source.constant("kZeroesNanRows", attention.zeroes_nan_rows);
  source.constant("kKeyDepth", extents.key_depth);
  source.constant("kValueDepth", extents.value_depth);
  source.line("#define HAS_EPILOGUE {:d}", layer.program.has_value());
  source.size_function("query_count", extents.queries);
  source.size_function("key_count", extents.keys);
  source.size_function("head_count", extents.heads);
  source.size_function("heads_per_key", floor_div(extents.heads, layer.inputs[1].shape[2]));
  constexpr std::array kNames{"q", "k", "v", "mask", "tiles"};
  for (int input = 0; input < layer.anchor_inputs; ++input) {
    for (int axis = 0; axis < 4; ++axis) {
      source.size_function(fmt::format("{}_stride{}", kNames.at(input), axis),
                           stride_of(layer.inputs[input], axis));
    }
  }
  source.constant("kMaskSelects", extents.has_mask && layer.inputs[3].dtype == kSelectingMask);
  source.line("constexpr float kTameMagnitude = {:a};", kTameMagnitude);
  source.constant("kScreeningWidth", screening_width);
  source.line("#define SHARES_SCREENING {:d}", lookahead != 0);
  source.size_function("all_heads", extents.batch * extents.heads);
  source.size_function("lookahead", lookahead);
  source.include("attention_masks");
}

struct FlashPlan {
  std::int64_t query_warps;
  std::int64_t key_warps;
  std::int64_t slabs;
  std::int64_t warp_keys;
  bool uses_warpgroups = false;

  std::int64_t threads() const { return 32 * query_warps * key_warps; }
  std::int64_t queries() const { return 16 * slabs * query_warps; }
  std::int64_t keys() const { return key_warps * warp_keys; }
  std::int64_t stages(const Extents& extents) const {
    return extents.keys.upper_bound() <= keys() ? 1 : 2;
  }
  std::int64_t registers(const Extents& extents) const {
    const std::int64_t mask = extents.has_query_mask ? slabs * warp_keys / 2
                              : extents.has_mask     ? warp_keys / 4
                                                     : 0;
    return 32 + mask + slabs * (warp_keys + extents.value_depth + extents.key_depth / 2) / 2;
  }
  std::int64_t table_offset(const Extents& extents) const {
    const auto padded = [](std::int64_t depth) { return 2 * round_up(depth, 16) + 16; };
    const auto pitch = [&](std::int64_t depth) {
      return uses_warpgroups ? 2 * round_up(depth, 64) : padded(depth);
    };
    const std::int64_t tiles =
        stages(extents) * keys() * (pitch(extents.key_depth) + pitch(extents.value_depth)) +
        queries() * padded(std::max(extents.key_depth, extents.value_depth));
    return std::max(tiles,
                    key_warps == 1 ? 0 : key_warps * queries() * 2 * padded(extents.value_depth));
  }
  std::int64_t shared_bytes(const Extents& extents) const {
    return table_offset(extents) + 2 * kMaskTableLength;
  }
};

bool suits_flash(const Layer& layer) {
  return layer.as<op::Attention>() && is_half(layer.anchor_type.dtype) &&

         std::ranges::all_of(std::span(layer.inputs).first(3),
                             [](const Operand& x) { return has_aligned_rows(x, 8); });
}

Configs list_flash(const Layer& layer, const TacticContext& context, const Target& target) {
  if (!suits_flash(layer)) return {};
  std::vector<FlashPlan> plans{{4, 1, 1, 64}, {4, 1, 2, 32}, {8, 1, 1, 64}, {4, 1, 1, 32},
                               {2, 2, 1, 64}, {2, 4, 1, 32}, {1, 4, 1, 32}, {1, 4, 1, 64},
                               {1, 8, 1, 32}, {1, 4, 1, 16}};
  if (target.has_warpgroup_products()) {
    plans.insert(plans.end(), {{4, 1, 1, 64, true},
                               {8, 1, 1, 64, true},
                               {4, 2, 1, 64, true},
                               {4, 4, 1, 64, true},
                               {4, 4, 1, 32, true},
                               {4, 1, 1, 32, true}});
    // A warp's keys may span two tiles of a mask only if it has no summary.
    if (layer.anchor_inputs < 5)
      plans.insert(plans.end(), {{4, 1, 1, 128, true}, {8, 1, 1, 128, true}, {4, 1, 1, 112, true}});
  }
  const Extents extents(layer);
  const std::int64_t keys = std::max<std::int64_t>(extents.keys.evaluate(context.typical), 1);
  std::vector<std::pair<double, TacticConfig>> costed;
  for (const FlashPlan& plan : plans) {
    if (plan.shared_bytes(extents) > target.shared_bytes ||
        plan.registers(extents) > std::min<std::int64_t>(240, 65536 / plan.threads()))
      continue;
    const auto per_multiprocessor = static_cast<double>(
        ceil_div(extents.blocks(plan.queries()).evaluate(context.typical), target.multiprocessors));
    const std::int64_t rounds = ceil_div(keys, plan.keys());
    const auto warp = static_cast<double>(
        rounds * (100 + plan.warp_keys * (plan.uses_warpgroups ? 4 : 2 + 5 * plan.slabs)) +
        150 * plan.slabs);
    const double busy =
        per_multiprocessor * std::max(warp * static_cast<double>(plan.threads()) / 128,
                                      static_cast<double>(keys * extents.key_depth) / 12);
    costed.emplace_back(std::hypot(busy, 3 * warp + 400 * static_cast<double>(rounds)),
                        TacticConfig{{},
                                     {{"query_warps", plan.query_warps},
                                      {"key_warps", plan.key_warps},
                                      {"slabs", plan.slabs},
                                      {"warp_keys", plan.warp_keys},
                                      {"wgmma", plan.uses_warpgroups}}});
    // Its launch pays once blocks no longer wait for the one that skips nothing.
    if (layer.anchor_inputs > 4 && per_multiprocessor > 1)
      costed.back().second.parameters["shares_screening"] = 1;
  }
  return cheapest(std::move(costed), 9, context);
}

KernelSpec generate_flash(const Layer& layer, const TacticConfig& config, const Target& target) {
  const FlashPlan plan{config.get("query_warps"), config.get("key_warps"), config.get("slabs"),
                       config.get("warp_keys"), config.get("wgmma") != 0};
  const Extents extents(layer);
  Source source(layer);
  const std::int64_t blocks_at_once = std::clamp<std::int64_t>(
      std::min(65536 / (plan.threads() * round_up(plan.registers(extents), 8)),
               target.shared_bytes / plan.shared_bytes(extents)),
      1, 4);
  // A head's screening is done if it began before the blocks that are running now.
  const bool shares = layer.anchor_inputs > 4 && config.get("shares_screening") != 0;
  const Dim lookahead = ceil_div(Dim(target.multiprocessors * blocks_at_once),
                                 max(ceil_div(extents.queries, plan.queries()), 1)) +
                        1;
  print_problem(source, layer, 8, shares ? lookahead : 0);
  print_epilogue(source, layer, 8);
  source.constant("kQueryWarps", plan.query_warps);
  source.constant("kKeyWarps", plan.key_warps);
  source.constant("kSlabs", plan.slabs);
  source.constant("kWarpKeys", plan.warp_keys);
  source.constant("kStages", plan.stages(extents));
  source.constant("kBlocksAtOnce", blocks_at_once);
  source.constant("kTableOffset", plan.table_offset(extents));
  source.constant("kMaskTableLength", kMaskTableLength);
  source.constant("kHasWholeTiles", extents.keys.is_multiple_of(plan.warp_keys));
  source.constant("kHasKeyMask", extents.has_mask && !extents.has_query_mask);
  source.constant("kHasPairedMask", extents.has_mask && has_aligned_rows(layer.inputs[3], 2));
  source.include("tensor_core");
  source.line("#define USES_WARPGROUPS {:d}", plan.uses_warpgroups);
  if (plan.uses_warpgroups) {
    source.include("hopper");
    print_wgmma(source, "score_product", layer.anchor_type.dtype, plan.warp_keys,
                WgmmaForm::left_in_registers);
    print_wgmma(source, "value_product", layer.anchor_type.dtype, round_up(extents.value_depth, 16),
                WgmmaForm::right_transposed);
  }
  for (const char* part : {"attention_tiles", "running_softmax", "flash_attention"})
    source.include(part);
  const Dim heads = extents.batch * extents.heads;
  const Dim key_tiles = ceil_div(extents.keys, kMaskTile);
  std::vector<KernelLaunch> launches;
  if (shares) launches.push_back({"start_screening", min(heads, lookahead) * key_tiles, 128});
  launches.push_back(
      {"attention", extents.blocks(plan.queries()), plan.threads(), plan.shared_bytes(extents)});
  KernelSpec spec = source.finish(std::move(launches));
  if (shares) spec.scratch_bytes = heads * key_tiles;
  return spec;
}

// Beside the flash kernels it is the second opinion.
Configs list_plain(const Layer& layer, const TacticContext& /*context*/, const Target& /*target*/) {
  return layer.as<op::Attention>() ? Configs(1) : Configs{};
}

KernelSpec generate_plain(const Layer& layer, const TacticConfig& /*config*/,
                          const Target& /*target*/) {
  const Extents extents(layer);
  Source source(layer);
  print_problem(source, layer, 1);
  print_epilogue(source, layer, 1);
  source.include("reduce");
  source.include("plain_attention");
  const std::int64_t floats =
      extents.key_depth * (32 + 33) + 32 * round_up(extents.value_depth, 32);
  return source.finish({{"attention", extents.blocks(32), 256, floats * 4}});
}

}  // namespace

const KernelFamily kFlashAttentionFamily{"flash", list_flash, generate_flash};
const KernelFamily kPlainAttentionFamily{"plain_attention", list_plain, generate_plain};

}  // namespace tinforge::cuda
