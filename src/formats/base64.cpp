#include "formats/base64.hpp"

#include <algorithm>
#include <array>

#include "base/bytes.hpp"
#include "base/error.hpp"

namespace tinforge {
namespace {

constexpr std::string_view kDigits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

constexpr auto kValues = [] {
  std::array<std::int32_t, 256> values{};
  values.fill(-1);
  for (int value = 0; value < 64; ++value) values[kDigits[value]] = value;
  return values;
}();

std::int32_t value_of(char digit) { return kValues[static_cast<unsigned char>(digit)]; }

}  // namespace

std::string to_base64(std::string_view bytes) {
  std::string text(ceil_div(std::ssize(bytes), 3) * 4, '=');
  char* out = text.data();
  for (std::size_t at = 0; at < bytes.size(); at += 3, out += 4) {
    const std::size_t count = std::min<std::size_t>(3, bytes.size() - at);
    const auto byte = [&](std::size_t i) { return i < count ? std::uint8_t(bytes[at + i]) : 0; };
    const int group = byte(0) << 16 | byte(1) << 8 | byte(2);
    for (std::size_t i = 0; i <= count; ++i) out[i] = kDigits[group >> (18 - 6 * i) & 63];
  }
  return text;
}

Tensor from_base64(std::string_view text) {
  Tensor bytes = uninitialised_tensor(DataType::uint8, {std::ssize(text) / 4 * 3 + 2});
  auto* const start = static_cast<std::uint8_t*>(bytes.data());
  std::uint8_t* out = start;
  std::size_t at = 0;
  for (; at + 4 <= text.size(); at += 4) {
    const std::int32_t group = value_of(text[at]) << 18 | value_of(text[at + 1]) << 12 |
                               value_of(text[at + 2]) << 6 | value_of(text[at + 3]);
    if (group < 0) break;
    *out++ = group >> 16;
    *out++ = group >> 8;
    *out++ = group;
  }
  std::uint32_t pending = 0;
  for (int bits = 0; at < text.size(); ++at) {
    if (text[at] == '=' || text[at] == '\n' || text[at] == '\r') continue;
    if (value_of(text[at]) < 0) fail<FileError>("its array is not base64 at character {}", at + 1);
    pending = pending << 6 | value_of(text[at]);
    bits += 6;
    if (bits >= 8) *out++ = pending >> (bits -= 8);
  }
  return byte_range(bytes, 0, out - start);
}

}  // namespace tinforge
