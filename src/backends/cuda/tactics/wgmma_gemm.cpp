// Persistent, warp-specialised GEMMs and implicit-GEMM convolutions on Hopper's wgmma and TMA. It
// enumerates tiles, ping-pong, multicast and split-K, and ranks them by a roofline model. Engines
// store those three as the parameters `turns`, `paired` and `splits`.

#include <algorithm>
#include <cmath>

#include "backends/cuda/codegen/wgmma.hpp"
#include "backends/cuda/tactics/families.hpp"
#include "backends/cuda/tactics/gemm_shape.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kBarrierBytes = 512;
// The system keeps this much of a multiprocessor's shared memory for each block.
constexpr std::int64_t kReservedBytes = 1024;
constexpr std::int64_t kMostStages = 16;

// Registers for each thread. A consumer gets its number by setmaxnreg, in the kernel.
constexpr std::int64_t kConsumerRegisters = 232;
constexpr std::int64_t kMostRegisters = 248;
constexpr std::int64_t kRegistersPerLane = kRegistersPerMultiprocessor / 4 / 32;
// What a thread needs beside its accumulators.
constexpr std::int64_t kLeastOtherRegisters = 36;
constexpr std::int64_t kMainLoopRegisters = 44;
constexpr std::int64_t kQuantizedEpilogueRegisters = 56;
constexpr std::int64_t kLongRunRegisters = 96;

struct WgmmaVariant {
  std::int64_t groups;
  std::int64_t slabs;
  std::int64_t columns;
  bool is_ping_pong;
  bool is_multicast;
  std::int64_t splits;
  std::int64_t blocks_at_once;
  std::int64_t stages = 0;
  std::int64_t row_bytes = 128;

  std::int64_t rows() const { return 64 * slabs * (is_ping_pong ? 1 : groups); }
  std::int64_t accumulators() const { return slabs * columns / 2; }
  std::int64_t cluster() const { return splits * (is_multicast ? 2 : 1); }
  bool moves_registers() const { return groups == 2 && blocks_at_once == 1 && accumulators() > 64; }
  std::int64_t threads() const { return 128 * groups + (moves_registers() ? 128 : 32); }
  // A multiprocessor's registers are in four partitions, each of which serves every fourth warp.
  std::int64_t registers() const {
    if (moves_registers()) return kConsumerRegisters;
    return std::min<std::int64_t>(
        kRegistersPerLane / ceil_div(threads() / 32 * blocks_at_once, 4) / 8 * 8, kMostRegisters);
  }
  std::int64_t stage_bytes() const { return (rows() + columns) * row_bytes; }
  std::int64_t other_bytes() const {
    return kBarrierBytes + (splits > 1 ? rows() * columns * 4 : 0);
  }
  Dim units(const GemmShape& shape) const {
    return ceil_div(shape.rows, rows() * (is_multicast ? 2 : 1)) * ceil_div(shape.columns, columns);
  }
};

// Blocks of K are 64 bytes where 8-bit channels would leave half of a 128-byte one empty.
std::int64_t row_bytes(const GemmShape& shape) {
  const bool has_short_rows = shape.taps > 1 || shape.channels <= 64;
  return shape.element_bytes == 1 && has_short_rows && round_up(shape.channels, 64) % 128 != 0
             ? 64
             : 128;
}
std::int64_t tap_pitch(const GemmShape& shape) {
  return round_up(shape.channels, row_bytes(shape) / shape.element_bytes);
}
std::int64_t k_blocks(const GemmShape& shape) {
  return shape.taps * tap_pitch(shape) * shape.element_bytes / row_bytes(shape);
}

// The limits of TMA's im2col mode.
bool can_copy_patches(const Window& window) {
  if (window.kernel.empty() || !is_static(window.pads_before)) return false;
  const bool is_volume = window.kernel.size() == 3;
  for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
    const std::int64_t reach = (window.kernel[axis] - 1) * window.dilations[axis];
    const std::int64_t longest = is_volume ? 16 - window.strides[axis] : 100;
    if (window.strides[axis] > 8 || reach > longest || window.pads_before[axis].value() > reach)
      return false;
  }
  return true;
}

// Each block of a split must keep some work.
bool skips_taps(const Layer& layer, const GemmShape& shape, std::int64_t splits) {
  const auto* conv = layer.as<op::Conv>();
  if (conv == nullptr || conv->window.kernel.size() < 2) return false;
  const std::int64_t least_padding = conv->window.kernel.size() == 3 ? 1 : 3;
  return conv->window.pads_before[0].value() >= least_padding &&
         k_blocks(shape) / conv->window.kernel[0] >= splits;
}

// The rows or columns in a band, which then stays in L2 while the other operand passes.
constexpr std::int64_t kBandSide = 2048;
constexpr std::int64_t kMostBytesWithoutBands = 16 << 20;

// The throughput of one multiprocessor. Each result takes a block of 128 bytes of K.
constexpr double kResultsPerCycle = 32;
constexpr double kLoadBytesPerCycle = 44;
constexpr double kSplitKResultsPerCycle = 12;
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
constexpr std::int64_t kFewestMulticastKBlocks = 6;
constexpr std::int64_t kFewestMulticastColumns = 128;

// A rough count of cycles: enough to leave out what cannot win.
double estimate(const WgmmaVariant& variant, const Layer& layer, const GemmShape& shape,
                std::int64_t units, const GpuTarget& target) {
  const std::int64_t blocks = ceil_div(k_blocks(shape), variant.splits);
  const auto tiles =
      static_cast<double>(ceil_div(units, target.multiprocessors / variant.cluster()));
  const auto area = static_cast<double>(variant.rows() * variant.columns);
  const bool preloads = tiles == 1 && blocks <= variant.stages && variant.blocks_at_once > 1;
  const auto right =
      static_cast<double>(preloads ? 0 : variant.columns / (variant.is_multicast ? 2 : 1));
  const double share = static_cast<double>(variant.row_bytes) / 128;
  const double wgmma_cycles =
      area / static_cast<double>(variant.columns) *
      static_cast<double>(std::max(variant.columns, variant.columns / 2 + kLeftOperandColumns)) /
      kResultsPerCycle * share;
  const double traffic =
      (static_cast<double>(variant.rows()) + right) * 128 / kLoadBytesPerCycle * share;
  const double starved =
      blocks * tiles > variant.stages
          ? kLoadLatencyCycles /
                static_cast<double>((variant.stages - 1) * (tiles > 1 ? variant.blocks_at_once : 1))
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
bool complete(WgmmaVariant& variant, const GemmShape& shape, std::int64_t units,
              const GpuTarget& target) {
  const std::int64_t blocks = ceil_div(k_blocks(shape), variant.splits);
  const std::int64_t slots = target.multiprocessors * variant.blocks_at_once / variant.cluster();
  const std::int64_t tiles = ceil_div(units, slots);
  const std::int64_t budget =
      (target.shared_bytes + kReservedBytes) / variant.blocks_at_once - kReservedBytes;
  // Rows that are not fixed may be many more than the typical ones.
  const std::int64_t useful = shape.rows.is_constant() || variant.splits > 1
                                  ? blocks * tiles
                                  : std::max<std::int64_t>(blocks * tiles, 2);
  variant.stages = std::min({(budget - variant.other_bytes()) / variant.stage_bytes(),
                             std::max<std::int64_t>(useful, 2), kMostStages});
  if (variant.stages < std::clamp<std::int64_t>(useful, 2, 3) ||
      variant.accumulators() + kLeastOtherRegisters > variant.registers())
    return false;
  if (variant.columns >= shape.columns + 32 && variant.columns > 32) return false;
  if (variant.is_ping_pong && (variant.groups == 1 || tiles == 1 || variant.blocks_at_once > 1))
    return false;
  if (variant.is_multicast && (variant.blocks_at_once > 1 || blocks < kFewestMulticastKBlocks ||
                               units < slots / 2 || variant.columns < kFewestMulticastColumns))
    return false;
  return variant.splits == 1 || (!variant.is_ping_pong && !variant.is_multicast && tiles == 1 &&
                                 k_blocks(shape) >= 2 * variant.splits &&
                                 variant.groups * variant.accumulators() / 2 % variant.splits == 0);
}

Configs list(const Layer& layer, const TacticContext& context, const GpuTarget& target) {
  const std::optional<GemmShape> shape = tensor_core_shape(layer);
  const auto* conv = layer.as<op::Conv>();
  if (!shape || !target.has_wgmma() || shape->piece_bytes < 16 ||
      (conv != nullptr && (!can_copy_patches(conv->window) || shape->channels < 32))) {
    return {};
  }
  const bool rows_first = shape->rows.evaluate(context.typical) < shape->columns;
  const std::int64_t first_side = std::min(shape->rows.evaluate(context.typical), shape->columns);
  const bool has_bands =
      conv == nullptr && first_side > kBandSide &&
      first_side * shape->channels * shape->element_bytes > kMostBytesWithoutBands;
  std::vector<std::pair<double, TacticConfig>> costed;
  const auto consider = [&](WgmmaVariant variant) {
    if (variant.blocks_at_once == 1 &&
        streams_weights(*shape, shape->rows.evaluate(context.typical), target))
      return;
    const GemmShape tiled = shape->in_tiles(variant.columns);
    variant.row_bytes = row_bytes(tiled);
    const std::int64_t units = variant.units(tiled).evaluate(context.typical);
    if (!complete(variant, tiled, units, target)) return;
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
    if (has_bands) costed.back().second.parameters["bands"] = 1;
    if (longest_run(layer, *shape, variant.columns) == 16 && spare >= kLongRunRegisters &&
        variant.splits == 1) {
      costed.push_back(costed.back());
      costed.back().first *= kLongRunCostRatio;
      costed.back().second.parameters["run"] = 16;
    }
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
      config.get("groups"),     config.get("slabs"),       config.get("columns"),
      config.get("turns") != 0, config.get("paired") != 0, config.get("splits"),
      config.get("blocks"),     config.get("stages"),      row_bytes(shape)};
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
      .band = config.get("bands") * kBandSide / first_side};
  KernelSource source(layer);
  print_left_operand(source, layer, shape);
  print_accumulators(source, layer, shape, tiling);
  source.constant("kGroups", variant.groups);
  source.constant("kPingPong", variant.is_ping_pong);
  source.constant("kMulticast", variant.is_multicast);
  source.constant("kSplits", variant.splits);
  source.constant("kStages", variant.stages);
  source.constant("kReusesStages", variant.splits == 1 ||
                                       ceil_div(k_blocks(shape), variant.splits) > variant.stages);
  source.constant("kBlocksAtOnce", variant.blocks_at_once);
  source.constant("kMovesRegisters", variant.moves_registers());
  source.line("#define SKIPS_TAPS {:d}", skips_taps(layer, shape, variant.splits));
  source.include("hopper");
  source.include("left_tiles");
  print_wgmma(source, "wgmma_tile", layer.inputs[0].dtype, variant.columns, WgmmaForm::shared);
  source.include("wgmma_gemm");

  // Blocks are persistent, except under split-K, where a cluster takes one tile.
  const Dim slots = target.multiprocessors * variant.blocks_at_once / variant.cluster();
  const Dim clusters = variant.splits > 1 ? variant.units(shape) : min(variant.units(shape), slots);
  KernelSpec spec = source.finish(
      {{"gemm", clusters * variant.cluster(), variant.threads(),
        variant.stages * variant.stage_bytes() + variant.other_bytes(), variant.cluster()}});
  spec.tiles = {{0, variant.rows(), variant.row_bytes}};
  pack_weights(spec, layer, shape, tiling);
  return spec;
}

}  // namespace

const KernelFamily kWgmmaGemmFamily{"wgmma", list, generate_gemm};

}  // namespace tinforge::cuda
