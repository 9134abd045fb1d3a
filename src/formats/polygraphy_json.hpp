#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/tensor_files.hpp"

namespace tinforge {

/// Reads what Polygraphy's `--save-inputs` writes. Throws FileError.
std::vector<TensorMap> parse_polygraphy_inputs(std::string_view text);
/// What Polygraphy's `--load-outputs` reads.
std::string serialize_polygraphy_results(const std::vector<RunnerResults>& results);

}  // namespace tinforge
