#include "jit/compiled_engine.hpp"

#include "ir/archive.hpp"

namespace tinforge {

TINFORGE_ARCHIVED(OnnxSignature::Port, name, dtype, shape)
TINFORGE_ARCHIVED(OnnxSignature, inputs, outputs, nodes)
TINFORGE_ARCHIVED(CompiledEngine, declared, executables)

std::string serialize_compiled_engine(CompiledEngine engine) {
  Archive archive;
  archive(engine);
  return std::move(archive).written();
}

CompiledEngine parse_compiled_engine(std::string_view bytes) {
  CompiledEngine engine;
  Archive archive(bytes);
  archive(engine);
  return engine;
}

}  // namespace tinforge
