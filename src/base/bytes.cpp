#include "base/bytes.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/mapped_file.hpp"
#include "base/tensor.hpp"

namespace tinforge {

// Piece by piece, so that a mapped file's pages and the copy are not both resident.
Tensor copy_of(const Tensor& tensor) {
  constexpr std::size_t kPiece = std::size_t{8} << 20;
  Tensor copy = uninitialised_tensor(tensor.type(), tensor.shape());
  for (std::size_t done = 0; done < tensor.bytes(); done += kPiece) {
    const std::string_view piece = bytes_of(tensor).substr(done, kPiece);
    std::ranges::copy(piece, static_cast<char*>(copy.data()) + done);
    release_mapped_pages(piece.data(), piece.size());
  }
  return copy;
}

Tensor typed_view(const Tensor& bytes, DataType type, Ints shape) {
  const Tensor used = byte_range(bytes, 0, element_count(shape) * size_of(type));
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(bytes.data()) % size_of(type) == 0;
  const auto owner = std::make_shared<Tensor>(is_aligned ? used : copy_of(used));
  return {type, std::move(shape), owner->data(), owner};
}

Tensor unpacked(const Tensor& bytes, DataType type, Ints shape, std::int64_t bits) {
  Tensor tensor = uninitialised_tensor(type, std::move(shape));
  const auto source = bytes.values<std::uint8_t>();
  const auto target = tensor.values<std::uint8_t>();
  for (std::size_t i = 0; i < target.size(); ++i) {
    const unsigned value = source[i * bits / 8] >> (i * bits % 8) & ((1U << bits) - 1);
    target[i] = type == DataType::boolean ? std::min(value, 1U) : value;
  }
  release_mapped_pages(bytes.data(), bytes.bytes());
  return tensor;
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
