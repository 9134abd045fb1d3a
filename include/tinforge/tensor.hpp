#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)

namespace tinforge {

/// Element types. Those narrower than a byte take one byte each, in its low bits.
enum class DataType : std::uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  float8_e4m3fn,
  float8_e4m3fnuz,
  float8_e5m2,
  float8_e5m2fnuz,
  float8_e8m0fnu,
  float4_e2m1fn,
  int4,
  uint4,
  int2,
  uint2,
};

/// The type's name in NumPy, such as "float32" or "bool".
std::string_view name_of(DataType type);
/// Bytes per element.
std::size_t size_of(DataType type);

/// A dense row-major array in host memory. Copies share their elements.
class Tensor {
 public:
  /// An empty float32 tensor of shape [0].
  Tensor() = default;
  /// Allocates a tensor of zeros.
  Tensor(DataType type, std::vector<std::int64_t> shape);
  /// Refers to existing memory, which `owner` (if any) keeps alive.
  Tensor(DataType type, std::vector<std::int64_t> shape, void* data,
         std::shared_ptr<const void> owner = {});

  DataType type() const { return type_; }
  const std::vector<std::int64_t>& shape() const { return shape_; }
  /// The number of elements.
  std::int64_t size() const { return size_; }
  std::size_t bytes() const { return static_cast<std::size_t>(size_) * size_of(type_); }
  void* data() { return data_; }
  const void* data() const { return data_; }

  /// The elements as `T`, which must have the element type's width.
  template <class T>
  std::span<T> values() {
    return {static_cast<T*>(data_), count_of_width(sizeof(T))};
  }
  template <class T>
  std::span<const T> values() const {
    return {static_cast<const T*>(data_), count_of_width(sizeof(T))};
  }

  /// The same elements under another shape of equal size.
  Tensor reshaped(std::vector<std::int64_t> shape) const;

 private:
  std::size_t count_of_width(std::size_t width) const;

  DataType type_ = DataType::float32;
  std::vector<std::int64_t> shape_{0};
  std::int64_t size_ = 0;
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

using TensorMap = std::map<std::string, Tensor>;
using ShapeMap = std::map<std::string, std::vector<std::int64_t>>;

}  // namespace tinforge

#pragma GCC visibility pop
