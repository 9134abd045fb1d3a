#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plugins/variant.hpp"

#pragma GCC visibility push(default)

/// A plugin's compiled GPU kernels, and the forms in which they are stored.
namespace tinforge {

struct KernelBundle {
  std::vector<KernelVariant> variants;
  /// The SHA-256 of the manifest's entries, which hold those of the cubins.
  std::string digest;
  std::string manifest;
};

std::string sha256(std::string_view bytes);

KernelBundle make_bundle(std::vector<KernelVariant> variants);

/// Gives a cubin by its file's name and its stated size, or nothing if it is missing.
using CubinReader =
    std::function<std::optional<std::string>(const std::string& file, std::size_t bytes)>;
/// Checks the manifest and every cubin. Throws FileError.
KernelBundle read_bundle(std::string_view manifest, const CubinReader& read_cubin);

/// Source text, for C or C++, that puts the bundle into a library.
std::string embedding_source(const KernelBundle& bundle);
/// The checked bundle in the bytes of a library, if it has one. Throws FileError.
std::optional<KernelBundle> embedded_bundle(std::string_view library);

}  // namespace tinforge

#pragma GCC visibility pop
