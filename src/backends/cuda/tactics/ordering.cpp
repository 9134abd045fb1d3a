// Chooses between radix selection, for a few of many, and radix sort.

#include "backends/cuda/tactics/ordering.hpp"

#include <algorithm>
#include <bit>

namespace tinforge::cuda {
namespace {

constexpr std::int64_t kLongestRow = std::int64_t{1} << 31;
constexpr std::int64_t kLongestRanked = 32;
// Up to here a bitonic sort beats a radix sort, and a small block serves.
constexpr std::int64_t kLongestShort = 1024;
constexpr std::int64_t kLongestForOneBlock = 16384;
constexpr std::int64_t kSelectThreads = 1024;
constexpr std::int64_t kSortThreads = 512;
constexpr std::int64_t kTileBytes = 32 << 10;
constexpr std::int64_t kDigits = 256;
// A block adds up the counts of so many tiles. More get a scan of their own.
constexpr std::int64_t kMostUnscanned = 16;

// Within a quarter, from 4 to 2^18: the least of some tangents.
Dim rough_square_root(const Dim& x) {
  Dim root = x;
  for (const std::int64_t at : {4, 16, 64, 256}) root = min(root, floor_div(x, 2 * at) + at / 2);
  return root;
}

// Each condition is 1 at the sizes where that algorithm runs.
struct Strategy {
  std::int64_t key_bytes;
  std::int64_t tile;
  Dim ranks;
  Dim selects_in_small_blocks;
  Dim selects_in_large_blocks;
  Dim segments = 1;
  Dim sorts_in_tile;
  Dim sorts_in_passes;
  Dim bounded_segments;

  Strategy(KernelChain& chain, const Ordering& job, const GpuTarget& target)
      : key_bytes(std::max<std::int64_t>(width_of(job.type), 4)),
        tile(kTileBytes / (2 * key_bytes)),
        ranks(is_at_most(job.length, kLongestRanked)) {
    const Dim is_long = is_less(kLongestShort, job.length);
    Dim sorts = is_long;
    selects_in_small_blocks = both(negated(ranks), negated(is_long));
    if (job.count != job.length) {
      sorts = both(is_long, either(is_less(job.length, job.count * 4), is_less(tile, job.count)));
      choose_selection(job, target, chain.named(both(is_long, negated(sorts))));
    }
    sorts_in_tile = both(sorts, is_at_most(job.length, tile));
    sorts_in_passes = both(sorts, is_less(tile, job.length));
    for (Dim* size : {&selects_in_small_blocks, &selects_in_large_blocks, &segments, &sorts_in_tile,
                      &sorts_in_passes, &bounded_segments})
      *size = chain.named(*size);
  }

  void choose_selection(const Ordering& job, const GpuTarget& target, const Dim& selects) {
    const Dim fits_one_block = is_at_most(job.length, kLongestForOneBlock);
    const Dim is_one_of_many = both(both(fits_one_block, is_at_most(job.count, kLongestShort / 2)),
                                    is_at_most(4 * target.multiprocessors, job.rows));
    selects_in_small_blocks = either(selects_in_small_blocks, both(selects, is_one_of_many));
    selects_in_large_blocks = both(selects, negated(is_one_of_many));
    // A segment has at least a tile, and about as many entries as all segments leave together.
    const Dim most = min(floor_div(2 * target.multiprocessors, max(job.rows, 1)),
                         floor_div(job.length, kTileBytes / 8));
    segments = max(negated(fits_one_block) *
                       min(most, rough_square_root(floor_div(job.length, max(job.count, 1)))),
                   1);
    const Dim drops_most = both(is_less(tile, job.count), is_at_most(job.count * 4, job.length));
    bounded_segments =
        both(drops_most, is_less(4 * kLongestForOneBlock, job.length)) * max(most, 1);
  }

  Dim selects_by_segments() const { return both(selects_in_large_blocks, is_less(1, segments)); }
};

void launch_selection(KernelChain& chain, const Ordering& job, const Strategy& strategy) {
  const auto room = [&](std::int64_t most) {
    return std::bit_ceil<std::uint64_t>(std::clamp(job.count.upper_bound(), kLongestRanked, most));
  };
  const std::int64_t threads = job.length.upper_bound() <= 128 ? 32 : 128;
  const Dim by_segments = strategy.selects_by_segments();
  const Dim whole = both(strategy.selects_in_large_blocks, is_at_most(strategy.segments, 1));
  chain.launch({"rank", strategy.ranks * ceil_div(job.rows * job.length, 256), 256},
               "rank_entries(a)");
  chain.launch({"select_short", strategy.selects_in_small_blocks * job.rows, threads},
               fmt::format("select_rows<{}, {}>(a)", threads, room(kLongestShort)), 8);
  chain.launch({"select_long", whole * job.rows, kSelectThreads},
               fmt::format("select_rows<{}, {}>(a)", kSelectThreads, room(strategy.tile)));
  chain.launch({"select_segments", by_segments * job.rows * strategy.segments, kSelectThreads},
               "select_segments(a)");
  chain.launch({"select_finalists", by_segments * job.rows, kSelectThreads},
               fmt::format("select_rows<{}, {}, true>(a)", kSelectThreads, room(strategy.tile)));
}

void launch_sort(KernelChain& chain, const Ordering& job, const Strategy& strategy) {
  const Dim tiles = ceil_div(job.length, strategy.tile);
  const Dim movers = strategy.sorts_in_passes * job.rows * tiles;
  const Dim scanners =
      both(strategy.sorts_in_passes, is_less(kMostUnscanned, tiles)) * job.rows * (kDigits / 32);
  chain.launch({"sort_in_tile", strategy.sorts_in_tile * job.rows, kSortThreads}, "sort_in_tile(a)",
               2);
  chain.launch({"bound", job.rows * strategy.bounded_segments, kSelectThreads},
               "bound_segments(a)");
  for (int pass = 0; pass < width_of(job.type); ++pass) {
    chain.launch({"count", movers, kSortThreads}, "count_digits(a, step)", 2, pass);
    chain.launch({"scan", scanners, 1024}, "scan_counts(a, step)", 1, pass);
    chain.launch({"move", movers, kSortThreads}, "move_entries(a, step)", 2, pass);
  }
}

}  // namespace

void Ordering::declare(KernelChain& chain) {
  chain.line("using Key = {};", width_of(type) == 8 ? "u64" : "u32");
  chain.constant("kKeyBits", 8 * width_of(type));
  rows = chain.declare("rows", rows);
  length = chain.declare("length", length);
  count = chain.declare("count", count);
  chain.limit(length, kLongestRow, "elements in a row to sort");
  chain.include("block_scan");
  chain.include("sort_keys");
}

void Ordering::launch(KernelChain& chain, const GpuTarget& target) const {
  const Strategy strategy(chain, *this, target);
  const std::int64_t entry_bytes = 2 * strategy.key_bytes;
  const Dim tiles = ceil_div(length, strategy.tile);
  const Dim sorted_rows = strategy.sorts_in_passes * rows;
  chain.constant("kTile", strategy.tile);
  chain.constant("kMostUnscanned", kMostUnscanned);
  chain.constant("kDropsLastKey", drops_last_key);
  chain.size_function("segments", strategy.segments);
  chain.size_function("bounded_segments", strategy.bounded_segments);
  chain.size_function("tiles", tiles);
  chain.reserve("finalists", "Entry",
                strategy.selects_by_segments() * rows * strategy.segments * count * entry_bytes);
  chain.reserve("bounds", "Key", rows * strategy.bounded_segments * strategy.key_bytes);
  chain.reserve("sizes", "u32", sorted_rows * 4);
  chain.reserve("tile_counts", "u32", sorted_rows * tiles * kDigits * 4);
  chain.reserve("row_counts", "u32", sorted_rows * kDigits * 4);
  chain.reserve("moved", "Entry",
                sorted_rows * length * entry_bytes * std::min<std::int64_t>(width_of(type) - 1, 2));
  chain.include("radix_select");
  chain.include("radix_sort");
  launch_selection(chain, *this, strategy);
  launch_sort(chain, *this, strategy);
}

}  // namespace tinforge::cuda
