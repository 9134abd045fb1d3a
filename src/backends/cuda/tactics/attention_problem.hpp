#pragma once

#include "backends/cuda/codegen/kernel_source.hpp"

namespace tinforge::cuda {

/// What the attention families share. With packed tokens, the sizes are those of the padded batch.
struct AttentionSizes {
  explicit AttentionSizes(const Layer& layer);

  Dim blocks(std::int64_t queries_per_block) const {
    return batch * heads * ceil_div(queries, queries_per_block);
  }

  op::Attention attention;
  std::optional<TensorType> mask;
  Dim batch;
  Dim queries;
  Dim heads;
  Dim heads_per_key;
  Dim keys;
  std::int64_t head_size;
  std::int64_t value_head_size;
  /// Packed tokens have moved against the mask's tiles.
  bool has_tiles;
  /// Whether the mask follows indices.
  bool gathers;
};

/// The most elements, up to `most`, in which the rows of q, k and v can be read.
std::int64_t widest_piece(const Layer& layer, std::int64_t most);
/// Whether the layer is attention that tensor cores can run.
bool suits_tensor_cores(const Layer& layer);

struct AttentionPlan {
  bool skips_tiles;
  /// A warp or block takes this many keys at a time.
  std::int64_t keys_at_once;
  std::int64_t piece;
  std::int64_t epilogue_width;
  /// Unless it is 0, blocks screen for the head that lies this much further on. Each key tile of
  /// each head then has a byte of scratch memory.
  Dim lookahead = 0;
  /// Whether the kernel gives the mask its MaskBits. A warp's rows must then be of one head.
  bool slices_mask = false;
};

/// Prints the mask, the epilogue, kernels/attention_problem.cuh and attention_screening.cuh.
void print_attention(KernelSource& source, const Layer& layer, const AttentionPlan& plan);

}  // namespace tinforge::cuda
