#include "ir/archive.hpp"

namespace tinforge {

TINFORGE_ARCHIVED(DimFactor, kind, name, left, right, lower_bound, upper_bound)
TINFORGE_ARCHIVED(DimTerm, coefficient, factors)

namespace {

[[noreturn]] void refuse_archive() { fail<FileError>("its compiled form is damaged"); }

}  // namespace

void Archive::transfer_bytes(void* data, std::size_t bytes) {
  if (bytes == 0) return;
  if (!is_reading_) {
    written_.append(static_cast<const char*>(data), bytes);
    return;
  }
  if (bytes > unread_.size()) refuse_archive();
  std::memcpy(data, unread_.data(), bytes);
  unread_.remove_prefix(bytes);
}

// LEB128.
std::uint64_t Archive::transfer_varint(std::uint64_t number) {
  std::uint64_t result = 0;
  for (int shift = 0; shift < 64; shift += 7, number >>= 7) {
    auto byte = static_cast<std::uint8_t>(number < 0x80 ? number : number | 0x80);
    transfer_bytes(&byte, 1);
    result |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return result;
  }
  refuse_archive();
}

std::size_t Archive::transfer_number(std::size_t number, std::size_t end) {
  number = transfer_varint(number);
  if (number >= end) refuse_archive();
  return number;
}

std::size_t Archive::transfer_count(std::size_t count) {
  return transfer_number(count, is_reading_ ? unread_.size() : count + 1);
}

// Zigzag encoding.
void Archive::transfer(std::int64_t& number) {
  const std::uint64_t bits = transfer_varint(static_cast<std::uint64_t>(number) << 1 ^
                                             static_cast<std::uint64_t>(number >> 63));
  if (is_reading_) number = static_cast<std::int64_t>(bits >> 1 ^ -(bits & 1));
}

void Archive::transfer(std::string& text) {
  text.resize(transfer_count(text.size()));
  transfer_bytes(text.data(), text.size());
}

void Archive::transfer(Tensor& tensor) {
  const auto type = static_cast<DataType>(transfer_number(
      static_cast<std::size_t>(tensor.type()), static_cast<std::size_t>(DataType::uint2) + 1));
  Ints shape = tensor.shape();
  transfer(shape);
  if (is_reading_) {
    const auto count = static_cast<std::size_t>(element_count(shape));
    if (count > unread_.size()) refuse_archive();
    tensor = count == 0 ? Tensor(type, shape, nullptr) : uninitialised_tensor(type, shape);
  }
  transfer_bytes(tensor.data(), tensor.bytes());
}

void Archive::transfer(Dim& dim) {
  enum Form : std::uint8_t { constant, new_size, first_known };
  std::size_t form = dim.is_constant() ? constant : new_size;
  if (!is_reading_ && form == new_size) {
    for (auto [at, end] = dim_by_hash_.equal_range(dim.hash()); at != end; ++at) {
      if (dims_[at->second] == dim) form = first_known + at->second;
    }
  }
  form = transfer_number(form, first_known + dims_.size());
  if (form == constant) {
    std::int64_t value = is_reading_ ? 0 : dim.value();
    transfer(value);
    if (is_reading_) dim = value;
  } else if (form == new_size) {
    std::vector<DimTerm> terms = is_reading_ ? std::vector<DimTerm>() : take_apart(dim);
    transfer(terms);
    if (is_reading_) dim = put_together(terms);
    dim_by_hash_.emplace(dim.hash(), dims_.size());
    dims_.push_back(dim);
  } else if (is_reading_) {
    dim = dims_[form - first_known];
  }
}

}  // namespace tinforge
