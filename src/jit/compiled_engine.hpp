#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "frontend/onnx/import.hpp"

namespace tinforge {

/// All that the front end and the compiler make of a source, so that opening it again runs neither.
struct CompiledEngine {
  OnnxSignature declared;
  /// One for each profile, serialised.
  std::vector<std::string> executables;
};

std::string serialize_compiled_engine(CompiledEngine engine);
/// The bytes must be of this build. Throws FileError.
CompiledEngine parse_compiled_engine(std::string_view bytes);

}  // namespace tinforge
