#include "formats/npy.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>

#include "base/bytes.hpp"
#include "base/error.hpp"

namespace tinforge {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr std::size_t kLongestHeader = 65535;
constexpr std::size_t kMostAxes = 64;

using TypeCode = std::pair<std::string_view, DataType>;
constexpr auto kNpyTypeCodes = std::to_array<TypeCode>({
    {"b1", DataType::boolean},
    {"i1", DataType::int8},
    {"i2", DataType::int16},
    {"i4", DataType::int32},
    {"i8", DataType::int64},
    {"u1", DataType::uint8},
    {"u2", DataType::uint16},
    {"u4", DataType::uint32},
    {"u8", DataType::uint64},
    {"f2", DataType::float16},
    {"f4", DataType::float32},
    {"f8", DataType::float64},
});

struct NpyHeader {
  std::optional<std::string_view> type;
  std::optional<bool> is_fortran_order;
  std::optional<Ints> shape;
};

// Reads the Python dictionary literal that describes the array.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  NpyHeader parse() {
    NpyHeader header;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = quoted();
      expect(":");
      if (key == "descr") {
        if (accept("[")) fail<FileError>("it holds records, not numbers");
        header.type = quoted();
      } else if (key == "fortran_order") {
        header.is_fortran_order = accept("True");
        if (!*header.is_fortran_order) expect("False");
      } else if (key == "shape") {
        header.shape = sizes();
      } else {
        refuse();
      }
      accept(",");
    }
    if (!header.type || !header.is_fortran_order || !header.shape) refuse();
    return header;
  }

 private:
  [[noreturn]] static void refuse() { fail<FileError>("its .npy header is malformed"); }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse();
  }

  std::string_view quoted() {
    const bool is_double = accept("\"");
    if (!is_double) expect("'");
    const std::size_t end = rest_.find(is_double ? '"' : '\'');
    if (end == std::string_view::npos) refuse();
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  Ints sizes() {
    Ints shape;
    expect("(");
    while (!accept(")")) {
      if (shape.size() == kMostAxes) fail<FileError>("it has more than {} axes", kMostAxes);
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), shape.emplace_back());
      if (error != std::errc()) refuse();
      rest_.remove_prefix(end - rest_.begin());
      accept("L");  // Python 2 marked long integers.
      accept(",");
    }
    return shape;
  }

  std::string_view rest_;
};

DataType type_from(std::string_view description) {
  const bool has_order = description.find_first_of("<>|=") == 0;
  const std::string_view code = description.substr(has_order ? 1 : 0);
  if (code.starts_with('O')) fail<FileError>("it holds pickled objects, which are never loaded");
  const auto* found = std::ranges::find(kNpyTypeCodes, code, &TypeCode::first);
  if (found == kNpyTypeCodes.end()) {
    fail<FileError>("its element type '{:.20}' is not supported", description);
  }
  return found->second;
}

Tensor with_bytes_swapped(const Tensor& tensor) {
  Tensor swapped = copy_of(tensor);
  auto* element = static_cast<char*>(swapped.data());
  const std::size_t width = size_of(tensor.type());
  for (std::int64_t i = 0; i < tensor.size(); ++i, element += width) {
    std::reverse(element, element + width);
  }
  return swapped;
}

Tensor from_fortran_order(const Tensor& tensor) {
  std::vector<int> order(tensor.shape().size());
  std::iota(order.rbegin(), order.rend(), 0);
  return transposed(tensor.reshaped({tensor.shape().rbegin(), tensor.shape().rend()}), order);
}

}  // namespace

Tensor parse_npy(const Tensor& file) {
  const std::string_view bytes = bytes_of(file);
  if (!bytes.starts_with(kNpyMagic) || bytes.size() < 12) fail<FileError>("it is not a .npy array");
  const int version = static_cast<unsigned char>(bytes[6]);
  if (version < 1 || version > 3) fail<FileError>("its .npy version {} is unknown", version);
  const std::size_t start = version == 1 ? 10 : 12;
  const std::size_t length = version == 1 ? record_at<std::uint16_t>(bytes.substr(8))
                                          : record_at<std::uint32_t>(bytes.substr(8));
  if (length > kLongestHeader) {
    fail<FileError>("its header has {} bytes, and the limit is {}", length, kLongestHeader);
  }
  if (length > bytes.size() - start) fail<FileError>("it is truncated inside its header");

  const NpyHeader header = HeaderParser(bytes.substr(start, length)).parse();
  const DataType type = type_from(*header.type);
  const std::size_t needed = element_count(*header.shape) * size_of(type);
  const std::size_t present = bytes.size() - start - length;
  if (present < needed) {
    fail<FileError>("it is truncated: {}{} needs {} bytes, and {} are there", type,
                    to_string(*header.shape), needed, present);
  }
  Tensor tensor = typed_view(byte_range(file, start + length, needed), type, *header.shape);
  if (header.type->starts_with('>')) tensor = with_bytes_swapped(tensor);
  return *header.is_fortran_order ? from_fortran_order(tensor) : tensor;
}

std::string npy_header(const Tensor& tensor) {
  const auto* code = std::ranges::find(kNpyTypeCodes, tensor.type(), &TypeCode::second);
  if (code == kNpyTypeCodes.end()) {
    fail<FileError>("NumPy has no {} type; use a .safetensors file", tensor.type());
  }
  std::string text =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  size_of(tensor.type()) == 1 ? '|' : '<', code->first,
                  fmt::join(tensor.shape(), ", "), tensor.shape().size() == 1 ? "," : "");
  constexpr std::int64_t kBeforeText = 10;
  text.resize(round_up(kBeforeText + std::ssize(text) + 1, 64) - kBeforeText, ' ');
  text.back() = '\n';
  const auto length = static_cast<std::uint16_t>(text.size());
  return fmt::format("{}\x01{}{}{}", kNpyMagic, '\0', bytes_of(length), text);
}

}  // namespace tinforge
