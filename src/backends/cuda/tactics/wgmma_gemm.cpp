// Persistent, warp-specialised GEMMs and implicit-GEMM convolutions on Hopper's wgmma and TMA. It
// enumerates tiles, ping-pong, multicast, split-K and strips, and ranks them by a roofline model.
// Engines store the first three as the parameters `turns`, `paired` and `splits`.

#include <algorithm>
#include <cmath>

#include "backends/cuda/codegen/wgmma.hpp"
#include "backends/cuda/tactics/families.hpp"
#include "backends/cuda/tactics/wgmma_variant.hpp"

namespace tinforge::cuda {
namespace {

// The system keeps this much of a multiprocessor's shared memory for each block.
constexpr std::int64_t kReservedBytes = 1024;
constexpr std::int64_t kMostStages = 16;

// What a thread needs beside its accumulators.
constexpr std::int64_t kLeastOtherRegisters = 36;
constexpr std::int64_t kMainLoopRegisters = 44;
constexpr std::int64_t kQuantizedEpilogueRegisters = 56;
constexpr std::int64_t kLongRunRegisters = 96;

// The rows or columns in a band, which then stays in L2 while the other operand passes.
constexpr std::int64_t kBandSide = 2048;
constexpr std::int64_t kMostBytesWithoutBands = 16 << 20;

// The throughput of one multiprocessor. Each result takes a block of 128 bytes of K.
constexpr double kResultsPerCycle = 32;
constexpr double kLoadBytesPerCycle = 44;
constexpr double kSplitKResultsPerCycle = 6;
// A tile of few columns is bound by shared memory, where its left operand costs as so many more.
constexpr std::int64_t kLeftOperandColumns = 56;
constexpr double kStartupCycles = 1500;
constexpr double kLoadLatencyCycles = 900;
constexpr double kEpilogueStartCycles = 300;
constexpr double kClusterCycles = 500;
// A block that fills its multiprocessor cannot start beside the kernel before it.
constexpr double kUnoverlappedLaunchCycles = 500;
// Where main loops and epilogues overlap, this share of the shorter one still shows.
constexpr double kUnhiddenShare = 0.2;
// The time with runs of 16 columns, over that with runs of 8.
constexpr double kLongRunCostRatio = 0.95;
// Multicast halves what is read from L2, but not what is written to shared memory.
constexpr double kMulticastShareBesideStrips = 0.75;
constexpr std::int64_t kFewestMulticastKBlocks = 6;
constexpr std::int64_t kFewestMulticastColumns = 128;

// A cluster lies within one GPC, and a Hopper's eight have about 16 multiprocessors each.
std::int64_t clusters_at_once(std::int64_t cluster, const GpuTarget& target) {
  constexpr std::int64_t kInGpc = 16;
  if (cluster <= 2) return target.multiprocessors / cluster;
  return std::max<std::int64_t>(
      target.multiprocessors / kInGpc * (kInGpc / cluster) - (kInGpc % cluster == 0), 1);
}

// A rough count of cycles: enough to leave out what cannot win.
double estimate(const WgmmaVariant& variant, const Layer& layer, const GemmShape& shape,
                std::int64_t units, const GpuTarget& target) {
  const std::int64_t blocks = own_blocks(variant, shape);
  const auto tiles =
      static_cast<double>(ceil_div(units, clusters_at_once(variant.cluster(), target)));
  const auto area = static_cast<double>(variant.rows() * variant.columns);
  const std::int64_t held = variant.stages * variant.stage_taps();
  // The first stages' weights load while the kernel before finishes.
  const std::int64_t preloaded = tiles > 1 ? blocks * keeps_weights(variant, layer, shape)
                                           : std::min(held, blocks) * (variant.blocks_at_once > 1);
  const double multicast_share = variant.strip.taps > 1 ? kMulticastShareBesideStrips : 0.5;
  const double right = static_cast<double>(variant.columns * (blocks - preloaded)) /
                       static_cast<double>(blocks) * (variant.is_multicast ? multicast_share : 1);
  const double share = static_cast<double>(variant.row_bytes) / 128;
  const double wgmma_cycles =
      area / static_cast<double>(variant.columns) *
      static_cast<double>(std::max(variant.columns, variant.columns / 2 + kLeftOperandColumns)) /
      kResultsPerCycle * static_cast<double>(live_steps(shape)) / 4;
  const std::int64_t rows_per_tap = (variant.rows() + variant.strip.halo) / variant.strip.taps;
  const auto left = static_cast<double>(rows_per_tap);
  // TMA takes as long over a patch's short row as over a whole one.
  const double traffic =
      (left * (layer.as<op::Conv>() ? 1 : share) + right * share) * 128 / kLoadBytesPerCycle;
  const double starved =
      blocks * tiles > held
          ? kLoadLatencyCycles / static_cast<double>((held - variant.stage_taps()) *
                                                     (tiles > 1 ? variant.blocks_at_once : 1))
          : 0;
  const double main = static_cast<double>(blocks) * std::max({wgmma_cycles, traffic, starved});
  const double epilogue =
      area * epilogue_cycles(layer) / static_cast<double>(variant.splits) + kEpilogueStartCycles;
  const bool overlaps = tiles > 1 && (variant.is_ping_pong || variant.blocks_at_once > 1);
  const double all = overlaps ? tiles * std::max(main, epilogue) + std::min(main, epilogue) +
                                    (tiles - 1) * kUnhiddenShare * std::min(main, epilogue)
                              : tiles * (main + epilogue);
  const double split_k = variant.splits > 1 ? kClusterCycles + area / kSplitKResultsPerCycle : 0;
  return kStartupCycles + all + split_k + (variant.is_multicast ? kClusterCycles : 0) +
         (variant.blocks_at_once == 1 ? kUnoverlappedLaunchCycles : 0);
}

// Gives the variant its stages. Returns false if it cannot run, or cannot win.
bool complete(WgmmaVariant& variant, const Layer& layer, const GemmShape& shape, std::int64_t units,
              const GpuTarget& target) {
  const std::int64_t blocks = own_blocks(variant, shape) / variant.stage_taps();
  const std::int64_t slots = target.multiprocessors * variant.blocks_at_once / variant.cluster();
  const std::int64_t tiles = ceil_div(units, slots);
  const std::int64_t budget =
      (target.shared_bytes + kReservedBytes) / variant.blocks_at_once - kReservedBytes;
  // Rows that are not fixed may be many more than the typical ones.
  const std::int64_t useful = shape.rows.is_constant() || variant.splits > 1
                                  ? blocks * tiles
                                  : std::max<std::int64_t>(blocks * tiles, 2);
  variant.stages = std::clamp<std::int64_t>(useful, 2, kMostStages);
  while (variant.stages > 0 && variant.shared_bytes() > budget) --variant.stages;
  if (may_keep_weights(variant, layer, shape) && variant.stages / blocks * blocks >= 3)
    variant.stages -= variant.stages % blocks;
  if (variant.stages < std::clamp<std::int64_t>(useful, 2, 3) ||
      variant.accumulators() + kLeastOtherRegisters > variant.registers())
    return false;
  if (variant.columns >= shape.columns + 32 && variant.columns > 32) return false;
  if (variant.is_ping_pong && (variant.groups == 1 || tiles == 1 || variant.blocks_at_once > 1))
    return false;
  if (variant.is_multicast && (variant.blocks_at_once > 1 || blocks < kFewestMulticastKBlocks ||
                               units < slots / 2 || variant.columns < kFewestMulticastColumns))
    return false;
  return variant.splits == 1 ||
         (!variant.is_ping_pong && !variant.is_multicast && tiles == 1 &&
          k_blocks(shape) >= std::max<std::int64_t>(variant.strip.taps, 2) * variant.splits &&
          variant.groups * variant.accumulators() / 2 % variant.splits == 0);
}

Configs list(const Layer& layer, const TacticContext& context, const GpuTarget& target) {
  const std::optional<GemmShape> shape = tensor_core_shape(layer);
  const auto* conv = layer.as<op::Conv>();
  if (!shape || !target.has_wgmma() || shape->piece_bytes < 16) return {};
  if (conv != nullptr && !can_copy_patches(conv->window, true)) return {};
  const std::optional<Strip> strip = strip_of(layer);
  if (conv != nullptr && shape->channels < (strip && strip->taps > 2 ? 16 : 32)) return {};
  // Alone it may win. But blocks that start early share multiprocessors unevenly, which its few
  // long ones cannot make up for. The highest level keeps it, for the sake of its packings.
  if (is_gemv(layer, *shape) && streams_weights(*shape, 1, target) &&
      context.optimization_level < 5)
    return {};
  const bool rows_first = shape->rows.evaluate(context.typical) < shape->columns;
  const std::int64_t first_side = std::min(shape->rows.evaluate(context.typical), shape->columns);
  const bool has_bands =
      conv == nullptr && first_side > kBandSide &&
      first_side * shape->channels * shape->element_bytes > kMostBytesWithoutBands;
  std::vector<std::pair<double, TacticConfig>> costed;
  const auto add = [&](WgmmaVariant variant) {
    if (variant.blocks_at_once == 1 &&
        streams_weights(*shape, shape->rows.evaluate(context.typical), target))
      return;
    const GemmShape tiled = shape->in_tiles(variant.columns);
    variant.row_bytes = row_bytes(tiled);
    const std::int64_t units = variant.units(layer, tiled).evaluate(context.typical);
    if (!complete(variant, layer, tiled, units, target)) return;
    const std::int64_t spare = variant.registers() - variant.accumulators();
    if (has_quantized_epilogue(layer) && spare < kQuantizedEpilogueRegisters) return;
    costed.emplace_back(estimate(variant, layer, tiled, units, target),
                        TacticConfig{{},
                                     {{"groups", variant.groups},
                                      {"slabs", variant.slabs},
                                      {"columns", variant.columns},
                                      {"turns", variant.is_ping_pong},
                                      {"paired", variant.is_multicast},
                                      {"splits", variant.splits},
                                      {"blocks", variant.blocks_at_once},
                                      {"stages", variant.stages},
                                      {"rows_first", rows_first}}});
    if (variant.strip.taps > 1) costed.back().second.parameters["strips"] = 1;
    if (has_bands) costed.back().second.parameters["bands"] = 1;
    if (longest_run(layer, *shape, variant.columns) == 16 && spare >= kLongRunRegisters &&
        variant.splits == 1) {
      costed.push_back(costed.back());
      costed.back().first *= kLongRunCostRatio;
      costed.back().second.parameters["run"] = 16;
    }
  };
  const auto consider = [&](WgmmaVariant variant) {
    if (conv == nullptr || can_copy_patches(conv->window, false)) add(variant);
    variant.strip = strip.value_or(Strip{});
    if (strip) add(variant);
  };
  for (const std::int64_t columns : {32, 64, 96, 128, 160, 192, 256}) {
    for (const std::int64_t slabs : {1, 2}) {
      for (const bool is_multicast : {false, true}) {
        for (const bool is_ping_pong : {false, true})
          consider({2, slabs, columns, is_ping_pong, is_multicast, 1, 1});
      }
      for (const std::int64_t blocks_at_once : {1, 2, 3})
        consider({1, slabs, columns, false, false, 1, blocks_at_once});
    }
    consider({2, 1, columns, false, false, 1, 2});
    for (const std::int64_t splits : {2, 3, 4, 6, 8}) {
      consider({1, 1, columns, false, false, splits, 2});
      consider({2, 1, columns, false, false, splits, 1});
    }
  }
  return cheapest(std::move(costed), has_quantized_epilogue(layer) ? 12 : 8, context);
}

KernelSpec generate_gemm(const Layer& layer, const TacticConfig& config, const GpuTarget& target) {
  const GemmShape shape = tensor_core_shape(layer).value().in_tiles(config.get("columns"));
  const WgmmaVariant variant{
      config.get("groups"),      config.get("slabs"),
      config.get("columns"),     config.get("turns") != 0,
      config.get("paired") != 0, config.get("splits"),
      config.get("blocks"),      config.get("stages"),
      row_bytes(shape),          config.get("strips") != 0 ? strip_of(layer).value() : Strip{}};
  const bool rows_first = config.get("rows_first") != 0;
  const std::int64_t first_side =
      rows_first ? variant.rows() * (1 + variant.is_multicast) : variant.columns;
  const GemmTiling tiling{
      .tile_rows = variant.rows(),
      .tile_columns = variant.columns,
      .slabs = variant.slabs,
      .slab_pitch = 64,
      .warp_columns = variant.columns,
      .tap_pitch = tap_pitch(shape),
      .spare_registers = variant.registers() - variant.accumulators() - kMainLoopRegisters,
      .rows_first = rows_first,
      .row_bytes = variant.row_bytes,
      .run = config.get("run", 8),
      .band = config.get("bands") * kBandSide / first_side,
      .halo = variant.strip.halo};
  KernelSource source(layer);
  print_left_operand(source, layer, shape);
  print_accumulators(source, layer, shape, tiling);
  source.constant("kGroups", variant.groups);
  source.constant("kPingPong", variant.is_ping_pong);
  source.constant("kMulticast", variant.is_multicast);
  source.constant("kSplits", variant.splits);
  source.constant("kStages", variant.stages);
  source.constant("kStageTaps", variant.stage_taps());
  source.constant("kLeftTiles", variant.left_tiles());
  source.constant("kLiveSteps", live_steps(shape));
  source.constant("kKeepsWeights", keeps_weights(variant, layer, shape));
  source.size_function("tiled_rows", variant.tiled_rows(layer));
  source.constant(
      "kReusesStages",
      variant.splits == 1 || own_blocks(variant, shape) > variant.stages * variant.stage_taps());
  source.constant("kBlocksAtOnce", variant.blocks_at_once);
  source.constant("kMovesRegisters", variant.moves_registers());
  source.line("#define SKIPS_TAPS {:d}", skips_taps(layer, shape, variant));
  source.include("hopper");
  source.include("left_tiles");
  print_wgmma(source, "wgmma_tile", layer.inputs[0].dtype, variant.columns, WgmmaForm::shared);
  source.include("wgmma_gemm");

  // Blocks are persistent, except under split-K, where a cluster takes one tile.
  const Dim slots = target.multiprocessors * variant.blocks_at_once / variant.cluster();
  const Dim units = variant.units(layer, shape);
  const Dim clusters = variant.splits > 1 ? units : min(units, slots);
  KernelSpec spec = source.finish({{"gemm", clusters * variant.cluster(), variant.threads(),
                                    variant.shared_bytes(), variant.cluster()}});
  spec.tiles = {{0, variant.rows() + variant.strip.halo, variant.row_bytes, variant.strip.halo}};
  pack_weights(spec, layer, shape, tiling);
  return spec;
}

}  // namespace

const KernelFamily kWgmmaGemmFamily{"wgmma", list, generate_gemm};

}  // namespace tinforge::cuda
