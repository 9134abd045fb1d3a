#include "backends/cuda/tactics/product_shape.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cuda/codegen/epilogue.hpp"
#include "backends/cuda/codegen/step_printer.hpp"
#include "base/parallel.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kChunk = 8;
constexpr std::int64_t kLargestSide = 1 << 28;

// The column that row `row` of a packed block holds. Matrix instructions give a thread two
// neighbouring sums of every eight; this order makes those eight neighbouring columns.
std::int64_t column_at(std::int64_t row) {
  return row / 32 * 32 + row % 8 / 2 * 8 + row % 32 / 8 * 2 + row % 2;
}

struct WeightLayout {
  std::int64_t offset;
  std::int64_t column_stride;
  std::int64_t depth_stride;
};

Tensor packed(const Tensor& weights, const WeightLayout& layout, const ProductShape& shape,
              const ProductTiling& tiling) {
  const std::int64_t rows = round_up(shape.columns, tiling.tile_columns);
  const std::int64_t blocks = ceil_div(shape.taps * tiling.tap_pitch, kBlockDepth);
  Tensor result = uninitialised_tensor(weights.type(), {blocks, rows, kBlockDepth});
  const std::uint16_t* source = weights.values<std::uint16_t>().data() + layout.offset;
  std::uint16_t* target = result.values<std::uint16_t>().data();
  parallel_for(rows, blocks * kBlockDepth, [&](std::int64_t row) {
    const std::int64_t column = column_at(row);
    for (std::int64_t depth = 0, tap = 0, channel = 0; depth < blocks * kBlockDepth;
         depth += kChunk) {
      // The swizzle of 128-byte rows that the matrix units expect.
      std::uint16_t* chunk = target + (depth / kBlockDepth * rows + row) * kBlockDepth +
                             (depth / kChunk % 8 ^ row % 8) * kChunk;
      if (column >= shape.columns || tap >= shape.taps || channel >= shape.channels) {
        std::fill_n(chunk, kChunk, 0);
      } else {
        const std::uint16_t* first = source + column * layout.column_stride +
                                     (tap * shape.channels + channel) * layout.depth_stride;
        if (layout.depth_stride == 1) std::memcpy(chunk, first, kChunk * sizeof *chunk);
        for (std::int64_t i = 0; i < kChunk && layout.depth_stride != 1; ++i)
          chunk[i] = first[i * layout.depth_stride];
      }
      if ((channel += kChunk) == tiling.tap_pitch) channel = 0, ++tap;
    }
  });
  return result;
}

}  // namespace

std::optional<ProductShape> tensor_core_shape(const Layer& layer) {
  const auto* conv = layer.as<op::Conv>();
  if ((conv == nullptr && !layer.as<op::MatMul>()) || !is_half(layer.anchor_type.dtype))
    return std::nullopt;
  const Operand& left = layer.inputs[0];
  const Operand& weights = layer.inputs[1];
  if (!weights.is_constant || !is_static(weights.shape) || !is_static(weights.strides) ||
      !weights.offset.is_constant() || (layer.anchor_inputs > 2 && !layer.inputs[2].is_constant)) {
    return std::nullopt;
  }
  const bool suits = conv != nullptr ? conv->groups == 1 && conv->window.kernel.size() <= 3
                                     : left.shape.size() == 2 && left.strides[1] == 1 &&
                                           left.strides[0].is_multiple_of(kChunk);
  const Shape& result = layer.anchor_type.shape;
  const ProductShape shape{product({result.begin(), result.end() - 1}), result.back().value(),
                           conv != nullptr ? element_count(conv->window.kernel) : 1,
                           left.shape.back().value()};
  if (!suits || !left.offset.is_multiple_of(kChunk) || shape.channels % kChunk != 0 ||
      shape.channels == 0 || std::max(shape.columns, shape.taps * shape.channels) > kLargestSide) {
    return std::nullopt;
  }
  return shape;
}

void print_accumulators(Source& source, const Layer& layer, const ProductShape& shape,
                        const ProductTiling& tiling) {
  const std::int64_t registers =
      print_epilogue(source, layer, shape.columns % kChunk == 0 ? kChunk : 1);
  const std::int64_t runs = tiling.slabs * tiling.warp_columns / 16;
  const std::int64_t depth = shape.taps * tiling.tap_pitch;
  source.constant("kFetchAhead",
                  std::clamp<std::int64_t>(
                      tiling.spare_registers / std::max<std::int64_t>(registers, 1), 1, runs));
  source.constant("kFetchGrowth", 1 + kChunk / std::max<std::int64_t>(registers, 1));
  source.constant("kColumns", shape.columns);
  source.constant("kDepth", shape.taps == 1 ? shape.channels : depth);
  source.constant("kDepthBlocks", ceil_div(depth, kBlockDepth));
  source.constant("kTileRows", tiling.tile_rows);
  source.constant("kTileColumns", tiling.tile_columns);
  source.constant("kColumnTiles", ceil_div(shape.columns, tiling.tile_columns));
  source.constant("kSlabs", tiling.slabs);
  source.constant("kSlabPitch", tiling.slab_pitch);
  source.constant("kWarpColumns", tiling.warp_columns);
  source.constant("kRowsFirst", tiling.rows_first ? 1 : 0);
  source.constant("kHasBias", layer.anchor_inputs > 2 ? 1 : 0);
  source.size_function("rows", shape.rows);
  source.line("INLINE const float* bias_of(const Args& a) {{ return {}; }}",
              layer.anchor_inputs > 2 ? "a.in2" : "nullptr");
  source.include("tensor_core");
  source.include("accumulators");
}

void pack_weights(KernelSpec& spec, const Layer& layer, const ProductShape& shape,
                  const ProductTiling& tiling) {
  const Operand& weights = layer.inputs[1];
  const WeightLayout layout =
      layer.as<op::Conv>() ? WeightLayout{weights.offset.value(), shape.taps * shape.channels, 1}
                           : WeightLayout{weights.offset.value(), weights.strides[1].value(),
                                          weights.strides[0].value()};
  spec.weight_bytes = round_up(shape.columns, tiling.tile_columns) *
                      round_up(shape.taps * tiling.tap_pitch, kBlockDepth) *
                      width_of(weights.dtype);
  spec.derive_weight = [=, has_bias = layer.anchor_inputs > 2](
                           int input, const Tensor& buffer) -> std::optional<Tensor> {
    if (input == 1) return packed(buffer, layout, shape, tiling);
    if (input != 2 || !has_bias) return std::nullopt;
    Tensor bias(DataType::float32, {round_up(shape.columns, tiling.tile_columns)});
    std::memcpy(bias.data(), buffer.data(), buffer.bytes());
    return bias;
  };
}

void print_window_geometry(Source& source, const Layer& layer, const Window& window) {
  const int missing = 3 - static_cast<int>(window.kernel.size());
  for (int axis = 0; axis < 3; ++axis) {
    const int own = axis - missing;
    const auto named = [&](std::string_view stem, std::string_view letters) {
      return std::string(stem) + letters[axis];
    };
    source.constant(named("kKernel", "ZYX"), own < 0 ? 1 : window.kernel[own]);
    source.constant(named("kStride", "ZYX"), own < 0 ? 1 : window.strides[own]);
    source.constant(named("kDilation", "ZYX"), own < 0 ? 1 : window.dilations[own]);
    source.size_function(named("pad_", "zyx"), own < 0 ? 0 : window.pads_before[own]);
    source.size_function(named("input_", "zyx"), own < 0 ? 1 : layer.inputs[0].shape[own + 1]);
    source.size_function(named("output_", "zyx"), own < 0 ? 1 : window.output[own]);
  }
  source.constant("kHasZ", missing == 0 ? 1 : 0);
  source.size_function("channels", layer.inputs[0].shape.back());
  source.include("window_geometry");
}

void print_left_operand(Source& source, const Layer& layer) {
  const Operand& left = layer.inputs[0];
  const auto* conv = layer.as<op::Conv>();
  source.line("#define IS_CONVOLUTION {}", conv != nullptr ? 1 : 0);
  source.line("using Element = {};", stored_type(left.dtype));
  if (conv != nullptr) {
    source.line("using RowCounter = {};",
                counter_type(left.shape[0] * product(conv->window.output)));
    source.line("INLINE u32 tap_channels(const Args& a) {{ return {}; }}",
                source.size(layer.inputs[1].shape.back()));
    print_window_geometry(source, layer, conv->window);
  } else {
    source.size_function("left_row_stride", left.strides[left.strides.size() - 2]);
    source.size_function("left_depth_stride", left.strides.back());
  }
  source.include("left_operand");
}

double epilogue_cycles(const Layer& layer) {
  constexpr double kLanes = 128;
  // Storing costs more than its instructions: a multiprocessor writes about 16 results a cycle.
  double instructions = 6;
  for (const Instruction& step : layer.program.value_or(Program{}).steps) {
    if (step.kind == Instruction::Kind::load) instructions += 5;
    if (step.kind == Instruction::Kind::compute) instructions += is_expensive(step.opcode) ? 10 : 1;
  }
  return instructions / kLanes;
}

}  // namespace tinforge::cuda
