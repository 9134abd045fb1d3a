#pragma once

#include <cstdint>
#include <vector>

#include "base/tensor.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Reads `count` elements of `type`, converted to `Wide`: double, int64_t or uint64_t.
template <class Wide>
void load_elements(DataType type, const void* source, std::int64_t count, Wide* target);

/// Writes `count` elements as `type`. Integers wrap. Floats become integers by truncation,
/// saturating at 64 bits, and NaN becomes 0.
template <class Wide>
void store_elements(const Wide* source, std::int64_t count, DataType type, void* target);

/// Converts every element of `source` to the type of `target`.
void convert(const Tensor& source, Tensor& target);
Tensor converted(const Tensor& source, DataType type);

template <class Wide>
std::vector<Wide> to_vector(const Tensor& tensor) {
  std::vector<Wide> values(tensor.size());
  load_elements(tensor.type(), tensor.data(), tensor.size(), values.data());
  return values;
}

Tensor float_tensor(DataType type, Ints shape, const std::vector<double>& values);
Tensor integer_tensor(DataType type, Ints shape, const Ints& values);

/// The largest absolute value of a float tensor, ignoring NaNs.
double largest_magnitude(const Tensor& tensor);
/// The same, but a NaN counts as an infinity.
double magnitude_bound(const Tensor& tensor);

}  // namespace tinforge

#pragma GCC visibility pop
