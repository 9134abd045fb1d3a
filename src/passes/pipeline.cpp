// The pass pipeline: graph rewrites, quantisation, fusion, then passes over layers. Each rewrite
// runs once, in the order given here, and states its own assumptions.

#include "passes/pipeline.hpp"

#include <algorithm>
#include <ranges>

#include "passes/fusion/fusion.hpp"
#include "passes/fusion/program_writer.hpp"
#include "passes/layer_table.hpp"
#include "passes/merge_rotations.hpp"
#include "passes/pad_channels.hpp"
#include "passes/padding/device_size.hpp"
#include "passes/padding/pack_tokens.hpp"
#include "passes/patterns.hpp"
#include "passes/precision/compact_weights.hpp"
#include "passes/precision/integer_matmul.hpp"
#include "passes/precision/quantize.hpp"
#include "passes/precision/quantize_early.hpp"
#include "passes/precision/quantize_steps.hpp"
#include "passes/precision/weight_only.hpp"
#include "passes/slice_early.hpp"
#include "passes/storage.hpp"
#include "passes/unread_sizes.hpp"

namespace tinforge {
namespace {

struct Pass {
  Pattern pattern;
  /// A graph with no such node is not copied for it.
  bool (*needs)(const Node& node);
  std::string knob;
};

template <class... Kinds>
bool is_kind(const Node& node) {
  return is_any<Kinds...>(node.op);
}

bool is_s_curve(const Node& node) {
  const auto* pointwise = std::get_if<op::Pointwise>(&node.op);
  return pointwise != nullptr &&
         (pointwise->opcode == Opcode::erf || pointwise->opcode == Opcode::tanh);
}

bool takes_transposed_softmax(const Node& node) {
  return is_any<op::Transpose>(node.op) && node.inputs[0].as<op::Softmax>();
}

bool gives_bytes(const Node& node) {
  return !node.outputs.empty() && is_byte(node.outputs[0].dtype);
}

bool computes_bytes(const Node& node) { return gives_bytes(node) && !node.is_foldable; }

bool has_channels(const Node& node) {
  return is_any<op::Conv>(node.op) ||
         (is_any<op::MatMul>(node.op) && is_8_bit_quantized(node.inputs[0].dtype()));
}

bool has_few_channels(const Node& node) {
  return is_any<op::Conv>(node.op) && node.inputs[0].dim(-1).upper_bound() <= 4;
}

bool has_odd_columns(const Node& node) {
  return is_any<op::MatMul>(node.op) && !node.output().dim(-1).is_multiple_of(4);
}

bool has_uneven_k(const Node& node) {
  return is_any<op::MatMul>(node.op) && !node.inputs[0].dim(-1).is_multiple_of(8);
}

bool is_batched_matmul(const Node& node) {
  return is_any<op::MatMul>(node.op) && node.output().rank() == 3;
}

bool has_groups(const Node& node) {
  const auto* conv = std::get_if<op::Conv>(&node.op);
  return conv != nullptr && conv->groups > 1 && node.outputs[0].shape.back() != conv->groups;
}

bool has_uneven_heads(const Node& node) {
  return is_any<op::Attention>(node.op) &&
         !(node.inputs[0].dim(3).is_multiple_of(8) && node.inputs[2].dim(3).is_multiple_of(8));
}

bool is_long_concatenation(const Node& node) {
  return is_any<op::Concat>(node.op) && node.inputs.size() > kMostInlinedParts;
}

void run(const std::vector<Pass>& passes, Graph& graph, const PassOptions& options) {
  for (const Pass& pass : passes) {
    if (options.skipped.contains(pass.knob) ||
        std::ranges::none_of(graph.nodes, [&](const auto& node) { return pass.needs(*node); })) {
      continue;
    }
    graph = Rewriter::apply(graph, options.capabilities, pass.pattern);
  }
}

}  // namespace

std::optional<std::int64_t> PassOptions::typical_of(const Dim& size) const {
  SymbolSet symbols;
  size.collect_symbols(symbols);
  if (!std::ranges::includes(std::views::keys(typical), symbols)) return std::nullopt;
  return size.evaluate(typical);
}

Graph canonicalize(const Graph& source, const PassOptions& given) {
  PassOptions options = given;
  // Attention on float32 will be stored in 16 bits.
  if (Capabilities& able = options.capabilities; options.precision.storage_type)
    able.max_head_size = std::max(able.max_head_size, able.max_half_head_size);
  Graph graph = Rewriter::apply(source, options.capabilities);
  drop_unread_sizes(graph);
  const auto assign = [&](Rewriter& r, const Node& node) {
    return lower_assignment(r, node, options);
  };
  run({{assign, is_kind<op::Assign>},
       {recover_gelu, is_s_curve, "recover_gelu"},
       {look_up_by_distance, is_kind<op::Gather>},
       {put_weights_first, takes_transposed_softmax},
       {recover_attention, is_kind<op::MatMul>}},
      graph, options);
  if (options.capabilities.interprets_programs)
    run({{quantize_before_reordering, computes_bytes}}, graph, options);
  run({{expand_composites, is_kind<op::Softmax, op::Normalize, op::Attention>},
       {flatten_matmul, is_kind<op::MatMul>, "flatten_products"},
       {recover_integer_matmul, gives_bytes},
       {keep_weights_quantized, gives_bytes},
       {absorb_padding, is_kind<op::Pad>},
       {pad_for_any_weights, is_kind<op::Conv>},
       {fold_into_weights, is_kind<op::MatMul, op::Conv>, "fold_scales"},
       {merge_matmuls, is_kind<op::MatMul>, "merge_products"}},
      graph, options);
  return graph;
}

Graph simplify(const Graph& source, const PassOptions& options) {
  Graph graph = canonicalize(source, options);
  if (options.precision.quantized_type && options.capabilities.multiplies_bytes) {
    graph = quantize(graph, options.capabilities, options.precision);
    if (options.capabilities.fuses_quantize)
      run({{fold_factors, is_kind<op::Pointwise>, "fold_scales"}}, graph, options);
  }
  if (options.precision.weight_bits != 0 && options.capabilities.multiplies_bytes) {
    const auto compact = [&](Rewriter& r, const Node& node) {
      return quantize_weights(r, node, options.precision);
    };
    run({{compact, is_kind<op::MatMul>}}, graph, options);
  }
  if (options.capabilities.interprets_programs) {
    run({{pool_before_dequantizing, computes_bytes},
         {quantize_before_joining, gives_bytes},
         {drop_requantization, gives_bytes},
         {sum_by_parts, is_kind<op::Concat>},
         {unroll_reduction, is_kind<op::Reduce>}},
        graph, options);
  }
  graph = pack_tokens(std::move(graph), options);
  if (!options.skipped.contains("slice_early"))
    graph = slice_early(std::move(graph), options.capabilities);
  if (!options.skipped.contains("fuse_epilogues"))
    graph = merge_rotations(std::move(graph), options.capabilities);
  const auto widen = [&](Rewriter& r, const Node& node) {
    return widen_channels(r, node, options.precision);
  };
  const auto split_batch = [&](Rewriter& r, const Node& node) {
    return split_batch_axis(r, node, options.precision);
  };
  const auto pad_heads = [&](Rewriter& r, const Node& node) {
    return widen_heads(r, node, options.precision);
  };
  const auto pad_columns = [&](Rewriter& r, const Node& node) {
    return widen_columns(r, node, options);
  };
  const auto gather_taps = [&](Rewriter& r, const Node& node) {
    return taps_as_channels(r, node, options.precision);
  };
  const auto split_reduction = [&](Rewriter& r, const Node& node) {
    return split_long_reduction(r, node, options);
  };
  const auto reroll = [&](Rewriter& r, const Node& node) { return reroll_parts(r, node, options); };
  const auto pad_k = [&](Rewriter& r, const Node& node) { return widen_k(r, node, options); };
  run({{split_batch, is_batched_matmul},
       {pad_heads, has_uneven_heads, "widen_channels"},
       {convolution_as_matmul, is_kind<op::Conv>, "conv_as_product"}},
      graph, options);
  if (!options.skipped.contains("widen_channels")) graph = pad_channels(std::move(graph), options);
  run({{pad_columns, has_odd_columns, "widen_channels"},
       {pad_k, has_uneven_k, "widen_channels"},
       {gather_taps, has_few_channels, "widen_channels"},
       {widen, has_channels, "widen_channels"},
       {separate_pool, is_kind<op::Pool>},
       {repeat_depthwise_channels, has_groups},
       {reroll, is_long_concatenation},
       {extend_concatenation, is_long_concatenation},
       {split_reduction, is_kind<op::Reduce>, "split_reductions"}},
      graph, options);
  return graph;
}

LayerGraph to_layers(const Graph& graph, const PassOptions& options) {
  const Capabilities& capabilities = options.capabilities;
  if (!capabilities.optimizes) return lower_plainly(graph, options);
  LayerGraph layers = fuse(simplify(graph, options), options);
  if (capabilities.computes_masks) recover_mask_bands(layers);
  shrink_mask_tables(layers);
  if (options.precision.quantized_type && capabilities.fuses_quantize) permit_approximation(layers);
  const bool fuses_epilogues = !options.skipped.contains("fuse_epilogues");
  if (fuses_epilogues) attach_epilogues(layers, capabilities);
  if (options.precision.storage_type) store_in_half(layers, capabilities, options.precision);
  if (fuses_epilogues) attach_extra_stores(layers);
  if (fuses_epilogues && !capabilities.interprets_programs) merge_into_reductions(layers);
  if (fuses_epilogues && capabilities.absorbs_readers) absorb_readers(layers, options.precision);
  if (capabilities.wants_transposed_weights && !options.skipped.contains("transpose_weights")) {
    transpose_weights(layers);
  }
  if (capabilities.interprets_programs) keep_weights_in_half(layers);
  write_in_place(layers);
  if (!capabilities.reads_sizes_on_device || keep_size_on_device(layers, kTokenCount))
    return layers;
  PassOptions padded = options;
  padded.capabilities.packs_tokens = false;
  return to_layers(graph, padded);
}

}  // namespace tinforge
