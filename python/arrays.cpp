#include "arrays.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <type_traits>

namespace tinforge::python {
namespace {

constexpr int kTypeCount = static_cast<int>(DataType::uint2) + 1;

using Code = nb::dlpack::dtype_code;

// DLPack's two wrappers of a tensor, which nanobind keeps to itself. Only the later has flags.
struct Unversioned {
  static constexpr const char* kName = "dltensor";
  static constexpr const char* kUsedName = "used_dltensor";
  nb::dlpack::dltensor tensor;
  void* context = nullptr;
  void (*deleter)(Unversioned*) = nullptr;
};

struct Versioned {
  static constexpr const char* kName = "dltensor_versioned";
  static constexpr const char* kUsedName = "used_dltensor_versioned";
  std::uint32_t major = 1;
  std::uint32_t minor = 1;
  void* context = nullptr;
  void (*deleter)(Versioned*) = nullptr;
  std::uint64_t flags = 0;
  nb::dlpack::dltensor tensor;
};

constexpr std::uint64_t kReadOnly = 1;
constexpr std::uint64_t kIsCopy = 2;
// Since DLPack 1.1: elements of under 8 bits take a byte each, as ours do, and are not packed.
constexpr std::uint64_t kIsPadded = 4;

nb::dlpack::dtype dlpack_type(DataType type) {
  using enum DataType;
  const auto with = [&](Code code, std::size_t bits = 0) {
    return nb::dlpack::dtype{static_cast<std::uint8_t>(code),
                             static_cast<std::uint8_t>(bits > 0 ? bits : 8 * size_of(type)), 1};
  };
  switch (type) {
    case boolean: return with(Code::Bool);
    case int8:
    case int16:
    case int32:
    case int64: return with(Code::Int);
    case uint8:
    case uint16:
    case uint32:
    case uint64: return with(Code::UInt);
    case float16:
    case float32:
    case float64: return with(Code::Float);
    case bfloat16: return with(Code::Bfloat);
    case float8_e4m3fn: return with(Code::Float8_E4M3FN);
    case float8_e4m3fnuz: return with(Code::Float8_E4M3FNUZ);
    case float8_e5m2: return with(Code::Float8_E5M2);
    case float8_e5m2fnuz: return with(Code::Float8_E5M2FNUZ);
    case float8_e8m0fnu: return with(Code::Float8_E8M0FNU);
    case float4_e2m1fn: return with(Code::Float4_E2M1FN, 4);
    case int4: return with(Code::Int, 4);
    case uint4: return with(Code::UInt, 4);
    case int2: return with(Code::Int, 2);
    case uint2: return with(Code::UInt, 2);
  }
  throw nb::buffer_error("DLPack has no code for this element type");
}

std::optional<DataType> type_of(nb::dlpack::dtype type, bool is_padded = false) {
  if (type.bits < 8 && !is_padded) return std::nullopt;
  for (int index = 0; index < kTypeCount; ++index) {
    if (dlpack_type(static_cast<DataType>(index)) == type) return static_cast<DataType>(index);
  }
  return std::nullopt;
}

Sizes dense_strides(const Sizes& shape) {
  Sizes strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;) {
    strides[axis - 1] = strides[axis] * shape[axis];
  }
  return strides;
}

template <class Array>
std::optional<Tensor> borrow(nb::handle object, Array& array) {
  if (!nb::try_cast(object, array, false) || !array.is_valid()) return std::nullopt;
  const std::optional<DataType> type = type_of(array.dtype());
  if (!type) return std::nullopt;
  return Tensor(*type, Sizes(array.shape_ptr(), array.shape_ptr() + array.ndim()),
                const_cast<void*>(array.data()), std::make_shared<Array>(array));
}

// `gpu` is negative for host memory.
template <class Wrapper>
nb::object make_capsule(const Tensor& tensor, int gpu, Wrapper wrapper) {
  struct Export {
    Wrapper wrapper;
    Tensor tensor;
    Sizes shape;
    Sizes strides;
  };
  auto kept =
      std::make_unique<Export>(wrapper, tensor, tensor.shape(), dense_strides(tensor.shape()));
  kept->wrapper.tensor = {
      .data = kept->tensor.data(),
      .device = {gpu < 0 ? nb::device::cpu::value : nb::device::cuda::value, std::max(gpu, 0)},
      .ndim = static_cast<std::int32_t>(kept->shape.size()),
      .dtype = dlpack_type(tensor.type()),
      .shape = kept->shape.data(),
      .strides = kept->strides.data()};
  kept->wrapper.context = kept.get();
  kept->wrapper.deleter = [](Wrapper* self) { delete static_cast<Export*>(self->context); };
  // A consumer renames the capsule, and then calls the deleter itself.
  PyObject* capsule = PyCapsule_New(&kept->wrapper, Wrapper::kName, [](PyObject* self) {
    if (PyCapsule_IsValid(self, Wrapper::kName) == 0) return;
    const nb::error_scope keeps_error;
    auto* unused = static_cast<Wrapper*>(PyCapsule_GetPointer(self, Wrapper::kName));
    unused->deleter(unused);
  });
  if (capsule == nullptr) throw nb::python_error();
  std::ignore = kept.release();
  return nb::steal(capsule);
}

nb::object to_dlpack(const Tensor& tensor, int gpu, std::pair<int, int> max_version, bool is_copy) {
  const bool is_padded = dlpack_type(tensor.type()).bits < 8;
  if (is_padded && max_version < std::pair(1, 1)) {
    const std::string message = "DLPack before 1.1 cannot describe " +
                                std::string(name_of(tensor.type())) +
                                " with a byte for each element; use numpy()";
    throw nb::buffer_error(message.c_str());
  }
  if (max_version.first < 1) return make_capsule(tensor, gpu, Unversioned{});
  return make_capsule(tensor, gpu,
                      Versioned{.flags = (is_copy ? kIsCopy : 0) | (is_padded ? kIsPadded : 0)});
}

bool is_on(const nb::dlpack::device& device, int gpu) {
  if (gpu >= 0) return device.device_type == nb::device::cuda::value && device.device_id == gpu;
  return device.device_type == nb::device::cpu::value ||
         device.device_type == nb::device::cuda_host::value;
}

bool is_dense(const Tensor& tensor, const std::int64_t* strides) {
  if (strides == nullptr || tensor.size() == 0) return true;
  const Sizes dense = dense_strides(tensor.shape());
  for (std::size_t axis = 0; axis < dense.size(); ++axis) {
    if (tensor.shape()[axis] != 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

Tensor dense_copy(const Tensor& view, const std::int64_t* strides) {
  Tensor copy(view.type(), view.shape());
  const auto width = static_cast<std::int64_t>(size_of(view.type()));
  for (std::int64_t element = 0; element < view.size(); ++element) {
    std::int64_t offset = 0;
    std::int64_t rest = element;
    for (std::size_t axis = view.shape().size(); axis-- > 0; rest /= view.shape()[axis]) {
      offset += rest % view.shape()[axis] * strides[axis];
    }
    std::memcpy(static_cast<std::byte*>(copy.data()) + element * width,
                static_cast<const std::byte*>(view.data()) + offset * width, width);
  }
  return copy;
}

// What an imported array is for. Only a host input of `run` may be copied.
enum class Use : std::uint8_t { copy_if_strided, read, write };

template <class Wrapper>
Tensor consume(nb::handle capsule, int gpu, Use use) {
  auto* wrapper = static_cast<Wrapper*>(PyCapsule_GetPointer(capsule.ptr(), Wrapper::kName));
  std::uint64_t flags = 0;
  if constexpr (std::is_same_v<Wrapper, Versioned>) {
    if (wrapper->major != 1) {
      throw InputError("DLPack " + std::to_string(wrapper->major) + " is not supported");
    }
    flags = wrapper->flags;
  }
  if (use == Use::write && (flags & kReadOnly) != 0) throw InputError("it is read-only");
  if (use == Use::write && (flags & kIsCopy) != 0) {
    throw InputError("its library shares only a copy, so the result would be lost");
  }
  const nb::dlpack::dltensor& given = wrapper->tensor;
  if (!is_on(given.device, gpu)) throw InputError("it is not on the engine's device");
  const std::optional<DataType> type = type_of(given.dtype, (flags & kIsPadded) != 0);
  if (!type) {
    throw InputError("its element type (DLPack code " + std::to_string(given.dtype.code) + ", " +
                     std::to_string(given.dtype.bits) + " bits) is not supported" +
                     (given.dtype.bits < 8 ? " packed; each element needs a byte" : ""));
  }
  PyCapsule_SetName(capsule.ptr(), Wrapper::kUsedName);
  const std::shared_ptr<Wrapper> owner(wrapper, [](Wrapper* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
  Tensor tensor(*type, Sizes(given.shape, given.shape + given.ndim),
                static_cast<std::byte*>(given.data) + given.byte_offset, owner);
  if (is_dense(tensor, given.strides)) return tensor;
  if (gpu >= 0 || use != Use::copy_if_strided) throw InputError("it must be contiguous");
  return dense_copy(tensor, given.strides);
}

Tensor from_dlpack(nb::handle capsule, int gpu, Use use) {
  if (PyCapsule_IsValid(capsule.ptr(), Versioned::kName) != 0) {
    return consume<Versioned>(capsule, gpu, use);
  }
  if (PyCapsule_IsValid(capsule.ptr(), Unversioned::kName) != 0) {
    return consume<Unversioned>(capsule, gpu, use);
  }
  throw InputError("its __dlpack__ did not give an unused DLPack capsule");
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

nb::object to_numpy(const Tensor& tensor) {
  auto* kept = new Tensor(tensor);
  const nb::capsule owner(kept, [](void* one) noexcept { delete static_cast<Tensor*>(one); });
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const DataType type = tensor.type() == DataType::bfloat16 ? DataType::uint16
                        : tensor.type() > DataType::float64 ? DataType::uint8
                                                            : tensor.type();
  return nb::ndarray<nb::numpy>(kept->data(), shape.size(), shape.data(), owner, nullptr,
                                dlpack_type(type), nb::device::cpu::value)
      .cast();
}

void bind_arrays(nb::module_& module) {
  nb::enum_<Use>(module, "Use")
      .value("COPY_IF_STRIDED", Use::copy_if_strided)
      .value("READ", Use::read)
      .value("WRITE", Use::write);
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
      .def("to_dlpack", &to_dlpack);
}

}  // namespace tinforge::python
