// Direct depthwise convolutions and pools. It enumerates each thread's register tile of channels
// and pixels, and ranks them by a count of instructions.

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cuda/codegen/epilogue.hpp"
#include "backends/cuda/codegen/step_printer.hpp"
#include "backends/cuda/tactics/families.hpp"
#include "backends/cuda/tactics/gemm_shape.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kThreads = 128;
constexpr std::int64_t kMostUnrolledPixels = 160;
constexpr double kMostUnrolledRegisters = 140;
constexpr double kMostPixelBytes = 640;

// A thread's instructions, beside one for each multiply-add and each value that it loads.
constexpr double kSetupInstructions = 80;
constexpr double kInstructionsPerPixel = 8;
constexpr double kInstructionsPerTap = 3;
constexpr double kInstructionsPerResult = 4;
// The time of a loop over the taps, over that of unrolled code.
constexpr double kLoopCostRatio = 2;

const Window* window_of(const Layer& layer) {
  const auto* conv = layer.as<op::Conv>();
  const auto* pool = layer.as<op::Pool>();
  const bool is_depthwise = conv != nullptr && is_static(layer.inputs[1].shape) &&
                            layer.inputs[1].offset == 0 && layer.inputs[1].shape.back() == 1 &&
                            layer.inputs[1].shape[0] == conv->groups;
  const Window* window = is_depthwise ? &conv->window : pool != nullptr ? &pool->window : nullptr;
  return window != nullptr && !window->kernel.empty() && window->kernel.size() <= 3 ? window
                                                                                    : nullptr;
}

bool pools_bytes(const Layer& layer) {
  return layer.as<op::Pool>() && is_byte(layer.anchor_type.dtype);
}

struct Tiling {
  std::int64_t width;
  std::int64_t x;
  std::int64_t y;

  Dim threads(const Layer& layer) const {
    Shape counts = layer.anchor_type.shape;
    const std::size_t rank = counts.size();
    counts[rank - 1] = floor_div(counts[rank - 1], width);
    counts[rank - 2] = ceil_div(counts[rank - 2], x);
    if (rank > 3) counts[rank - 3] = ceil_div(counts[rank - 3], y);
    return product(counts);
  }

  double pixels(const Window& window) const {
    double count = 1;
    for (std::size_t axis = 0, rank = window.kernel.size(); axis < rank; ++axis) {
      const std::int64_t outputs = axis + 1 == rank ? x : axis + 2 == rank ? y : 1;
      count *= static_cast<double>((outputs - 1) * window.strides[axis] +
                                   (window.kernel[axis] - 1) * window.dilations[axis] + 1);
    }
    return count;
  }
};

Configs list(const Layer& layer, const TacticContext& context, const GpuTarget& target) {
  const Window* window = window_of(layer);
  if (window == nullptr) return {};
  const std::int64_t bytes = width_of(layer.anchor_type.dtype);
  const std::int64_t widest =
      widest_vector(layer.anchor_type.shape.back(),
                    pools_bytes(layer) ? 16 : std::min<std::int64_t>(16 / bytes, 8));
  const double taps = static_cast<double>(element_count(window->kernel));
  std::vector<std::pair<double, TacticConfig>> costed;
  for (std::int64_t width = widest; width >= 1 && width * 4 >= widest; width /= 2) {
    for (const auto& [x, y] : std::array<std::pair<int, int>, 9>{
             {{1, 1}, {2, 1}, {4, 1}, {2, 2}, {4, 2}, {7, 1}, {7, 2}, {8, 1}, {14, 1}}}) {
      const Tiling tiling{width, x, y};
      const double pixels = tiling.pixels(*window);
      const auto lanes = static_cast<double>(pools_bytes(layer) ? ceil_div(width, 2) : width);
      const double weight_registers = layer.as<op::Conv>() ? taps * lanes : 0;
      const auto fits = [&](double lines) {
        return pixels / lines <= kMostUnrolledPixels &&
               weight_registers / lines + x * y * lanes <= kMostUnrolledRegisters;
      };
      const bool is_unrolled = fits(1);
      const bool goes_by_lines =
          y == 1 && x > 1 && fits(taps / static_cast<double>(window->kernel.back()));
      if ((y > 1 && window->kernel.size() == 1) || (!is_unrolled && !goes_by_lines && x * y > 1))
        continue;
      const double work = kSetupInstructions +
                          std::min(pixels, taps * x * y) * (kInstructionsPerPixel + lanes) +
                          (taps * kInstructionsPerTap + weight_registers) +
                          x * y * lanes * (taps + kInstructionsPerResult);
      // The compiler loads all pixels at once, and few threads then fit.
      const bool is_crowded =
          is_unrolled && pixels * static_cast<double>(width * bytes) > kMostPixelBytes;
      const auto threads = static_cast<double>(tiling.threads(layer).evaluate(context.typical));
      const double cycles = std::hypot(
          threads * work / (kLanesPerMultiprocessor * static_cast<double>(target.multiprocessors)),
          kCyclesPerIssue * work);
      costed.emplace_back(
          cycles * ((is_unrolled && !is_crowded) || (!is_unrolled && goes_by_lines)
                        ? 1
                        : kLoopCostRatio),
          TacticConfig{{}, {{"width", width}, {"x", x}, {"y", y}, {"unrolled", is_unrolled}}});
    }
  }
  return cheapest(std::move(costed), 5, context);
}

void print_arithmetic(KernelSource& source, const Layer& layer) {
  const auto* pool = layer.as<op::Pool>();
  const DataType sum = compute_type(layer.anchor_type.dtype);
  const bool is_max = pool != nullptr && pool->is_max;
  source.line("using Accumulator = {};\nusing Element = {};", register_type(sum),
              stored_type(layer.inputs[0].dtype));
  source.constant("kAverages", pool != nullptr && !is_max);
  source.line(
      "struct Same {{ Accumulator value; INLINE Accumulator operator[](int) const {{ return value; "
      "}} }};");
  source.line(
      "INLINE auto first_value(const Args& a, i64 channel) {{ return {}; }}",
      layer.has_bias()
          ? "load<kEpilogueWidth, true>(a.in2 + channel)"
          : fmt::format("Same{{{}}}",
                        literal(identity_of(is_max ? ReduceKind::max : ReduceKind::sum, sum))));
  // Constant weights are transposed, and others read as they lie.
  const bool has_computed_weights = pool == nullptr && !layer.inputs[1].is_constant;
  source.constant("kHasComputedWeights", has_computed_weights);
  if (has_computed_weights)
    source.include("computed_taps");
  else
    source.line("INLINE auto weights_at(const Args& a, int tap, i64 channel) {{ return {}; }}",
                pool != nullptr
                    ? "Same{1}"
                    : "load<kEpilogueWidth, true>(a.in1 + tap * channels(a) + channel)");
  source.line(
      "INLINE void absorb(Accumulator& sum, Accumulator x, Accumulator weight, bool exists) {{ {} "
      "}}",
      is_max ? "if (exists) sum = op::max(sum, x);" : "sum += x * weight;");
}

KernelSpec generate_window(const Layer& layer, const TacticConfig& config,
                           const GpuTarget& /*target*/) {
  const Tiling tiling{config.get("width"), config.get("x"), config.get("y")};
  const Dim threads = tiling.threads(layer);
  KernelSource source(layer);
  print_window_geometry(source, layer, *window_of(layer));
  print_epilogue(source, layer, tiling.width);
  print_arithmetic(source, layer);
  source.line("#define POOLS_BYTES {:d}", pools_bytes(layer) && tiling.width % 4 == 0);
  source.line("using Counter = {};", counter_type(threads));
  source.size_function("work_items", threads);
  source.constant("kThreads", kThreads);
  source.constant("kTileX", tiling.x);
  source.constant("kTileY", tiling.y);
  source.constant("kIsUnrolled", config.get("unrolled"));
  source.include("window");
  KernelSpec spec = source.finish({{"window", ceil_div(threads, kThreads), kThreads}});
  spec.wants_cache = true;
  if (const auto* conv = layer.as<op::Conv>(); conv != nullptr && layer.inputs[1].is_constant) {
    spec.derive_weight = [channels = conv->groups](int input,
                                                   const Tensor& weights) -> std::optional<Tensor> {
      if (input != 1) return std::nullopt;
      return transposed(weights.reshaped({channels, weights.size() / channels}), std::array{1, 0});
    };
  }
  return spec;
}

}  // namespace

const KernelFamily kWindowFamily{"window", list, generate_window};

}  // namespace tinforge::cuda
