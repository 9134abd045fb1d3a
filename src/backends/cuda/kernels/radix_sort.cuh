// A stable radix sort of each row, a byte at a time from the lowest. A row of one tile stays in
// shared memory. For a longer one, each pass counts the digits of each tile, scans the counts and
// moves the entries. The first pass drops the entries that cannot be wanted.

constexpr int kSortThreads = 512, kSortWarps = kSortThreads / 32, kItems = kTile / kSortThreads;
constexpr int kDigits = 256, kPasses = kKeyBits / 8;

INLINE u32 digit_of(const Entry& entry, int pass) { return u32(entry.key >> (8 * pass)) % kDigits; }

// A thread's entries. A warp holds a run of the tile, striped across its lanes.
struct Items {
  Entry entries[kItems];
  u32 present;  // A bit for each.
  int used;

  template <class Source>
  INLINE Items(u32 size, Source source, Key last)
      : present(0), used(ceil_div<u32>(size, kSortThreads)) {
    const u32 first = warp_id() * used * 32 + lane_id();
    EACH(i, kItems) entries[i] = source(smaller(first + i * 32, size - 1));
    EACH(i, kItems)
      present |= u32(i < used && first + i * 32 < size && entries[i].key <= last) << i;
  }
  INLINE bool has(int i) const { return (present >> i & 1) != 0; }
};

struct SortedTile {
  Entry entries[kTile];
  u16 counts[kSortWarps][kDigits];
};

// Sorts the items into the tile. Returns where digit `threadIdx.x` starts, and the tile's size.
INLINE Prefix<u32> sort_by_digit(const Items& items, int pass, SortedTile& tile) {
  u16* counts = tile.counts[warp_id()];
  EACH(i, kDigits / 32) counts[i * 32 + lane_id()] = 0;
  __syncwarp();
  u32 ranks[kItems] = {};
  EACH(i, kItems) {
    if (i >= items.used) continue;
    const u32 digit = digit_of(items.entries[i], pass);
    u32 peers = __ballot_sync(~0u, items.has(i));
    EACH(bit, 8) {
      const bool is_set = (digit >> bit & 1) != 0;
      const u32 set = __ballot_sync(~0u, is_set);
      peers &= is_set ? set : ~set;
    }
    const u32 earlier = counts[digit], below = __popc(peers & lanes_below());
    __syncwarp();
    if (items.has(i) && below == 0) counts[digit] = earlier + __popc(peers);
    __syncwarp();
    ranks[i] = earlier + below;
  }
  __syncthreads();
  u32 total = 0;
  if (threadIdx.x < kDigits)
    EACH(warp, kSortWarps) total += tile.counts[warp][threadIdx.x];
  const Prefix<u32> digits = prefix_sum<kSortThreads>(total);
  if (threadIdx.x < kDigits) {
    u32 start = digits.before;
    EACH(warp, kSortWarps) {
      const u32 of_warp = tile.counts[warp][threadIdx.x];
      tile.counts[warp][threadIdx.x] = start;
      start += of_warp;
    }
  }
  __syncthreads();
  EACH(i, kItems) {
    if (items.has(i))
      tile.entries[counts[digit_of(items.entries[i], pass)] + ranks[i]] = items.entries[i];
  }
  __syncthreads();
  return digits;
}

INLINE void sort_in_tile(const Args& a) {
  __shared__ SortedTile tile;
  const i64 row = blockIdx.x;
  const u32 size = length(a);
  Items items(size, [&](u32 i) { return entry_at(a, row, i); }, kLastKey);
#pragma unroll 1
  for (int pass = 0; pass < kPasses; ++pass) {
    if (pass > 0) items = Items(size, [&](u32 i) { return tile.entries[i]; }, kLastKey);
    sort_by_digit(items, pass, tile);
  }
  for (u32 rank = threadIdx.x; rank < count(a); rank += kSortThreads)
    deliver(a, row, rank, tile.entries[rank].index);
}

INLINE u32 size_before(const Args& a, int pass, i64 row) {
  return pass == 0 ? u32(length(a)) : sizes(a)[row];
}

// The passes write the two halves of `moved` by turns.
INLINE Entry* moved_by(const Args& a, int pass, i64 row) {
  return moved(a) + (pass % 2 * rows(a) + row) * length(a);
}

INLINE Key last_wanted_key(const Args& a, i64 row) {
  if (bounded_segments(a) == 0) return kLastKey - kDropsLastKey;
  const auto larger = [](Key x, Key y) { return x < y ? y : x; };
  Key last = 0;
  for (int i = lane_id(); i < bounded_segments(a); i += 32)
    last = larger(last, bounds(a)[row * bounded_segments(a) + i]);
  return scan_lanes(last, Key(0), larger).total;
}

// This block's tile of a row, which is empty if enough entries have been dropped.
struct Tile {
  i64 row;
  u32 number, row_size;

  INLINE Tile(const Args& a, int pass)
      : row(blockIdx.x / u32(tiles(a))),
        number(blockIdx.x % u32(tiles(a))),
        row_size(size_before(a, pass, row)) {}
  INLINE bool is_empty() const { return number * kTile >= row_size; }
  INLINE Items load(const Args& a, int pass) const {
    const u32 begin = number * kTile, size = smaller<u32>(row_size - begin, kTile);
    if (pass > 0) {
      const Entry* from = moved_by(a, pass - 1, row) + begin;
      return Items(size, [&](u32 i) { return from[i]; }, kLastKey);
    }
    return Items(size, [&](u32 i) { return entry_at(a, row, begin + i); }, last_wanted_key(a, row));
  }
};

INLINE void count_digits(const Args& a, int pass) {
  __shared__ u32 counts[kDigits];
  const Tile own(a, pass);
  if (own.is_empty()) return;
  const Items items = own.load(a, pass);
  if (threadIdx.x < kDigits) counts[threadIdx.x] = 0;
  __syncthreads();
  EACH(i, kItems)
    if (items.has(i)) atomicAdd(&counts[digit_of(items.entries[i], pass)], 1u);
  __syncthreads();
  if (threadIdx.x < kDigits)
    tile_counts(a)[i64(blockIdx.x) * kDigits + threadIdx.x] = counts[threadIdx.x];
}

// A block takes 32 digits of a row, and each of its warps a run of the tiles.
INLINE void scan_counts(const Args& a, int pass) {
  constexpr int kBatch = 8;
  __shared__ u32 of_warp[32][32];
  const i64 row = blockIdx.x / (kDigits / 32);
  const u32 digit = blockIdx.x % (kDigits / 32) * 32 + lane_id();
  const u32 used = ceil_div<u32>(size_before(a, pass, row), kTile), run = ceil_div(used, 32u);
  const u32 begin = warp_id() * run, end = smaller(begin + run, used);
  u32* counts = tile_counts(a) + row * tiles(a) * kDigits + digit;
  u32 sum = 0;
#pragma unroll 8
  for (u32 tile = begin; tile < end; ++tile) sum += counts[tile * kDigits];
  of_warp[warp_id()][lane_id()] = sum;
  __syncthreads();
  u32 before = 0;
  for (int warp = 0; warp < warp_id(); ++warp) before += of_warp[warp][lane_id()];
  if (warp_id() == 31) row_counts(a)[row * kDigits + digit] = before + sum;
  for (u32 first = begin; first < end; first += kBatch) {
    u32 batch[kBatch];
    EACH(i, kBatch) batch[i] = first + i < end ? counts[(first + i) * kDigits] : 0;
    EACH(i, kBatch) {
      if (first + i < end) counts[(first + i) * kDigits] = before;
      before += batch[i];
    }
  }
}

INLINE void move_entries(const Args& a, int pass) {
  __shared__ SortedTile tile;
  __shared__ u32 offsets[kDigits];
  const Tile own(a, pass);
  if (own.is_empty()) return;
  const Items items = own.load(a, pass);
  u32 in_earlier_tiles = 0, in_row = 0;
  if (threadIdx.x < kDigits) {
    const u32* counts = tile_counts(a) + own.row * tiles(a) * kDigits + threadIdx.x;
    if (tiles(a) > kMostUnscanned) {
      in_earlier_tiles = counts[own.number * kDigits];
      in_row = row_counts(a)[own.row * kDigits + threadIdx.x];
    } else {
#pragma unroll 4
      for (u32 other = 0; other < ceil_div<u32>(own.row_size, kTile); ++other) {
        in_earlier_tiles += other < own.number ? counts[other * kDigits] : 0;
        in_row += counts[other * kDigits];
      }
    }
  }
  const Prefix<u32> in_tile = sort_by_digit(items, pass, tile);
  const Prefix<u32> digits = prefix_sum<kSortThreads>(in_row);
  if (threadIdx.x < kDigits)
    offsets[threadIdx.x] = digits.before + in_earlier_tiles - in_tile.before;
  if (pass == 0 && own.number == 0 && threadIdx.x == 0) sizes(a)[own.row] = digits.total;
  __syncthreads();
  for (u32 i = threadIdx.x; i < in_tile.total; i += kSortThreads) {
    const Entry entry = tile.entries[i];
    const u32 rank = offsets[digit_of(entry, pass)] + i;
    if (pass < kPasses - 1)
      moved_by(a, pass, own.row)[rank] = entry;
    else if (rank < count(a))
      deliver(a, own.row, rank, entry.index);
  }
}
