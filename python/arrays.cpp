#include "arrays.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace tinforge::python {
namespace {

constexpr int kTypeCount = static_cast<int>(DataType::uint2) + 1;

nb::dlpack::dtype dlpack_type(DataType type, bool has_bfloat) {
  using Code = nb::dlpack::dtype_code;
  const bool is_float =
      type == DataType::float16 || type == DataType::float32 || type == DataType::float64;
  const Code code = type == DataType::boolean                  ? Code::Bool
                    : type <= DataType::int64                  ? Code::Int
                    : is_float                                 ? Code::Float
                    : type == DataType::bfloat16 && has_bfloat ? Code::Bfloat
                                                               : Code::UInt;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(type)), 1};
}

// Unsigned integers come before the types that borrow their code.
std::optional<DataType> type_of(nb::dlpack::dtype type) {
  for (int index = 0; index < kTypeCount; ++index) {
    if (dlpack_type(static_cast<DataType>(index), true) == type)
      return static_cast<DataType>(index);
  }
  return std::nullopt;
}

template <class Array>
std::optional<Tensor> borrow(nb::handle object, Array& array) {
  if (!nb::try_cast(object, array, false) || !array.is_valid()) return std::nullopt;
  const std::optional<DataType> type = type_of(array.dtype());
  if (!type) return std::nullopt;
  return Tensor(*type, Sizes(array.shape_ptr(), array.shape_ptr() + array.ndim()),
                const_cast<void*>(array.data()), std::make_shared<Array>(array));
}

template <class Framework>
nb::object share(const Tensor& tensor, bool has_bfloat, int gpu) {
  auto* kept = new Tensor(tensor);
  const nb::capsule owner(kept, [](void* one) noexcept { delete static_cast<Tensor*>(one); });
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return nb::ndarray<Framework>(kept->data(), shape.size(), shape.data(), owner, nullptr,
                                dlpack_type(tensor.type(), has_bfloat),
                                gpu < 0 ? nb::device::cpu::value : nb::device::cuda::value,
                                std::max(gpu, 0))
      .cast();
}

Tensor from_dlpack(nb::handle capsule) {
  nb::ndarray<nb::ro, nb::c_contig> array;
  if (const std::optional<Tensor> tensor = borrow(capsule, array)) return *tensor;
  throw InputError("an array on the device must be contiguous, and of a real number type");
}

}  // namespace

DataType type_named(const std::string& name) {
  for (int index = 0; index < kTypeCount; ++index) {
    if (name_of(static_cast<DataType>(index)) == name) return static_cast<DataType>(index);
  }
  throw InputError("there is no element type '" + name + "'");
}

std::optional<Tensor> borrow_host_array(nb::handle object) {
  nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu> array;
  if (!nb::isinstance<nb::tuple>(object)) return borrow(object, array);
  if (nb::len(object) != 2 || !nb::isinstance<nb::str>(object[1])) return std::nullopt;
  std::optional<Tensor> bits = borrow(object[0], array);
  const DataType type = type_named(nb::cast<std::string>(object[1]));
  if (!bits || size_of(bits->type()) != size_of(type)) return std::nullopt;
  return Tensor(type, bits->shape(), bits->data(), std::make_shared<Tensor>(*bits));
}

Tensor host_array(nb::handle object) {
  if (const std::optional<Tensor> tensor = borrow_host_array(object)) return *tensor;
  throw InputError("expected an array of real numbers or booleans in host memory");
}

nb::object to_numpy(const Tensor& tensor) { return share<nb::numpy>(tensor, false, -1); }

void bind_arrays(nb::module_& module) {
  // A Tensor that may lie in a GPU's memory, so that only a context may touch its elements.
  nb::class_<Tensor>(module, "Memory")
      .def_static("from_dlpack", &from_dlpack)
      .def_static("from_host", &host_array)
      .def_prop_ro("dtype",
                   [](const Tensor& tensor) { return std::string(name_of(tensor.type())); })
      .def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro(
          "address",
          [](const Tensor& tensor) { return reinterpret_cast<std::uintptr_t>(tensor.data()); })
      .def("to_numpy", &to_numpy)
      .def("to_dlpack",
           [](const Tensor& tensor, int gpu) { return share<nb::array_api>(tensor, true, gpu); });
}

}  // namespace tinforge::python
