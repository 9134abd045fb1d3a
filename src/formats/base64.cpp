#include "formats/base64.hpp"

#include <absl/strings/escaping.h>

#include <algorithm>
#include <memory>

#include "base/bytes.hpp"
#include "base/error.hpp"

namespace tinforge {

std::string to_base64(std::string_view bytes) { return absl::Base64Escape(bytes); }

Tensor from_base64(std::string_view text) {
  const auto bytes = std::make_shared<std::string>();
  if (absl::Base64Unescape(text, bytes.get())) return byte_tensor(*bytes, bytes);
  const std::size_t place = text.find_first_not_of(
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/\r\n");
  fail<FileError>("its array is not base64 at character {}", std::min(place, text.size() - 1) + 1);
}

}  // namespace tinforge
