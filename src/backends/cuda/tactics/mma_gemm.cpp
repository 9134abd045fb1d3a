// GEMMs and implicit-GEMM convolutions on mma.sync, for sm_80 and later. It enumerates tiles,
// split-K across warps and pipeline stages, and ranks them by a roofline and latency model.

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cuda/codegen/epilogue.hpp"
#include "backends/cuda/tactics/families.hpp"
#include "backends/cuda/tactics/gemm_shape.hpp"

namespace tinforge::cuda {
namespace {

struct Tile {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t row_warps;
  std::int64_t column_warps;
};

// Beside wgmma, only the first ones can win.
constexpr std::size_t kSmallTiles = 12;
constexpr std::array<Tile, 16> kTiles{{{16, 16, 1, 1},
                                       {16, 32, 1, 1},
                                       {32, 32, 1, 1},
                                       {32, 32, 2, 1},
                                       {32, 64, 1, 2},
                                       {32, 96, 2, 1},
                                       {64, 32, 4, 1},
                                       {64, 64, 2, 2},
                                       {64, 96, 4, 1},
                                       {128, 32, 4, 1},
                                       {128, 64, 4, 1},
                                       {128, 128, 2, 2},
                                       {128, 128, 2, 4},
                                       {256, 64, 4, 1},
                                       {128, 256, 2, 4},
                                       {256, 128, 4, 2}}};

struct MmaVariant {
  Tile tile;
  std::int64_t k_warps;
  std::int64_t stages;
  std::int64_t left_rows;

  std::int64_t threads() const { return 32 * tile.row_warps * tile.column_warps * k_warps; }
  std::int64_t accumulators() const { return tile.rows * tile.columns * k_warps / threads(); }
  std::int64_t shared_bytes() const {
    const std::int64_t partial = k_warps > 1 ? threads() * accumulators() * 4 : 0;
    return std::max(partial, stages * k_warps * (left_rows + tile.columns) * 128);
  }
};

// The rows of a tile that its stages hold.
std::int64_t left_rows_of(const Tile& tile, const GemmShape& shape) {
  return tile.rows == 16 ? std::clamp<std::int64_t>(shape.rows.upper_bound(), 1, 16) : tile.rows;
}

// A matrix instruction takes as long for two 8-bit values as for one 16-bit float.
constexpr std::int64_t kBlockK = 64;
std::int64_t k_in_halves(const GemmShape& shape) {
  return shape.taps * shape.channels * shape.element_bytes / 2;
}

// The tiles that run at once then form a square, and share both operands in L2.
constexpr std::int64_t kBandTiles = 8;
constexpr std::int64_t kMostStages = 12;
constexpr std::int64_t kMostThreads = 512;
constexpr std::int64_t kMostResidentBlocks = 16;
// A thread's registers beside its accumulators: to run at all, and to run without spilling.
// Those that split-K passes through shared memory.
constexpr double kPartialResultsPerCycle = 12;
constexpr std::int64_t kLeastOtherRegisters = 64;
constexpr std::int64_t kAmpleOtherRegisters = 96;

// The throughput of one multiprocessor, for 16-bit operands.
constexpr double kMultiplyAddsPerCycle = 1100;
constexpr double kLoadBytesPerCycle = 40;
// The latency of one block. A round is one iteration of its loop over K.
constexpr double kStartupCycles = 1200;
constexpr std::int64_t kRoundCycles = 150;
constexpr std::int64_t kRoundCyclesPerAccumulator = 10;
constexpr double kLoadLatencyCycles = 700;
constexpr double kStoreCyclesPerAccumulator = 8;
// Below either of these, it may beat wgmma.
constexpr std::int64_t kShortKBytes = 256;
constexpr double kFewMultiplyAdds = 2e8;

// A rough count of cycles: enough to leave out what cannot win.
double estimate(const MmaVariant& variant, const Layer& layer, const GemmShape& shape,
                std::int64_t rows, const GpuTarget& target) {
  const std::int64_t k_size = round_up(k_in_halves(shape), 16);
  const std::int64_t tiles =
      ceil_div(rows, variant.tile.rows) * ceil_div(shape.columns, variant.tile.columns);
  const std::int64_t rounds = ceil_div(k_size, kBlockK * variant.k_warps);
  const auto per_multiprocessor = static_cast<double>(ceil_div(tiles, target.multiprocessors));
  const auto resident = static_cast<double>(std::clamp<std::int64_t>(
      std::min(target.shared_bytes / variant.shared_bytes(),
               kRegistersPerMultiprocessor /
                   (variant.threads() * (variant.accumulators() + kLeastOtherRegisters))),
      1, kMostResidentBlocks));
  const auto area = static_cast<double>(variant.tile.rows * variant.tile.columns);
  const bool preloads = rounds <= variant.stages && per_multiprocessor <= resident / 2;
  const auto bytes =
      static_cast<double>(2 * k_size * (variant.left_rows + (preloads ? 0 : variant.tile.columns)));
  const double mma_cycles = area * static_cast<double>(k_size) / kMultiplyAddsPerCycle;
  const double busy = std::max(mma_cycles, bytes / kLoadBytesPerCycle) +
                      area * epilogue_cycles(layer) +
                      area * static_cast<double>(variant.k_warps - 1) / kPartialResultsPerCycle;
  // What one warp does alone, and the trips to memory that the stages cannot hide.
  const double serial =
      kStartupCycles +
      static_cast<double>(rounds *
                          (kRoundCycles + kRoundCyclesPerAccumulator * variant.accumulators())) +
      (rounds > variant.stages ? kLoadLatencyCycles * static_cast<double>(rounds) /
                                     static_cast<double>(variant.stages - 1)
                               : 0) +
      static_cast<double>(variant.accumulators()) * kStoreCyclesPerAccumulator;
  return std::hypot(per_multiprocessor * busy, std::ceil(per_multiprocessor / resident) * serial);
}

// Weights are packed for tiles of at least so many columns.
constexpr std::int64_t kPackedColumns = 32;

// Narrower ones let a GEMV of few columns use the bandwidth of more multiprocessors.
bool gains_from_half_tiles(const Layer& layer, const GemmShape& shape, const GpuTarget& target) {
  return is_gemv(layer, shape) && !has_pairs(layer) && !has_quantized_epilogue(layer) &&
         shape.columns % kPackedColumns == 0 &&
         shape.columns / kPackedColumns < target.multiprocessors;
}

// A language model's head may share its weights with the embedding, which reads them as they are.
bool may_read_unpacked(const Layer& layer, const GemmShape& shape, std::int64_t rows) {
  constexpr std::int64_t kMostRows = 64;
  constexpr std::int64_t kFewestColumnsPerChannel = 6;
  if (!layer.is_matmul() || has_pairs(layer) || shape.element_bytes != 2 || rows > kMostRows)
    return false;
  const WeightLayout layout = weight_layout(layer, shape);
  return layout.offset == 0 && layout.k_stride == 1 && layout.column_stride == shape.channels &&
         shape.channels % kBlockK == 0 && shape.columns > kFewestColumnsPerChannel * shape.channels;
}

Configs list(const Layer& layer, const TacticContext& context, const GpuTarget& target) {
  const std::optional<GemmShape> shape = tensor_core_shape(layer);
  if (!shape) return {};
  const std::int64_t rows = shape->rows.evaluate(context.typical);
  std::vector<std::pair<double, TacticConfig>> costed;
  const bool has_rival =
      is_gemv(layer, *shape) || !kWgmmaGemmFamily.list(layer, context, target).empty();
  for (const Tile& tile : std::span(kTiles).first(has_rival ? kSmallTiles : kTiles.size())) {
    if (tile.columns < kPackedColumns && !gains_from_half_tiles(layer, *shape, target)) continue;
    const GemmShape tiled = shape->in_tiles(tile.columns);
    const std::int64_t blocks = ceil_div(k_in_halves(tiled), kBlockK);
    const std::int64_t left_rows = left_rows_of(tile, tiled);
    for (const std::int64_t k_warps : {1, 2, 4, 8}) {
      const std::int64_t rounds = ceil_div(blocks, k_warps);
      for (const std::int64_t budget :
           {target.shared_bytes / 4, target.shared_bytes / 2 - 1024, target.shared_bytes}) {
        if (budget == target.shared_bytes && streams_weights(*shape, rows, target)) continue;
        const std::int64_t fitting = budget / (k_warps * (left_rows + tile.columns) * 128);
        const MmaVariant variant{tile, k_warps, std::min({rounds, fitting, kMostStages}),
                                 left_rows};
        if (k_warps > blocks || variant.threads() > kMostThreads ||
            variant.threads() * (variant.accumulators() + kLeastOtherRegisters) >
                kRegistersPerMultiprocessor ||
            variant.stages < std::min<std::int64_t>(rounds, 2) || variant.shared_bytes() > budget) {
          continue;
        }
        costed.emplace_back(estimate(variant, layer, tiled, rows, target),
                            TacticConfig{{},
                                         {{"rows", tile.rows},
                                          {"columns", tile.columns},
                                          {"row_warps", tile.row_warps},
                                          {"column_warps", tile.column_warps},
                                          {"depth_warps", k_warps},
                                          {"stages", variant.stages},
                                          {"rows_first", rows < shape->columns ? 1 : 0}}});
        if (std::min(rows / tile.rows, shape->columns / tile.columns) > kBandTiles)
          costed.back().second.parameters["band"] = kBandTiles;
      }
    }
  }
  // Beside wgmma it wins only where starting up or moving memory takes most of the time.
  const std::int64_t k_size = k_in_halves(*shape);
  const bool may_win =
      is_gemv(layer, *shape) || shape->group_channels * shape->element_bytes < kShortKBytes ||
      static_cast<double>(rows) * static_cast<double>(k_size * shape->columns) < kFewMultiplyAdds;
  Configs configs = cheapest(std::move(costed), !has_rival ? 8 : may_win ? 4 : 1, context);
  if (!configs.empty() && configs[0].get("columns") >= kPackedColumns &&
      may_read_unpacked(layer, *shape, rows)) {
    configs.push_back(configs[0]);
    configs.back().parameters["unpacked"] = 1;
  }
  return configs;
}

void leave_weights_unpacked(KernelSpec& spec, const GemmShape& shape) {
  spec.packing.clear();
  spec.streamed = {{operand::kWeights, shape.columns * shape.channels * shape.element_bytes}};
  spec.derive_weight = [pack = std::move(spec.derive_weight)](int input, const Tensor& buffer) {
    return input == operand::kWeights ? std::nullopt : pack(input, buffer);
  };
}

KernelSpec generate_gemm(const Layer& layer, const TacticConfig& config, const GpuTarget& target) {
  const GemmShape shape = tensor_core_shape(layer).value().in_tiles(config.get("columns"));
  const Tile tile{config.get("rows"), config.get("columns"), config.get("row_warps"),
                  config.get("column_warps")};
  const MmaVariant variant{tile, config.get("depth_warps"), config.get("stages"),
                           left_rows_of(tile, shape)};
  const std::int64_t blocks_at_once = std::clamp<std::int64_t>(
      std::min(target.shared_bytes / variant.shared_bytes(),
               kRegistersPerMultiprocessor /
                   (variant.threads() * (variant.accumulators() + kAmpleOtherRegisters))),
      1, 4);
  const std::int64_t spare =
      std::min<std::int64_t>(kRegistersPerMultiprocessor / (variant.threads() * blocks_at_once),
                             255) -
      variant.accumulators() - kLeastOtherRegisters;
  const GemmTiling tiling{.tile_rows = tile.rows,
                          .tile_columns = tile.columns,
                          .slabs = tile.rows / tile.row_warps / 16,
                          .slab_pitch = 16,
                          .warp_columns = tile.columns / tile.column_warps,
                          .tap_pitch = shape.channels,
                          .spare_registers = std::clamp<std::int64_t>(spare, 32, 64),
                          .rows_first = config.get("rows_first") != 0,
                          .band = config.get("band")};
  KernelSource source(layer);
  print_left_operand(source, layer, shape);
  GemmTiling in_registers = tiling;
  if (tile.columns < kPackedColumns) in_registers.run /= 2;
  print_accumulators(source, layer, shape, in_registers);
  // Neighbouring windows of few channels lie in the same cache lines.
  source.constant("kRereadsPixels", shape.taps > 1 && shape.channels * shape.element_bytes <= 32);
  source.constant("kReadsUnpacked", config.get("unpacked"));
  source.constant("kLeftRows", variant.left_rows);
  source.constant("kRowWarps", tile.row_warps);
  source.constant("kColumnWarps", tile.column_warps);
  source.constant("kWarpsInK", variant.k_warps);
  source.constant("kStages", variant.stages);
  source.constant("kBlocksAtOnce", blocks_at_once);
  source.include("mma_gemm");
  KernelSpec spec = source.finish(
      {{"gemm", ceil_div(shape.rows, tile.rows) * ceil_div(shape.columns, tile.columns),
        variant.threads(), variant.shared_bytes()}});
  pack_weights(spec, layer, shape, tiling);
  if (config.get("unpacked") != 0) leave_weights_unpacked(spec, shape);
  return spec;
}

}  // namespace

const KernelFamily kMmaGemmFamily{"mma", list, generate_gemm};

}  // namespace tinforge::cuda
