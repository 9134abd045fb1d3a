#pragma once

#include <cmath>
#include <span>

#include "ir/ops.hpp"

namespace tinforge {

/// The plain kernel that defines a core op, for folding and for the reference back end. `result`
/// arrives with its type and shape. Floats accumulate in float64. Composites and host steps have
/// no kernel. Throws InputError for an index out of range.
void run_reference(const Op& operation, std::span<const Tensor> inputs, Tensor& result,
                   const Sizes& sizes);

namespace reference {

using Inputs = std::span<const Tensor>;

// arithmetic.cpp
void run(const op::Pointwise& pointwise, Inputs inputs, Tensor& result, const Sizes& sizes);
void run(const op::Reduce& reduce, Inputs inputs, Tensor& result, const Sizes& sizes);
void run(const op::Cumulative& cumulative, Inputs inputs, Tensor& result, const Sizes& sizes);
void run(const op::TopK& top, Inputs inputs, Tensor& result, const Sizes& sizes);
void run(const op::QuantizeWeights& quantize, Inputs inputs, Tensor& result, const Sizes& sizes);

// movement.cpp
void run(const op::Iota& iota, Inputs inputs, Tensor& result, const Sizes& sizes);
void run(const op::SizeValues& values, Inputs inputs, Tensor& result, const Sizes& sizes);
void run(const op::Reshape& reshape, Inputs inputs, Tensor& result, const Sizes& sizes);
void run(const op::Transpose& transpose, Inputs inputs, Tensor& result, const Sizes& sizes);
void run(const op::Broadcast& broadcast, Inputs inputs, Tensor& result, const Sizes& sizes);
void run(const op::Slice& slice, Inputs inputs, Tensor& result, const Sizes& sizes);
void run(const op::Concat& concat, Inputs inputs, Tensor& result, const Sizes& sizes);
void run(const op::Pad& pad, Inputs inputs, Tensor& result, const Sizes& sizes);
void run(const op::Gather& gather, Inputs inputs, Tensor& result, const Sizes& sizes);
void run(const op::Scatter& scatter, Inputs inputs, Tensor& result, const Sizes& sizes);
void run(const op::Assign& assign, Inputs inputs, Tensor& result, const Sizes& sizes);

// contraction.cpp
void run(const op::MatMul& matmul, Inputs inputs, Tensor& result, const Sizes& sizes);
void run(const op::WeightOnlyMatMul& matmul, Inputs inputs, Tensor& result, const Sizes& sizes);
void run(const op::Conv& conv, Inputs inputs, Tensor& result, const Sizes& sizes);
void run(const op::Pool& pool, Inputs inputs, Tensor& result, const Sizes& sizes);

// Shared by the kernels.

/// Dense strides, with 0 on axes of size 1.
Ints broadcast_strides(const Ints& shape);
/// The offset of the element whose row-major position in `shape` is `position`.
std::int64_t offset_at(std::int64_t position, std::span<const std::int64_t> shape,
                       std::span<const std::int64_t> strides);

inline const std::byte* element(const Tensor& tensor, std::int64_t offset) {
  return static_cast<const std::byte*>(tensor.data()) + offset * size_of(tensor.type());
}
inline std::byte* element(Tensor& tensor, std::int64_t offset) {
  return static_cast<std::byte*>(tensor.data()) + offset * size_of(tensor.type());
}

/// Calls `visit` with a value of the 64-bit type that holds every value of `type`.
template <class Visitor>
void visit_wide(DataType type, const Visitor& visit) {
  if (is_float(type)) return visit(double{});
  if (type == DataType::uint64) return visit(std::uint64_t{});
  visit(std::int64_t{});
}

template <class Wide>
Wide combine(ReduceKind kind, Wide a, Wide b) {
  // Unsigned arithmetic wraps; signed overflow is undefined.
  using Ring = std::conditional_t<std::is_integral_v<Wide>, std::uint64_t, Wide>;
  if (kind == ReduceKind::sum) return static_cast<Wide>(Ring(a) + Ring(b));
  if (kind == ReduceKind::product) return static_cast<Wide>(Ring(a) * Ring(b));
  return std::isnan(a) || (kind == ReduceKind::min ? a < b : a > b) ? a : b;
}

}  // namespace reference
}  // namespace tinforge
