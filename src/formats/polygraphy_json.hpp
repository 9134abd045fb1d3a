#pragma once

#include <functional>
#include <string_view>

#include "formats/tensor_files.hpp"

namespace tinforge {

/// Reads what Polygraphy's `--save-inputs` or `--save-outputs` writes. Throws FileError.
SavedData parse_polygraphy_data(std::string_view text);
/// Gives `write` the text piece by piece, so that it is never all in memory.
void write_polygraphy_data(const SavedData& data,
                           const std::function<void(std::string_view)>& write);

}  // namespace tinforge
