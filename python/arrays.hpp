#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <optional>
#include <string>

#include "tinforge/tinforge.hpp"

namespace tinforge::python {

namespace nb = nanobind;

using Sizes = std::vector<std::int64_t>;

/// Throws InputError.
DataType type_named(const std::string& name);

/// A dense array in host memory, or a pair of one with unsigned integers and the name of the type
/// whose bits they are, as a tensor that refers to it. Nothing for any other object.
std::optional<Tensor> borrow_host_array(nb::handle object);
/// The same, but it throws InputError.
Tensor host_array(nb::handle object);
/// A NumPy array that shares the tensor's memory; of unsigned integers if NumPy lacks its type.
nb::object to_numpy(const Tensor& tensor);

void bind_arrays(nb::module_& module);
void bind_graph(nb::module_& module);

}  // namespace tinforge::python
