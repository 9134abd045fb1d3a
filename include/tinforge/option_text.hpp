#pragma once

#include <string_view>

#include "tinforge/options.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// `set_option`, for hosts whose settings are all text. Names and paths need no quotes, a switch
/// may also be `True`, `False`, `1` or `0`, and the rest is JSON. Throws InputError.
void set_option_from_text(EngineOptions& options, std::string_view name, std::string_view text);

}  // namespace tinforge

#pragma GCC visibility pop
