// GEMM with weight-only quantisation: packs 4- or 8-bit weights by column, and generates the GEMV
// for few rows, or the kernel that dequantises them for another GEMM.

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

Configs list(const Layer& layer, const TacticContext& context, const GpuTarget& target) {
  if (!layer.as<op::WeightOnlyMatMul>()) return {};
  const Ints result = evaluate(layer.anchor_type.shape, context.typical);
  // A warp takes several columns once there are warps enough.
  const std::int64_t share = result[1] / (kFillingWarps * target.multiprocessors);
  return {{{},
           {{"rows", result[0] == 1 ? 1 : 4},
            {"columns", share >= 4   ? 4
                        : share >= 2 ? 2
                                     : 1}}}};
}

KernelSpec generate_gemm(const Layer& layer, const TacticConfig& config,
                         const GpuTarget& /*target*/) {
  const Operand& left = layer.inputs[0];
  const std::int64_t k_size = left.shape[1].value();
  const std::int64_t columns = layer.anchor_type.shape[1].value();
  const std::int64_t bits = layer.inputs[1].dtype == DataType::uint4 ? 4 : 8;
  const bool dequantizes = config.get("decodes") != 0;
  KernelSource source(layer);
  print_left_matrix(source, layer);
  print_epilogue(source, layer, 1);
  source.line("#define DEQUANTIZES {:d}", dequantizes);
  source.constant("kBits", bits);
  source.constant("kGemmK", k_size);
  source.constant("kColumns", columns);
  source.constant("kScaleBlock", k_size / layer.inputs[operand::kScales].shape[0].value());
  source.constant("kZeroBlock", k_size / layer.inputs[operand::kZeros].shape[0].value());
  source.constant("kRows", config.get("rows"));
  source.constant("kWarpColumns", config.get("columns"));
  source.constant("kHasAlignedRows", k_size % kChunk == 0 && left.strides[1] == 1 &&
                                         left.strides[0].is_multiple_of(kChunk) &&
                                         left.offset.is_multiple_of(kChunk));
  source.size_function("rows", left.shape[0]);
  source.include("reduce");
  source.include("weight_only_gemm");
  KernelSpec spec = source.finish(
      {dequantizes ? KernelLaunch{"gemm", ceil_div(columns * ceil_div(k_size, kChunk), 256), 256}
                   : KernelLaunch{"gemm",
                                  ceil_div(left.shape[0], config.get("rows")) *
                                      ceil_div(columns, kWarps * config.get("columns")),
                                  32 * kWarps}});
  if (dequantizes) spec.scratch_bytes = columns * k_size * width_of(left.dtype);
  spec.wants_cache = true;
  spec.weight_bytes = columns * round_up(k_size, kChunk) * bits / 8;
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
