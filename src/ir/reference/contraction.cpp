#include <algorithm>
#include <array>
#include <numeric>

#include "base/convert.hpp"
#include "base/parallel.hpp"
#include "ir/reference/kernels.hpp"

namespace tinforge::reference {
namespace {

// Integer accumulators wrap, which only unsigned arithmetic may do.
template <class Visitor>
void visit_accumulator(DataType type, const Visitor& visit) {
  if (is_float(type)) return visit(double{});
  visit(std::uint64_t{});
}

template <class Wide>
Wide dot(const Wide* a, const Wide* b, std::int64_t count) {
  Wide sum = 0;
#pragma omp simd reduction(+ : sum)
  for (std::int64_t i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

template <class Wide>
std::vector<Wide> bias_of(Inputs inputs, std::int64_t count) {
  return inputs.size() > 2 ? to_vector<Wide>(inputs[2]) : std::vector<Wide>(count);
}

Tensor dequantized_weights(const op::WeightOnlyMatMul& matmul, Inputs inputs) {
  Tensor weights = uninitialised_tensor(DataType::float32, inputs[1].shape());
  const std::int64_t columns = weights.shape()[1];
  const auto parameter = [&](int input, std::int64_t i) {
    const std::int64_t block = weights.shape()[0] / inputs[input].shape()[0];
    return inputs[input].values<float>()[i / columns / block * columns + i % columns];
  };
  for (std::int64_t i = 0; i < weights.size(); ++i) {
    const std::uint8_t value = static_cast<const std::uint8_t*>(inputs[1].data())[i];
    const auto quantized = static_cast<float>(matmul.levels.empty() ? value : matmul.levels[value]);
    weights.values<float>()[i] =
        (quantized - parameter(operand::kZeros, i)) * parameter(operand::kScales, i);
  }
  return weights;
}

std::array<Tensor, 2> widened_float8(Inputs inputs) {
  std::array<Tensor, 2> wide;
  for (const int side : {0, 1}) {
    wide[side] = uninitialised_tensor(DataType::float32, inputs[side].shape());
    const std::span bytes(static_cast<const std::uint8_t*>(inputs[side].data()),
                          inputs[side].size());
    std::ranges::transform(bytes, wide[side].values<float>().begin(), float8_to_float);
  }
  return wide;
}

constexpr std::int64_t kPadding = -1;

// Calls `visit(tap, input pixel or kPadding)` for each tap of an output pixel's window.
class WindowWalk {
 public:
  WindowWalk(const Window& window, const Ints& input, const Ints& output, const Sizes& sizes)
      : window_(window),
        input_(input),
        output_(output),
        pads_(evaluate(window.pads_before, sizes)),
        taps_(element_count(window.kernel)) {}

  std::int64_t taps() const { return taps_; }

  template <class Visitor>
  void each_tap(std::int64_t output_pixel, const Visitor& visit) const {
    for (std::int64_t tap = 0; tap < taps_; ++tap) {
      std::int64_t pixel = 0;
      std::int64_t stride = 1;
      std::int64_t rest = output_pixel;
      std::int64_t tap_rest = tap;
      bool is_inside = true;
      for (std::size_t axis = pads_.size(); is_inside && axis-- > 0;) {
        const std::int64_t index = rest % output_[axis + 1] * window_.strides[axis] - pads_[axis] +
                                   tap_rest % window_.kernel[axis] * window_.dilations[axis];
        is_inside = index >= 0 && index < input_[axis + 1];
        pixel += is_inside ? index * stride : 0;
        stride *= input_[axis + 1];
        rest /= output_[axis + 1];
        tap_rest /= window_.kernel[axis];
      }
      visit(tap, is_inside ? rest * stride + pixel : kPadding);
    }
  }

 private:
  const Window& window_;
  const Ints& input_;
  const Ints& output_;
  Ints pads_;
  std::int64_t taps_;
};

}  // namespace

void run(const op::WeightOnlyMatMul& matmul, Inputs inputs, Tensor& result, const Sizes& sizes) {
  run(op::MatMul{},
      std::array{inputs[0], dequantized_weights(matmul, inputs), inputs[operand::kBias]}, result,
      sizes);
}

void run(const op::MatMul& matmul, Inputs inputs, Tensor& result, const Sizes& sizes) {
  if (is_opaque(inputs[0].type())) return run(matmul, widened_float8(inputs), result, sizes);
  const std::size_t rank = result.shape().size();
  const std::int64_t k_size = inputs[0].shape().back();
  const std::int64_t columns = result.shape().back();
  Axes swap_last(rank);
  std::iota(swap_last.begin(), swap_last.end(), 0);
  std::swap(swap_last[rank - 1], swap_last[rank - 2]);
  const Tensor by_column = transposed(inputs[1], swap_last);
  const Ints left_strides = broadcast_strides(inputs[0].shape());
  Ints right_strides = broadcast_strides(by_column.shape());
  right_strides[rank - 2] = 0;
  const auto row_shape = std::span(result.shape()).first(rank - 1);
  visit_accumulator(result.type(), [&]<class Wide>(Wide) {
    const std::vector<Wide> left = to_vector<Wide>(inputs[0]);
    const std::vector<Wide> right = to_vector<Wide>(by_column);
    const std::vector<Wide> bias = bias_of<Wide>(inputs, columns);
    parallel_for(result.size() / columns, columns * k_size, [&](std::int64_t row) {
      const Wide* a = left.data() + offset_at(row, row_shape, left_strides);
      const Wide* b = right.data() + offset_at(row, row_shape, right_strides);
      std::vector<Wide> accumulators = bias;
      for (std::int64_t n = 0; n < columns; ++n) accumulators[n] += dot(a, b + n * k_size, k_size);
      store_elements(accumulators.data(), columns, result.type(), element(result, row * columns));
    });
  });
}

void run(const op::Conv& conv, Inputs inputs, Tensor& result, const Sizes& sizes) {
  if (is_opaque(inputs[0].type())) return run(conv, widened_float8(inputs), result, sizes);
  const WindowWalk walk(conv.window, inputs[0].shape(), result.shape(), sizes);
  const std::int64_t filters = result.shape().back();
  const std::int64_t k_size = inputs[1].shape().back();
  const std::int64_t filters_per_group = filters / conv.groups;
  visit_accumulator(result.type(), [&]<class Wide>(Wide) {
    const std::vector<Wide> image = to_vector<Wide>(inputs[0]);
    const std::vector<Wide> weights = to_vector<Wide>(inputs[1]);
    const std::vector<Wide> bias = bias_of<Wide>(inputs, filters);
    const std::vector<Wide> padding(conv.groups * k_size, static_cast<Wide>(conv.pad_value));
    parallel_for(result.size() / filters, inputs[1].size(), [&](std::int64_t output_pixel) {
      std::vector<Wide> accumulators = bias;
      walk.each_tap(output_pixel, [&](std::int64_t tap, std::int64_t pixel) {
        const Wide* x = pixel == kPadding ? padding.data() : image.data() + pixel * padding.size();
        const bool is_partial =
            conv.unread_channels > 0 && (tap + 1) % conv.window.kernel.back() == 0;
        for (std::int64_t k = 0; k < filters; ++k) {
          accumulators[k] += dot(x + k / filters_per_group * k_size,
                                 weights.data() + (k * walk.taps() + tap) * k_size,
                                 k_size - (is_partial ? conv.unread_channels : 0));
        }
      });
      store_elements(accumulators.data(), filters, result.type(),
                     element(result, output_pixel * filters));
    });
  });
}

void run(const op::Pool& pool, Inputs inputs, Tensor& result, const Sizes& sizes) {
  const WindowWalk walk(pool.window, inputs[0].shape(), result.shape(), sizes);
  const std::int64_t channels = result.shape().back();
  const ReduceKind kind = pool.is_max ? ReduceKind::max : ReduceKind::sum;
  visit_wide(result.type(), [&]<class Wide>(Wide) {
    const std::vector<Wide> image = to_vector<Wide>(inputs[0]);
    const Wide identity = to_vector<Wide>(identity_of(kind, result.type()))[0];
    parallel_for(result.size() / channels, channels * walk.taps(), [&](std::int64_t output_pixel) {
      std::vector<Wide> totals(channels, identity);
      walk.each_tap(output_pixel, [&](std::int64_t /*tap*/, std::int64_t pixel) {
        for (std::int64_t c = 0; c < channels && pixel != kPadding; ++c) {
          totals[c] = combine(kind, totals[c], image[pixel * channels + c]);
        }
      });
      if (!pool.is_max) {
        for (Wide& total : totals) total /= static_cast<Wide>(walk.taps());
      }
      store_elements(totals.data(), channels, result.type(),
                     element(result, output_pixel * channels));
    });
  });
}

}  // namespace tinforge::reference
