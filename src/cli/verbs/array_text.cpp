#include "cli/verbs/array_text.hpp"

#include <fmt/ranges.h>

#include "base/convert.hpp"

namespace tinforge {
namespace {

constexpr std::int64_t kMostShown = 1000;

template <class Wide>
Wide element(const Tensor& tensor, std::int64_t place) {
  Wide value{};
  const auto* data = static_cast<const std::byte*>(tensor.data()) + place * width_of(tensor.type());
  load_elements(is_opaque(tensor.type()) ? DataType::uint8 : tensor.type(), data, 1, &value);
  return value;
}

std::string element_text(const Tensor& tensor, std::int64_t place) {
  const DataType type = tensor.type();
  if (is_opaque(type)) return fmt::format("{:#04x}", element<std::int64_t>(tensor, place));
  if (type == DataType::boolean)
    return element<std::int64_t>(tensor, place) != 0 ? "True" : "False";
  if (type == DataType::uint64) return std::to_string(element<std::uint64_t>(tensor, place));
  if (!is_float(type)) return std::to_string(element<std::int64_t>(tensor, place));
  const auto value = element<double>(tensor, place);
  const std::string text =
      type == DataType::float64 ? fmt::to_string(value) : fmt::to_string(static_cast<float>(value));
  return text.find_first_of(".en") == std::string::npos ? text + "." : text;
}

void append(std::string& text, const Tensor& tensor, std::size_t axis, std::int64_t place,
            std::int64_t at_each_end) {
  const Ints& shape = tensor.shape();
  if (axis == shape.size()) return void(text += element_text(tensor, place));
  const std::size_t inner = shape.size() - 1 - axis;
  const std::string gap = inner == 0 ? " " : std::string(inner, '\n') + std::string(axis + 1, ' ');
  text += '[';
  for (std::int64_t i = 0; i < shape[axis]; ++i) {
    if (i > 0) text += gap;
    if (i == at_each_end && shape[axis] > 2 * at_each_end) {
      text += "..." + gap;
      i = shape[axis] - at_each_end;
    }
    append(text, tensor, axis + 1, place * shape[axis] + i, at_each_end);
  }
  text += ']';
}

}  // namespace

std::string array_text(const Tensor& tensor, int at_each_end) {
  if (tensor.size() == 0) return "[]";
  std::string text;
  append(text, tensor, 0, 0, tensor.size() > kMostShown ? at_each_end : -1);
  return text;
}

std::string tuple_text(const Ints& numbers) {
  return fmt::format("({}{})", fmt::join(numbers, ", "), numbers.size() == 1 ? "," : "");
}

std::string describe_array(const std::string& name, const Tensor& tensor) {
  return fmt::format("{} [dtype={}, shape={}]", name, tensor.type(), tuple_text(tensor.shape()));
}

}  // namespace tinforge
