// Decodes the tensors in a model.
#include "frontend/onnx/stored_tensor.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/bytes.hpp"
#include "base/convert.hpp"
#include "base/error.hpp"

namespace tinforge::syntax {
namespace {

constexpr std::int64_t kMostSparseElements = std::int64_t{1} << 28;

Tensor decode_dense(const StoredTensor& stored) {
  const DataType type = element_type(stored.type_code);
  const std::int64_t needed = ceil_div(element_count(stored.shape) * bits_of(type), 8);
  // External data with no length runs to the end of its file, so it may be longer.
  if (stored.bytes.size() < needed) {
    fail<ModelError>("its data has {} bytes, but {}{} needs {}", stored.bytes.size(), type,
                     to_string(stored.shape), needed);
  }
  if (bits_of(type) < 8 || type == DataType::boolean) {
    return unpacked(stored.bytes, type, stored.shape, bits_of(type));
  }
  return typed_view(stored.bytes, type, stored.shape);
}

Tensor densified(const Tensor& values, const Tensor& indices, const Ints& shape) {
  if (element_count(shape) > kMostSparseElements) {
    fail<UnsupportedError>("a sparse tensor may stand for at most 2^28 elements");
  }
  Tensor dense(values.type(), shape);
  // Indices are either flat, or one for each axis.
  const Ints extents = indices.shape().size() == 1 ? Ints{dense.size()} : shape;
  if (indices.type() != DataType::int64 || indices.size() != values.size() * std::ssize(extents)) {
    fail<ModelError>("its sparse indices do not match its values");
  }
  const std::size_t width = size_of(values.type());
  auto index = indices.values<std::int64_t>().begin();
  for (std::int64_t i = 0; i < values.size(); ++i) {
    std::int64_t place = 0;
    for (const std::int64_t extent : extents) {
      if (*index < 0 || *index >= extent) fail<ModelError>("a sparse index is out of range");
      place = place * extent + *index++;
    }
    std::memcpy(static_cast<std::byte*>(dense.data()) + place * width,
                static_cast<const std::byte*>(values.data()) + i * width, width);
  }
  return dense;
}

}  // namespace

DataType element_type(std::int64_t code) {
  using enum DataType;
  constexpr auto kNone = std::nullopt;
  constexpr auto kByCode = std::to_array<std::optional<DataType>>(
      {kNone, float32, uint8,         int8,           uint16,          int16,       int32,
       int64, kNone,   boolean,       float16,        float64,         uint32,      uint64,
       kNone, kNone,   bfloat16,      float8_e4m3fn,  float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz,
       uint4, int4,    float4_e2m1fn, float8_e8m0fnu, uint2,           int2});
  if (code <= 0) fail<ModelError>("the element type is not set");
  if (const auto type = code < std::ssize(kByCode) ? kByCode[code] : kNone) return *type;
  if (code == 8) fail<UnsupportedError>("strings are not supported");
  if (code == 14 || code == 15) fail<UnsupportedError>("complex numbers are not supported");
  if (code == 27 || code == 28) fail<UnsupportedError>("6-bit floats are not supported");
  fail<UnsupportedError>("element type {} is not supported", code);
}

Tensor copy_bytes(std::string_view bytes) {
  Tensor tensor = uninitialised_tensor(DataType::uint8, {std::ssize(bytes)});
  std::ranges::copy(bytes, static_cast<char*>(tensor.data()));
  return tensor;
}

Tensor StoredTensor::value() const {
  try {
    const Tensor dense = decode_dense(*this);
    return sparse_indices ? densified(dense, sparse_indices->value(), dense_shape) : dense;
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>("tensor '{}': {}", name, error.what());
  } catch (const DeviceError&) {
    throw;
  } catch (const Error& error) {
    fail<ModelError>("tensor '{}': {}", name, error.what());
  }
}

}  // namespace tinforge::syntax
