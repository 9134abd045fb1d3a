// Pack and Unpack. Groups of digits become numbers, whose bits follow each other in the words.
#include <bit>
#include <limits>

#include "base/convert.hpp"
#include "frontend/onnx/import/operators.hpp"

namespace tinforge::importer {
namespace {

struct DigitGroups {
  std::int64_t radix;
  Ints powers;        // Of the radix, for each digit of a group.
  std::int64_t bits;  // Of a group.

  std::int64_t size() const { return std::ssize(powers); }
  Expr place_values(Region& region) const {
    return region.tensor(integer_tensor(DataType::int64, {size()}, powers));
  }
};

DigitGroups digit_groups(const Call& n) {
  if (n.has("bits") == (n.has("radix") || n.has("group_size"))) {
    fail<ModelError>("it needs either 'bits', or 'radix' and 'group_size'");
  }
  if (n.has("bits") && n.positive("bits") > 8) fail<ModelError>("'bits' must be from 1 to 8");
  DigitGroups groups{n.has("bits") ? 1 << n.positive("bits") : n.positive("radix")};
  if (groups.radix < 2 || groups.radix > 256) fail<ModelError>("'radix' must be from 2 to 256");
  std::int64_t limit = 1;
  for (std::int64_t digits = n.has("bits") ? 1 : n.positive("group_size"); digits > 0; --digits) {
    if (limit > std::numeric_limits<std::int64_t>::max() / groups.radix) {
      fail<ModelError>("a group must fit in 63 bits");
    }
    groups.powers.push_back(limit);
    limit *= groups.radix;
  }
  groups.bits = std::bit_width(static_cast<std::uint64_t>(limit - 1));
  return groups;
}

std::int64_t word_bits(DataType type) {
  if (type != DataType::uint8 && type != DataType::uint32) {
    fail<ModelError>("words must be uint8 or uint32, not {}", type);
  }
  return type == DataType::uint8 ? 8 : 32;
}

// Reads the last axis as a stream of `from` bits an element, and cuts it into `count` of `to` bits.
Expr regroup_bits(Expr x, std::int64_t from, std::int64_t to, const Dim& count) {
  const Expr start = x.region().positions(count) * to;
  const Expr offset = (start % from).cast(DataType::uint64);
  const Expr source = x.cast(DataType::uint64);
  Expr result;
  for (std::int64_t i = 0; i <= ceil_div(to - 1, from); ++i) {
    const Expr place = start / from + i;
    const Expr part = select(place < x.dim(-1), source.take(-1, minimum(place, x.dim(-1) - 1)), 0);
    result = i == 0 ? part >> offset : result | (part << (i * from - offset));
  }
  return (result << (64 - to)) >> (64 - to);
}

Items pack(Call& n) {
  const DigitGroups groups = digit_groups(n);
  const DataType type = n.type("output_type", DataType::uint8);
  const int axis = n.axis(-1, n[0].rank());
  const Expr x = n[0].move_axis(axis, -1).cast(DataType::int64);
  const Dim count = ceil_div(x.dim(-1), groups.size());
  const Expr digits =
      x.pad(-1, 0, count * groups.size() - x.dim(-1)).split_axis(-1, {count, groups.size()});
  const Expr numbers = (digits * groups.place_values(n.region())).sum({-1}).squeeze(-1);
  const std::int64_t bits = word_bits(type);
  return {regroup_bits(numbers, groups.bits, bits, ceil_div(count * groups.bits, bits))
              .cast(type)
              .move_axis(-1, axis)};
}

Items unpack(Call& n) {
  const DigitGroups groups = digit_groups(n);
  const int axis = n.axis(-1, n[0].rank());
  const Expr words = n[0].move_axis(axis, -1);
  const std::int64_t bits = word_bits(words.dtype());
  const Dim length = read_size(n[1]);
  const Dim count = ceil_div(length, groups.size());
  n.region().require(words.dim(-1), Relation::equal, ceil_div(count * groups.bits, bits),
                     "the number of words must suit the count");
  const Expr numbers = regroup_bits(words, bits, groups.bits, count).cast(DataType::int64);
  const Expr digits = numbers.unsqueeze(-1) / groups.place_values(n.region()) % groups.radix;
  return {digits.cast(DataType::uint8).merge_axes(-2, 2).slice(-1, 0, length).move_axis(-1, axis)};
}

}  // namespace

Operators packing_operators() {
  return {
      {"Pack", 1, pack, "axis bits group_size output_type radix"},
      {"Unpack", 2, unpack, "axis bits group_size radix"},
  };
}

}  // namespace tinforge::importer
