#include "base/tensor.hpp"

#include <fmt/ranges.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "base/error.hpp"
#include "base/parallel.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20;

// Large blocks bypass malloc, so that freeing one really returns it to the system.
std::shared_ptr<void> map_anonymous(std::size_t bytes) {
  const std::size_t mapped = bytes + kHugePage;
  if (mapped < bytes) return nullptr;
  void* whole = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (whole == MAP_FAILED) return nullptr;
  // Huge pages serve only whole, aligned stretches.
  void* memory = whole;
  std::size_t room = mapped;
  std::align(kHugePage, bytes, memory, room);
  madvise(memory, bytes, MADV_HUGEPAGE);
  return {memory, [whole, mapped](void* /*memory*/) { munmap(whole, mapped); }};
}

// Walks the last two axes in tiles, so that a transposition stays in cache.
template <class Word>
void copy_words(const Word* source, Ints shape, Ints strides, Word* target) {
  constexpr std::int64_t kTile = 32;
  while (shape.size() < 2) {
    shape.insert(shape.begin(), 1);
    strides.insert(strides.begin(), 0);
  }
  const std::size_t outer_rank = shape.size() - 2;
  const std::int64_t rows = shape[outer_rank];
  const std::int64_t columns = shape.back();
  const std::int64_t row_stride = strides[outer_rank];
  const std::int64_t column_stride = strides.back();
  const std::int64_t bands = ceil_div(rows, kTile);
  const std::int64_t planes = element_count(std::span(shape).first(outer_rank));
  const std::int64_t width = column_stride == 0 || column_stride == 1 ? columns : kTile;
  parallel_for(planes * bands, std::min(rows, kTile) * columns, [&](std::int64_t task) {
    const Word* plane = source;
    std::int64_t rest = task / bands;
    for (std::size_t axis = outer_rank; axis-- > 0; rest /= shape[axis]) {
      plane += rest % shape[axis] * strides[axis];
    }
    const std::int64_t first_row = task % bands * kTile;
    for (std::int64_t left = 0; left < columns; left += width) {
      const std::int64_t right = std::min(columns, left + width);
      for (std::int64_t row = first_row; row < std::min(rows, first_row + kTile); ++row) {
        Word* out = target + (task / bands * rows + row) * columns;
        const Word* in = plane + row * row_stride;
        if (column_stride == 0) {
          std::fill_n(out, columns, *in);
        } else if (column_stride == 1) {
          std::copy_n(in, columns, out);
        } else {
          for (std::int64_t column = left; column < right; ++column)
            out[column] = in[column * column_stride];
        }
      }
    }
  });
}

}  // namespace

std::int64_t element_count(std::span<const std::int64_t> shape) {
  std::int64_t count = 1;
  bool is_empty = false;
  for (const std::int64_t size : shape) {
    if (size < 0) fail<InputError>("shape {} has a negative size", to_string(shape));
    is_empty |= size == 0;
    if (__builtin_mul_overflow(count, std::max<std::int64_t>(size, 1), &count) ||
        count > kMaxElements) {
      fail<InputError>("shape {} is too large: the limit is 2^48 elements", to_string(shape));
    }
  }
  return is_empty ? 0 : count;
}

Ints dense_strides(std::span<const std::int64_t> shape) {
  Ints strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

std::string to_string(std::span<const std::int64_t> values) {
  return fmt::format("[{}]", fmt::join(values, ","));
}

std::shared_ptr<void> allocate_host(std::size_t bytes) {
  std::shared_ptr<void> memory =
      bytes >= kHugePage
          ? map_anonymous(bytes)
          : std::shared_ptr<void>(std::aligned_alloc(64, (bytes / 64 + 1) * 64), std::free);
  if (!memory) fail<DeviceError>("out of host memory: cannot allocate {} bytes", bytes);
  return memory;
}

Tensor uninitialised_tensor(DataType type, Ints shape) {
  const std::shared_ptr<void> memory = allocate_host(element_count(shape) * size_of(type));
  return {type, std::move(shape), memory.get(), memory};
}

void copy_strided(const Tensor& source, std::int64_t offset, const Ints& strides, Tensor& target) {
  // Threads share the rows, so there must be several.
  constexpr std::int64_t kLongestMergedAxis = 1 << 14;
  if (target.size() == 0) return;
  Ints merged_shape;
  Ints merged_strides;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    const std::int64_t size = target.shape()[axis];
    if (size == 1) continue;
    if (!merged_shape.empty() && merged_strides.back() == size * strides[axis] &&
        merged_shape.back() * size <= kLongestMergedAxis) {
      merged_shape.back() *= size;
      merged_strides.back() = strides[axis];
      continue;
    }
    merged_shape.push_back(target.shape()[axis]);
    merged_strides.push_back(strides[axis]);
  }
  const auto copy = [&]<class Word>(Word) {
    copy_words(static_cast<const Word*>(source.data()) + offset, merged_shape, merged_strides,
               static_cast<Word*>(target.data()));
  };
  switch (size_of(source.type())) {
    case 1: return copy(std::uint8_t{});
    case 2: return copy(std::uint16_t{});
    case 4: return copy(std::uint32_t{});
    default: return copy(std::uint64_t{});
  }
}

Tensor transposed(const Tensor& source, std::span<const int> order) {
  const Ints source_strides = dense_strides(source.shape());
  Ints shape;
  Ints strides;
  for (const int axis : order) {
    shape.push_back(source.shape()[axis]);
    strides.push_back(source_strides[axis]);
  }
  Tensor target = uninitialised_tensor(source.type(), shape);
  copy_strided(source, 0, strides, target);
  return target;
}

Tensor::Tensor(DataType type, std::vector<std::int64_t> shape)
    : Tensor(uninitialised_tensor(type, std::move(shape))) {
  // A fresh mapping is zero already, and its pages are better first touched by all threads.
  if (bytes() < kHugePage) std::memset(data_, 0, bytes());
}

Tensor::Tensor(DataType type, std::vector<std::int64_t> shape, void* data,
               std::shared_ptr<const void> owner)
    : type_(type),
      shape_(std::move(shape)),
      size_(element_count(shape_)),
      data_(data),
      owner_(std::move(owner)) {}

Tensor Tensor::reshaped(std::vector<std::int64_t> shape) const {
  if (element_count(shape) != size_) {
    fail<InputError>("cannot reshape {} to {}", to_string(shape_), to_string(shape));
  }
  return {type_, std::move(shape), data_, owner_};
}

std::size_t Tensor::count_of_width(std::size_t width) const {
  if (width != size_of(type_)) {
    fail<InputError>("cannot view {} elements as values of {} bytes", type_, width);
  }
  return static_cast<std::size_t>(size_);
}

}  // namespace tinforge
