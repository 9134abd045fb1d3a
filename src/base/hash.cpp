#include "base/hash.hpp"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>

namespace tinforge {

std::uint64_t hash64(const void* data, std::size_t bytes, std::uint64_t seed) {
  return XXH3_64bits_withSeed(data, bytes, seed);
}

std::uint64_t hash_of_samples(std::string_view bytes) {
  constexpr std::size_t kSamples = 64;
  constexpr std::size_t kSampleBytes = 64;
  // An odd step does not keep meeting the padding at the end of rows.
  const std::size_t step = std::max(kSampleBytes, bytes.size() / kSamples | 1);
  std::uint64_t hash = bytes.size();
  for (std::size_t at = 0; at < bytes.size(); at += step)
    hash = hash_combine(hash, hash64(bytes.substr(at, kSampleBytes)));
  return hash;
}

std::string digest(std::string_view text) {
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace tinforge
