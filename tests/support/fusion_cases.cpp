// What only a GPU fuses: gates and rotary embeddings in epilogues, masks inside attention, and
// several results of one reduction.
#include <algorithm>
#include <cmath>

#include "base/convert.hpp"
#include "ir/recipe.hpp"
#include "support/cases.hpp"

namespace tinforge::test {

Value projection(CaseBuilder& b, Value x, std::int64_t columns) {
  const std::int64_t k_size = x.dim(-1).value();
  return b.add(b.matmul(x, b.weights({k_size, columns}, k_size)), b.weights({columns}));
}

namespace {

// The three ways in which exporters turn the first `2 * half` columns of each head.
Value rotated(CaseBuilder& b, int form, Value x, Value cosines, Value sines) {
  const Dim& half = cosines.dim(3);
  const Value low = b.slice(x, 3, 0, half);
  const Value high = b.slice(x, 3, half, half);
  if (form == 0) {
    const auto twice = [&](Value table) { return b.concat({table, table}, 3); };
    return b.add(b.mul(x, twice(cosines)),
                 b.mul(b.concat({b.unary(Opcode::neg, high), low}, 3), twice(sines)));
  }
  if (form == 1) {
    return b.concat({b.sub(b.mul(low, cosines), b.mul(high, sines)),
                     b.add(b.mul(high, cosines), b.mul(low, sines)),
                     b.slice(x, 3, half * 2, x.dim(3) - half * 2)},
                    3);
  }
  const Value both = b.reshape(x, {x.dim(0), x.dim(1), x.dim(2), 2, half});
  const auto spread = [&](Value table) { return b.reshape(table, {1, x.dim(1), 1, 1, half}); };
  const Value signs = b.cast(b.sub(b.mul(b.iota(2, 3, 5), 2), 1), x.dtype());
  return b.reshape(b.add(b.mul(both, spread(cosines)),
                         b.mul(b.slice(both, 3, 1, 2, -1), b.mul(spread(sines), signs))),
                   x.shape());
}

void add_paired_epilogues(CaseList& list) {
  const Dim n = Dim::symbol("n");
  const std::vector<Sizes> sizes{{{"n", 70}}, {{"n", 1}}};
  list.add(
      "fused_gate", all_floats(),
      [=](CaseBuilder& b) {
        const Value x = b.in({2, n, 264});
        const Value gate = projection(b, x, 200);
        b.out(b.mul(b.mul(gate, b.unary(Opcode::sigmoid, gate)), projection(b, x, 200)));
      },
      sizes);
  list.add("fused_gate_of_halves", single_and_half(), [](CaseBuilder& b) {
    const Value both = projection(b, b.in({300, 64}), 256);
    b.out(b.mul(b.unary(Opcode::gelu, b.slice(both, 1, 128, 128)), b.slice(both, 1, 0, 128)));
  });
  list.add(
      "fused_heads_first", single_and_half(),
      [=](CaseBuilder& b) {
        b.out(b.transpose(b.reshape(projection(b, b.in({2, n, 40}), 72), {2, n, 3, 24}),
                          {0, 2, 1, 3}));
      },
      sizes);
  list.add(
      "fused_reversed_heads", single_and_half(),
      [=](CaseBuilder& b) {
        const Value x = b.in({2, n, 48});
        const Value angles = b.in({1, n, 1, 16});
        for (int part = 0; part < 2; ++part) {
          const Value heads = b.reshape(projection(b, x, 64), {2, n, 2, 32});
          b.out(b.add(heads, b.slice(rotated(b, 0, heads, angles, angles), 2, 1, 2, -1)));
        }
      },
      sizes);
  list.add("fused_rotary_of_one_token", single_and_half(), [](CaseBuilder& b) {
    const Value x = b.in({1, 1, 48});
    const Value angles = b.in({1, 1, 1, 16});
    const auto rows = [&](bool turns) {
      const Value heads = b.reshape(projection(b, x, 64), {1, 1, 2, 32});
      return b.reshape(turns ? rotated(b, 0, heads, angles, angles) : heads, {2, 32});
    };
    const Value places = b.constant(integer_tensor(DataType::int64, {2}, {7, 3}));
    b.out(rows(true));
    for (const bool turns : {true, false})
      b.out(b.emit(op::Scatter{.is_unique = true}, {b.in({9, 32}), places, rows(turns)}));
  });
  for (const int form : {0, 1, 2}) {
    list.add(
        "fused_rotary_" + std::to_string(form), single_and_half(),
        [=](CaseBuilder& b) {
          const Value x = b.in({2, n, 48});
          const auto heads = [&](std::int64_t count) {
            return b.reshape(projection(b, x, count * 32), {2, n, count, 32});
          };
          const Values parts{heads(4), heads(2 - form % 2), heads(2 - form % 2)};
          const Value angles = b.in({1, n, 1, form == 1 ? 8 : 16});
          const auto turn = [&](Value part) {
            return rotated(b, form, part, b.unary(Opcode::cos, angles),
                           b.unary(Opcode::sin, angles));
          };
          b.out(b.emit(op::Attention{0.4, false}, {turn(parts[0]), turn(parts[1]), parts[2]}));
        },
        sizes);
  }
}

Value attend(CaseBuilder& b, const Shape& queries, const Dim& keys, Value mask) {
  const Shape others{queries[0], keys, queries[2], queries[3]};
  return b.emit(op::Attention{0.5, false, true}, {b.in(queries), b.in(others), b.in(others), mask});
}

void add_computed_masks(CaseList& list) {
  const Dim n = Dim::symbol("n");
  list.add("fused_bias_of_a_wide_image", single_and_half(), [](CaseBuilder& b) {
    const Value bias = b.add(b.in({2, 130, 8, 1}), b.in({2, 130, 1, 32}));
    b.out(attend(b, {1, 130, 2, 16}, 256, b.reshape(bias, {1, 2, 130, 256})));
  });
  list.add(
      "fused_uneven_heads", single_and_half(),
      [=](CaseBuilder& b) {
        b.out(b.emit(op::Attention{0.5, false, true}, {b.in({2, n, 4, 36}), b.in({2, 70, 2, 36}),
                                                       b.in({2, 70, 2, 5}), b.in({2, 1, 1, 70})}));
      },
      {{{"n", 65}}, {{"n", 1}}});
  list.add("fused_huge_soft_cap", single_and_half(), [](CaseBuilder& b) {
    const Shape shape{1, 70, 2, 16};
    b.out(b.emit(op::Attention{.scale = 0.5, .softcap = 1e8},
                 {b.in(shape), b.in(shape), b.in(shape)}));
  });
  const auto hide_unless = [](CaseBuilder& b, Value is_visible, Value bias) {
    return b.select(is_visible, bias, b.scalar(b.type(), -HUGE_VAL));
  };
  list.add("fused_window_and_slopes", single_and_half(),
           [=](CaseBuilder& b) {
             const Value ahead = b.sub(b.iota(n, 3, 4), b.iota(n, 2, 4));
             const Value is_near = b.binary(Opcode::less, b.unary(Opcode::abs, ahead), 70);
             const Value bias =
                 b.mul(b.cast(ahead, b.type()), b.mul(b.weights({1, 2, 1, 1}), 0.03125));
             b.out(attend(b, {1, n, 2, 16}, n, hide_unless(b, is_near, bias)));
           },
           {{{"n", 400}}, {{"n", 131}}, {{"n", 1}}});
  list.add("fused_bias_of_rows_and_columns", single_and_half(), [](CaseBuilder& b) {
    const Value bias = b.add(b.in({2, 140, 15, 1}), b.in({2, 140, 1, 14}));
    b.out(attend(b, {1, 140, 2, 32}, 210, b.reshape(bias, {1, 2, 140, 210})));
  });
  list.add(
      "fused_relative_positions", single_and_half(),
      [=](CaseBuilder& b) {
        const Value behind = b.sub(b.iota(n, 0, 2), b.iota(n, 1, 2));
        const Value buckets = b.binary(Opcode::min, b.binary(Opcode::max, behind, 0), 31);
        const Value bias =
            b.with_rank(b.transpose(b.gather(b.weights({32, 3}), buckets, 0), {2, 0, 1}), 4);
        b.out(attend(
            b, {2, n, 3, 16}, n,
            hide_unless(b, b.binary(Opcode::less, b.integer(DataType::int64, -1), behind), bias)));
      },
      {{{"n", 200}}, {{"n", 33}}});
  list.add("fused_table_of_positions", single_and_half(), [](CaseBuilder& b) {
    const Value behind = b.sub(b.iota(150, 0, 2), b.iota(150, 1, 2));
    const Value buckets =
        b.constant(evaluate_constants(b.binary(Opcode::min, b.unary(Opcode::abs, behind), 31)));
    const Value bias =
        b.with_rank(b.transpose(b.gather(b.weights({32, 3}), buckets, 0), {2, 0, 1}), 4);
    b.out(attend(b, {2, 150, 3, 16}, 150, b.div(b.add(bias, b.in({2, 1, 1, 150})), 3)));
  });
  list.add("fused_buckets_by_logarithm", single_and_half(),
           [=](CaseBuilder& b) {
             const Value apart = b.unary(Opcode::abs, b.sub(b.iota(n, 0, 2), b.iota(n, 1, 2)));
             const Value buckets =
                 b.cast(b.unary(Opcode::log, b.add(b.cast(apart, DataType::float32), 1.5)),
                        DataType::int64);
             b.out(attend(
                 b, {2, n, 3, 16}, n,
                 b.with_rank(b.transpose(b.gather(b.weights({32, 3}), buckets, 0), {2, 0, 1}), 4)));
           },
           {{{"n", 70}}, {{"n", 33}}});
  list.add("fused_buckets_of_heads_first", single_and_half(),
           [=](CaseBuilder& b) {
             const Dim keys = Dim::symbol("k");
             const Value ahead = b.sub(b.iota(keys, 1, 2), b.iota(n, 0, 2));
             const Value buckets =
                 b.binary(Opcode::min, b.binary(Opcode::max, b.add(ahead, 9), 0), 31);
             b.out(attend(b, {2, n, 3, 16}, keys,
                          b.with_rank(b.gather(b.weights({3, 32}), buckets, 1), 4)));
           },
           {{{"n", 40}, {"k", 67}}, {{"n", 1}, {"k", 5}}, {{"n", 0}, {"k", 0}}});
  list.add("fused_unclipped_distances", single_and_half(),
           [=](CaseBuilder& b) {
             const Dim keys = Dim::symbol("k");
             const Value ahead = b.sub(b.iota(keys, 1, 2), b.iota(n, 0, 2));
             const Value far =
                 b.select(b.binary(Opcode::less, b.integer(DataType::int64, 20), ahead),
                          b.sub(ahead, 20), b.integer(DataType::int64, 0));
             const Value places = b.checked_indices(far, 14);
             for (const Value table : {b.in({3, 14}), b.weights({3, 14})})
               b.out(attend(b, {2, n, 3, 16}, keys, b.with_rank(b.gather(table, places, 1), 4)));
           },
           {{{"n", 34}, {"k", 34}}, {{"n", 0}, {"k", 60}}});
  list.add("fused_bias_in_a_split_view", single_and_half(), [](CaseBuilder& b) {
    const Value scores = b.reshape(b.matmul(b.in({3, 42, 16}), b.in({3, 16, 42})), {3, 6, 7, 6, 7});
    const Value sum =
        b.add(b.add(b.mul(scores, 0.5), b.in({3, 6, 7, 6, 1})), b.in({3, 6, 7, 1, 7}));
    b.out(b.matmul(b.emit(op::Softmax{2}, {b.reshape(sum, {3, 42, 42})}), b.in({3, 42, 16})));
  });
  list.add("fused_softmax_of_other_rows", single(), [](CaseBuilder& b) {
    const Value scores = b.reshape(b.matmul(b.in({3, 12, 16}), b.in({3, 16, 20})), {3, 20, 12});
    b.out(b.matmul(b.emit(op::Softmax{2}, {scores}), b.in({3, 12, 16})));
  });
  list.add("fused_sines_of_any_size", {{DataType::float16}}, [](CaseBuilder& b) {
    const Value x = b.cast(b.in({64, 24}), DataType::float32);
    // Powers of two, so that both sides get the same angles.
    const Value scales =
        b.constant(float_tensor(DataType::float32, {4, 1, 1}, {0x1p-9, 4, 0x1p15, 0x1p40}));
    for (const Opcode function : {Opcode::sin, Opcode::cos})
      b.out(b.cast(b.unary(function, b.mul(x, scales)), b.type()));
  });
  list.add("fused_weights_second", single_and_half(), [](CaseBuilder& b) {
    const Shape shape{2, 3, 16, 50};
    const Value scores = b.matmul(b.transpose(b.in(shape), {0, 1, 3, 2}), b.in(shape));
    b.out(b.matmul(b.in(shape), b.transpose(b.emit(op::Softmax{3}, {scores}), {0, 1, 3, 2})));
  });
  list.add("fused_cache", all_floats(),
           [=](CaseBuilder& b) {
             const Shape cache{3, 2, 600, 32};
             const auto stored = [&] { return b.transpose(b.in(cache), {0, 2, 1, 3}); };
             const Value lengths = b.in(DataType::int64, {3}, Range{0, 600});
             const Value last =
                 b.add(b.iota(n, 2, 4), b.sub(b.reshape(lengths, {3, 1, 1, 1}), b.size_value(n)));
             const Value mask = hide_unless(
                 b, b.binary(Opcode::less_equal, b.iota(600, 3, 4), last), b.scalar(b.type(), 0));
             b.out(b.emit(
                 op::Attention{
                     .scale = 0.5, .zeroes_nan_rows = true, .has_mask = true, .has_lengths = true},
                 {b.in({3, n, 6, 32}), stored(), stored(), mask, lengths}));
           },
           {{{"n", 1}}, {{"n", 70}}});
  list.add("fused_soft_cap", single_and_half(),
           [=](CaseBuilder& b) {
             const Value scores = b.matmul(b.in({1, 2, n, 16}), b.in({1, 2, 16, n}));
             const Value capped = b.mul(b.unary(Opcode::tanh, b.mul(scores, 0.5)), 3);
             const Value is_past = b.binary(Opcode::less_equal, b.iota(n, 3, 4), b.iota(n, 2, 4));
             const Value masked = b.add(capped, hide_unless(b, is_past, b.scalar(b.type(), 0)));
             b.out(b.matmul(b.emit(op::Softmax{3}, {masked}), b.in({1, 2, n, 24})));
           },
           {{{"n", 200}}});
}

void add_batched_matmuls(CaseList& list) {
  const Dim n = Dim::symbol("n");
  list.add("fused_widened_values", {{DataType::float16}}, [](CaseBuilder& b) {
    const auto wide = [&](Value x) { return b.cast(x, DataType::float32); };
    const Value scores = b.add(wide(b.matmul(b.in({1, 2, 40, 16}), b.in({1, 2, 16, 50}))),
                               b.in(DataType::float32, {40, 50}));
    b.out(b.matmul(b.emit(op::Softmax{3}, {scores}), wide(b.in({1, 2, 50, 16}))));
  });
  for (const std::int64_t size : {24, 136}) {
    list.add("fused_heads_of_" + std::to_string(size), single_and_half(),
             [=](CaseBuilder& b) {
               const auto joined = [&](Value x) { return b.reshape(x, {6, x.dim(2), x.dim(3)}); };
               const Value heads = joined(b.transpose(b.in({2, n, 3, size}), {0, 2, 1, 3}));
               const Value table =
                   joined(b.broadcast_to(b.weights({1, 3, 200, size}, size), {2, 3, 200, size}));
               b.out(b.relu(b.matmul(heads, b.transpose(table, {0, 2, 1}))));
               b.out(b.matmul(heads, b.in({6, size, 40})));
             },
             {{{"n", 150}}, {{"n", 1}}});
  }
  list.add(
      "fused_sums_over_tokens", single_and_half(),
      [=](CaseBuilder& b) {
        for (const std::int64_t size : {24, 20, 7}) {
          const Value heads = b.in({4, n, 10, size});
          const Value keys = b.transpose(b.slice(heads, 2, 0, 5), {0, 2, 3, 1});
          b.out(b.mul(b.matmul(keys, b.transpose(b.slice(heads, 2, 5, 5), {0, 2, 1, 3})), 0.125));
        }
      },
      {{{"n", 700}}, {{"n", 65}}, {{"n", 1}}, {{"n", 0}}});
  list.add("fused_table_of_distances", single_and_half(), [](CaseBuilder& b) {
    Ints buckets;
    for (int i = 0; i < 90 * 70; ++i) buckets.push_back(std::clamp(i / 70 - i % 70, 0, 15));
    const Value places = b.constant(integer_tensor(DataType::int64, {90, 70}, buckets));
    b.out(attend(b, {2, 90, 3, 16}, 70, b.with_rank(b.gather(b.in({3, 16}), places, 1), 4)));
  });
  list.add("fused_long_padding", single_and_half(), [](CaseBuilder& b) {
    const Value is_token = b.binary(Opcode::less, b.iota(520, 3, 4),
                                    b.in(DataType::int64, {2, 1, 1, 1}, Range{1, 400}));
    const Value mask = b.select(is_token, b.scalar(b.type(), 0), b.scalar(b.type(), -HUGE_VAL));
    b.out(b.transpose(attend(b, {2, 130, 2, 16}, 520, mask), {0, 2, 1, 3}));
  });
  list.add("fused_transposed_pairs", single_and_half(),
           [=](CaseBuilder& b) {
             b.out(b.transpose(b.in({2, n, 19, 2}), {0, 2, 1, 3}));
             b.out(b.transpose(b.in({2, 13, n}), {0, 2, 1}));
           },
           {{{"n", 37}}, {{"n", 1}}});
}

void add_reductions(CaseList& list) {
  const Dim n = Dim::symbol("n");
  for (const std::int64_t groups : {2, 6, 48}) {
    list.add(
        "fused_norm_of_" + std::to_string(groups) + "_groups", single_and_half(),
        [=](CaseBuilder& b) {
          const Value x = b.transpose(b.add(b.in({2, n, 48}), 3), {0, 2, 1});
          const Value grouped = b.reshape(x, {2, groups, n * (48 / groups)});
          b.out(b.transpose(b.reshape(b.emit(op::Normalize{{2}, 1e-5, true}, {grouped}), x.shape()),
                            {0, 2, 1}));
        },
        {{{"n", 333}}, {{"n", 64}}, {{"n", 5}}});
  }
  list.add(
      "fused_head_on_one_token", single_and_half(),
      [](CaseBuilder& b) {
        const Dim n = Dim::symbol("n");
        const Value x = b.in({3, n, 64});
        const Value y = b.emit(op::Normalize{{2}, 1e-5, true}, {b.add(projection(b, x, 64), x)});
        const Value z = b.add(projection(b, b.unary(Opcode::gelu, projection(b, y, 96)), 64), y);
        b.out(b.slice(z, 1, n - 1, 1));
      },
      {{{"n", 37}}, {{"n", 1}}});
  list.add("fused_residual_and_norm", single_and_half(), [](CaseBuilder& b) {
    const Value windows = b.reshape(b.transpose(b.in({3, 5, 4, 96}), {1, 0, 2, 3}), {60, 96});
    const Value sum = b.add(windows, b.in({60, 96}));
    b.out(sum);
    b.out(b.emit(op::Normalize{{1}, 1e-5, true}, {sum}));
  });
}

}  // namespace

void add_fusion_cases(CaseList& list) {
  add_paired_epilogues(list);
  add_computed_masks(list);
  add_batched_matmuls(list);
  add_reductions(list);
}

}  // namespace tinforge::test
