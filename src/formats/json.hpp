#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "base/tensor.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

using Json = nlohmann::json;

inline constexpr int kMaxJsonDepth = 64;

/// Throws FileError, with the place, for bad syntax, a repeated key or too deep nesting.
Json parse_json(std::string_view text);
/// Bytes that are not UTF-8 become replacement characters.
std::string to_text(const Json& value);
/// A list of non-negative integers. Throws FileError for anything else.
Ints sizes_from(const Json& list);

/// Returns `read()`. What it throws for bad content becomes a FileError that starts with `subject`.
template <class Read>
auto while_reading(std::string_view subject, Read&& read) {
  try {
    return read();
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail<FileError>("{}: {}", subject, message.substr(message.find("] ") + 2));
  } catch (const DeviceError&) {
    throw;
  } catch (const Error& error) {
    fail<FileError>("{}: {}", subject, error.what());
  }
}

}  // namespace tinforge

#pragma GCC visibility pop
