#pragma once

#include "passes/pipeline.hpp"
#include "passes/rewriter.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// An assignment to much of a tensor becomes concatenations, which fuse. Any other becomes a
/// Scatter, which costs only what it changes.
std::optional<Value> lower_assignment(Rewriter& r, const Node& node, const PassOptions& options);

/// Any arithmetic that equals GELU, in its erf or tanh form, becomes one op.
std::optional<Value> recover_gelu(Rewriter& r, const Node& node);
/// v softmax(s)', as attention between channels-first tensors has it, becomes (softmax(s) v')'.
std::optional<Value> put_weights_first(Rewriter& r, const Node& node);
/// softmax(q k') v, with any scales and masks on the scores, becomes Attention.
std::optional<Value> recover_attention(Rewriter& r, const Node& node);
/// A gather from a constant [entries, heads] by the distance from a query to a key becomes a row
/// for each head, of which each query sees a window.
std::optional<Value> look_up_by_distance(Rewriter& r, const Node& node);
/// Attention's kernels apply its scale after q k', which must then stay far from overflowing.
inline constexpr double kLargestAttentionScale = 0x1p20;
/// Whether the back end has a kernel for such an Attention.
bool is_claimed(const Capabilities& capabilities, DataType type, const Dim& head_size,
                const Dim& value_head_size, const Dim& scores);
/// Decomposes the composites that the back end does not claim, and readies the masks of the others.
std::optional<Value> expand_composites(Rewriter& r, const Node& node);
/// Pads the heads of an Attention in 16 bits to the back end's multiple, for its matrix units.
std::optional<Value> widen_heads(Rewriter& r, const Node& node, const PrecisionPolicy& policy);

/// A batched matmul by a single matrix becomes a plain one, with the batch axes in its rows.
std::optional<Value> flatten_matmul(Rewriter& r, const Node& node);
/// A batch axis that joins two of an operand's, such as images and heads, becomes two again, so
/// that a back end with such a kernel for 16 bits reads the operand in place.
std::optional<Value> split_batch_axis(Rewriter& r, const Node& node, const PrecisionPolicy& policy);
/// A constant scale or shift for each channel, as in batch normalisation, moves into the weights
/// and the bias of the matmul or convolution before it, if that changes only the last bits.
std::optional<Value> fold_into_weights(Rewriter& r, const Node& node);
/// Matmuls of one tensor with several weights, as for Q, K and V, become slices of one matmul.
std::optional<Value> merge_matmuls(Rewriter& r, const Node& node);
/// A pad with what a window's padding stands for, as TensorFlow's models have, joins that.
std::optional<Value> absorb_padding(Rewriter& r, const Node& node);
/// Moves a window's padding into its input, as copies of `fill`.
Value pad_explicitly(Builder& b, Value x, Value fill, Window& window);
/// Does so for a convolution whose weights may not be finite: zeros times those are NaNs, which a
/// kernel that skips its padding would miss.
std::optional<Value> pad_for_any_weights(Rewriter& r, const Node& node);
/// A convolution over patches that do not overlap becomes a matmul.
std::optional<Value> convolution_as_matmul(Rewriter& r, const Node& node);
/// Pads a convolution's input channels, or an 8-bit matmul's K, to the back end's multiple.
std::optional<Value> widen_channels(Rewriter& r, const Node& node, const PrecisionPolicy& policy);
/// Where a convolution in 16 bits has so few channels that padding them would double its work, its
/// taps along the last axis become channels.
std::optional<Value> taps_as_channels(Rewriter& r, const Node& node, const PrecisionPolicy& policy);
/// Pads the columns of a large matmul in 16 bits, so that its rows can be stored in whole vectors.
std::optional<Value> widen_columns(Rewriter& r, const Node& node, const PassOptions& options);
/// Pads its K, so that the rows of its left operand start on whole vectors.
std::optional<Value> widen_k(Rewriter& r, const Node& node, const PassOptions& options);
/// A large pool of stride 1 becomes one along each axis.
std::optional<Value> separate_pool(Rewriter& r, const Node& node);
/// A convolution that makes a few channels of each one becomes a depthwise one, of repeated
/// channels.
std::optional<Value> repeat_depthwise_channels(Rewriter& r, const Node& node);
/// Parts of a concatenation that do the same to evenly spaced slices are computed as one.
std::optional<Value> reroll_parts(Rewriter& r, const Node& node, const PassOptions& options);
/// A concatenation of many parts, all but the last of which an earlier one holds, starts from that.
std::optional<Value> extend_concatenation(Rewriter& r, const Node& node);
/// A weighted sum along a concatenation becomes one for each part.
std::optional<Value> sum_by_parts(Rewriter& r, const Node& node);
/// A reduction of two to four short rows becomes pointwise steps.
std::optional<Value> unroll_reduction(Rewriter& r, const Node& node);
/// A reduction of very few, very long rows runs in two stages, so that all cores share it.
std::optional<Value> split_long_reduction(Rewriter& r, const Node& node,
                                          const PassOptions& options);

}  // namespace tinforge

#pragma GCC visibility pop
