#pragma once

#include <optional>

#include "ir/builder.hpp"

namespace tinforge {

/// A Builder that keeps graphs in the form that patterns match: chains of reshapes and transposes
/// are merged, transposes and broadcasts come as late as they can, and a constant whose elements
/// are equal is a scalar. Late transposes are what makes a convolutional network channels-last.
class CanonicalBuilder : public Builder {
 protected:
  std::optional<Value> rewrite(const Op& operation, const Values& inputs) override;

 private:
  std::optional<Value> merge_views(const Op& operation, Value x);

  bool is_merging_views_ = false;
};

/// The value of a constant with one element.
std::optional<double> scalar_of(Value value);
/// No element of a foldable value is larger. It is infinite if one may be a NaN.
double constant_bound(Value value);
bool is_pointwise(Value value, Opcode opcode);
/// The tensor under a Broadcast that only repeats axes of size 1; otherwise the value itself.
Value without_broadcast(Value value);

// The rules, which CanonicalBuilder tries on every op.
std::optional<Value> simplify_pointwise(Builder& b, const op::Pointwise& pointwise,
                                        const Values& in);
std::optional<Value> simplify_assignment(Builder& b, const op::Assign& assign, const Values& in);
/// The update, if the slice reads just what an assignment wrote.
std::optional<Value> forward_assignment(const op::Slice& slice, Value x);
std::optional<Value> sink_transposes(Builder& b, const Op& operation, const Values& in);

}  // namespace tinforge
