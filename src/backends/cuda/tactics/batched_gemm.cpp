// Matmuls of 16-bit operands that are not packed weights, with any batch strides, on mma.sync. It
// wins where K is short, so that storing the results takes the time.

#include <algorithm>

#include "backends/cuda/codegen/epilogue.hpp"
#include "backends/cuda/tactics/families.hpp"
#include "backends/cuda/tactics/gemm_shape.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kBlockK = 64;
// Beyond this, a library's deeper pipeline wins.
constexpr std::int64_t kLongestK = 256;

// Whether 16-byte pieces along the axis, counted from the end, are whole and aligned.
bool has_pieces_along(const Operand& x, int back) {
  const std::size_t own = x.shape.size() - back;
  for (std::size_t axis = 0; axis < x.shape.size(); ++axis) {
    if (axis != own && x.shape[axis] != 1 && !x.strides[axis].is_multiple_of(8)) return false;
  }
  return x.strides[own] == 1 && x.shape[own].is_multiple_of(8) && x.offset.is_multiple_of(8);
}

std::int64_t shared_bytes(const Layer& layer, std::int64_t rows, std::int64_t columns) {
  const std::int64_t stages = layer.inputs[0].shape.back().value() > kBlockK ? 2 : 1;
  const std::int64_t right =
      has_pieces_along(layer.inputs[1], 2) ? columns * (kBlockK + 8) : kBlockK * (columns + 8);
  return stages * 2 * (rows * (kBlockK + 8) + right);
}

Configs list(const Layer& layer, const TacticContext& context, const GpuTarget& target) {
  if (!layer.as<op::MatMul>() || !is_half(layer.inputs[0].dtype) || layer.has_bias() ||
      has_pairs(layer) || tensor_core_shape(layer))
    return {};
  const Dim& k_size = layer.inputs[0].shape.back();
  if (!k_size.is_constant() || k_size == 0 || k_size.value() > kLongestK ||
      !has_pieces_along(layer.inputs[0], 1) ||
      !(has_pieces_along(layer.inputs[1], 1) || has_pieces_along(layer.inputs[1], 2))) {
    return {};
  }
  const std::int64_t columns = layer.anchor_type.shape.back().evaluate(context.typical);
  const std::int64_t tile_columns = columns <= 32 ? 32 : columns <= 64 ? 64 : 128;
  std::vector<std::pair<double, TacticConfig>> costed;
  for (const std::int64_t rows : {64, 128}) {
    if (shared_bytes(layer, rows, tile_columns) <= target.shared_bytes)
      costed.emplace_back(rows, TacticConfig{{}, {{"rows", rows}, {"columns", tile_columns}}});
  }
  return cheapest(std::move(costed), 2, context);
}

KernelSpec generate_gemm(const Layer& layer, const TacticConfig& config,
                         const GpuTarget& /*target*/) {
  const Shape& result = layer.anchor_type.shape;
  const std::size_t rank = result.size();
  const std::int64_t rows = config.get("rows");
  const std::int64_t columns = config.get("columns");
  const bool is_along_k = has_pieces_along(layer.inputs[1], 2);
  KernelSource source(layer);
  source.line("using Element = {};", stored_type(layer.inputs[0].dtype));
  source.constant("kTileRows", rows);
  source.constant("kTileColumns", columns);
  source.constant("kGemmK", layer.inputs[0].shape.back().value());
  source.constant("kRightAlongK", is_along_k);
  source.size_function("rows", result[rank - 2]);
  source.size_function("columns", result.back());
  source.size_function("left_stride", layer.inputs[0].strides[rank - 2]);
  source.size_function("right_stride", layer.inputs[1].strides[rank - (is_along_k ? 1 : 2)]);
  for (const int side : {0, 1}) {
    source.line(
        "INLINE const Element* {}_matrix(const Args& a, u32 batch) {{ return a.in{} + ({}); }}",
        side == 0 ? "left" : "right", side, batch_offset(source, layer.inputs[side], result));
  }
  print_epilogue(source, layer, epilogue_width(layer, 8));
  for (const char* part : {"tensor_core", "quad", "batched_gemm"}) source.include(part);
  const Dim tiles = ceil_div(result[rank - 2], rows) * ceil_div(result.back(), columns);
  return source.finish({{"gemm", product({result.begin(), result.end() - 2}) * tiles, 2 * columns,
                         shared_bytes(layer, rows, columns)}});
}

}  // namespace

const KernelFamily kBatchedGemmFamily{"batched_mma", list, generate_gemm};

}  // namespace tinforge::cuda
