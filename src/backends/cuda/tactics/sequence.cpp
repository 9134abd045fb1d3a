// Scan, scatter and top-k: the anchors whose results depend on the order of elements. Where there
// are two algorithms, both are compiled, and the sizes of a run decide which gets blocks.

#include "backends/cuda/tactics/sequence.hpp"

#include <algorithm>
#include <limits>

#include "backends/cuda/codegen/kernel_source.hpp"
#include "backends/cuda/tactics/families.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kThreads = 256;

// Of two kernels, the one that does not suit the sizes gets no blocks.
KernelSpec cumulative(KernelSource& source, const op::Cumulative& running, const Operand& x) {
  constexpr std::int64_t kShortestForABlock = 64;
  constexpr std::int64_t kMostLinesForBlocks = 16384;
  const Dim length = x.shape[running.axis];
  const Dim inner = product({x.shape.begin() + running.axis + 1, x.shape.end()});
  const Dim lines = product({x.shape.begin(), x.shape.begin() + running.axis}) * inner;
  const Dim uses_blocks =
      min(is_less(kShortestForABlock, length), is_less(lines, kMostLinesForBlocks));
  // Few lines are cut into segments, until there are blocks enough for the whole GPU.
  constexpr std::int64_t kShortestSegment = 8192;
  constexpr std::int64_t kEnoughBlocks = 512;
  const Dim segments =
      max(min(floor_div(length, kShortestSegment), floor_div(kEnoughBlocks, max(lines, 1))), 1);
  print_combiner(source, running.kind, x.dtype);
  source.size_function("segments", segments);
  source.size_function("segment_length", ceil_div(length, segments));
  source.size_function("length", length);
  source.size_function("inner", inner);
  source.size_function("lines", lines);
  source.include("cumulative");
  const Dim parts = is_less(1, segments) * lines * segments;
  KernelSpec spec = source.finish(
      {{"line_per_thread", (Dim(1) - uses_blocks) * ceil_div(lines, kThreads), kThreads},
       {"reduce_segments", parts, kThreads},
       {"scan_segments", uses_blocks * lines * segments, kThreads}});
  spec.scratch_bytes = parts * width_of(compute_type(x.dtype));
  return spec;
}

constexpr std::int64_t kLargestTile = 2048;

// 1 where repeated arg-max should beat sorting.
Dim prefers_search(const Dim& rows, const Dim& length, const Dim& k, std::int64_t threads,
                   const GpuTarget& target) {
  constexpr std::int64_t kMostSearched = 32;
  constexpr std::int64_t kLongestAlwaysSearched = 4096;
  // In the time that a searching thread takes for one element.
  constexpr std::int64_t kCostOfSortingTile = 50;
  constexpr std::int64_t kCostOfMerging = 50;
  const std::int64_t resident = 2 * target.multiprocessors;
  const Dim searching = k * ceil_div(length, threads) * ceil_div(rows, resident);
  const Dim sorting =
      ceil_div(rows * ceil_div(length, kLargestTile), resident) * kCostOfSortingTile +
      kCostOfMerging;
  return min(is_less(k, kMostSearched + 1),
             max(is_less(length, kLongestAlwaysSearched + 1), is_less(searching, sorting)));
}

KernelSpec top_k(KernelSource& source, const op::TopK& top, const Operand& x,
                 const GpuTarget& target) {
  constexpr std::int64_t kWays = 8;
  // No GPU has the memory for a longer row.
  constexpr std::int64_t kLongestRow = std::int64_t{1} << 38;
  const Dim length = x.shape.back();
  const Dim rows = product({x.shape.begin(), x.shape.end() - 1});
  const std::int64_t longest = std::clamp<std::int64_t>(length.upper_bound(), 1, kLongestRow);
  const std::int64_t threads = longest <= 128 ? 32 : length.lower_bound() > 4096 ? 1024 : kThreads;
  const std::int64_t tile = std::min(longest, kLargestTile);
  const bool has_wide_keys = size_of(x.dtype) == 8;
  const bool has_wide_indices = longest > std::numeric_limits<std::int32_t>::max();
  const Dim searches = prefers_search(rows, length, top.k, threads, target);
  const Dim sorts = Dim(1) - searches;
  const Dim row_pitch = ceil_div(length, tile) * min(top.k, tile);
  source.line("using Key = {};\nusing Index = {};", has_wide_keys ? "u64" : "u32",
              has_wide_indices ? "u64" : "u32");
  source.constant("kThreads", threads);
  source.constant("kTile", tile);
  source.constant("kWays", kWays);
  source.constant("kLargest", top.largest);
  source.size_function("rows", rows);
  source.size_function("length", length);
  source.size_function("count", top.k);
  source.size_function("row_pitch", row_pitch);
  source.include("top_k");
  std::vector<KernelLaunch> launches{
      {"search", searches * rows, threads},
      {"sort_tiles", sorts * rows * ceil_div(length, tile), threads}};
  for (std::int64_t pass = 0, span = tile; span < longest; ++pass, span *= kWays) {
    source.line(
        "KERNEL({0}, 1) merge{1}(const __grid_constant__ Args a) {{ merge_runs(a, {1}, {2}LL); }}",
        kThreads, pass, span);
    const Dim slots = min(ceil_div(length, span) * min(top.k, span), row_pitch);
    launches.push_back({fmt::format("merge{}", pass),
                        sorts * is_less(span, length) * ceil_div(rows * slots, kThreads),
                        kThreads});
  }
  KernelSpec spec = source.finish(std::move(launches));
  const std::int64_t entry_bytes = has_wide_keys || has_wide_indices ? 16 : 8;
  spec.scratch_bytes = sorts * is_less(tile, length) * 2 * rows * row_pitch * entry_bytes;
  return spec;
}

Configs list(const Layer& layer, const TacticContext& /*context*/, const GpuTarget& /*target*/) {
  return layer.anchor && is_any<op::Cumulative, op::Scatter, op::TopK>(*layer.anchor) ? Configs(1)
                                                                                      : Configs{};
}

KernelSpec generate_sequence(const Layer& layer, const TacticConfig& /*config*/,
                             const GpuTarget& target) {
  const Operand& x = layer.inputs[0];
  KernelSource source(layer);
  source.line("using Element = {};\nusing Widened = {};", stored_type(x.dtype),
              register_type(compute_type(x.dtype)));
  if (const auto* running = layer.as<op::Cumulative>()) return cumulative(source, *running, x);
  if (const auto* top = layer.as<op::TopK>()) return top_k(source, *top, x, target);
  return scatter(source, *layer.as<op::Scatter>(), layer);
}

}  // namespace

void print_combiner(KernelSource& source, ReduceKind kind, DataType type) {
  source.line("INLINE Widened identity() {{ return {}; }}",
              literal(identity_of(kind, compute_type(type))));
  source.line("INLINE Widened combine(Widened x, Widened y) {{ return op::{}(x, y); }}",
              combiner(kind));
}

const KernelFamily kSequenceFamily{"sequence", list, generate_sequence};

}  // namespace tinforge::cuda
