#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "ir/layer.hpp"

namespace tinforge {

/// Every finite value lies in [-below, above]. It says nothing of NaNs and infinities.
struct Interval {
  double below = HUGE_VAL;
  double above = HUGE_VAL;
  /// Bounds the L2 norm of each row of so many neighbouring values, if that is not 0.
  std::int64_t row_length = 0;
  double row_norm = HUGE_VAL;

  double magnitude() const { return std::max(below, above); }
};

/// An opcode's result, from its last two operands; a single one is both. It is unbounded unless the
/// opcode has a rule. No opcode with a rule makes a NaN or an infinity of finite operands, except
/// by overflowing.
Interval interval_of(Opcode opcode, Interval a, Interval b);

/// Interval analysis of a layer graph, which proves that results fit a type.
class IntervalAnalysis {
 public:
  struct OfLayer {
    Interval anchor;
    Interval result;
  };

  explicit IntervalAnalysis(const LayerGraph& graph)
      : graph_(graph), written_(graph.buffers.size()) {}

  /// Takes the graph's layers in their order, while their constants still have values.
  OfLayer follow(const Layer& layer);
  Interval of_buffer(int id) const;

 private:
  Interval of_anchor(const Layer& layer) const;
  Interval of_program(const Layer& layer, Interval anchor) const;

  const LayerGraph& graph_;
  std::vector<std::optional<Interval>> written_;
};

}  // namespace tinforge
