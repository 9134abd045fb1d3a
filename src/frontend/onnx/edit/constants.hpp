#pragma once

#include <optional>
#include <string>

#include "frontend/onnx/edit/model.hpp"

#pragma GCC visibility push(default)

namespace tinforge::edit {

int code_of(DataType type);
/// Nothing for strings, complex numbers and an unknown type.
std::optional<DataType> data_type_of(int code);
/// NumPy's name, such as "float32"; empty for an unknown type.
std::string type_name(int code);

Type type_of(const Tensor& tensor);
Type type_of(const Constant& constant);
/// The shape, if all its sizes are fixed.
std::optional<Ints> fixed_shape(const Type& type);

/// The bytes that its type and shape take in a file, if they are valid and of a fixed width.
std::optional<std::int64_t> stored_size(const Constant& constant);
/// Throws ModelError if its data is missing or of a type that Tinforge lacks.
Tensor value_of(const Constant& constant);
/// Replaces its type, shape and data.
void assign(Constant& constant, const Tensor& value);
Constant make_constant(std::string name, const Tensor& value);

}  // namespace tinforge::edit

#pragma GCC visibility pop
