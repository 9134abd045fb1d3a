// Products and convolutions on Hopper's wgmma and TMA.
#include <algorithm>
#include <cmath>

#include "backends/cuda/codegen/wgmma.hpp"
#include "backends/cuda/tactics/families.hpp"
#include "backends/cuda/tactics/product_shape.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kBarrierBytes = 512;
// The system keeps this much of a multiprocessor's shared memory for each block.
constexpr std::int64_t kReservedBytes = 1024;
constexpr std::int64_t kMostStages = 16;

struct Plan {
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
  std::int64_t sums() const { return slabs * columns / 2; }
  std::int64_t cluster() const { return splits * (is_multicast ? 2 : 1); }
  bool moves_registers() const { return groups == 2 && blocks_at_once == 1 && sums() > 64; }
  std::int64_t threads() const { return 128 * groups + (moves_registers() ? 128 : 32); }
  // A quarter of the registers serves every fourth warp.
  std::int64_t registers() const {
    if (moves_registers()) return 232;
    return std::min<std::int64_t>(512 / ceil_div(threads() / 32 * blocks_at_once, 4) / 8 * 8, 248);
  }
  std::int64_t stage_bytes() const { return (rows() + columns) * row_bytes; }
  std::int64_t other_bytes() const {
    return kBarrierBytes + (splits > 1 ? rows() * columns * 4 : 0);
  }
  Dim units(const ProductShape& shape) const {
    return ceil_div(shape.rows, rows() * (is_multicast ? 2 : 1)) * ceil_div(shape.columns, columns);
  }
};

// Half rows serve 8-bit channels that would leave the end of a whole one empty.
std::int64_t row_bytes(const ProductShape& shape) {
  const bool has_short_rows = shape.taps > 1 || shape.channels <= 64;
  return shape.element_bytes == 1 && has_short_rows && round_up(shape.channels, 64) % 128 != 0
             ? 64
             : 128;
}
std::int64_t tap_pitch(const ProductShape& shape) {
  return round_up(shape.channels, row_bytes(shape) / shape.element_bytes);
}
std::int64_t depth_blocks(const ProductShape& shape) {
  return shape.taps * tap_pitch(shape) * shape.element_bytes / row_bytes(shape);
}

// The limits of TMA's patch mode.
bool can_copy_patches(const Window& window) {
  if (window.kernel.empty() || window.kernel.size() > 2 || !is_static(window.pads_before))
    return false;
  for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
    const std::int64_t reach = (window.kernel[axis] - 1) * window.dilations[axis];
    if (window.strides[axis] > 8 || reach > 100 || window.pads_before[axis].value() > reach)
      return false;
  }
  return true;
}

// A rough count of cycles: enough to leave out what cannot win.
double estimate(const Plan& plan, const Layer& layer, const ProductShape& shape, std::int64_t units,
                const Target& target) {
  const std::int64_t blocks = ceil_div(depth_blocks(shape), plan.splits);
  const auto tiles = static_cast<double>(ceil_div(units, target.multiprocessors / plan.cluster()));
  const auto area = static_cast<double>(plan.rows() * plan.columns);
  const bool preloads = tiles == 1 && blocks <= plan.stages && plan.blocks_at_once > 1;
  const auto right = static_cast<double>(preloads ? 0 : plan.columns / (plan.is_multicast ? 2 : 1));
  const double share = static_cast<double>(plan.row_bytes) / 128;
  const double products = area / static_cast<double>(plan.columns) *
                          static_cast<double>(std::max(plan.columns, plan.columns / 2 + 56)) / 32 *
                          share;
  const double traffic = (static_cast<double>(plan.rows()) + right) * 128 / 44 * share;
  const double starved =
      blocks * tiles > plan.stages
          ? 900.0 / static_cast<double>((plan.stages - 1) * (tiles > 1 ? plan.blocks_at_once : 1))
          : 0;
  const double main = static_cast<double>(blocks) * std::max({products, traffic, starved});
  const double epilogue = area * epilogue_cycles(layer) / static_cast<double>(plan.splits) + 300;
  const bool overlaps = tiles > 1 && (plan.is_ping_pong || plan.blocks_at_once > 1);
  const double all = overlaps ? tiles * std::max(main, epilogue) + std::min(main, epilogue) +
                                    (tiles - 1) * 0.2 * std::min(main, epilogue)
                              : tiles * (main + epilogue);
  return 1500 + all + (plan.splits > 1 ? 500 + area / 12 : 0) + (plan.is_multicast ? 500 : 0) +
         (plan.blocks_at_once == 1 ? 500 : 0);
}

// Gives the plan its stages, if it can run at all.
bool complete(Plan& plan, const ProductShape& shape, std::int64_t units, const Target& target) {
  const std::int64_t blocks = ceil_div(depth_blocks(shape), plan.splits);
  const std::int64_t slots = target.multiprocessors * plan.blocks_at_once / plan.cluster();
  const std::int64_t tiles = ceil_div(units, slots);
  const std::int64_t budget =
      (target.shared_bytes + kReservedBytes) / plan.blocks_at_once - kReservedBytes;
  // Rows that are not fixed may be many more than the typical ones.
  const std::int64_t useful = shape.rows.is_constant() || plan.splits > 1
                                  ? blocks * tiles
                                  : std::max<std::int64_t>(blocks * tiles, 2);
  plan.stages = std::min({(budget - plan.other_bytes()) / plan.stage_bytes(),
                          std::max<std::int64_t>(useful, 2), kMostStages});
  if (plan.stages < std::clamp<std::int64_t>(useful, 2, 3) || plan.sums() + 36 > plan.registers())
    return false;
  if (plan.columns >= shape.columns + 32 && plan.columns > 32) return false;
  if (plan.is_ping_pong && (plan.groups == 1 || tiles == 1 || plan.blocks_at_once > 1))
    return false;
  if (plan.is_multicast &&
      (plan.blocks_at_once > 1 || blocks < 6 || units < slots / 2 || plan.columns < 128))
    return false;
  return plan.splits == 1 || (!plan.is_ping_pong && !plan.is_multicast && tiles == 1 &&
                              depth_blocks(shape) >= 2 * plan.splits &&
                              plan.groups * plan.sums() / 2 % plan.splits == 0);
}

Configs list(const Layer& layer, const TacticContext& context, const Target& target) {
  const std::optional<ProductShape> shape = tensor_core_shape(layer);
  const auto* conv = layer.as<op::Conv>();
  if (!shape || !target.has_warpgroup_products() || shape->piece_bytes < 16 ||
      (conv != nullptr && (!can_copy_patches(conv->window) || shape->channels < 32))) {
    return {};
  }
  const bool rows_first = shape->rows.evaluate(context.typical) < shape->columns;
  std::vector<std::pair<double, TacticConfig>> costed;
  const auto consider = [&](Plan plan) {
    const ProductShape tiled = shape->in_tiles(plan.columns);
    plan.row_bytes = row_bytes(tiled);
    const std::int64_t units = plan.units(tiled).evaluate(context.typical);
    if (!complete(plan, tiled, units, target)) return;
    const std::int64_t spare = plan.registers() - plan.sums();
    if (handles_codes(layer) && spare < 56) return;
    costed.emplace_back(estimate(plan, layer, tiled, units, target),
                        TacticConfig{{},
                                     {{"groups", plan.groups},
                                      {"slabs", plan.slabs},
                                      {"columns", plan.columns},
                                      {"turns", plan.is_ping_pong},
                                      {"paired", plan.is_multicast},
                                      {"splits", plan.splits},
                                      {"blocks", plan.blocks_at_once},
                                      {"stages", plan.stages},
                                      {"rows_first", rows_first}}});
    if (longest_run(layer, *shape, plan.columns) == 16 && spare >= 96 && plan.splits == 1) {
      costed.push_back(costed.back());
      costed.back().first *= 0.95;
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
  return cheapest(std::move(costed), handles_codes(layer) ? 12 : 8, context);
}

KernelSpec generate_product(const Layer& layer, const TacticConfig& config, const Target& target) {
  const ProductShape shape = tensor_core_shape(layer).value().in_tiles(config.get("columns"));
  const Plan plan{config.get("groups"),     config.get("slabs"),       config.get("columns"),
                  config.get("turns") != 0, config.get("paired") != 0, config.get("splits"),
                  config.get("blocks"),     config.get("stages"),      row_bytes(shape)};
  const ProductTiling tiling{.tile_rows = plan.rows(),
                             .tile_columns = plan.columns,
                             .slabs = plan.slabs,
                             .slab_pitch = 64,
                             .warp_columns = plan.columns,
                             .tap_pitch = tap_pitch(shape),
                             .spare_registers = plan.registers() - plan.sums() - 44,
                             .rows_first = config.get("rows_first") != 0,
                             .row_bytes = plan.row_bytes,
                             .run = config.get("run", 8)};
  Source source(layer);
  print_left_operand(source, layer, shape);
  print_accumulators(source, layer, shape, tiling);
  source.constant("kGroups", plan.groups);
  source.constant("kPingPong", plan.is_ping_pong);
  source.constant("kMulticast", plan.is_multicast);
  source.constant("kSplits", plan.splits);
  source.constant("kStages", plan.stages);
  source.constant("kReusesStages",
                  plan.splits == 1 || ceil_div(depth_blocks(shape), plan.splits) > plan.stages);
  source.constant("kBlocksAtOnce", plan.blocks_at_once);
  source.constant("kMovesRegisters", plan.moves_registers());
  source.include("hopper");
  source.include("left_tiles");
  print_wgmma(source, "add_product", layer.inputs[0].dtype, plan.columns, WgmmaForm::shared);
  source.include("warpgroup_product");

  // Blocks stay and take further tiles, unless they split one between them.
  const Dim slots = target.multiprocessors * plan.blocks_at_once / plan.cluster();
  const Dim clusters = plan.splits > 1 ? plan.units(shape) : min(plan.units(shape), slots);
  KernelSpec spec =
      source.finish({{"product", clusters * plan.cluster(), plan.threads(),
                      plan.stages * plan.stage_bytes() + plan.other_bytes(), plan.cluster()}});
  spec.tiles = TileSource{plan.rows(), plan.row_bytes};
  pack_weights(spec, layer, shape, tiling);
  return spec;
}

}  // namespace

const KernelFamily kWarpgroupProductFamily{"wgmma", list, generate_product};

}  // namespace tinforge::cuda
