// Bindings and outputs as DLPack tensors.
#include <dlpack/dlpack.h>

#include <array>

#include "base/data_type.hpp"
#include "base/tensor.hpp"
#include "capi/boundary.hpp"
#include "capi/handles.hpp"
#include "tinforge/onnx.hpp"

namespace tinforge::capi {
namespace {

// In the order of DataType.
constexpr auto kCodes = std::to_array<DLDataTypeCode>({kDLBool,
                                                       kDLInt,
                                                       kDLInt,
                                                       kDLInt,
                                                       kDLInt,
                                                       kDLUInt,
                                                       kDLUInt,
                                                       kDLUInt,
                                                       kDLUInt,
                                                       kDLFloat,
                                                       kDLBfloat,
                                                       kDLFloat,
                                                       kDLFloat,
                                                       kDLFloat8_e4m3fn,
                                                       kDLFloat8_e4m3fnuz,
                                                       kDLFloat8_e5m2,
                                                       kDLFloat8_e5m2fnuz,
                                                       kDLFloat8_e8m0fnu,
                                                       kDLFloat4_e2m1fn,
                                                       kDLInt,
                                                       kDLUInt,
                                                       kDLInt,
                                                       kDLUInt});
static_assert(kCodes.size() == static_cast<int>(DataType::uint2) + 1);

DLDataType dlpack_type(DataType type) {
  return {static_cast<std::uint8_t>(kCodes[static_cast<int>(type)]),
          static_cast<std::uint8_t>(bits_of(type)), 1};
}

DataType type_of(const DLManagedTensorVersioned& given) {
  const auto [code, bits, lanes] = given.dl_tensor.dtype;
  if (bits < 8 && (given.flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED) == 0)
    fail<InputError>("its elements are packed, but each needs a byte");
  for (std::size_t i = 0; i < kCodes.size(); ++i) {
    const auto type = static_cast<DataType>(i);
    if (kCodes[i] == code && bits_of(type) == bits && lanes == 1) return type;
  }
  fail<InputError>("its element type (DLPack code {}, {} bits, {} lanes) is not supported", code,
                   bits, lanes);
}

Place place_of(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return kHost;
  if (device.device_type == kDLCUDA && device.device_id >= 0) return device.device_id;
  fail<InputError>("its device (DLPack type {}) is not supported",
                   static_cast<int>(device.device_type));
}

bool is_dense(const Tensor& tensor, const std::int64_t* strides) {
  if (strides == nullptr || tensor.size() == 0) return true;
  const Ints dense = dense_strides(tensor.shape());
  for (std::size_t axis = 0; axis < dense.size(); ++axis) {
    if (tensor.shape()[axis] != 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

void bind_dlpack(Slot& slot, std::string_view role, const DLManagedTensorVersioned* given) {
  slot.bound.reset();
  const DLTensor& view = required(given, "tensor")->dl_tensor;
  TinforgeTensor tensor{};
  Place place = kHost;
  try {
    if (given->version.major != DLPACK_MAJOR_VERSION)
      fail<InputError>("DLPack {} is not supported", given->version.major);
    if (role == "output" && (given->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0)
      fail<InputError>("it is read-only");
    place = place_of(view.device);
    tensor = {onnx_code_of(type_of(*given)), view.ndim, view.shape,
              view.data == nullptr ? nullptr : static_cast<char*>(view.data) + view.byte_offset};
  } catch (const InputError& error) {
    fail<InputError>("{} '{}': {}", role, slot.spec->name, error.what());
  }
  bind_tensor(slot, role, tensor, place);
  if (is_dense(slot.bound->tensor, view.strides)) return;
  slot.bound.reset();
  fail<InputError>("{} '{}': it must be contiguous", role, slot.spec->name);
}

DLManagedTensorVersioned* share(const Binding& result) {
  struct Share {
    Tensor tensor;
    Ints shape = tensor.shape();
    Ints strides = dense_strides(shape);
    DLManagedTensorVersioned managed{};
  };
  auto* kept = new Share{result.tensor};
  const DLDataType type = dlpack_type(result.tensor.type());
  const Place place = result.place.value_or(kHost);
  kept->managed = {
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = kept,
      .deleter = [](auto* self) { delete static_cast<Share*>(self->manager_ctx); },
      .flags = type.bits < 8 ? DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED : 0,
      .dl_tensor = {.data = kept->tensor.data(),
                    .device = place == kHost ? DLDevice{kDLCPU, 0} : DLDevice{kDLCUDA, place},
                    .ndim = static_cast<std::int32_t>(kept->shape.size()),
                    .dtype = type,
                    .shape = kept->shape.data(),
                    .strides = kept->strides.data()}};
  return &kept->managed;
}

}  // namespace

}  // namespace tinforge::capi

using namespace tinforge;        // NOLINT(google-build-using-namespace)
using namespace tinforge::capi;  // NOLINT(google-build-using-namespace)

TinforgeStatus tinforge_context_bind_input_dlpack(TinforgeContext* context, std::int32_t index,
                                                  const DLManagedTensorVersioned* tensor) {
  return guarded([&] {
    bind_dlpack(slot_at(required(context, "context")->inputs, index, "input"), "input", tensor);
  });
}

TinforgeStatus tinforge_context_bind_output_dlpack(TinforgeContext* context, std::int32_t index,
                                                   const DLManagedTensorVersioned* tensor) {
  return guarded([&] {
    bind_dlpack(slot_at(required(context, "context")->outputs, index, "output"), "output", tensor);
  });
}

TinforgeStatus tinforge_context_output_dlpack(TinforgeContext* context, std::int32_t index,
                                              DLManagedTensorVersioned** tensor) {
  return guarded([&] {
    const Slot& output = slot_at(required(context, "context")->outputs, index, "output");
    const Binding& result = result_of(output);
    if (!output.owns_result)
      fail<InputError>("output '{}' was bound, so its memory is yours", output.spec->name);
    required(tensor, "tensor");
    *tensor = share(result);
  });
}
