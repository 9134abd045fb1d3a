#pragma once

#include "passes/rewriter.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Whether the node is a MatMul by one matrix, or a Conv of one group, with weights of fixed shape
/// and a float or int32 result: the kinds that back ends multiply in 8 bits.
bool has_byte_form(const Node& node);

/// Whether the back end has a good kernel for such a Pool of 8-bit integers.
bool pools_bytes(const Node& pool, const Capabilities& can);

/// The axis of a MatMul's or Conv's weights along which the result's channels lie.
int channel_axis_of_weights(const Node& node);

/// Where an element of those weights lies.
struct WeightLayout {
  std::int64_t inputs;   ///< The channels of the operand.
  std::int64_t outputs;  ///< The channels of the result.
  bool is_conv;
  std::int64_t size;

  explicit WeightLayout(const Node& node);
  /// Calls `visit(position, input channel, output channel)` for each element.
  void each(const auto& visit) const {
    const std::int64_t row = is_conv ? inputs : outputs;
    const std::int64_t taps = size / inputs / outputs;
    for (std::int64_t line = 0; line < size / row; ++line) {
      if (is_conv) {
        for (std::int64_t i = 0; i < row; ++i) visit(line * row + i, i, line / taps);
      } else {
        for (std::int64_t i = 0; i < row; ++i) visit(line * row + i, line, i);
      }
    }
  }
};

/// A matmul or convolution of dequantised operands becomes an 8-bit one, and the zero points and
/// scales are applied to its accumulators.
std::optional<Value> recover_integer_matmul(Rewriter& r, const Node& node);

}  // namespace tinforge

#pragma GCC visibility pop
