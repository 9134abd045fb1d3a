#include "base/bytes.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/mapped_file.hpp"
#include "base/tensor.hpp"

namespace tinforge {

Tensor copy_of(const Tensor& tensor) {
  Tensor copy = uninitialised_tensor(tensor.type(), tensor.shape());
  std::ranges::copy(bytes_of(tensor), static_cast<char*>(copy.data()));
  release_mapped_pages(tensor.data(), tensor.bytes());
  return copy;
}

Tensor typed_view(const Tensor& bytes, DataType type, Ints shape) {
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(bytes.data()) % size_of(type) == 0;
  const auto owner = std::make_shared<Tensor>(is_aligned ? bytes : copy_of(bytes));
  return {type, std::move(shape), owner->data(), owner};
}

Tensor byte_range(const Tensor& bytes, std::size_t offset, std::size_t count) {
  return byte_tensor(bytes_of(bytes).substr(offset, count), std::make_shared<Tensor>(bytes));
}

void refuse_lfs_pointer(std::string_view bytes) {
  if (bytes.starts_with("version https://git-lfs")) {
    fail<FileError>("it is a Git LFS pointer; fetch the file itself with `git lfs pull`");
  }
}

Tensor map_file(const std::string& path) {
  const std::shared_ptr<const MappedFile> file = MappedFile::open(path);
  return byte_tensor(file->bytes(), file);
}

}  // namespace tinforge
