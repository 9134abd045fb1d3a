// What the mma.sync and wgmma GEMMs share: a matmul or an implicit-GEMM convolution as M, N and K,
// weight packing in swizzled blocks, and the epilogue's code and cost.

#include "backends/cuda/tactics/gemm_shape.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cuda/codegen/epilogue.hpp"
#include "backends/cuda/codegen/step_printer.hpp"
#include "backends/cuda/weight_stream.hpp"
#include "base/parallel.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kChunkBytes = 16;
constexpr std::int64_t kLargestSide = 1 << 28;

// The column that row `row` of a packed block holds. Matrix instructions give a thread two
// neighbouring accumulators of every eight; this order makes those runs of neighbouring columns.
std::int64_t column_at(std::int64_t row, std::int64_t run) {
  const std::int64_t group = 4 * run;
  return row / group * group + row % 8 / 2 * run + row % group / 8 * 2 + row % 2;
}

struct PairedLayout : WeightLayout {
  /// For paired_column.
  std::int64_t pair_distance;
  std::int64_t epilogue_width;

  std::int64_t column(std::int64_t place) const {
    return paired_column(place, pair_distance, epilogue_width);
  }
};

template <class Bits>
Tensor packed(const Tensor& weights, const PairedLayout& layout, const GemmShape& shape,
              const GemmTiling& tiling) {
  constexpr std::int64_t kChunk = kChunkBytes / sizeof(Bits);
  const std::int64_t chunks = tiling.row_bytes / kChunkBytes;
  const std::int64_t block = chunks * kChunk;
  const std::int64_t rows = round_up(shape.columns, tiling.tile_columns);
  const std::int64_t blocks = ceil_div(shape.taps * tiling.tap_pitch, block);
  Tensor result = uninitialised_tensor(weights.type(), {blocks, rows, block});
  const Bits* source = static_cast<const Bits*>(weights.data()) + layout.offset;
  auto* target = static_cast<Bits*>(result.data());
  parallel_for(rows, blocks * block, [&](std::int64_t row) {
    const std::int64_t column = layout.column(column_at(row, tiling.run));
    // The swizzle that the matrix units expect, which goes by lines of 128 bytes.
    const std::int64_t swizzle = row * tiling.row_bytes / 128 % chunks;
    const std::int64_t first_own = column / (shape.columns / shape.groups) * shape.group_channels -
                                   shape.first_channel(row - row % tiling.tile_columns);
    std::int64_t tap = 0;
    std::int64_t channel = 0;
    for (std::int64_t index = 0; index < blocks; ++index) {
      for (std::int64_t part = 0; part < chunks; ++part) {
        Bits* chunk = target + (index * rows + row) * block + (part ^ swizzle) * kChunk;
        const std::int64_t own = channel - first_own;
        const std::int64_t begin = std::max<std::int64_t>(-own, 0);
        const std::int64_t end = column < shape.columns && tap < shape.taps
                                     ? std::min(shape.group_channels - own, kChunk)
                                     : 0;
        const std::int64_t first =
            column * layout.column_stride + (tap * shape.group_channels + own) * layout.k_stride;
        if (layout.k_stride == 1 && end - begin == kChunk) {
          std::memcpy(chunk, source + first, kChunkBytes);
        } else {
          std::fill_n(chunk, kChunk, 0);
          for (std::int64_t i = begin; i < end; ++i) chunk[i] = source[first + i * layout.k_stride];
        }
        if ((channel += kChunk) == tiling.tap_pitch) channel = 0, ++tap;
      }
    }
  });
  return result;
}

bool has_matrix_instruction(DataType left, DataType weights) {
  if (is_byte(left)) return weights == DataType::int8;
  return left == weights && (is_half(left) || left == DataType::float8_e4m3fn);
}

// For operands of any type.
std::optional<GemmShape> shape_with_weights(const Layer& layer) {
  const auto* conv = layer.as<op::Conv>();
  const Operand& left = layer.inputs[0];
  const Operand& weights = layer.inputs[1];
  if (!weights.is_constant || !is_static(weights.shape) || !is_static(weights.strides) ||
      !weights.offset.is_constant() ||
      (layer.has_bias() && !layer.inputs[operand::kBias].is_constant)) {
    return std::nullopt;
  }
  const std::int64_t bytes = width_of(left.dtype);
  const std::int64_t chunk = kChunkBytes / bytes;
  const std::int64_t groups = conv != nullptr ? conv->groups : 1;
  const std::int64_t channels = left.shape.back().value();
  const Shape& result = layer.anchor_type.shape;
  std::int64_t piece = widest_vector(left.offset, widest_vector(channels, chunk));
  if (conv == nullptr) piece = widest_vector(left.strides[0], piece);
  const GemmShape shape{.rows = product({result.begin(), result.end() - 1}),
                        .columns = result.back().value(),
                        .taps = conv != nullptr ? element_count(conv->window.kernel) : 1,
                        .channels = channels,
                        .element_bytes = bytes,
                        .piece_bytes = piece * bytes,
                        .groups = groups,
                        .group_channels = channels / groups};
  const bool is_depthwise = groups == channels && groups == shape.columns;
  const bool suits =
      conv != nullptr
          ? piece == chunk && !is_depthwise && conv->window.kernel.size() <= 3
          : left.shape.size() == 2 && left.strides[1] == 1 && (piece == chunk || bytes == 2);
  if (!suits || channels == 0 || shape.columns == 0 ||
      std::max(shape.columns, shape.taps * channels) > kLargestSide) {
    return std::nullopt;
  }
  return shape;
}

}  // namespace

std::optional<GemmShape> tensor_core_shape(const Layer& layer) {
  const bool suits = (layer.as<op::Conv>() || layer.as<op::MatMul>()) &&
                     has_matrix_instruction(layer.inputs[0].dtype, layer.inputs[1].dtype);
  return suits ? shape_with_weights(layer) : std::nullopt;
}

std::optional<GemmShape> simt_shape(const Layer& layer) {
  const auto* conv = layer.as<op::Conv>();
  const bool is_dense = conv != nullptr ? conv->groups == 1 && conv->unread_channels == 0
                                        : layer.as<op::MatMul>() != nullptr;
  const bool suits = is_dense && layer.inputs[0].dtype == DataType::float32 && !has_pairs(layer);
  return suits ? shape_with_weights(layer) : std::nullopt;
}

WeightLayout weight_layout(const Layer& layer, const GemmShape& shape) {
  const Operand& weights = layer.inputs[operand::kWeights];
  if (layer.as<op::Conv>()) return {weights.offset.value(), shape.taps * shape.group_channels, 1};
  return {weights.offset.value(), weights.strides[1].value(), weights.strides[0].value()};
}

bool streams_weights(const GemmShape& shape, std::int64_t rows, const GpuTarget& target) {
  constexpr std::int64_t kMostRows = 16;
  return target.has_dependent_launch() && rows <= kMostRows &&
         shape.columns * shape.taps * shape.channels * shape.element_bytes >= kFewestStreamedBytes;
}

bool is_gemv(const Layer& layer, const GemmShape& shape) {
  constexpr std::int64_t kMostRows = 8;
  return layer.is_matmul() && shape.rows.upper_bound() <= kMostRows;
}

GemmShape GemmShape::in_tiles(std::int64_t tile_columns) const {
  if (groups == 1) return *this;
  const std::int64_t chunk = kChunkBytes / element_bytes;
  const std::int64_t group_columns = columns / groups;
  GemmShape tiled = *this;
  tiled.channels = 0;
  for (std::int64_t column = 0; column < columns; column += tile_columns) {
    const std::int64_t start = column / group_columns * group_channels / chunk * chunk;
    const std::int64_t end =
        ceil_div(std::min(column + tile_columns, columns), group_columns) * group_channels;
    tiled.channels = std::max(tiled.channels, round_up(end - start, chunk));
  }
  return tiled;
}

std::int64_t GemmShape::first_channel(std::int64_t column) const {
  const std::int64_t chunk = kChunkBytes / element_bytes;
  return std::min(column / (columns / groups) * group_channels / chunk * chunk,
                  groups * group_channels - channels);
}

void print_accumulators(KernelSource& source, const Layer& layer, const GemmShape& shape,
                        const GemmTiling& tiling) {
  const std::int64_t width = epilogue_width(layer, tiling.run);
  const bool has_whole_runs = width == tiling.run;
  const EpilogueRegisters registers = print_epilogue(source, layer, width);
  const std::int64_t runs = tiling.slabs * tiling.warp_columns / (2 * tiling.run);
  const std::int64_t k_size = shape.taps * tiling.tap_pitch;
  const std::int64_t fetched = std::max<std::int64_t>(registers.fetched, 1);
  const bool shares_columns = has_whole_runs && has_quantized_epilogue(layer);
  // Columns that are loaded before the main loop cost the epilogue no wait.
  const std::int64_t all_columns = runs / (2 * tiling.slabs) * registers.columns;
  const bool holds_columns =
      has_whole_runs && all_columns > 0 && all_columns + 2 * fetched <= tiling.spare_registers;
  std::int64_t spare = tiling.spare_registers - (holds_columns ? all_columns : 0);
  const bool loads_columns_ahead = spare >= 2 * registers.columns + 4 * fetched;
  if (shares_columns && !holds_columns) spare -= (loads_columns_ahead ? 2 : 1) * registers.columns;
  source.constant("kHoldsColumns", holds_columns);
  source.line("using Accumulator = {};", register_type(compute_type(layer.anchor_type.dtype)));
  source.constant("kRun", tiling.run);
  source.constant("kRowBytes", tiling.row_bytes);
  source.constant("kSharesColumns", shares_columns);
  source.constant("kColumnsAhead", loads_columns_ahead);
  source.constant("kFetchAhead", std::clamp<std::int64_t>(spare / fetched, 1, runs));
  source.constant("kFetchGrowth", 1 + tiling.run / fetched);
  source.constant("kColumns", shape.columns);
  source.constant("kGemmK", shape.taps == 1 ? shape.channels : k_size);
  source.constant("kBlocksInK", ceil_div(k_size * shape.element_bytes, tiling.row_bytes));
  source.constant("kTileRows", tiling.tile_rows);
  source.constant("kTileColumns", tiling.tile_columns);
  source.constant("kColumnTiles", ceil_div(shape.columns, tiling.tile_columns));
  source.constant("kSlabs", tiling.slabs);
  source.constant("kSlabPitch", tiling.slab_pitch);
  source.constant("kWarpColumns", tiling.warp_columns);
  source.constant("kRowsFirst", tiling.rows_first ? 1 : 0);
  source.constant("kBand", tiling.band);
  source.constant("kHasBias", layer.has_bias() ? 1 : 0);
  source.size_function("rows", shape.rows);
  source.constant("kHalo", tiling.halo);
  source.line("#define HAS_HALO {:d}", tiling.halo > 0);
  // Integers have no NaN.
  const auto* conv = layer.as<op::Conv>();
  const bool has_idle_weights = conv != nullptr && is_float(layer.anchor_type.dtype) &&
                                (conv->groups > 1 || conv->unread_channels > 0);
  source.line("#define HAS_IDLE_WEIGHTS {:d}", has_idle_weights);
  if (has_idle_weights) {
    source.constant("kTapPitch", tiling.tap_pitch);
    source.constant("kUnreadChannels", conv->unread_channels);
  }
  source.line("INLINE const float* bias_of(const Args& a) {{ return {}; }}",
              layer.has_bias() ? "a.in2" : "nullptr");
  source.include("tensor_core");
  source.include("accumulators");
}

void pack_weights(KernelSpec& spec, const Layer& layer, const GemmShape& shape,
                  const GemmTiling& tiling) {
  const std::int64_t distance = layer.program ? layer.program->pair_distance : 0;
  const PairedLayout layout{weight_layout(layer, shape), distance,
                            epilogue_width(layer, tiling.run)};
  spec.streamed = {
      {operand::kWeights,
       round_up(shape.columns, tiling.tile_columns) *
           round_up(shape.taps * tiling.tap_pitch * shape.element_bytes, tiling.row_bytes)}};
  spec.packing = fmt::format("tiles {} {} {} {} {}", round_up(shape.columns, tiling.tile_columns),
                             tiling.tap_pitch, tiling.row_bytes, tiling.run,
                             shape.groups > 1 ? tiling.tile_columns : 0);
  if (distance > 0) spec.packing += fmt::format(" pairs {} {}", distance, layout.epilogue_width);
  spec.derive_weight = [=, has_bias = layer.has_bias()](
                           int input, const Tensor& buffer) -> std::optional<Tensor> {
    const auto pack = shape.element_bytes == 1 ? packed<std::uint8_t> : packed<std::uint16_t>;
    if (input == 1) return pack(buffer, layout, shape, tiling);
    if (input != 2 || !has_bias) return std::nullopt;
    Tensor bias(DataType::float32, {round_up(shape.columns, tiling.tile_columns)});
    for (std::int64_t place = 0; place < shape.columns; ++place)
      bias.values<float>()[place] = buffer.values<float>()[layout.column(place)];
    return bias;
  };
}

void print_window_geometry(KernelSource& source, const Layer& layer, const Window& window) {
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

std::string batch_offset(KernelSource& source, const Operand& operand, const Shape& result) {
  std::string offset = "0";
  std::string rest = "batch";
  for (std::size_t axis = result.size() - 2; axis-- > 0;) {
    const std::string extent = source.size(result[axis]);
    if (operand.shape[axis] != 1)
      offset += fmt::format(" + {} % {} * {}", rest, extent, source.size(operand.strides[axis]));
    rest += " / " + extent;
  }
  return offset;
}

void print_left_matrix(KernelSource& source, const Layer& layer) {
  const Operand& left = layer.inputs[0];
  source.line("#define IS_CONVOLUTION 0\nusing Element = {};", stored_type(left.dtype));
  source.size_function("left_row_stride", left.strides[left.strides.size() - 2]);
  source.size_function("left_k_stride", left.strides.back());
  source.include("left_operand");
}

void print_left_operand(KernelSource& source, const Layer& layer, const GemmShape& shape) {
  source.constant("kPieceBytes", shape.piece_bytes);
  const auto* conv = layer.as<op::Conv>();
  if (conv == nullptr) return print_left_matrix(source, layer);
  source.line("#define IS_CONVOLUTION 1\nusing Element = {};", stored_type(layer.inputs[0].dtype));
  source.line("using RowCounter = {};", counter_type(shape.rows));
  source.constant("kTapChannels", shape.channels);
  source.constant("kGroupColumns", shape.columns / shape.groups);
  source.constant("kGroupChannels", shape.group_channels);
  source.constant("kLastFirstChannel", shape.groups * shape.group_channels - shape.channels);
  print_window_geometry(source, layer, conv->window);
  source.include("left_operand");
}

bool has_quantized_epilogue(const Layer& layer) {
  return is_8_bit_matmul(layer) || size_of(layer.outputs[0].dtype) == 1;
}

std::int64_t longest_run(const Layer& layer, const GemmShape& shape, std::int64_t warp_columns) {
  const bool fits = shape.columns % 16 == 0 && warp_columns % 64 == 0;
  // Each store should have 16 bytes.
  return fits && (has_pairs(layer) || is_8_bit_quantized(layer.outputs[0].dtype)) ? 16 : 8;
}

double epilogue_cycles(const Layer& layer) {
  // In instructions for each result. Memory costs more than its instructions: a multiprocessor
  // writes about 16 results a cycle. A quantised epilogue shares its loads among rows.
  constexpr double kStoreInstructions = 6;
  constexpr double kLoadInstructions = 5;
  constexpr double kExpensiveInstructions = 10;
  double instructions = size_of(layer.outputs[0].dtype) == 1 ? 1 : kStoreInstructions;
  const Program program = layer.program.value_or(identity_epilogue(layer.anchor_type));
  const std::vector<bool> changes = varies_along(program, program.rank() - 1, program.rank());
  instructions += kStoreInstructions * static_cast<double>(layer.outputs.size() - 1);
  for (std::size_t index = 0; index < program.steps.size(); ++index) {
    const Instruction& step = program.steps[index];
    if (step.kind == Instruction::Kind::load)
      instructions += has_quantized_epilogue(layer) ? 1 : kLoadInstructions;
    if (step.kind == Instruction::Kind::compute && !checks_range(step.opcode) && changes[index])
      instructions += is_expensive(step.opcode) ? kExpensiveInstructions : 1;
  }
  if (layer.program && layer.program->stores_per_pair) instructions /= 2;
  return instructions / kLanesPerMultiprocessor;
}

}  // namespace tinforge::cuda
