// Matmuls of 16-bit operands that are not packed weights, with any batch strides, on mma.sync. It
// wins where a side is short, so that memory takes the time, and it needs one launch for any batch.

#include <algorithm>

#include "backends/cuda/codegen/epilogue.hpp"
#include "backends/cuda/tactics/families.hpp"
#include "backends/cuda/tactics/gemm_shape.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kBlockK = 64;
// Beyond these, a library wins: by its larger tiles, and for few long sums by split-K.
constexpr std::int64_t kLongestShortK = 256;
constexpr std::int64_t kLongestShortSide = 64;
constexpr std::int64_t kLongestK = 8192;
constexpr std::int64_t kFewestTilesOfLongK = 16;
constexpr std::int64_t kMostStages = 8;

// How an operand lies. The left one's K is its last axis, and the right one's the one before.
struct Lines {
  bool is_along_k;
  Dim stride;
  std::int64_t piece = 8;

  Lines(const Layer& layer, int side) {
    const Operand& x = layer.inputs[side];
    const std::size_t last = x.shape.size() - 1;
    const std::size_t own =
        x.strides[last] == 1 && (x.shape[last] != 1 || x.strides[last - 1] != 1) ? last : last - 1;
    is_along_k = own == last - side;
    stride = x.strides[2 * last - 1 - own];
    for (std::size_t axis = 0; axis <= last; ++axis) {
      if (axis != own && x.shape[axis] != 1) piece = widest_vector(x.strides[axis], piece);
    }
    piece = widest_vector(x.offset, widest_vector(x.shape[own], piece));
  }

  std::int64_t tile_bytes(std::int64_t side) const {
    return 2 * (is_along_k ? side * (kBlockK + 8) : kBlockK * (side + 8));
  }
};

std::int64_t stage_bytes(const Layer& layer, std::int64_t rows, std::int64_t columns) {
  return Lines(layer, 0).tile_bytes(rows) + Lines(layer, 1).tile_bytes(columns);
}

Configs list(const Layer& layer, const TacticContext& context, const GpuTarget& target) {
  if (!layer.as<op::MatMul>() || !is_half(layer.inputs[0].dtype) || layer.has_bias() ||
      has_pairs(layer) || tensor_core_shape(layer) || !layer.device_symbol.empty())
    return {};
  const Dim& k_size = layer.inputs[0].shape.back();
  const std::int64_t typical_k = k_size.evaluate(context.typical);
  const Ints result = evaluate(layer.anchor_type.shape, context.typical);
  const std::int64_t rows = result.end()[-2];
  const std::int64_t columns = result.back();
  const std::int64_t tile_columns = columns <= 32 ? 32 : columns <= 64 ? 64 : 128;
  const auto tiles_of = [&](std::int64_t tile_rows) {
    return element_count(std::span(result).first(result.size() - 2)) * ceil_div(rows, tile_rows) *
           ceil_div(columns, tile_columns);
  };
  if (typical_k > kLongestShortK && (std::min(rows, columns) > kLongestShortSide ||
                                     typical_k > kLongestK || tiles_of(32) < kFewestTilesOfLongK))
    return {};
  std::vector<std::pair<double, TacticConfig>> costed;
  for (const std::int64_t tile_rows : {32, 64, 128}) {
    if (tile_rows > 32 && rows <= tile_rows / 2) continue;
    // Where blocks are few, no other hides the wait for memory.
    const bool are_few = tiles_of(tile_rows) < 2 * target.multiprocessors;
    const std::int64_t fitting =
        target.shared_bytes / 2 / stage_bytes(layer, tile_rows, tile_columns);
    const std::int64_t stages =
        k_size.upper_bound() <= kBlockK
            ? 1
            : std::max<std::int64_t>(
                  std::min({ceil_div(typical_k, kBlockK), fitting, are_few ? kMostStages : 2}), 2);
    if (stages * stage_bytes(layer, tile_rows, tile_columns) > target.shared_bytes) continue;
    const bool suits = tile_rows == (tiles_of(64) < target.multiprocessors ? 32 : 64);
    costed.emplace_back(
        suits ? 0 : 1.0 / static_cast<double>(tile_rows),
        TacticConfig{{}, {{"rows", tile_rows}, {"columns", tile_columns}, {"stages", stages}}});
  }
  return cheapest(std::move(costed), 2, context);
}

KernelSpec generate_gemm(const Layer& layer, const TacticConfig& config,
                         const GpuTarget& /*target*/) {
  const Shape& result = layer.anchor_type.shape;
  const std::size_t rank = result.size();
  const std::int64_t rows = config.get("rows");
  const std::int64_t columns = config.get("columns");
  const Dim& k_size = layer.inputs[0].shape.back();
  KernelSource source(layer);
  source.line("using Element = {};", stored_type(layer.inputs[0].dtype));
  source.constant("kTileRows", rows);
  source.constant("kTileColumns", columns);
  source.constant("kStages", config.get("stages"));
  source.constant("kSteps", ceil_div(std::min(k_size.upper_bound(), kBlockK), 16));
  source.size_function("rows", result[rank - 2]);
  source.size_function("columns", result.back());
  source.size_function("k_size", k_size);
  for (const int side : {0, 1}) {
    const Lines lines(layer, side);
    source.constant(side == 0 ? "kLeftAlongK" : "kRightAlongK", lines.is_along_k);
    source.constant(side == 0 ? "kLeftPieceBytes" : "kRightPieceBytes", 2 * lines.piece);
    source.size_function(side == 0 ? "left_stride" : "right_stride", lines.stride);
    source.line(
        "INLINE const Element* {}_matrix(const Args& a, u32 batch) {{ return a.in{} + ({}); }}",
        side == 0 ? "left" : "right", side, batch_offset(source, layer.inputs[side], result));
  }
  print_epilogue(source, layer, epilogue_width(layer, 8));
  for (const char* part : {"tensor_core", "quad", "batched_gemm"}) source.include(part);
  const Dim tiles = ceil_div(result[rank - 2], rows) * ceil_div(result.back(), columns);
  return source.finish({{"gemm", product({result.begin(), result.end() - 2}) * tiles, 2 * columns,
                         config.get("stages") * stage_bytes(layer, rows, columns)}});
}

}  // namespace

const KernelFamily kBatchedGemmFamily{"batched_mma", list, generate_gemm};

}  // namespace tinforge::cuda
