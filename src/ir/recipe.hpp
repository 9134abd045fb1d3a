#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Elements that lie in one of the model's own weights, from its start.
struct WeightReference {
  int weight;         ///< Its position among them.
  std::int64_t bits;  ///< Of each element there.
};

/// A constant expression: how a weight follows from the model's own. It lets an Executable do
/// without a copy of the weight, and the runtime without the passes that folded it.
struct Recipe {
  struct Step {
    Op op;
    TensorType type;
    std::vector<int> inputs;  ///< Earlier steps.
    /// Stands in for the value of an op::Constant.
    std::optional<WeightReference> reference;
  };
  /// The last gives the result.
  std::vector<Step> steps;
};

/// Runs the steps on the reference kernels. `weights` are bytes, for the references.
Tensor evaluate(const Recipe& recipe, std::span<const Tensor> weights = {});

/// Computes a value that depends on constants alone, whatever its size.
Tensor evaluate_constants(Value value);
/// The same with its recipe. A pass that makes a large constant must use this or `derive`, or the
/// Executable has to hold the result.
op::Constant fold_constants(Value value);
/// Applies one op to constants, which must meet its rules in ops.hpp.
op::Constant derive(const Op& operation, const std::vector<op::Constant>& inputs);

/// Its own recipe, or one that only holds its value.
Recipe recipe_of(const op::Constant& constant);

}  // namespace tinforge

#pragma GCC visibility pop
