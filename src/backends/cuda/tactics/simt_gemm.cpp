// GEMMs and implicit-GEMM convolutions in float32, without tensor cores. It beats a library by its
// fused epilogue, and by its tiles for few columns.

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cuda/codegen/epilogue.hpp"
#include "backends/cuda/tactics/families.hpp"
#include "backends/cuda/tactics/gemm_shape.hpp"
#include "base/parallel.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kBlockK = 16;
constexpr std::int64_t kStages = 3;
// A thread's registers beside its sums.
constexpr std::int64_t kOtherRegisters = 64;

// For a warp's step of 4 along K, in cycles of a multiprocessor.
constexpr double kCyclesPerMultiplyAdd = 0.3;
constexpr double kCyclesPerSharedLoad = 2.2;
constexpr double kLoadBytesPerCycle = 40;
constexpr double kStartupCycles = 2000;
constexpr double kRoundCycles = 150;

struct SimtTile {
  std::int64_t row_threads;
  std::int64_t column_threads;
  std::int64_t thread_rows;
  std::int64_t runs;
  std::int64_t slices;

  std::int64_t rows() const { return row_threads * thread_rows; }
  std::int64_t columns() const { return 4 * runs * column_threads; }
  std::int64_t threads() const { return row_threads * column_threads * slices; }
  std::int64_t sums() const { return 4 * runs * thread_rows; }
  std::int64_t shared_bytes() const {
    return 4 * std::max(kStages * slices * (rows() * (kBlockK + 4) + kBlockK * columns()),
                        slices > 1 ? threads() * sums() : 0);
  }
  Dim blocks(const GemmShape& shape) const {
    return ceil_div(shape.rows, rows()) * ceil_div(shape.columns, columns());
  }
};

constexpr std::array<SimtTile, 13> kTiles{{{16, 16, 8, 2, 1},
                                           {16, 8, 8, 2, 1},
                                           {32, 4, 8, 2, 1},
                                           {16, 8, 4, 2, 1},
                                           {32, 4, 4, 2, 1},
                                           {8, 8, 8, 2, 4},
                                           {8, 8, 4, 2, 4},
                                           {8, 4, 4, 2, 4},
                                           {4, 8, 4, 1, 8},
                                           {32, 4, 4, 1, 1},
                                           {64, 2, 2, 1, 1},
                                           {128, 1, 1, 1, 1},
                                           {32, 1, 1, 1, 4}}};

double estimate(const SimtTile& tile, const GemmShape& shape, std::int64_t blocks,
                const GpuTarget& target) {
  const auto rounds =
      static_cast<double>(ceil_div(shape.taps * shape.channels, kBlockK * tile.slices));
  const auto multiply_adds = static_cast<double>(4 * tile.sums());
  const double step =
      std::max(multiply_adds * kCyclesPerMultiplyAdd,
               static_cast<double>(tile.thread_rows + 4 * tile.runs) * kCyclesPerSharedLoad);
  const auto bytes =
      static_cast<double>(4 * kBlockK * tile.slices * (tile.rows() + tile.columns()));
  const double round = std::max(step * kBlockK / 4 * static_cast<double>(tile.threads()) / 32,
                                bytes / kLoadBytesPerCycle);
  return std::hypot(static_cast<double>(ceil_div(blocks, target.multiprocessors)) * rounds * round,
                    kStartupCycles + rounds * (kRoundCycles + multiply_adds * kBlockK / 2));
}

Configs list(const Layer& layer, const TacticContext& context, const GpuTarget& target) {
  const std::optional<GemmShape> shape = simt_shape(layer);
  if (!shape) return {};
  std::vector<std::pair<double, TacticConfig>> costed;
  for (const SimtTile& tile : kTiles) {
    if (tile.shared_bytes() > target.shared_bytes) continue;
    costed.emplace_back(
        estimate(tile, *shape, tile.blocks(*shape).evaluate(context.typical), target),
        TacticConfig{{},
                     {{"row_threads", tile.row_threads},
                      {"column_threads", tile.column_threads},
                      {"thread_rows", tile.thread_rows},
                      {"runs", tile.runs},
                      {"slices", tile.slices}}});
  }
  return cheapest(std::move(costed), 3, context);
}

// As [tiles of columns, K, columns].
Tensor in_column_tiles(const Tensor& weights, const WeightLayout& layout, const GemmShape& shape,
                       const SimtTile& tile) {
  const std::int64_t k_size = shape.taps * shape.channels;
  const std::int64_t padded = round_up(k_size, kBlockK * tile.slices);
  const std::int64_t width = tile.columns();
  Tensor packed(DataType::float32, {ceil_div(shape.columns, width), padded, width});
  const float* source = weights.values<float>().data() + layout.offset;
  float* target = packed.values<float>().data();
  parallel_for(packed.shape()[0], k_size * width, [&](std::int64_t index) {
    const std::int64_t count = std::min(width, shape.columns - index * width);
    for (std::int64_t k = 0; k < k_size; ++k) {
      for (std::int64_t i = 0; i < count; ++i)
        target[(index * padded + k) * width + i] =
            source[(index * width + i) * layout.column_stride + k * layout.k_stride];
    }
  });
  return packed;
}

KernelSpec generate_gemm(const Layer& layer, const TacticConfig& config, const GpuTarget& target) {
  const GemmShape shape = simt_shape(layer).value();
  const SimtTile tile{config.get("row_threads"), config.get("column_threads"),
                      config.get("thread_rows"), config.get("runs"), config.get("slices")};
  KernelSource source(layer);
  print_left_operand(source, layer, shape);
  print_epilogue(source, layer, epilogue_width(layer, 4));
  source.constant("kRowThreads", tile.row_threads);
  source.constant("kColumnThreads", tile.column_threads);
  source.constant("kThreadRows", tile.thread_rows);
  source.constant("kRuns", tile.runs);
  source.constant("kSlices", tile.slices);
  source.constant("kBlockK", kBlockK);
  source.constant("kStages", kStages);
  source.constant("kColumns", shape.columns);
  source.constant("kGemmK", shape.taps * shape.channels);
  source.constant("kBlocksAtOnce",
                  std::clamp<std::int64_t>(
                      std::min(kRegistersPerMultiprocessor /
                                   (tile.threads() * (3 * tile.sums() / 2 + kOtherRegisters)),
                               target.shared_bytes / tile.shared_bytes()),
                      1, 4));
  source.size_function("rows", shape.rows);
  source.line("INLINE const float* bias_of(const Args& a) {{ return {}; }}",
              layer.has_bias() ? "a.in2" : "nullptr");
  source.include("tensor_core");
  source.include("simt_gemm");
  KernelSpec spec =
      source.finish({{"gemm", tile.blocks(shape), tile.threads(), tile.shared_bytes()}});
  spec.packing = fmt::format("columns {} {}", tile.columns(),
                             round_up(shape.taps * shape.channels, kBlockK * tile.slices));
  spec.derive_weight = [=, layout = weight_layout(layer, shape)](
                           int input, const Tensor& buffer) -> std::optional<Tensor> {
    if (input != operand::kWeights) return std::nullopt;
    return in_column_tiles(buffer, layout, shape, tile);
  };
  return spec;
}

}  // namespace

const KernelFamily kSimtGemmFamily{"simt", list, generate_gemm};

}  // namespace tinforge::cuda
