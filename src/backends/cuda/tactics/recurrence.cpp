// RNN, GRU and LSTM as one persistent kernel: in float32 on the whole GPU, with at most one block
// for each multiprocessor, or on the tensor cores of one cluster for each eight rows.
#include <algorithm>
#include <array>

#include "backends/cuda/codegen/kernel_source.hpp"
#include "backends/cuda/tactics/families.hpp"
#include "base/convert.hpp"

namespace tinforge::cuda {
namespace {

// Fewer blocks meet sooner, and four warps keep a multiprocessor's schedulers busy.
constexpr std::int64_t kFewestUnitsPerBlock = 4;
// With this many warps a thread has 128 registers, half of which may hold weights.
constexpr std::int64_t kMostWarps = 16;
constexpr std::int64_t kMostWeightsAtMostWarps = 64;
// After the barrier's counter.
constexpr std::int64_t kStateOffset = 256;

Configs list(const Layer& layer, const TacticContext& context, const GpuTarget& target) {
  const auto* recurrence = layer.as<op::Recurrence>();
  if (recurrence == nullptr) return {};
  const Ints state = evaluate(layer.anchor_type.shape, context.typical);
  const std::int64_t weights = recurrence->gates() * ceil_div(state[1], 128) * 4;
  const std::int64_t warps = weights <= kMostWeightsAtMostWarps ? kMostWarps : kMostWarps / 2;
  const std::int64_t units =
      std::max(kFewestUnitsPerBlock, ceil_div(state[1], target.multiprocessors));
  const std::int64_t rows = state[0] <= 1 ? 1 : 4;
  const TacticConfig reloading{
      {}, {{"rows", rows}, {"units", std::min(units, kMostWarps)}, {"row_warps", 1}}};
  if (units > warps || weights > 2 * kMostWeightsAtMostWarps) return {reloading};
  const std::int64_t row_warps =
      std::clamp<std::int64_t>(ceil_div(state[0], rows), 1, warps / units);
  Configs configs{{{}, {{"rows", rows}, {"units", units}, {"row_warps", row_warps}, {"holds", 1}}}};
  if (context.optimization_level == 5) configs.push_back(reloading);
  return configs;
}

void print_cell(KernelSource& source, const Layer& layer) {
  const op::Recurrence& recurrence = *layer.as<op::Recurrence>();
  const Operand& gates = layer.inputs[0];
  source.line("#define GATES {}\nusing Element = {};", recurrence.gates(),
              stored_type(gates.dtype));
  source.constant("kHidden", layer.anchor_type.shape[1].value());
  source.constant("kBackwards", recurrence.backwards);
  source.constant("kOverflow", static_cast<int>(Fault::overflow));
  source.size_function("steps", gates.shape[0]);
  source.size_function("batch", gates.shape[1]);
  source.size_function("step_stride", gates.strides[0]);
  source.size_function("row_stride", gates.strides[1]);
  source.line(
      "INLINE void put_output(const Args& a, i64 at, float x) {{ a.out{}[at] = narrow<{}>(x); }}",
      recurrence.states(), stored_type(layer.outputs.back().dtype));
  source.line(
      "INLINE i64 length_of(const Args& a, i64 row) {{ return {}; }}",
      recurrence.has_lengths ? fmt::format("a.in{}[row]", layer.inputs.size() - 1) : "steps(a)");
  source.include("recurrent_cell");
}

KernelSpec generate_recurrence(const Layer& layer, const TacticConfig& config,
                               const GpuTarget& target) {
  const Dim& batch = layer.inputs[0].shape[1];
  const std::int64_t hidden = layer.anchor_type.shape[1].value();
  const std::int64_t units = config.get("units");
  KernelSource source(layer);
  print_cell(source, layer);
  source.constant("kWidth", widest_vector(hidden, 4));
  source.constant("kUnits", units);
  source.constant("kRows", config.get("rows"));
  source.constant("kRowWarps", config.get("row_warps"));
  source.constant("kHoldsWeights", config.get("holds"));
  source.constant("kStateOffset", kStateOffset);
  source.include("recurrence");
  KernelSpec spec =
      source.finish({{"start", ceil_div(batch * hidden, 256), 256},
                     {.name = "recur",
                      .blocks = std::min(ceil_div(hidden, units), target.multiprocessors),
                      .threads = 32 * units * config.get("row_warps"),
                      .is_cooperative = true}});
  spec.scratch_bytes = batch * hidden * std::int64_t{sizeof(float)} + kStateOffset;
  spec.wants_cache = true;
  spec.derive_weight = [](int input, const Tensor& buffer) -> std::optional<Tensor> {
    if (input != operand::kWeights) return std::nullopt;
    return converted(transposed(buffer, std::array{1, 0}), DataType::float32);
  };
  return spec;
}

constexpr std::int64_t kUnitsPerBlock = 32;
constexpr std::int64_t kLargestCluster = 16;

Configs list_clusters(const Layer& layer, const TacticContext& /*context*/,
                      const GpuTarget& target) {
  const bool suits = layer.as<op::Recurrence>() && target.has_wgmma() &&
                     is_half(layer.inputs[0].dtype) &&
                     layer.anchor_type.shape[1].value() <= kLargestCluster * kUnitsPerBlock;
  return Configs(suits ? 1 : 0);
}

// As the left operands of mma.sync: [warp, step, lane, 8]. Rows 2u and 2u + 1 of a warp are gates 0
// and 2 of its unit u, and the rows eight further on are gates 1 and 3.
Tensor as_fragments(const Tensor& weights, std::int64_t padded) {
  const std::int64_t hidden = weights.shape()[0];
  const std::int64_t columns = weights.shape()[1];
  Tensor packed(weights.type(), {padded / 4, padded / 16, 32, 8});
  const auto* source = static_cast<const std::uint16_t*>(weights.data());
  auto* target = static_cast<std::uint16_t*>(packed.data());
  for (std::int64_t i = 0; i < packed.size(); ++i) {
    const std::int64_t lane = i / 8 % 32;
    const std::int64_t unit = i / (16 * padded) * 4 + lane / 8;
    const std::int64_t gate = lane / 4 % 2 * 2 + i / 2 % 2;
    const std::int64_t k = i / 256 % (padded / 16) * 16 + i / 4 % 2 * 8 + lane % 4 * 2 + i % 2;
    if (unit < hidden && k < hidden && gate * hidden < columns)
      target[i] = source[k * columns + gate * hidden + unit];
  }
  return packed;
}

KernelSpec generate_clusters(const Layer& layer, const TacticConfig& /*config*/,
                             const GpuTarget& /*target*/) {
  const std::int64_t cluster =
      std::max<std::int64_t>(ceil_div(layer.anchor_type.shape[1].value(), kUnitsPerBlock), 2);
  const std::int64_t padded = cluster * kUnitsPerBlock;
  KernelSource source(layer);
  print_cell(source, layer);
  source.constant("kCluster", cluster);
  for (const char* part : {"tensor_core", "hopper", "cluster_recurrence"}) source.include(part);
  KernelSpec spec = source.finish({{"recur", ceil_div(layer.inputs[0].shape[1], 8) * cluster, 256,
                                    2 * 16 * padded + 16, cluster}});
  spec.derive_weight = [padded](int input, const Tensor& buffer) -> std::optional<Tensor> {
    if (input != operand::kWeights) return std::nullopt;
    return as_fragments(buffer, padded);
  };
  return spec;
}

}  // namespace

const KernelFamily kClusterRecurrenceFamily{"cluster_recurrence", list_clusters, generate_clusters};
const KernelFamily kRecurrenceFamily{"recurrence", list, generate_recurrence};

}  // namespace tinforge::cuda
