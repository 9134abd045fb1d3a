#pragma once

#include <string>

#include "tinforge/tensor.hpp"

namespace tinforge {

struct ArrayLayout {
  /// Of a large tensor, only so many elements at each end of each axis show. -1 is for all.
  int at_each_end = 3;
  /// -1 is for no limit.
  int line_width = 75;
};

/// In nested brackets, as NumPy prints.
std::string array_text(const Tensor& tensor, const ArrayLayout& layout = {});

/// "x [dtype=float32, shape=(1, 3)]".
std::string describe_array(const std::string& name, const Tensor& tensor);
/// "(1, 3)" or "(3,)".
std::string tuple_text(const std::vector<std::int64_t>& numbers);

}  // namespace tinforge
