// GEMM with weight-only quantisation: packs 4- or 8-bit weights by column, and generates the GEMV
// for few rows, or the kernel that dequantises them for another GEMM.

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "backends/cuda/codegen/epilogue.hpp"
#include "backends/cuda/tactics/families.hpp"
#include "backends/cuda/tactics/gemm_shape.hpp"
#include "base/parallel.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kChunk = 8;
constexpr std::int64_t kWarps = 4;
// So many warps keep one multiprocessor busy.
constexpr std::int64_t kFillingWarps = 16;

Tensor packed_weights(const Tensor& quantized) {
  const std::int64_t k_size = quantized.shape()[0];
  const std::int64_t bits = quantized.type() == DataType::uint4 ? 4 : 8;
  const Tensor by_column = transposed(quantized, std::array{1, 0});
  Tensor packed(DataType::uint8, {quantized.shape()[1], round_up(k_size, kChunk) * bits / 8});
  parallel_for(quantized.shape()[1], k_size, [&](std::int64_t column) {
    const auto* source = static_cast<const std::uint8_t*>(by_column.data()) + column * k_size;
    std::uint8_t* target = packed.values<std::uint8_t>().data() + column * packed.shape()[1];
    for (std::int64_t k = 0; k < k_size; ++k) target[k * bits / 8] |= source[k] << (k * bits % 8);
  });
  return packed;
}

std::int64_t bits_of(const Layer& layer) {
  return layer.inputs[1].dtype == DataType::uint4 ? 4 : 8;
}

const std::vector<double>& levels_of(const Layer& layer) {
  return layer.as<op::WeightOnlyMatMul>()->levels;
}

std::int64_t block_of(const Layer& layer, int parameter) {
  return layer.inputs[0].shape[1].value() / layer.inputs[parameter].shape[0].value();
}

bool has_aligned_rows(const Operand& left) {
  return left.shape[1].is_multiple_of(kChunk) && left.strides[1] == 1 &&
         left.strides[0].is_multiple_of(kChunk) && left.offset.is_multiple_of(kChunk);
}

// The warps that share out K on tensor cores, or 0 if those cannot serve.
std::int64_t tensor_core_warps(const Layer& layer, const GpuTarget& target) {
  const Operand& left = layer.inputs[0];
  const std::int64_t lane_k = 128 / bits_of(layer);
  // bfloat16 has too few bits for a byte and its offset.
  const bool has_room =
      left.dtype == DataType::float16 ||
      (left.dtype == DataType::bfloat16 && bits_of(layer) == 4 && target.architecture >= 80);
  if (!has_room || !levels_of(layer).empty() || !has_aligned_rows(left) ||
      !left.shape[1].is_multiple_of(4 * lane_k) ||
      block_of(layer, operand::kScales) % lane_k != 0 ||
      block_of(layer, operand::kZeros) % lane_k != 0) {
    return 0;
  }
  const std::int64_t steps = left.shape[1].value() / (4 * lane_k);
  const std::int64_t blocks = ceil_div(layer.anchor_type.shape[1].value(), 16);
  std::int64_t warps = 1;
  while (2 * warps <= std::min(steps, kFillingWarps) &&
         (4 * warps < steps || blocks * warps < kFillingWarps * target.multiprocessors / 2)) {
    warps *= 2;
  }
  return warps;
}

Configs list(const Layer& layer, const TacticContext& context, const GpuTarget& target) {
  if (!layer.as<op::WeightOnlyMatMul>()) return {};
  const Ints result = evaluate(layer.anchor_type.shape, context.typical);
  if (const std::int64_t warps = tensor_core_warps(layer, target)) {
    const std::int64_t rows = result[0] <= 2 ? 2 : result[0] <= 4 ? 4 : 8;
    return {
        {{}, {{"rows", rows}, {"warps", rows > 2 ? std::min(warps, kFillingWarps / 2) : warps}}}};
  }
  // A warp takes several columns once there are warps enough.
  const std::int64_t share = result[1] / (kFillingWarps * target.multiprocessors);
  return {{{},
           {{"rows", result[0] == 1 ? 1 : 4},
            {"columns", share >= 4                       ? 4
                        : share >= 2 || has_pairs(layer) ? 2
                                                         : 1}}}};
}

// Returns the bytes of shared memory in which the warps stage their activations.
std::int64_t print_staging(KernelSource& source, const Layer& layer, const TacticConfig& config) {
  constexpr std::int64_t kMostStagedRows = 128;
  const std::int64_t rows = config.get("rows");
  const std::int64_t warps = config.get("warps");
  const std::int64_t step = 4 * 128 / bits_of(layer);
  const std::int64_t ahead = std::min({ceil_div(layer.inputs[0].shape[1].value(), step * warps),
                                       kMostStagedRows / (rows * warps), std::int64_t{4}});
  const std::int64_t pitch = ahead * step / 8 * 9 / 8 + 2;
  source.constant("kAhead", ahead);
  source.constant("kStagedPitch", pitch);
  // More warps would spill registers.
  source.constant("kBlocksAtOnce", std::clamp<std::int64_t>((rows > 2 ? 16 : 24) / warps, 1, 16));
  return warps * (rows + 1) * pitch * 16;
}

KernelSpec generate_gemm(const Layer& layer, const TacticConfig& config,
                         const GpuTarget& /*target*/) {
  const Operand& left = layer.inputs[0];
  const std::int64_t k_size = left.shape[1].value();
  const std::int64_t columns = layer.anchor_type.shape[1].value();
  const std::int64_t bits = bits_of(layer);
  const std::int64_t warps = config.get("warps");
  const bool dequantizes = config.get("decodes") != 0;
  KernelSource source(layer);
  print_left_matrix(source, layer);
  print_epilogue_by_element(source, layer);
  source.line("#define DEQUANTIZES {:d}", dequantizes);
  source.constant("kBits", bits);
  source.constant("kGemmK", k_size);
  source.constant("kColumns", columns);
  source.constant("kScaleBlock", block_of(layer, operand::kScales));
  source.constant("kZeroBlock", block_of(layer, operand::kZeros));
  source.constant("kRows", config.get("rows"));
  source.constant("kWarps", warps);
  source.constant("kWarpColumns", config.get("columns"));
  source.constant("kHasAlignedRows", has_aligned_rows(left));
  source.size_function("rows", left.shape[0]);
  const std::int64_t staged_bytes = warps > 0 ? print_staging(source, layer, config) : 0;
  if (!levels_of(layer).empty()) {
    source.line("#define HAS_LEVELS\n__device__ const float kLevels[] = {{{:a}}};",
                fmt::join(levels_of(layer), ", "));
  }
  source.include(warps > 0 ? "tensor_core" : "reduce");
  source.include(warps > 0 ? "weight_only_mma" : "weight_only_gemm");
  const auto gemv = [&](std::int64_t block_columns, std::int64_t block_warps) {
    return KernelLaunch{
        "gemm", ceil_div(left.shape[0], config.get("rows")) * ceil_div(columns, block_columns),
        32 * block_warps, staged_bytes};
  };
  KernelSpec spec = source.finish(
      {dequantizes ? KernelLaunch{"gemm", ceil_div(columns * ceil_div(k_size, kChunk), 256), 256}
       : warps > 0 ? gemv(16, warps)
                   : gemv(kWarps * config.get("columns"), kWarps)});
  if (dequantizes) spec.scratch_bytes = columns * k_size * width_of(left.dtype);
  spec.wants_cache = warps == 0 || dequantizes;
  for (const int input : {operand::kScales, operand::kZeros})
    spec.streamed.emplace_back(input, 4 * columns * layer.inputs[input].shape[0].value());
  spec.streamed.emplace_back(operand::kWeights, columns * round_up(k_size, kChunk) * bits / 8);
  spec.derive_weight = [](int input, const Tensor& buffer) -> std::optional<Tensor> {
    if (input == 1) return packed_weights(buffer);
    if (input != operand::kScales && input != operand::kZeros) return std::nullopt;
    return transposed(buffer, std::array{1, 0});
  };
  return spec;
}

}  // namespace

const KernelFamily kWeightOnlyGemmFamily{"coded", list, generate_gemm};

}  // namespace tinforge::cuda
