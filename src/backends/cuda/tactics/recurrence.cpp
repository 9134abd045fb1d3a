// RNN, GRU and LSTM as one persistent kernel, with at most one block for each multiprocessor.
#include <algorithm>
#include <array>

#include "backends/cuda/codegen/kernel_source.hpp"
#include "backends/cuda/tactics/families.hpp"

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

KernelSpec generate_recurrence(const Layer& layer, const TacticConfig& config,
                               const GpuTarget& target) {
  const op::Recurrence& recurrence = *layer.as<op::Recurrence>();
  const Dim& steps = layer.inputs[0].shape[0];
  const Dim& batch = layer.inputs[0].shape[1];
  const std::int64_t hidden = layer.anchor_type.shape[1].value();
  const std::int64_t units = config.get("units");
  KernelSource source(layer);
  source.line("#define GATES {}", recurrence.gates());
  source.constant("kHidden", hidden);
  source.constant("kWidth", widest_vector(hidden, 4));
  source.constant("kUnits", units);
  source.constant("kRows", config.get("rows"));
  source.constant("kRowWarps", config.get("row_warps"));
  source.constant("kHoldsWeights", config.get("holds"));
  source.constant("kBackwards", recurrence.backwards);
  source.constant("kStateOffset", kStateOffset);
  source.size_function("steps", steps);
  source.size_function("batch", batch);
  source.line("INLINE float* outputs(const Args& a) {{ return a.out{}; }}", recurrence.states());
  source.line(
      "INLINE bool is_active(const Args& a, i64 step, i64 row) {{ return {}; }}",
      recurrence.has_lengths ? fmt::format("step < a.in{}[row]", layer.inputs.size() - 1) : "true");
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
    return transposed(buffer, std::array{1, 0});
  };
  return spec;
}

}  // namespace

const KernelFamily kRecurrenceFamily{"recurrence", list, generate_recurrence};

}  // namespace tinforge::cuda
