#pragma once

#include <memory>
#include <string>

#include "engine/engine_file.hpp"
#include "jit/engine_core.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// `open_engine`, for the parts of Tinforge that look inside.
std::shared_ptr<EngineCore> open_core(const std::string& path, const EngineOptions& options);
std::shared_ptr<EngineCore> open_core(const EngineFile& file, const EngineOptions& options);
/// Compiles a source through the cache. `path`, if any, only labels the entry. Weights that
/// `sibling` holds already are not held again.
std::shared_ptr<EngineCore> open_core(const Source& source, const std::string& path,
                                      const EngineOptions& options,
                                      const EngineCore* sibling = nullptr);

/// What an engine's file holds, but for the executables: the caller may change it, and open it. The
/// weights are shared, not copied.
EngineFile file_of(const EngineCore& engine);

/// "25%", or a size such as "512MiB". Throws InputError.
WeightBudget parse_weight_budget(std::string_view text);

/// The device that `options` or the environment names.
std::string device_of(const EngineOptions& options);

/// Whether the file starts as an engine file does, or is named like one. Throws FileError if it
/// cannot be read.
bool is_engine_file(const std::string& path);

}  // namespace tinforge

#pragma GCC visibility pop
