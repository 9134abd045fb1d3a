#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.hpp"

namespace tinforge::python {

/// A Dimension as Python writes it.
using Size = std::variant<std::int64_t, std::string>;

inline Dimension to_dimension(const Size& size) {
  return std::visit([](const auto& value) { return Dimension(value); }, size);
}

inline std::vector<Dimension> to_dimensions(const std::vector<Size>& sizes) {
  std::vector<Dimension> dimensions;
  for (const Size& size : sizes) dimensions.push_back(to_dimension(size));
  return dimensions;
}

inline std::vector<Size> to_sizes(const std::vector<Dimension>& dimensions) {
  std::vector<Size> sizes;
  for (const Dimension& one : dimensions) {
    sizes.push_back(one.name.empty() ? Size(one.size) : Size(one.name));
  }
  return sizes;
}

}  // namespace tinforge::python
