// Products and convolutions on mma.sync, for sm_80 and later.
#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cuda/tactics/families.hpp"
#include "backends/cuda/tactics/product_shape.hpp"

namespace tinforge::cuda {
namespace {

struct Tile {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t row_warps;
  std::int64_t column_warps;
};

constexpr std::array<Tile, 11> kTiles{{{16, 32, 1, 1},
                                       {32, 32, 1, 1},
                                       {32, 32, 2, 1},
                                       {32, 64, 1, 2},
                                       {32, 96, 2, 1},
                                       {64, 32, 4, 1},
                                       {64, 64, 2, 2},
                                       {64, 96, 4, 1},
                                       {128, 32, 4, 1},
                                       {128, 64, 4, 1},
                                       {128, 128, 2, 2}}};

struct Plan {
  Tile tile;
  std::int64_t depth_warps;
  std::int64_t stages;

  std::int64_t threads() const { return 32 * tile.row_warps * tile.column_warps * depth_warps; }
  std::int64_t sums() const { return tile.rows * tile.columns * depth_warps / threads(); }
  std::int64_t shared_bytes() const {
    const std::int64_t partial = depth_warps > 1 ? threads() * sums() * 4 : 0;
    return std::max(partial, stages * depth_warps * (tile.rows + tile.columns) * 128);
  }
};

// A matrix instruction takes as long for two 8-bit codes as for one 16-bit float.
constexpr std::int64_t kBlockDepth = 64;
std::int64_t depth_in_halves(const ProductShape& shape) {
  return shape.taps * shape.channels * shape.element_bytes / 2;
}

// A rough count of cycles: enough to leave out what cannot win.
double estimate(const Plan& plan, const Layer& layer, const ProductShape& shape, std::int64_t rows,
                const Target& target) {
  const std::int64_t depth = round_up(depth_in_halves(shape), 16);
  const std::int64_t tiles =
      ceil_div(rows, plan.tile.rows) * ceil_div(shape.columns, plan.tile.columns);
  const std::int64_t rounds = ceil_div(depth, kBlockDepth * plan.depth_warps);
  const auto per_multiprocessor = static_cast<double>(ceil_div(tiles, target.multiprocessors));
  const auto resident = static_cast<double>(
      std::clamp<std::int64_t>(std::min(target.shared_bytes / plan.shared_bytes(),
                                        65536 / (plan.threads() * (plan.sums() + 64))),
                               1, 16));
  const auto area = static_cast<double>(plan.tile.rows * plan.tile.columns);
  const bool preloads = rounds <= plan.stages && per_multiprocessor <= resident / 2;
  const auto bytes =
      static_cast<double>(2 * depth * (plan.tile.rows + (preloads ? 0 : plan.tile.columns)));
  const double products = area * static_cast<double>(depth) / 1100;
  const double busy = std::max(products, bytes / 40) + area * epilogue_cycles(layer);
  // What one warp does alone, and the trips to memory that the stages cannot hide.
  const double serial = 1200 + static_cast<double>(rounds * (150 + 10 * plan.sums())) +
                        (rounds > plan.stages ? 700 * static_cast<double>(rounds) /
                                                    static_cast<double>(plan.stages - 1)
                                              : 0) +
                        static_cast<double>(plan.sums()) * 8;
  return std::hypot(per_multiprocessor * busy, std::ceil(per_multiprocessor / resident) * serial);
}

Configs list(const Layer& layer, const TacticContext& context, const Target& target) {
  const std::optional<ProductShape> shape = tensor_core_shape(layer);
  if (!shape) return {};
  const std::int64_t rows = shape->rows.evaluate(context.typical);
  std::vector<std::pair<double, TacticConfig>> costed;
  for (const Tile& tile : kTiles) {
    const ProductShape tiled = shape->in_tiles(tile.columns);
    const std::int64_t blocks = ceil_div(depth_in_halves(tiled), kBlockDepth);
    for (const std::int64_t depth_warps : {1, 2, 4, 8}) {
      const std::int64_t rounds = ceil_div(blocks, depth_warps);
      for (const std::int64_t budget :
           {target.shared_bytes / 4, target.shared_bytes / 2 - 1024, target.shared_bytes}) {
        const std::int64_t fitting = budget / (depth_warps * (tile.rows + tile.columns) * 128);
        const Plan plan{tile, depth_warps, std::min({rounds, fitting, std::int64_t{12}})};
        if (depth_warps > blocks || plan.threads() > 512 ||
            plan.threads() * (plan.sums() + 64) > 65536 ||
            plan.stages < std::min<std::int64_t>(rounds, 2) || plan.shared_bytes() > budget) {
          continue;
        }
        costed.emplace_back(estimate(plan, layer, tiled, rows, target),
                            TacticConfig{{},
                                         {{"rows", tile.rows},
                                          {"columns", tile.columns},
                                          {"row_warps", tile.row_warps},
                                          {"column_warps", tile.column_warps},
                                          {"depth_warps", depth_warps},
                                          {"stages", plan.stages},
                                          {"rows_first", rows < shape->columns ? 1 : 0}}});
      }
    }
  }
  // Beside wgmma it wins only where starting up or moving memory takes most of the time.
  const std::int64_t depth = depth_in_halves(*shape);
  const bool may_win =
      shape->group_channels * shape->element_bytes < 256 ||
      static_cast<double>(rows) * static_cast<double>(depth * shape->columns) < 2e8;
  return cheapest(std::move(costed),
                  !target.has_warpgroup_products() || shape->piece_bytes < 16 ? 8
                  : may_win                                                   ? 4
                                                                              : 1,
                  context);
}

KernelSpec generate_product(const Layer& layer, const TacticConfig& config, const Target& target) {
  const ProductShape shape = tensor_core_shape(layer).value().in_tiles(config.get("columns"));
  const Tile tile{config.get("rows"), config.get("columns"), config.get("row_warps"),
                  config.get("column_warps")};
  const Plan plan{tile, config.get("depth_warps"), config.get("stages")};
  const std::int64_t blocks_at_once =
      std::clamp<std::int64_t>(std::min(target.shared_bytes / plan.shared_bytes(),
                                        65536 / (plan.threads() * (plan.sums() + 96))),
                               1, 4);
  const ProductTiling tiling{.tile_rows = tile.rows,
                             .tile_columns = tile.columns,
                             .slabs = tile.rows / tile.row_warps / 16,
                             .slab_pitch = 16,
                             .warp_columns = tile.columns / tile.column_warps,
                             .tap_pitch = shape.channels,
                             .spare_registers = 32,
                             .rows_first = config.get("rows_first") != 0};
  Source source(layer);
  print_left_operand(source, layer, shape);
  print_accumulators(source, layer, shape, tiling);
  source.constant("kRowWarps", tile.row_warps);
  source.constant("kColumnWarps", tile.column_warps);
  source.constant("kDepthWarps", plan.depth_warps);
  source.constant("kStages", plan.stages);
  source.constant("kBlocksAtOnce", blocks_at_once);
  source.include("warp_product");
  KernelSpec spec = source.finish(
      {{"product", ceil_div(shape.rows, tile.rows) * ceil_div(shape.columns, tile.columns),
        plan.threads(), plan.shared_bytes()}});
  pack_weights(spec, layer, shape, tiling);
  return spec;
}

}  // namespace

const KernelFamily kWarpProductFamily{"mma", list, generate_product};

}  // namespace tinforge::cuda
