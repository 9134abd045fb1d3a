// The logic of attention's masks, which a GPU computes for many keys at a time.
#include <cmath>

#include "support/cases.hpp"

namespace tinforge::test {
namespace {

using enum Opcode;

// From the positions of the queries and the keys.
using Condition = std::function<Value(CaseBuilder&, Value, Value)>;

void add_masked(CaseList& list, const std::string& name, const Dim& queries, const Dim& keys,
                const std::vector<Sizes>& sizes, const Condition& is_visible) {
  list.add(
      "mask_" + name, single_and_half(),
      [=](CaseBuilder& b) {
        const Value visible = is_visible(b, b.iota(queries, 2, 4), b.iota(keys, 3, 4));
        const Value mask = b.select(visible, b.scalar(b.type(), 0), b.scalar(b.type(), -HUGE_VAL));
        const Shape others{2, keys, 1, 16};
        b.out(b.emit(op::Attention{.scale = 1, .has_mask = true, .zeroes_hidden_rows = true},
                     {b.in({2, queries, 2, 16}), b.in(others), b.in(others), mask}));
      },
      sizes);
}

Value is_near(CaseBuilder& b, Value query, Value key) {
  return b.binary(less_equal, b.unary(abs, b.sub(b.add(query, 9), key)), 37);
}

Value unless_padding(CaseBuilder& b, Value visible) {
  return b.binary(bit_and, visible, b.in(DataType::boolean, {2, 1, 1, visible.dim(3)}));
}

}  // namespace

void add_mask_cases(CaseList& list) {
  const auto add_computed = [&](const std::string& name, const Condition& is_visible) {
    add_masked(list, name, Dim::symbol("q"), Dim::symbol("k"),
               {{{"q", 130}, {"k", 1030}}, {{"q", 1}, {"k", 61}}}, is_visible);
  };
  add_computed("far_or_own", [](CaseBuilder& b, Value query, Value key) {
    const Value is_far =
        b.binary(less, b.integer(DataType::int64, 900), b.unary(abs, b.sub(key, query)));
    return b.binary(bit_or, unless_padding(b, is_far), b.binary(equal, key, query));
  });
  add_computed("huge_ends", [](CaseBuilder& b, Value query, Value key) {
    const Value end = b.in(DataType::int64, {2, 1, query.dim(2), 1}, Range{-1, 70});
    const Value huge =
        b.select(b.binary(less, end, 10), b.integer(DataType::int64, INT64_MIN),
                 b.select(b.binary(less, end, 60), end, b.integer(DataType::int64, INT64_MAX)));
    return b.binary(bit_xor, b.binary(less_equal, key, huge), is_near(b, query, key));
  });
  const auto add_constant = [&](const std::string& name, const Condition& is_visible) {
    add_masked(list, "constant_" + name, 140, 200, {{}}, is_visible);
  };
  add_constant("causal", [](CaseBuilder& b, Value query, Value key) {
    return b.binary(less_equal, key, b.add(query, 60));
  });
  add_constant("gap_and_padding", [](CaseBuilder& b, Value query, Value key) {
    return unless_padding(b, b.unary(bit_not, is_near(b, query, key)));
  });
  add_constant("of_two_bands", [](CaseBuilder& b, Value query, Value key) {
    return b.binary(bit_or, is_near(b, query, key), is_near(b, b.add(query, 99), key));
  });
}

}  // namespace tinforge::test
