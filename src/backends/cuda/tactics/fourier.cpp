// Plans an FFT: its passes through global memory, and the radices of each.

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <ranges>

#include "backends/cuda/claims.hpp"
#include "backends/cuda/tactics/families.hpp"
#include "backends/cuda/tactics/kernel_chain.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kThreads = 256;
// Complex values in a block's shared memory.
constexpr std::int64_t kTile = 2048;
// Up to this length, float32 rows are transformed in float64: ONNX's conformance cases want terms
// near 0 within 1e-7, though they are differences of large ones.
constexpr std::int64_t kLongestWidened = 16;
// Of one pass among several, so that a block still reads runs of 64 bytes.
constexpr std::int64_t kLongestPartial = 512;
constexpr int kMostPowerOfTwoPasses = 3;
constexpr std::int64_t kLargestRadix = 13;
constexpr std::int64_t kMostColumns = std::int64_t{1} << 31;

// Nothing, if the length has a prime factor that is too large.
std::optional<Ints> radices_of(std::int64_t length) {
  Ints radices;
  for (const std::int64_t radix : {8, 4, 2, 3, 5, 7, 11, 13}) {
    for (; length > 1 && length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return length == 1 ? std::optional(radices) : std::nullopt;
}

std::string plan_of(std::int64_t length) {
  return fmt::format("FixedRadices<{}>()", fmt::join(radices_of(length).value(), ", "));
}

// The fewest factors of the length that each suit a pass.
Ints passes_of(std::int64_t length) {
  if (length <= kTile) return {length};
  for (std::size_t count = 2;; ++count) {
    Ints passes(count, 1);
    std::int64_t rest = length;
    for (const std::int64_t prime : {13, 11, 7, 5, 3, 2}) {
      for (; rest % prime == 0; rest /= prime) *std::ranges::min_element(passes) *= prime;
    }
    if (std::ranges::max(passes) <= kLongestPartial) return passes;
  }
}

Dim next_power_of_two(const Dim& size) {
  Dim power = 1;
  for (std::int64_t bit = 1; bit < kLongestFourier; bit *= 2)
    power = power + is_less(bit, size) * bit;
  return power;
}

void print_small_roots(KernelSource& source) {
  source.line("INLINE Complex small_root(int step, int radix) {{\n  switch (radix * 16 + step) {{");
  for (std::int64_t radix = 3; radix <= kLargestRadix; radix += 2) {
    for (std::int64_t step = 1; step < radix; ++step) {
      const long double angle = -2 * std::numbers::pi_v<long double> * step / radix;
      source.line("    case {}: return {{Scalar({}), Scalar({})}};", radix * 16 + step,
                  static_cast<double>(std::cos(angle)), static_cast<double>(std::sin(angle)));
    }
  }
  source.line("    default: return {{1, 0}};\n  }}\n}}");
}

// The rows as the passes see them, and how many copies of them lie in scratch memory.
struct Passes {
  Dim rows;
  Dim length;
  Dim count;
  Dim buffers;

  void declare(KernelChain& chain, DataType scalar) const {
    chain.size_function("buffer_rows", rows);
    chain.size_function("padded", length);
    chain.size_function("passes", count);
    chain.reserve("between", "Complex", buffers * rows * length * 2 * size_of(scalar));
    chain.include("fourier");
  }
};

void launch_fixed(KernelChain& chain, DataType scalar, const Dim& rows, std::int64_t length,
                  bool is_real) {
  const int resident = scalar == DataType::float32 ? 4 : 2;
  if (is_real && length % 2 == 0 && length / 2 <= kTile) {
    Passes{rows, length, 1, 0}.declare(chain, scalar);
    chain.launch({"real", ceil_div(rows, kTile / (length / 2)), kThreads},
                 fmt::format("transform_real_rows(a, {})", plan_of(length / 2)), resident + 1);
    return;
  }
  const Ints passes = passes_of(length);
  Passes{rows, length, std::ssize(passes), min(std::ssize(passes) - 1, 2)}.declare(chain, scalar);
  for (std::int64_t pass = 0, done = 1; const std::int64_t radix : passes) {
    const Dim columns = rows * (length / radix);
    chain.limit(columns, kMostColumns, "short Fourier transforms");
    chain.launch({fmt::format("pass{}", pass), ceil_div(columns, kTile / radix), kThreads},
                 fmt::format("fixed_pass<{}, {}>(a, {})", pass, done, plan_of(radix)), resident);
    ++pass, done *= radix;
  }
}

// Only if `runs`, which is 0 or 1.
void launch_power_of_two(KernelChain& chain, DataType scalar, const Dim& rows, const Dim& length,
                         const Dim& runs) {
  const Dim power = chain.named(next_power_of_two(length));
  const Dim convolves = chain.named(is_less(length, power));
  const Dim padded = chain.named(power * (convolves + 1));
  const Dim count = is_less(kTile, padded) + is_less(kLongestPartial * kLongestPartial, padded) + 1;
  Passes{rows + convolves, padded, count, runs * min(count * (convolves + 1) - 1, 2)}.declare(
      chain, scalar);
  chain.limit(length, kLongestFourier, "points in a Fourier transform");
  chain.limit(rows * ceil_div(padded, 64), kMostColumns - 1, "short Fourier transforms");
  for (int step = 0; step < 2 * kMostPowerOfTwoPasses; ++step) {
    const Dim own_rows = step < kMostPowerOfTwoPasses ? rows + convolves : rows * convolves;
    const Dim blocks =
        is_less(step % kMostPowerOfTwoPasses, count) * ceil_div(own_rows * padded, kTile);
    chain.launch({fmt::format("{}_pass", stored_type(scalar)), runs * blocks, kThreads},
                 "power_of_two_pass(a, step)", scalar == DataType::float32 ? 3 : 2, step);
  }
}

KernelSpec generate_fourier(const Layer& layer, const TacticConfig& /*config*/,
                            const GpuTarget& /*target*/) {
  const Operand& x = layer.inputs[0];
  KernelChain chain(layer);
  const Dim rows = chain.declare("rows", x.shape[0]);
  const Dim length = chain.declare("length", x.shape[1]);
  chain.line("using Real = {};", stored_type(x.dtype));
  chain.constant("kThreads", kThreads);
  chain.constant("kTile", kTile);
  chain.constant("kMostPasses", kMostPowerOfTwoPasses);
  chain.constant("kParts", x.shape[2].value());
  chain.constant("kIsInverse", layer.as<op::Fourier>()->is_inverse);
  chain.constant("kIsInputAligned", x.offset.is_multiple_of(2));
  chain.constant("kIsOutputAligned", layer.outputs[0].offset.is_multiple_of(2));
  chain.size_function("terms", layer.anchor_type.shape[1]);
  const Dim is_wide = x.dtype == DataType::float64 ? 1 : is_at_most(length, kLongestWidened);
  for (const DataType scalar : {DataType::float32, DataType::float64}) {
    const Dim runs = scalar == DataType::float64 ? is_wide : negated(is_wide);
    if (runs == 0) continue;
    chain.line("namespace in_{0} {{\nusing Scalar = {0};", stored_type(scalar));
    chain.include("butterflies");
    print_small_roots(chain);
    if (length.is_constant() && radices_of(length.value())) {
      launch_fixed(chain, scalar, rows, length.value(), x.shape[2] == 1);
    } else {
      launch_power_of_two(chain, scalar, rows, length, runs);
    }
    chain.line("}}");
  }
  return chain.finish();
}

}  // namespace

const KernelFamily kFourierFamily{"fourier", one_config_for<op::Fourier>, generate_fourier};

}  // namespace tinforge::cuda
