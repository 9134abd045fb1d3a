#pragma once

#include <algorithm>
#include <array>
#include <type_traits>

#include "base/convert.hpp"

namespace tinforge {

/// Types that no kernel computes in are compared by their bits.
inline DataType readable(DataType type) { return is_opaque(type) ? DataType::uint8 : type; }

/// Visits the elements of two tensors of one size as `Wide`: double, int64_t or uint64_t.
template <class Wide>
void for_each_pair(const Tensor& a, const Tensor& b, const auto& visit) {
  if constexpr (std::is_same_v<Wide, double>) {
    if (a.type() == DataType::float32 && b.type() == DataType::float32) {
      const float* left = a.values<float>().data();
      const float* right = b.values<float>().data();
      for (std::int64_t i = 0, size = a.size(); i < size; ++i) visit(left[i], right[i]);
      return;
    }
  }
  constexpr std::int64_t kBlock = 1024;
  std::array<Wide, kBlock> left{};
  std::array<Wide, kBlock> right{};
  for (std::int64_t done = 0; done < a.size(); done += kBlock) {
    const std::int64_t count = std::min(kBlock, a.size() - done);
    for (const auto& [tensor, block] : {std::pair(&a, &left), std::pair(&b, &right)}) {
      load_elements(readable(tensor->type()),
                    static_cast<const char*>(tensor->data()) + done * width_of(tensor->type()),
                    count, block->data());
    }
    for (std::int64_t i = 0; i < count; ++i) visit(left[i], right[i]);
  }
}

}  // namespace tinforge
