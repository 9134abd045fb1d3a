#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/tensor.hpp"

#pragma GCC visibility push(default)

namespace tinforge::syntax {

/// The type with this number in ONNX. Throws UnsupportedError for strings and complex numbers.
DataType element_type(std::int64_t code);
Tensor copy_bytes(std::string_view bytes);

/// A tensor's bytes as the model stores them, unchecked.
struct StoredTensor {
  std::string name;
  std::int64_t type_code = 0;
  Ints shape;
  Tensor bytes;
  /// For a sparse tensor, the above are its values.
  std::shared_ptr<const StoredTensor> sparse_indices;
  Ints dense_shape;

  /// Throws ModelError or UnsupportedError, with its name.
  Tensor value() const;
};

}  // namespace tinforge::syntax

#pragma GCC visibility pop
