#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "frontend/source.hpp"
#include "store/cache.hpp"

namespace tinforge {

/// Of the large weights and their places in their files, which are read only if they are new.
std::string digest_of_weights(const Source& source, Cache& cache);

/// Of the values of all weights, large or small, whichever files hold them.
std::string digest_of_values(const Source& source);

/// A digest of each float weight, by its name and shape, as a calibration cache holds them. A part
/// or a shard of a model so agrees with the whole on all that both have.
std::map<std::string, std::uint32_t> float_weight_digests(const Source& source);

}  // namespace tinforge
