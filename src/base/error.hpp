#pragma once

#include <fmt/format.h>

#include <utility>

#include "tinforge/error.hpp"

namespace tinforge {

template <class Kind = Error, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Kind(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace tinforge
