#include "frontend/onnx/edit/constants.hpp"

#include <algorithm>
#include <array>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "frontend/onnx/stored_tensor.hpp"

namespace tinforge::edit {
namespace {

constexpr int kLastCode = 26;
constexpr auto kCodesWithoutType = std::to_array<std::pair<int, std::string_view>>(
    {{kUnknown, ""}, {8, "object"}, {14, "complex64"}, {15, "complex128"}});

Tensor packed(const Tensor& value, std::int64_t bits) {
  Tensor bytes(DataType::uint8, {ceil_div(value.size() * bits, 8)});
  const auto source = value.values<std::uint8_t>();
  const auto target = bytes.values<std::uint8_t>();
  for (std::size_t i = 0; i < source.size(); ++i) {
    target[i * bits / 8] |= (source[i] & ((1U << bits) - 1)) << (i * bits % 8);
  }
  return bytes;
}

}  // namespace

int code_of(DataType type) {
  int code = 1;
  while (code < kLastCode && data_type_of(code) != type) ++code;
  return code;
}

std::optional<DataType> data_type_of(int code) {
  const bool lacks_type =
      std::ranges::any_of(kCodesWithoutType, [&](const auto& one) { return one.first == code; });
  if (lacks_type || code < 0 || code > kLastCode) return std::nullopt;
  return syntax::element_type(code);
}

std::string type_name(int code) {
  for (const auto& [other, name] : kCodesWithoutType) {
    if (other == code) return std::string(name);
  }
  const std::optional<DataType> type = data_type_of(code);
  return type ? std::string(name_of(*type)) : fmt::format("type {}", code);
}

Type type_of(const Tensor& tensor) {
  return {code_of(tensor.type()), Dimensions(tensor.shape().begin(), tensor.shape().end())};
}

Type type_of(const Constant& constant) {
  return {constant.code, Dimensions(constant.shape.begin(), constant.shape.end())};
}

std::optional<Ints> fixed_shape(const Type& type) {
  if (!type.shape) return std::nullopt;
  Ints sizes;
  for (const Dimension& size : *type.shape) {
    if (size.size < 0) return std::nullopt;
    sizes.push_back(size.size);
  }
  return sizes;
}

std::optional<std::int64_t> stored_size(const Constant& constant) {
  const std::optional<DataType> type = data_type_of(constant.code);
  if (!type) return std::nullopt;
  try {
    return ceil_div(element_count(constant.shape) * bits_of(*type), 8);
  } catch (const Error&) {
    return std::nullopt;
  }
}

Tensor value_of(const Constant& constant) { return stored_form(constant).value(); }

void assign(Constant& constant, const Tensor& value) {
  if (std::exchange(constant.is_sparse, false)) constant.rest.clear();
  constant.code = code_of(value.type());
  constant.shape = value.shape();
  const std::int64_t bits = bits_of(value.type());
  constant.bytes = bits < 8 ? packed(value, bits)
                            : byte_tensor(bytes_of(value), std::make_shared<Tensor>(value));
}

Constant make_constant(std::string name, const Tensor& value) {
  Constant constant{std::move(name)};
  assign(constant, value);
  return constant;
}

}  // namespace tinforge::edit
