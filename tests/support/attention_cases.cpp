#include <cmath>
#include <limits>

#include "ir/composites.hpp"
#include "support/cases.hpp"

namespace tinforge::test {
namespace {

enum class Mask : std::uint8_t {
  none,
  bias,
  padding,
  causal,
  band,
  hides_rows,
  empty_rows,
  lowest_rows,
  selects,
  selects_keys
};

struct Problem {
  std::string name;
  Dim batch;
  Dim queries;
  Dim keys;
  std::int64_t heads;
  std::int64_t key_heads;
  std::int64_t head_size;
  std::int64_t value_head_size;
  Mask mask;
  Precisions precisions = single_and_half();
  std::vector<Sizes> sizes = {{}};
};

Value mask_of(CaseBuilder& b, const Problem& p) {
  if (p.mask == Mask::bias) return b.in({1, p.heads, p.queries, p.keys});
  const Value key = b.iota(p.keys, 3, 4);
  const Value last = b.add(b.iota(p.queries, 2, 4), b.size_value(p.keys - p.queries));
  Value visible = b.binary(Opcode::less_equal, key, last);
  const auto also = [&](Value other) { visible = b.binary(Opcode::bit_and, visible, other); };
  if (p.mask == Mask::padding || p.mask == Mask::selects_keys) {
    visible = b.binary(Opcode::less, key, b.in(DataType::int64, {p.batch, 1, 1, 1}, Range{1, 100}));
  } else if (p.mask == Mask::band) {
    also(b.binary(Opcode::less, b.sub(last, 40), key));
  } else if (p.mask != Mask::causal) {
    also(b.in(DataType::boolean, {p.batch, 1, p.queries, 1}));
  }
  const bool is_finite = p.mask == Mask::padding || p.mask == Mask::lowest_rows;
  const double lowest =
      b.type() == DataType::float32 ? std::numeric_limits<float>::lowest() : -65504;
  if (p.mask == Mask::selects || p.mask == Mask::selects_keys) {
    const Value fill = b.scalar(b.type(), p.mask == Mask::selects ? lowest : -HUGE_VAL);
    return pack_mask(
        b, {b.select(visible, b.scalar(b.type(), 0), fill), b.unary(Opcode::bit_not, visible)});
  }
  return b.select(visible, b.scalar(b.type(), 0),
                  b.scalar(b.type(), is_finite ? lowest : -HUGE_VAL));
}

Value attend(CaseBuilder& b, const Problem& p, Values operands) {
  if (p.mask != Mask::none) operands.push_back(mask_of(b, p));
  // Sharp enough that a wrong score shows.
  const double scale = 4 / std::sqrt(static_cast<double>(p.head_size));
  return b.emit(op::Attention{.scale = scale,
                              .zeroes_nan_rows = p.mask == Mask::hides_rows,
                              .has_mask = p.mask != Mask::none,
                              .zeroes_hidden_rows = p.mask == Mask::empty_rows},
                operands);
}

std::vector<Problem> problems() {
  using enum Mask;
  const Dim n = Dim::symbol("n");
  const Dim q = Dim::symbol("q");
  const Dim k = Dim::symbol("k");
  const Precisions stored_in_half{{DataType::float32}, {DataType::float32, DataType::float16}};
  return {{"plain", 2, 128, 128, 2, 2, 64, 64, none, all_floats()},
          {"ragged", 1, 197, 197, 2, 2, 64, 64, none},
          {"odd", 2, 7, 11, 3, 3, 5, 9, bias, all_floats()},
          {"bias", 2, 40, 72, 2, 2, 32, 32, bias},
          {"odd_keys_bias", 1, 66, 77, 2, 2, 40, 40, bias},
          {"padding", 3, 128, 128, 2, 2, 32, 32, padding, all_floats()},
          {"causal", 1, 260, 260, 1, 1, 64, 64, causal, all_floats()},
          {"causal_with_past", 2, 70, 200, 2, 1, 16, 16, causal},
          {"band", 1, 256, 256, 1, 1, 32, 32, band},
          {"hidden_rows", 2, 80, 144, 2, 2, 32, 32, hides_rows},
          {"empty_rows", 2, 80, 144, 2, 2, 32, 32, empty_rows},
          {"one_empty_row", 6, 1, 144, 2, 2, 32, 32, empty_rows},
          {"lowest_rows", 2, 80, 144, 2, 2, 32, 32, lowest_rows, stored_in_half},
          {"selected_rows", 2, 80, 200, 2, 2, 32, 32, selects, all_floats()},
          {"selected_keys", 3, 40, 105, 2, 2, 32, 32, selects_keys},
          {"grouped", 2, 33, 50, 6, 2, 64, 64, causal},
          {"one_query", 2, 1, 300, 8, 2, 64, 64, padding},
          {"few_queries", 1, 3, 45, 2, 2, 20, 12, causal},
          {"one_key", 1, 9, 1, 2, 2, 16, 16, none},
          {"deep", 1, 65, 70, 2, 2, 128, 128, none},
          {"deeper", 1, 20, 40, 1, 1, 256, 256, causal},
          {"long", 1, 300, 450, 2, 1, 80, 80, causal, all_floats()},
          {"long_and_deep", 1, 130, 200, 1, 1, 256, 256, none},
          {"long_selected", 2, 200, 260, 1, 1, 64, 64, selects},
          {"long_cache", 2, 2, 1100, 8, 2, 32, 32, bias},
          {"unlike_head_sizes", 1, 48, 64, 2, 2, 96, 48, none},
          {"dynamic",
           n,
           q,
           k,
           4,
           2,
           32,
           32,
           causal,
           all_floats(),
           {{{"n", 2}, {"q", 64}, {"k", 64}},
            {{"n", 1}, {"q", 1}, {"k", 131}},
            {{"n", 3}, {"q", 99}, {"k", 141}},
            {{"n", 1}, {"q", 0}, {"k", 4}}}},
          {"long_dynamic",
           1,
           q,
           k,
           2,
           2,
           32,
           32,
           causal,
           single_and_half(),
           {{{"q", 200}, {"k", 256}}, {{"q", 3}, {"k", 7}}, {{"q", 2}, {"k", 0}}}},
          {"widest", 1, q, k, 1, 1, 512, 512, none, single_and_half(), {{{"q", 130}, {"k", 75}}}},
          {"no_keys", 1, 5, k, 2, 2, 16, 16, none, single_and_half(), {{{"k", 8}}, {{"k", 0}}}}};
}

}  // namespace

void add_attention_cases(CaseList& list) {
  for (const Problem& p : problems()) {
    const auto build = [p](CaseBuilder& b) {
      b.out(attend(b, p,
                   {b.in({p.batch, p.queries, p.heads, p.head_size}),
                    b.in({p.batch, p.keys, p.key_heads, p.head_size}),
                    b.in({p.batch, p.keys, p.key_heads, p.value_head_size})}));
    };
    list.add("attention_" + p.name, p.precisions, build, p.sizes);
  }
  const Problem small{"", 2, 72, 72, 3, 3, 32, 32, Mask::padding};
  list.add("attention_on_merged_operands", single_and_half(), [=](CaseBuilder& b) {
    const Value x = b.in({2, 72, 9, 32});
    b.out(attend(b, small, {b.slice(x, 2, 0, 3), b.slice(x, 2, 3, 3), b.slice(x, 2, 6, 3)}));
  });
  list.add("attention_heads_first", single_and_half(), [=](CaseBuilder& b) {
    const auto operand = [&] { return b.transpose(b.in({2, 3, 72, 32}), {0, 2, 1, 3}); };
    b.out(b.transpose(attend(b, small, {operand(), operand(), operand()}), {0, 2, 1, 3}));
  });
  list.add("attention_strided_masks", single_and_half(), [](CaseBuilder& b) {
    const Value x = b.in({1, 24, 2, 16});
    const op::Attention attention{0.5, false, true};
    b.out(b.emit(attention, {x, x, x, b.transpose(b.in({1, 24, 24, 2}), {0, 3, 2, 1})}));
    b.out(b.emit(attention, {x, x, x, b.in({1, 1, 24, 1})}));
    b.out(b.emit(attention, {x, x, x, b.weights({1, 2, 24, 24})}));
  });
}

}  // namespace tinforge::test
