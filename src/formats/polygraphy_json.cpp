#include "formats/polygraphy_json.hpp"

#include <algorithm>
#include <array>

#include "base/bytes.hpp"
#include "formats/json.hpp"
#include "formats/npy.hpp"

namespace tinforge {
namespace {

constexpr const char* kClass = "polygraphy_class";
constexpr std::string_view kDigits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

std::string to_base64(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size() / 3 * 4 + 4);
  std::uint32_t pending = 0;
  int bits = 0;
  for (const unsigned char byte : bytes) {
    pending = pending << 8 | byte;
    for (bits += 8; bits >= 6; bits -= 6) text += kDigits[pending >> (bits - 6) & 63];
  }
  if (bits > 0) text += kDigits[pending << (6 - bits) & 63];
  text.resize(round_up(std::ssize(text), 4), '=');
  return text;
}

Tensor from_base64(std::string_view text) {
  static constexpr auto kValues = [] {
    std::array<std::int8_t, 256> values{};
    values.fill(-1);
    for (std::int8_t value = 0; value < 64; ++value) values[kDigits[value]] = value;
    return values;
  }();
  const auto bytes = std::make_shared<std::string>();
  bytes->reserve(text.size() / 4 * 3);
  std::uint32_t pending = 0;
  int bits = 0;
  for (const unsigned char digit : text) {
    if (digit == '=' || digit == '\n' || digit == '\r') continue;
    if (kValues[digit] < 0) fail<FileError>("its array is not base64");
    pending = pending << 6 | kValues[digit];
    bits += 6;
    if (bits >= 8) *bytes += static_cast<char>(pending >> (bits -= 8));
  }
  return byte_tensor(*bytes, bytes);
}

Json encode(const Tensor& tensor) {
  const Json array = {{"array", to_base64(npy_header(tensor).append(bytes_of(tensor)))},
                      {kClass, "ndarray"}};
  return {{"values", array}, {kClass, "LazyArray"}};
}

Tensor decode(const Json& array) {
  if (!array.is_object() || !array.contains("array")) {
    fail<FileError>("it is not an array in Polygraphy's encoding");
  }
  return parse_npy(from_base64(array.at("array").get_ref<const std::string&>()));
}

}  // namespace

std::vector<TensorMap> parse_polygraphy_inputs(std::string_view text) {
  if (text.starts_with('\x80')) fail<FileError>("it is a Python pickle, which is never loaded");
  const Json content = parse_json(text);
  if (!content.is_array() || content.empty() || !std::ranges::all_of(content, &Json::is_object)) {
    fail<FileError>("it is not a list with the inputs of each iteration, as Polygraphy saves them");
  }
  std::vector<TensorMap> iterations;
  for (const Json& iteration : content) {
    TensorMap& inputs = iterations.emplace_back();
    for (const auto& [name, array] : iteration.items()) {
      inputs[name] = while_reading(fmt::format("input '{}'", name), [&] { return decode(array); });
    }
  }
  return iterations;
}

std::string serialize_polygraphy_results(const std::vector<RunnerResults>& results) {
  Json runners = Json::array();
  for (const RunnerResults& result : results) {
    Json iterations = Json::array();
    for (const Iteration& iteration : result.iterations) {
      Json outputs = Json::object();
      for (const auto& [name, tensor] : iteration.outputs) outputs[name] = encode(tensor);
      iterations.push_back({{"outputs", std::move(outputs)},
                            {"runtime", iteration.seconds},
                            {"runner_name", result.runner},
                            {kClass, "IterationResult"}});
    }
    runners.push_back(Json::array({result.runner, std::move(iterations)}));
  }
  return to_text({{"lst", std::move(runners)}, {kClass, "RunResults"}});
}

}  // namespace tinforge
