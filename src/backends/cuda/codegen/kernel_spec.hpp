#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ir/layer.hpp"

namespace tinforge::cuda {

struct KernelLaunch {
  std::string name;
  Dim blocks;  ///< With none, the launch is skipped.
  std::int64_t threads;
  std::int64_t shared_bytes = 0;
  std::int64_t cluster = 1;
  /// Whether all blocks must run at once. It then starts only after the kernel before it has ended.
  bool is_cooperative = false;
  /// Whether it only copies the first input to the output, and so is skipped if they are one.
  bool only_copies = false;
};

/// How TMA reads tiles of `rows` rows from one of the layer's inputs: a matrix, the patches of a
/// convolution, or one head of attention.
struct TileSource {
  int input;
  std::int64_t rows;
  /// 128 or 64.
  std::int64_t row_bytes = 128;
  /// So many more patches follow each line of a convolution's.
  std::int64_t halo = 0;
};

/// Generated kernels that run one layer, one after the other. Each takes the same `Args`, whose
/// `launch` counts them from 0, then a tensor map for each of `tiles`.
struct KernelSpec {
  std::string source;
  /// What `Args::size` holds.
  Shape sizes;
  std::vector<KernelLaunch> launches;
  Dim scratch_bytes;
  std::vector<TileSource> tiles;
  /// Whether it needs a large first-level cache, which takes the place of shared memory.
  bool wants_cache = false;
  /// The inputs that are weights which all get read, and their bytes. The largest comes last.
  std::vector<std::pair<int, std::int64_t>> streamed;
  /// As in Tactic.
  std::function<std::optional<Tensor>(int input, const Tensor& buffer)> derive_weight;
  std::string packing;
  /// If it is set, it adds the spec's own symbols to a run's sizes, or throws InputError.
  std::function<Sizes(Sizes sizes)> complete_sizes;
};

}  // namespace tinforge::cuda
