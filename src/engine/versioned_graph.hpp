#pragma once

#include "engine/cache_key.hpp"
#include "store/cache.hpp"
#include "tinforge/graph.hpp"

namespace tinforge {

/// The calls that `define` makes. With a graph_version, the cache keeps them under `cache_key`,
/// less the weights that files hold, and a hit does not call it.
Source source_of_graph(const GraphFunction& define, const EngineOptions& options, Cache& cache,
                       CacheKey cache_key);

}  // namespace tinforge
