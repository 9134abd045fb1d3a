// Top-k and the coordinates of true elements. Top-k packs each value and its position into one
// integer that sorts in the wanted order, filters by a buffered quickselect, and ends with vqsort.

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "backends/cpu/tactics.hpp"
#include "base/convert.hpp"

namespace tinforge::cpu {
namespace {

// An unsigned integer with the value's place in the order. NaN is last, and both zeros are equal.
template <class Rank, class Value>
Rank rank_of(Value value) {
  constexpr Rank kSign = Rank{1} << (8 * sizeof(Rank) - 1);
  if constexpr (std::is_floating_point_v<Value>) {
    const auto bits = std::bit_cast<Rank>(value + 0);
    const Rank is_nan = -static_cast<Rank>((bits & ~kSign) > std::bit_cast<Rank>(Value{INFINITY}));
    return (bits ^ (-(bits / kSign) | kSign)) | is_nan;
  } else {
    return static_cast<Rank>(value) ^ (std::is_signed_v<Value> ? kSign : 0);
  }
}

// Keeps up to 2k candidates. Whenever they are full, the k best stay and set the bar for the rest.
class TopKLauncher final : public Launcher {
 public:
  TopKLauncher(const Layer& layer, const Sizes& sizes, Team team)
      : type_(layer.inputs[0].dtype),
        wants_largest_(layer.as<op::TopK>()->largest),
        length_(layer.inputs[0].shape.back().evaluate(sizes)),
        k_(layer.anchor_type.shape.back().evaluate(sizes)),
        rows_(product(layer.anchor_type.shape).evaluate(sizes) / k_),
        capacity_(std::min(length_, 2 * k_ + kGroup)),
        has_short_keys_(size_of(type_) <= 4 && length_ <= UINT32_MAX),
        team_(rows_ == 1 ? Team(1) : team.sized_for(static_cast<double>(rows_ * length_))) {
    workspace_.add<std::uint64_t>(capacity_ * (has_short_keys_ ? 1 : 2));
  }

  std::size_t scratch_bytes() const override { return team_.scratch_bytes(workspace_.bytes()); }

  void launch(const LaunchArgs& args) override {
    team_.run(rows_, args.scratch, workspace_.bytes(), [&](std::int64_t row, std::byte* memory) {
      if (has_short_keys_)
        return run_row<std::uint32_t>(row, args, part_of<std::uint64_t>(memory, 0));
      run_row<std::uint64_t>(row, args, part_of<hwy::uint128_t>(memory, 0));
    });
  }

 private:
  static constexpr std::int64_t kRanksAtOnce = 512;
  // So many ranks are compared with the bar in one go.
  static constexpr std::int64_t kGroup = 32;

  // The best values get the lowest ranks.
  template <class Rank>
  void load_ranks(const std::byte* source, std::int64_t count, Rank* ranks) const {
    const Rank flip = wants_largest_ ? ~Rank{0} : 0;
    const auto convert = [&]<class Value>(const Value* values, auto narrowed) {
#pragma omp simd
      for (std::int64_t i = 0; i < count; ++i)
        ranks[i] = rank_of<Rank>(static_cast<decltype(narrowed)>(values[i])) ^ flip;
    };
    const auto load = [&]<class Wide>(Wide, auto narrowed) {
      std::array<Wide, kRanksAtOnce> values;
      load_elements(type_, source, count, values.data());
      convert(values.data(), narrowed);
    };
    using Real = std::conditional_t<sizeof(Rank) == 4, float, double>;
    if (type_ == DataType::float32) return convert(reinterpret_cast<const float*>(source), Real{});
    if (is_float(type_)) return load(double{}, Real{});
    if (is_signed_integer(type_)) return load(std::int64_t{}, std::make_signed_t<Rank>{});
    load(std::uint64_t{}, Rank{});
  }

  static std::uint64_t key_of(std::uint32_t rank, std::uint64_t position) {
    return std::uint64_t{rank} << 32 | position;
  }
  static hwy::uint128_t key_of(std::uint64_t rank, std::uint64_t position) {
    return {.lo = position, .hi = rank};
  }
  static std::uint32_t rank_in(std::uint64_t key) { return key >> 32; }
  static std::uint64_t rank_in(hwy::uint128_t key) { return key.hi; }
  static std::uint64_t position_in(std::uint64_t key) { return key & UINT32_MAX; }
  static std::uint64_t position_in(hwy::uint128_t key) { return key.lo; }

  template <class Rank, class Key>
  void run_row(std::int64_t row, const LaunchArgs& args, Key* best) const {
    const auto* source = static_cast<const std::byte*>(args.inputs[0]);
    std::array<Rank, kRanksAtOnce> ranks;
    std::int64_t kept = 0;
    Rank bar = ~Rank{0};
    for (std::int64_t first = 0; first < length_; first += kGroup) {
      if (first % kRanksAtOnce == 0) {
        load_ranks(source + (row * length_ + first) * width_of(type_),
                   std::min(kRanksAtOnce, length_ - first), ranks.data());
      }
      const Rank* group = &ranks[first % kRanksAtOnce];
      const std::int64_t count = std::min(kGroup, length_ - first);
      // A later value that only equals the bar loses.
      const bool takes_all = kept < k_;
      int passing = 0;
#pragma omp simd reduction(+ : passing)
      for (std::int64_t i = 0; i < count; ++i) passing += group[i] < bar ? 1 : 0;
      if (passing == 0 && !takes_all) continue;
      if (kept + count > capacity_) {
        std::nth_element(best, best + k_ - 1, best + kept);
        kept = k_;
        bar = rank_in(best[k_ - 1]);
      }
      for (std::int64_t i = 0; i < count; ++i) {
        best[kept] = key_of(group[i], first + i);
        kept += takes_all || group[i] < bar ? 1 : 0;
      }
    }
    hwy::VQSort(best, kept, hwy::SortAscending());
    auto* positions = static_cast<std::uint64_t*>(args.output) + row * k_;
    for (std::int64_t i = 0; i < k_; ++i) positions[i] = position_in(best[i]);
  }

  DataType type_;
  bool wants_largest_;
  std::int64_t length_;
  std::int64_t k_;
  std::int64_t rows_;
  std::int64_t capacity_;
  bool has_short_keys_;
  Team team_;
  WorkspaceLayout workspace_;
};

class NonZeroLauncher final : public Launcher {
 public:
  NonZeroLauncher(const Layer& layer, const Sizes& sizes, Team /*team*/)
      : shape_(evaluate(layer.inputs[0].shape, sizes)),
        count_(layer.anchor_type.shape[1].evaluate(sizes)) {}

  void launch(const LaunchArgs& args) override {
    const auto* mask = static_cast<const std::uint8_t*>(args.inputs[0]);
    auto* result = static_cast<std::int64_t*>(args.output);
    const std::int64_t last = std::ssize(shape_) - 1;
    const std::int64_t rows = element_count(shape_) / shape_[last];
    Ints at(last);
    for (std::int64_t row = 0, found = 0; row < rows && found < count_; ++row) {
      const std::int64_t end = scan_row(mask + row * shape_[last], found, result + last * count_);
      for (std::int64_t axis = 0; axis < last; ++axis)
        std::fill(result + axis * count_ + found, result + axis * count_ + end, at[axis]);
      found = end;
      for (std::int64_t axis = last; axis-- > 0 && ++at[axis] == shape_[axis];) at[axis] = 0;
    }
  }

 private:
  // It writes every column and moves on only past true ones, as a branch would be mispredicted.
  std::int64_t scan_row(const std::uint8_t* mask, std::int64_t found, std::int64_t* columns) const {
    constexpr std::int64_t kWord = sizeof(std::uint64_t);
    const std::int64_t length = shape_.back();
    const std::int64_t count = count_;
    std::int64_t column = 0;
    for (; column + kWord <= length && found + kWord <= count; column += kWord) {
      std::uint64_t word = 0;
      std::memcpy(&word, mask + column, kWord);
      if (word == 0) continue;
#pragma GCC unroll 8
      for (std::int64_t i = 0; i < kWord; ++i, word >>= 8) {
        columns[found] = column + i;
        found += static_cast<std::int64_t>(word & 1);
      }
    }
    for (; column < length && found < count; ++column) {
      if (mask[column] != 0) columns[found++] = column;
    }
    return found;
  }

  Ints shape_;
  std::int64_t count_;
};

}  // namespace

std::unique_ptr<Tactic> make_selection_tactic(const Layer& layer, Team team) {
  if (layer.as<op::TopK>() != nullptr)
    return std::make_unique<PlainTactic<TopKLauncher>>(layer, team);
  return std::make_unique<PlainTactic<NonZeroLauncher>>(layer, team);
}

}  // namespace tinforge::cpu
