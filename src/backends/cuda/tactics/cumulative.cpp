// Which of a thread, a warp and a block scans a line, and into how many segments it is cut.

#include "backends/cuda/tactics/sequence.hpp"

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kThreads = 256;
constexpr std::int64_t kWarps = kThreads / 32;
constexpr std::int64_t kLongestForAThread = 32;
constexpr std::int64_t kLongestForAWarp = 1024;
constexpr std::int64_t kLongestForOneBlock = 16384;
// A whole number of a block's steps, for every type.
constexpr std::int64_t kBlockGrain = 4096;
// A thread adds up so many totals of earlier segments. More get a scan of their own.
constexpr std::int64_t kMostUnscanned = 32;

}  // namespace

void add_cumulative(KernelChain& chain, const Layer& layer, const GpuTarget& target) {
  const op::Cumulative& running = *layer.as<op::Cumulative>();
  const Operand& x = layer.inputs[0];
  const Dim length = chain.declare("length", x.shape[running.axis]);
  const Dim inner =
      chain.declare("inner", product({x.shape.begin() + running.axis + 1, x.shape.end()}));
  const Dim lines =
      chain.declare("lines", product({x.shape.begin(), x.shape.begin() + running.axis}) * inner);
  const std::int64_t enough_blocks = 8 * target.multiprocessors;

  const Dim is_dense = both(is_at_most(inner, 1), is_less(kLongestForAThread, length));
  const Dim suits_warps =
      either(is_at_most(length, kLongestForAWarp), is_at_most(enough_blocks * kWarps / 2, lines));
  const Dim by_threads = negated(is_dense);
  const Dim by_warps = both(is_dense, suits_warps);
  const Dim by_blocks = both(is_dense, negated(suits_warps));

  // Segments cost a second read, so they are only for lines that would leave the GPU idle.
  const Dim cuts_for_blocks =
      both(is_less(kLongestForOneBlock, length), is_less(lines, enough_blocks / 4));
  const Dim block_segments = chain.declare(
      "block_segments", max(cuts_for_blocks * min(ceil_div(length, kBlockGrain),
                                                  floor_div(enough_blocks, max(lines, 1))),
                            1));
  const Dim thread_segments = chain.declare(
      "thread_segments", max(min(floor_div(length, kLongestForAThread),
                                 floor_div(enough_blocks * kThreads / 2, max(lines, 1))),
                             1));
  const Dim block_totals = both(by_blocks, is_less(1, block_segments)) * lines * block_segments;
  const Dim thread_totals = both(by_threads, is_less(1, thread_segments)) * lines * thread_segments;

  print_combiner(chain, running.kind, x.dtype);
  chain.line("using Total = {};", stored_type(compute_type(x.dtype)));
  chain.constant("kMostUnscanned", kMostUnscanned);
  chain.size_function("block_span", ceil_div(length, block_segments * kBlockGrain) * kBlockGrain);
  chain.size_function("thread_span", ceil_div(length, thread_segments));
  chain.reserve("totals", "Total",
                (block_totals + thread_totals) * width_of(compute_type(x.dtype)));
  chain.include("block_scan");
  chain.include("cumulative");
  chain.launch({"warps", by_warps * ceil_div(lines, kWarps), kThreads}, "scan_by_warps(a)", 2);
  chain.launch({"block_totals", block_totals, kThreads}, "scan_by_blocks<false>(a)", 4);
  chain.launch({"blocks", by_blocks * lines * block_segments, kThreads}, "scan_by_blocks<true>(a)",
               2);
  chain.launch({"thread_totals", ceil_div(thread_totals, kThreads), kThreads},
               "scan_by_threads<false>(a)", 2);
  chain.launch(
      {"totals", both(by_threads, is_less(kMostUnscanned, thread_segments)) * lines, kThreads},
      "scan_totals(a)");
  chain.launch({"threads", by_threads * ceil_div(lines * thread_segments, kThreads), kThreads},
               "scan_by_threads<true>(a)", 2);
}

}  // namespace tinforge::cuda
