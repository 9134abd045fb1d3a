#include "base/text.hpp"

#include <rapidjson/encodedstream.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/stringbuffer.h>

#include <algorithm>
#include <array>

namespace tinforge {

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (true) {
    const std::size_t end = text.find(separator);
    parts.push_back(text.substr(0, end));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + 1);
  }
}

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, text.find_first_of("\r\n")));
    text.remove_prefix(lines.back().size());
    if (text.starts_with('\r')) text.remove_prefix(1);
    if (text.starts_with('\n')) text.remove_prefix(1);
  }
  return lines;
}

std::string decoded_text(std::string_view bytes) {
  using Utf8 = rapidjson::UTF8<>;
  constexpr unsigned kReplacement = 0xfffd;
  // The library reads four bytes to tell the encoding, and an empty file with a mark has fewer.
  std::array<char, 4> padded{};
  bytes.copy(padded.data(), padded.size());
  rapidjson::MemoryStream memory(bytes.size() < padded.size() ? padded.data() : bytes.data(),
                                 std::max(bytes.size(), padded.size()));
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> input(memory);
  if (input.GetType() == rapidjson::kUTF8) return std::string(bytes.substr(input.HasBOM() ? 3 : 0));
  rapidjson::StringBuffer output;
  while (input.Peek() != 0 || input.Tell() < bytes.size()) {
    if (!rapidjson::Transcoder<rapidjson::AutoUTF<unsigned>, Utf8>::Transcode(input, output)) {
      Utf8::Encode(output, kReplacement);
    }
  }
  return {output.GetString(), output.GetSize()};
}

}  // namespace tinforge
