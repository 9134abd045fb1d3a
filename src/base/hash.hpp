#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#pragma GCC visibility push(default)

namespace tinforge {

/// XXH3: stable across processes and releases, and not for use against an adversary.
std::uint64_t hash64(const void* data, std::size_t bytes, std::uint64_t seed = 0);
inline std::uint64_t hash64(std::string_view text) { return hash64(text.data(), text.size()); }
inline std::uint64_t hash_combine(std::uint64_t seed, std::uint64_t value) {
  return hash64(&value, sizeof value, seed);
}

/// Of at most 4 KiB from all over `bytes`, to find candidates for a comparison in full.
std::uint64_t hash_of_samples(std::string_view bytes);
/// Sparse weights may all look alike, and comparing each pair would take quadratic time.
inline constexpr std::ptrdiff_t kMostAlikeCompared = 8;

/// The 128-bit XXH3 of `text` in hexadecimal, for keys that stand in for their content.
std::string digest(std::string_view text);

}  // namespace tinforge

#pragma GCC visibility pop
