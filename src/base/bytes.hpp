#pragma once

#include <cstring>
#include <string_view>
#include <type_traits>

#include "tinforge/tensor.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

inline std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), tensor.bytes()};
}

/// A record with no padding, as a file stores it.
template <class Record>
  requires std::has_unique_object_representations_v<Record>
std::string_view bytes_of(const Record& record) {
  return {reinterpret_cast<const char*>(&record), sizeof record};
}

/// The record at the start of `bytes`, which must be long enough.
template <class Record>
Record record_at(std::string_view bytes) {
  Record record;
  std::memcpy(&record, bytes.data(), sizeof record);
  return record;
}

/// A uint8 tensor over `bytes`, which `owner` keeps alive.
inline Tensor byte_tensor(std::string_view bytes, std::shared_ptr<const void> owner) {
  return {DataType::uint8, {std::ssize(bytes)}, const_cast<char*>(bytes.data()), std::move(owner)};
}

/// A tensor of the same type and shape in memory of its own.
Tensor copy_of(const Tensor& tensor);

/// The start of `bytes`, which must be long enough, as elements. They are copied only if they are
/// misaligned.
Tensor typed_view(const Tensor& bytes, DataType type, std::vector<std::int64_t> shape);

/// Elements of `bits` bits each, the first in the lowest bits of a byte, as one byte each.
Tensor unpacked(const Tensor& bytes, DataType type, std::vector<std::int64_t> shape,
                std::int64_t bits);

/// `count` bytes of a uint8 tensor, from `offset`.
Tensor byte_range(const Tensor& bytes, std::size_t offset, std::size_t count);

/// Throws FileError if `bytes` are the pointer that Git LFS leaves in place of a file.
void refuse_lfs_pointer(std::string_view bytes);

/// A whole file, mapped. Throws FileError.
Tensor map_file(const std::string& path);

}  // namespace tinforge

#pragma GCC visibility pop
