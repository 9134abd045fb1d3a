// Scan, scatter, top-k and the coordinates of true elements: the anchors whose results depend on
// the order of elements.

#include "backends/cuda/tactics/sequence.hpp"

#include "backends/cuda/tactics/families.hpp"
#include "backends/cuda/tactics/ordering.hpp"

namespace tinforge::cuda {
namespace {

void add_top_k(KernelChain& chain, const Layer& layer, const GpuTarget& target) {
  const op::TopK& top = *layer.as<op::TopK>();
  const Operand& x = layer.inputs[0];
  Ordering ordering{x.dtype, product({x.shape.begin(), x.shape.end() - 1}), x.shape.back(), top.k};
  ordering.declare(chain);
  chain.line("INLINE Key key_at(const Args& a, i64 row, u32 index) {{");
  chain.line("  return {}_key(a.in0[row * length(a) + index]);\n}}",
             top.largest ? "descending" : "ascending");
  chain.line("INLINE void deliver(const Args& a, i64 row, u32 rank, u32 index) {{");
  chain.line("  a.out[row * count(a) + rank] = index;\n}}");
  ordering.launch(chain, target);
}

void add_non_zero(KernelChain& chain, const Layer& layer) {
  constexpr std::int64_t kThreads = 256;
  constexpr std::int64_t kTile = kThreads * 16;
  // Each block adds up the counts of those before it.
  constexpr std::int64_t kMostSegments = 1024;
  const Shape& shape = layer.inputs[0].shape;
  const Dim elements = chain.declare("elements", product(shape));
  const Dim span = chain.declare("span", max(ceil_div(elements, kTile * kMostSegments), 1) * kTile);
  const Dim segments = ceil_div(elements, span);
  chain.constant("kTile", kTile);
  chain.size_function("count", layer.anchor_type.shape[1]);
  chain.reserve("totals", "i64", segments * 8);
  chain.line("template <class T>\nINLINE void write_coordinates(const Args& a, i64* to, T at) {{");
  for (std::size_t axis = shape.size() - 1; axis > 0; --axis) {
    chain.line("  to[{0} * count(a)] = at % T({1}), at /= T({1});", axis,
               chain.size(max(shape[axis], 1)));
  }
  chain.line("  *to = at;\n}}");
  chain.include("block_scan");
  chain.include("non_zero");
  chain.launch({"count", max(segments - 1, 0), kThreads}, "count_segments(a)");
  chain.launch({"list", segments, kThreads}, "list_segments(a)");
}

KernelSpec generate_sequence(const Layer& layer, const TacticConfig& /*config*/,
                             const GpuTarget& target) {
  const DataType type = layer.inputs[0].dtype;
  KernelChain chain(layer);
  chain.line("using Element = {};\nusing Widened = {};", stored_type(type),
             register_type(compute_type(type)));
  if (layer.as<op::Cumulative>()) add_cumulative(chain, layer, target);
  if (layer.as<op::Scatter>()) add_scatter(chain, layer, target);
  if (layer.as<op::TopK>()) add_top_k(chain, layer, target);
  if (layer.as<op::NonZero>()) add_non_zero(chain, layer);
  return chain.finish();
}

}  // namespace

void print_combiner(KernelSource& source, ReduceKind kind, DataType type) {
  source.line("INLINE Widened identity() {{ return {}; }}",
              literal(identity_of(kind, compute_type(type))));
  source.line("INLINE Widened combine(Widened x, Widened y) {{ return op::{}(x, y); }}",
              combiner(kind));
}

const KernelFamily kSequenceFamily{
    "sequence", one_config_for<op::Cumulative, op::Scatter, op::TopK, op::NonZero>,
    generate_sequence};

}  // namespace tinforge::cuda
