#pragma once

#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)

namespace tinforge {

/// "; did you mean 'PREFIXname'?" for the name nearest to `word`, or "" if none is near.
std::string suggestion(std::string_view word, const std::vector<std::string>& names,
                       std::string_view prefix = "");

}  // namespace tinforge

#pragma GCC visibility pop
