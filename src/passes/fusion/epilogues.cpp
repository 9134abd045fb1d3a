// Epilogue fusion: a pointwise program that alone reads a matmul or convolution joins its layer,
// and a quantise step joins the layer that makes its input. The steps and their order stay, so it
// assumes nothing of values.

#include <algorithm>
#include <numeric>

#include "passes/fusion/epilogues.hpp"
#include "passes/fusion/fusion.hpp"
#include "passes/fusion/paired_epilogue.hpp"
#include "passes/precision/quantize_steps.hpp"
#include "passes/view.hpp"

namespace tinforge {
namespace {

using Kind = Instruction::Kind;

// Pools of more axes have no kernel that takes an epilogue.
bool can_quantize(const Layer& layer) {
  const auto* pool = layer.as<op::Pool>();
  return layer.as<op::Attention>() ||
         (pool != nullptr && !pool->window.kernel.empty() && pool->window.kernel.size() <= 3);
}

// An epilogue's tiles span its last two axes, while a program of its own chooses any two. Those
// are short beside an operand that is upsampled.
bool has_small_tiles(const Program& epilogue) {
  constexpr std::int64_t kFewestTileElements = 256;
  const Shape& extents = epilogue.extents;
  return extents.size() > 3 &&
         product({extents.end() - 2, extents.end()}).upper_bound() <= kFewestTileElements;
}

void join(Layer anchor, Program epilogue, int input, Layer& layer) {
  for (Instruction& step : epilogue.steps) {
    if (step.kind == Kind::load) step.input += anchor.anchor_inputs - (step.input > input ? 1 : 0);
  }
  layer.inputs.erase(layer.inputs.begin() + input);
  anchor.inputs.insert(anchor.inputs.end(), layer.inputs.begin(), layer.inputs.end());
  anchor.outputs = layer.outputs;
  anchor.program = std::move(epilogue);
  // A quantise step has the sources of the matmul that reads it. A pool or attention must not take
  // those, or that matmul's precision would apply to it.
  if (anchor.is_matmul_or_conv()) merge_sources(anchor.sources, layer.sources);
  layer = std::move(anchor);
}

}  // namespace

std::optional<Program> as_epilogue(Program program, int input, const Shape& result) {
  const auto reads_it = [&](const Instruction& step) {
    return step.kind == Kind::load && step.input == input;
  };
  const auto load = std::ranges::find_if(program.steps, reads_it);
  if (std::ranges::count_if(program.steps, reads_it) != 1 || load->guard != Instruction::kNone ||
      load->affine.offset != 0 || product(program.extents) != product(result)) {
    return std::nullopt;
  }
  const std::optional<Axes> order = dense_order(program.extents, load->affine.strides);
  if (!order) return std::nullopt;
  *load = {.kind = Kind::anchor, .type = load->type};
  permute_axes(program, *order);
  merge_axes(program, 0);

  const Dim& columns = result.back();
  const std::optional<Dim> rows = exact_div(program.extents.back(), columns);
  if (!rows) return std::nullopt;
  program.extents.back() = *rows;
  program.extents.push_back(columns);
  each_affine(program, [&](Affine& affine) {
    affine.strides.push_back(affine.strides.back());
    affine.strides[affine.strides.size() - 2] = affine.strides.back() * columns;
  });
  merge_axes(program, 1);
  return program;
}

bool can_be_epilogue(const Layer& layer) {
  return !layer.anchor && layer.program->row_axes == 0 &&
         std::ranges::all_of(layer.program->steps, [](const Instruction& step) {
           return step.offset == Instruction::kNone && step.opcode != Opcode::checked_index;
         });
}

bool fills_output_in_order(const Layer& layer) {
  if (!layer.program) return true;
  const Program& program = *layer.program;
  return !program.stores_per_row && layer.outputs[0].offset == 0 &&
         program.store == Affine{0, dense_strides(program.extents)} &&
         product(program.extents) == product(layer.outputs[0].shape);
}

bool has_functions(const Program& program) {
  return std::ranges::any_of(program.steps, [](const Instruction& step) {
    return step.kind == Kind::compute && step.opcode >= Opcode::exp &&
           step.opcode <= Opcode::gelu_tanh;
  });
}

bool has_own_half_kernel(const Layer& layer) {
  constexpr std::int64_t kChannelMultiple = 8;
  if (!layer.has_weights() || !is_half(layer.inputs[operand::kWeights].dtype)) return false;
  const Operand& x = layer.inputs[0];
  const Operand& weights = layer.inputs[operand::kWeights];
  if (!is_static(weights.shape) || !is_static(weights.strides) || weights.offset != 0 ||
      product(weights.shape) == 0)
    return false;
  const auto* conv = layer.as<op::Conv>();
  if (conv == nullptr) return x.shape.size() == 2 && x.strides[1] == 1;
  const bool is_depthwise = weights.shape[0] == conv->groups && weights.shape.back() == 1;
  return !conv->window.kernel.empty() && conv->window.kernel.size() <= 3 &&
         conv->unread_channels == 0 &&
         (is_depthwise ||
          (conv->groups == 1 && x.shape.back().is_multiple_of(kChannelMultiple) && x.offset == 0));
}

void erase_layers(LayerGraph& graph, const std::vector<bool>& is_absorbed) {
  std::vector<Layer> kept;
  for (std::size_t index = 0; index < graph.layers.size(); ++index) {
    if (!is_absorbed[index]) kept.push_back(std::move(graph.layers[index]));
  }
  graph.layers = std::move(kept);
}

void attach_epilogues(LayerGraph& graph, const Capabilities& capabilities) {
  const std::vector<int> readers = count_readers(graph);
  std::vector<int> bare_producer(graph.buffers.size(), -1);
  std::vector<bool> is_absorbed(graph.layers.size());
  for (int index = 0; index < std::ssize(graph.layers); ++index) {
    Layer& layer = graph.layers[index];
    if (layer.is_matmul_or_conv() || can_quantize(layer)) {
      const int buffer = layer.outputs[0].buffer;
      const bool is_private =
          readers[buffer] == 1 && graph.buffers[buffer].kind == Buffer::Kind::activation;
      if (is_private) bare_producer[buffer] = index;
    }
    if (!can_be_epilogue(layer)) continue;
    // The latest producer first: the others then keep their place, and their inputs die as early.
    Axes inputs(layer.inputs.size());
    std::iota(inputs.begin(), inputs.end(), 0);
    const auto producer_of = [&](int input) { return bare_producer[layer.inputs[input].buffer]; };
    std::ranges::sort(inputs, std::greater(), producer_of);
    for (const int input : inputs) {
      const int producer = producer_of(input);
      if (producer < 0) break;
      const Layer& anchor = graph.layers[producer];
      const bool moves_heads = anchor.as<op::Attention>() && capabilities.fuses_quantize &&
                               layer.program->steps.size() == 1;
      if (!anchor.is_matmul_or_conv() && !only_quantizes(layer) && !moves_heads) continue;
      const Shape& result = anchor.anchor_type.shape;
      auto epilogue = as_epilogue(*layer.program, input, result);
      if (!epilogue && capabilities.pairs_columns && anchor.is_matmul() && anchor.has_weights() &&
          result.size() == 2) {
        epilogue = as_paired_epilogue(*layer.program, input, result);
      }
      if (!epilogue || (moves_heads && epilogue->store.strides.back() != 1)) continue;
      if (capabilities.interprets_programs && has_small_tiles(*epilogue)) continue;
      is_absorbed[producer] = true;
      join(std::move(graph.layers[producer]), std::move(*epilogue), input, layer);
      break;
    }
  }
  erase_layers(graph, is_absorbed);
}

}  // namespace tinforge
