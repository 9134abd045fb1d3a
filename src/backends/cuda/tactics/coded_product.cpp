// Products by weights that stay in 4 or 8 bits.
#include "ir/coded_product.hpp"

#include <array>

#include "backends/cuda/codegen/epilogue.hpp"
#include "backends/cuda/tactics/families.hpp"
#include "backends/cuda/tactics/product_shape.hpp"
#include "base/parallel.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kChunk = 8;
constexpr std::int64_t kWarps = 4;

Tensor packed_codes(const Tensor& codes) {
  const std::int64_t depth = codes.shape()[0];
  const std::int64_t bits = codes.type() == DataType::uint4 ? 4 : 8;
  const Tensor by_column = transposed(codes, std::array{1, 0});
  Tensor packed(DataType::uint8, {codes.shape()[1], round_up(depth, kChunk) * bits / 8});
  parallel_for(codes.shape()[1], depth, [&](std::int64_t column) {
    const auto* source = static_cast<const std::uint8_t*>(by_column.data()) + column * depth;
    std::uint8_t* target = packed.values<std::uint8_t>().data() + column * packed.shape()[1];
    for (std::int64_t k = 0; k < depth; ++k) target[k * bits / 8] |= source[k] << (k * bits % 8);
  });
  return packed;
}

Configs list(const Layer& layer, const TacticContext& context, const Target& target) {
  if (!coded_product::is(layer)) return {};
  const Ints result = evaluate(layer.anchor_type.shape, context.typical);
  // A warp takes several columns once there are warps enough.
  const std::int64_t share = result[1] / (16 * target.multiprocessors);
  return {{{},
           {{"rows", result[0] == 1 ? 1 : 4},
            {"columns", share >= 4   ? 4
                        : share >= 2 ? 2
                                     : 1}}}};
}

KernelSpec generate_product(const Layer& layer, const TacticConfig& config,
                            const Target& /*target*/) {
  const Operand& left = layer.inputs[0];
  const std::int64_t depth = left.shape[1].value();
  const std::int64_t columns = layer.anchor_type.shape[1].value();
  const std::int64_t bits = layer.inputs[1].dtype == DataType::uint4 ? 4 : 8;
  const bool decodes = config.get("decodes") != 0;
  Source source(layer);
  print_left_matrix(source, layer);
  print_epilogue(source, layer, 1);
  source.line("#define DECODES {:d}", decodes);
  source.constant("kBits", bits);
  source.constant("kDepth", depth);
  source.constant("kColumns", columns);
  source.constant("kScaleBlock", depth / layer.inputs[coded_product::kScales].shape[0].value());
  source.constant("kZeroBlock", depth / layer.inputs[coded_product::kZeros].shape[0].value());
  source.constant("kRows", config.get("rows"));
  source.constant("kWarpColumns", config.get("columns"));
  source.constant("kHasAlignedRows", depth % kChunk == 0 && left.strides[1] == 1 &&
                                         left.strides[0].is_multiple_of(kChunk) &&
                                         left.offset.is_multiple_of(kChunk));
  source.size_function("rows", left.shape[0]);
  source.include("reduce");
  source.include("coded_product");
  KernelSpec spec = source.finish(
      {decodes ? KernelLaunch{"product", ceil_div(columns * ceil_div(depth, kChunk), 256), 256}
               : KernelLaunch{"product",
                              ceil_div(left.shape[0], config.get("rows")) *
                                  ceil_div(columns, kWarps * config.get("columns")),
                              32 * kWarps}});
  if (decodes) spec.scratch_bytes = columns * depth * width_of(left.dtype);
  spec.wants_cache = true;
  spec.weight_bytes = columns * round_up(depth, kChunk) * bits / 8;
  spec.derive_weight = [](int input, const Tensor& buffer) -> std::optional<Tensor> {
    if (input == 1) return packed_codes(buffer);
    if (input != coded_product::kScales && input != coded_product::kZeros) return std::nullopt;
    return transposed(buffer, std::array{1, 0});
  };
  return spec;
}

}  // namespace

const KernelFamily kCodedProductFamily{"coded", list, generate_product};

}  // namespace tinforge::cuda
