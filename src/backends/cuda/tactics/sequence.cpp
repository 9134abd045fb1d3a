// Scan, scatter and top-k: the anchors whose results depend on the order of elements. Where there
// are two algorithms, both are compiled, and the sizes of a run decide which gets blocks.

#include "backends/cuda/codegen/kernel_source.hpp"
#include "backends/cuda/tactics/families.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kThreads = 256;

void print_combiner(KernelSource& source, ReduceKind kind, DataType type) {
  source.line("INLINE Widened identity() {{ return {}; }}",
              literal(identity_of(kind, compute_type(type))));
  source.line("INLINE Widened combine(Widened x, Widened y) {{ return op::{}(x, y); }}",
              combiner(kind));
}

// Of two kernels, the one that does not suit the sizes gets no blocks.
KernelSpec cumulative(KernelSource& source, const op::Cumulative& running, const Operand& x) {
  constexpr std::int64_t kShortestForABlock = 64;
  constexpr std::int64_t kMostLinesForBlocks = 16384;
  const Dim length = x.shape[running.axis];
  const Dim inner = product({x.shape.begin() + running.axis + 1, x.shape.end()});
  const Dim lines = product({x.shape.begin(), x.shape.begin() + running.axis}) * inner;
  const Dim uses_blocks =
      min(is_less(kShortestForABlock, length), is_less(lines, kMostLinesForBlocks));
  print_combiner(source, running.kind, x.dtype);
  source.size_function("length", length);
  source.size_function("inner", inner);
  source.size_function("lines", lines);
  source.include("cumulative");
  return source.finish(
      {{"line_per_thread", (Dim(1) - uses_blocks) * ceil_div(lines, kThreads), kThreads},
       {"line_per_block", uses_blocks * lines, kThreads}});
}

KernelSpec scatter(KernelSource& source, const op::Scatter& kind, const Layer& layer) {
  const Operand& data = layer.inputs[0];
  const Dim updates = layer.inputs[1].shape[0];
  source.line("#define COMBINES {:d}\nusing Word = {};", kind.combine.has_value(),
              size_of(data.dtype) == 8 ? "u64" : "u32");
  if (kind.combine) print_combiner(source, *kind.combine, data.dtype);
  source.size_function("rows", data.shape[0]);
  source.size_function("width", data.shape[1]);
  source.size_function("updates", updates);
  source.constant("kIsInPlace", layer.is_in_place);
  source.include("scatter");
  // In place, all that is left to prepare is a vote for each row.
  const Dim prepared = !layer.is_in_place ? product(data.shape) : kind.combine ? 0 : data.shape[0];
  KernelSpec spec =
      source.finish({{"copy", ceil_div(prepared, kThreads), kThreads},
                     {"elect", kind.combine ? 0 : ceil_div(updates, kThreads), kThreads},
                     {"update", ceil_div(updates * data.shape[1], kThreads), kThreads}});
  spec.scratch_bytes = kind.combine ? 0 : data.shape[0] * 8;
  return spec;
}

KernelSpec top_k(KernelSource& source, const op::TopK& top, const Operand& x) {
  constexpr std::int64_t kMostSearched = 32;
  constexpr std::int64_t kEntryBytes = 16;
  const Dim length = x.shape.back();
  const Dim rows = product({x.shape.begin(), x.shape.end() - 1});
  const Dim sorts = is_less(kMostSearched, top.k);
  const std::int64_t threads = length.upper_bound() <= 128   ? 32
                               : length.lower_bound() > 4096 ? 1024
                                                             : kThreads;
  source.constant("kThreads", threads);
  source.constant("kLargest", top.largest);
  source.size_function("length", length);
  source.size_function("count", top.k);
  source.include("top_k");
  KernelSpec spec = source.finish(
      {{"search", (Dim(1) - sorts) * rows, threads}, {"sort", sorts * rows, threads}});
  spec.scratch_bytes = sorts * rows * length * kEntryBytes;
  return spec;
}

Configs list(const Layer& layer, const TacticContext& /*context*/, const GpuTarget& /*target*/) {
  return layer.anchor && is_any<op::Cumulative, op::Scatter, op::TopK>(*layer.anchor) ? Configs(1)
                                                                                      : Configs{};
}

KernelSpec generate_sequence(const Layer& layer, const TacticConfig& /*config*/,
                             const GpuTarget& /*target*/) {
  const Operand& x = layer.inputs[0];
  KernelSource source(layer);
  source.line("using Element = {};\nusing Widened = {};", stored_type(x.dtype),
              register_type(compute_type(x.dtype)));
  if (const auto* running = layer.as<op::Cumulative>()) return cumulative(source, *running, x);
  if (const auto* top = layer.as<op::TopK>()) return top_k(source, *top, x);
  return scatter(source, *layer.as<op::Scatter>(), layer);
}

}  // namespace

const KernelFamily kSequenceFamily{"sequence", list, generate_sequence};

}  // namespace tinforge::cuda
