#pragma once

#include <memory>
#include <vector>

#include "cli/trtexec/options.hpp"

namespace tinforge::trtexec {

/// Builds `options.onnx`. Sizes that no flag gives become 1, with a warning.
std::shared_ptr<EngineCore> build_engine(const Options& options);

/// One for each pair of files, or else one that is generated. Throws InputError, with both sizes,
/// for a file of the wrong size.
std::vector<TestCase> load_cases(const Options& options, const std::shared_ptr<EngineCore>& engine);

}  // namespace tinforge::trtexec
