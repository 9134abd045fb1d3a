// Kernels read a size that depends on data, so that the host need not wait for it. It assumes
// nothing of values.

#include "passes/padding/device_size.hpp"

#include <algorithm>

namespace tinforge {
namespace {

bool is_linear(const Program& program, const std::string& symbol) {
  Shape sizes = program.extents;
  for (const Instruction& step : program.steps) sizes.push_back(step.limit);
  each_affine(program, [&](const Affine& affine) {
    sizes.push_back(affine.offset);
    std::ranges::copy(affine.strides, std::back_inserter(sizes));
  });
  sizes.push_back(product(program.extents));
  return std::ranges::all_of(sizes, [&](const Dim& size) {
    const auto line = linear_in(size, symbol);
    // Grids are made for the bound.
    return line && line->second.lower_bound() >= 0;
  });
}

bool can_read(const Layer& layer, const std::string& symbol) {
  if (layer.program && !is_linear(*layer.program, symbol)) return false;
  if (!layer.anchor) return true;
  const auto* attention = layer.as<op::Attention>();
  const bool is_plain_matmul =
      layer.as<op::MatMul>() && layer.has_weights() && layer.anchor_type.shape.size() == 2;
  if (attention != nullptr ? !attention->is_packed : !is_plain_matmul) return false;
  SymbolSet in_places;
  for (const Operand& operand : std::span(layer.inputs).first(layer.anchor_inputs)) {
    operand.offset.collect_symbols(in_places);
    for (std::size_t axis = 0; axis < operand.shape.size(); ++axis) {
      if (operand.shape[axis] != 1) operand.strides[axis].collect_symbols(in_places);
    }
  }
  return !in_places.contains(symbol) && linear_in(product(layer.anchor_type.shape), symbol);
}

}  // namespace

bool keep_size_on_device(LayerGraph& graph, const std::string& symbol) {
  const auto reader = std::ranges::find_if(graph.layers, [&](const Layer& layer) {
    return layer.as<op::ReadSizes>() && layer.as<op::ReadSizes>()->symbols == std::vector{symbol};
  });
  if (reader == graph.layers.end()) return true;
  const Operand size = reader->inputs[0];
  graph.device_size = {symbol, reader->as<op::ReadSizes>()->most.at(0)};
  graph.layers.erase(reader);
  // The host binds it when a run starts.
  SymbolSet known;
  for (const BufferPort& input : graph.inputs) collect_symbols(input.type.shape, known);
  SymbolSet needed;
  graph.device_size->most.collect_symbols(needed);
  if (!std::ranges::includes(known, needed)) return false;
  for (Layer& layer : graph.layers) {
    SymbolSet symbols;
    collect_symbols(layer, symbols);
    if (!symbols.contains(symbol)) continue;
    if (!can_read(layer, symbol)) return false;
    layer.device_symbol = symbol;
    layer.inputs.push_back(size);
  }
  return true;
}

}  // namespace tinforge
