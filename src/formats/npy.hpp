#pragma once

#include <string>

#include "base/tensor.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Reads a .npy file of either byte order and layout. The result may refer to `file`, its bytes.
/// Throws FileError; pickled objects are refused.
Tensor parse_npy(const Tensor& file);

/// What comes before the elements in a .npy file. Throws FileError for a type that NumPy lacks.
std::string npy_header(const Tensor& tensor);

/// Reads a .npz file, compressed or not. Throws FileError.
TensorMap parse_npz(const Tensor& file);
std::string serialize_npz(const TensorMap& tensors);

}  // namespace tinforge

#pragma GCC visibility pop
