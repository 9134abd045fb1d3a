#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/data_type.hpp"
#include "tinforge/tensor.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

using Ints = std::vector<std::int64_t>;

/// The most elements that one tensor may have; byte counts then cannot overflow.
inline constexpr std::int64_t kMaxElements = std::int64_t{1} << 48;

/// The product of `shape`. Throws on a negative size or a product above kMaxElements.
std::int64_t element_count(std::span<const std::int64_t> shape);
Ints dense_strides(std::span<const std::int64_t> shape);
/// "[2,3]".
std::string to_string(std::span<const std::int64_t> values);

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

/// Uninitialised host memory, aligned to 64 bytes or more. Throws DeviceError if there is none.
std::shared_ptr<void> allocate_host(std::size_t bytes);
Tensor uninitialised_tensor(DataType type, Ints shape);

/// Copies the elements at `source + sum(index * strides)` into the dense `target`.
void copy_strided(const Tensor& source, std::int64_t offset, const Ints& strides, Tensor& target);
Tensor transposed(const Tensor& source, std::span<const int> order);

}  // namespace tinforge

#pragma GCC visibility pop
