#pragma once

#include <random>
#include <string>

#include "base/tensor.hpp"

namespace tinforge::test {

/// Closed. A `step` above 0 allows only its multiples.
struct Range {
  double low = -1;
  double high = 1;
  double step = 0;
};

/// [-1, 1] for floats, and small numbers for other types.
Range usual_range(DataType type);
Tensor random_tensor(DataType type, const Ints& shape, Range range, std::mt19937& random);

/// A copy of a float tensor, with each of `values` at a random place.
Tensor with_planted(const Tensor& tensor, const std::vector<double>& values, std::mt19937& random);

/// Floats agree if they differ by at most `relative` * |expected| + `absolute`, or are both NaN.
/// Other types must be equal.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

/// Describes how the tensors differ; empty if they agree.
std::string difference(const Tensor& actual, const Tensor& expected, Tolerance tolerance);

/// The mean magnitude of a float tensor, leaving out zeros and the huge values of masks.
double typical_magnitude(const Tensor& tensor);

}  // namespace tinforge::test
