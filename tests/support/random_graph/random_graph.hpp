#pragma once

#include "support/cases.hpp"

namespace tinforge::test {

/// A graph made from a seed. Steps that could turn a rounding error into a jump, such as a
/// comparison, are applied only to values that every device computes exactly.
struct RandomGraph {
  Sample sample;
  std::vector<Sizes> sizes;
  std::optional<DataType> storage_type;
  std::vector<Tolerance> tolerances;  ///< One for each output.
  int steps;
};

/// With fewer steps, a seed gives the beginning of the same graph.
RandomGraph random_graph(unsigned seed, int most_steps = 100);

}  // namespace tinforge::test
