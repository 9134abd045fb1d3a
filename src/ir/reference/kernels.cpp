#include "ir/reference/kernels.hpp"

#include "base/error.hpp"

namespace tinforge {

void run_reference(const Op& operation, std::span<const Tensor> inputs, Tensor& result,
                   const Sizes& sizes) {
  if (result.size() == 0) return;
  std::visit(
      [&]<class Kind>(const Kind& kind) {
        if constexpr (requires { reference::run(kind, inputs, result, sizes); }) {
          reference::run(kind, inputs, result, sizes);
        } else {
          fail("internal error: {} has no reference kernel", Kind::kName);
        }
      },
      operation);
}

Ints reference::broadcast_strides(const Ints& shape) {
  Ints strides = dense_strides(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  return strides;
}

std::int64_t reference::offset_at(std::int64_t position, std::span<const std::int64_t> shape,
                                  std::span<const std::int64_t> strides) {
  std::int64_t offset = 0;
  for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
    offset += position % shape[axis] * strides[axis];
  }
  return offset;
}

}  // namespace tinforge
