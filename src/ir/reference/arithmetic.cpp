#include <algorithm>
#include <array>
#include <numeric>

#include "base/convert.hpp"
#include "base/error.hpp"
#include "base/parallel.hpp"
#include "ir/reference/kernels.hpp"

namespace tinforge::reference {
namespace {

[[noreturn]] void report_bad_index(const Tensor& indices, const Tensor& extents) {
  const std::int64_t extent = extents.values<std::int64_t>()[0];
  const auto values = indices.values<std::int64_t>();
  const auto bad = std::ranges::find_if(
      values, [&](std::int64_t index) { return index < -extent || index >= extent; });
  fail<InputError>("index {} is out of range for an axis of size {}", *bad, extent);
}

using WeightBlock = std::array<double, op::QuantizeWeights::kBlock>;

// The weight of the largest magnitude takes the lowest value, which has no opposite, so that none
// is wasted. The scale has bfloat16's few bits, so that a kernel of either 16-bit type holds it.
float block_scale(const WeightBlock& weights, float zero) {
  double low = 0;
  double high = 0;
#pragma omp simd reduction(min : low) reduction(max : high)
  for (std::size_t i = 0; i < weights.size(); ++i) {
    low = weights[i] < low ? weights[i] : low;
    high = weights[i] > high ? weights[i] : high;
  }
  double scale = (-low < high ? high : low) / -zero;
  std::uint16_t rounded = 0;
  store_elements(&scale, 1, DataType::bfloat16, &rounded);
  load_elements(DataType::bfloat16, &rounded, 1, &scale);
  return static_cast<float>(scale);
}

void quantize_block(const WeightBlock& weights, float scale, float zero, std::uint8_t* values) {
  // A block with a smaller scale becomes zeros, as dividing by that would be inexact.
  constexpr float kSmallestScale = 1e-30F;
  const float divisor = std::abs(scale) < kSmallestScale ? 1 : scale;
#pragma omp simd
  for (std::size_t i = 0; i < weights.size(); ++i) {
    // The cast truncates, so the half rounds.
    const int value = static_cast<int>(static_cast<float>(weights[i]) / divisor + (zero + 0.5F));
    values[i] = static_cast<std::uint8_t>(std::min(value, 2 * static_cast<int>(zero) - 1));
  }
}

}  // namespace

void run(const op::Pointwise& pointwise, Inputs inputs, Tensor& result, const Sizes& sizes) {
  if (pointwise.opcode == Opcode::cast) return convert(inputs[0], result);
  std::vector<Tensor> operands(inputs.begin(), inputs.end());
  for (Tensor& operand : operands) {
    if (operand.size() == result.size()) continue;
    Tensor spread = uninitialised_tensor(operand.type(), result.shape());
    run(op::Broadcast{}, {&operand, 1}, spread, sizes);
    operand = spread;
  }
  constexpr std::int64_t kChunk = 8192;
  parallel_for(ceil_div(result.size(), kChunk), kChunk, [&](std::int64_t chunk) {
    const std::int64_t first = chunk * kChunk;
    std::vector<const void*> addresses;
    addresses.reserve(operands.size());
    for (const Tensor& operand : operands) addresses.push_back(element(operand, first));
    if (!apply(pointwise.opcode, inputs.back().type(), addresses, result.type(),
               element(result, first), std::min(kChunk, result.size() - first))) {
      if (pointwise.opcode == Opcode::checked_index) report_bad_index(inputs[0], inputs[1]);
      throw InputError(pointwise.opcode == Opcode::checked_divisor
                           ? "an integer is divided by zero"
                           : "a value that is to be quantised is not finite");
    }
  });
}

void run(const op::Reduce& reduce, Inputs inputs, Tensor& result, const Sizes& /*sizes*/) {
  Axes order(inputs[0].shape().size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(
      order, [&](int axis) { return !std::ranges::binary_search(reduce.axes, axis); });
  const Tensor rows = transposed(inputs[0], order);
  const std::int64_t length = rows.size() / result.size();
  visit_wide(result.type(), [&]<class Wide>(Wide) {
    const Wide identity = to_vector<Wide>(identity_of(reduce.kind, result.type()))[0];
    parallel_for(result.size(), length, [&](std::int64_t row) {
      std::vector<Wide> values(length);
      load_elements(rows.type(), element(rows, row * length), length, values.data());
      Wide total = identity;
      for (const Wide value : values) total = combine(reduce.kind, total, value);
      store_elements(&total, 1, result.type(), element(result, row));
    });
  });
}

void run(const op::Cumulative& cumulative, Inputs inputs, Tensor& result, const Sizes& /*sizes*/) {
  const std::int64_t stride = dense_strides(result.shape())[cumulative.axis];
  const std::int64_t length = result.shape()[cumulative.axis];
  visit_wide(result.type(), [&]<class Wide>(Wide) {
    std::vector<Wide> values = to_vector<Wide>(inputs[0]);
    for (std::int64_t i = 0; i < result.size(); ++i) {
      if (i / stride % length == 0) continue;
      values[i] = combine(cumulative.kind, values[i - stride], values[i]);
    }
    store_elements(values.data(), result.size(), result.type(), result.data());
  });
}

void run(const op::TopK& top, Inputs inputs, Tensor& result, const Sizes& /*sizes*/) {
  const std::int64_t length = inputs[0].shape().back();
  const std::int64_t k = result.shape().back();
  visit_wide(inputs[0].type(), [&]<class Wide>(Wide) {
    parallel_for(result.size() / k, length, [&](std::int64_t row) {
      std::vector<Wide> values(length);
      load_elements(inputs[0].type(), element(inputs[0], row * length), length, values.data());
      const auto is_below = [](Wide a, Wide b) {
        return a < b || (!std::isnan(a) && std::isnan(b));
      };
      Ints order(length);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::partial_sort(order, order.begin() + k, [&](std::int64_t a, std::int64_t b) {
        if (is_below(values[a], values[b])) return !top.largest;
        return is_below(values[b], values[a]) ? top.largest : a < b;
      });
      std::copy_n(order.begin(), k, result.values<std::int64_t>().begin() + row * k);
    });
  });
}

void run(const op::QuantizeWeights& quantize, Inputs inputs, Tensor& result,
         const Sizes& /*sizes*/) {
  constexpr std::int64_t kBlock = op::QuantizeWeights::kBlock;
  const auto zero = static_cast<float>(1 << (quantize.bits - 1));
  parallel_for(inputs[0].size() / kBlock, kBlock, [&](std::int64_t block) {
    WeightBlock weights;
    load_elements(inputs[0].type(), element(inputs[0], block * kBlock), kBlock, weights.data());
    const float scale = block_scale(weights, zero);
    if (quantize.gives_scales) {
      static_cast<float*>(result.data())[block] = scale;
    } else {
      quantize_block(weights, scale, zero,
                     static_cast<std::uint8_t*>(result.data()) + block * kBlock);
    }
  });
}

}  // namespace tinforge::reference
