#include <fmt/format.h>

#include "support/cases.hpp"

namespace tinforge::test {
namespace {

using enum Opcode;

Precisions every_kind() {
  using enum DataType;
  return {{float32}, {float16}, {float64}, {int32}, {int64}, {uint8}};
}

Precisions every_width() {
  using enum DataType;
  return {{float32}, {float16}, {int64}, {uint8}};
}

void add_pointwise(CaseList& list) {
  list.add("broadcasts", every_kind(), [](CaseBuilder& b) {
    const Value x = b.in({3, 37, 41});
    b.out(b.mul(b.add(x, b.in({41})), b.sub(b.in({3, 1, 1}), b.in({37, 1}))));
    b.out(b.select(b.binary(less, x, b.in({37, 1})), x, b.in({3, 1, 41})));
    b.out(b.binary(min, b.binary(max, b.in({300, 2, 3}), b.in({2, 1})), b.in({})));
    b.out(b.add(b.in({}), b.in({})));
  });
  list.add("long_vector", all_floats(), [](CaseBuilder& b) {
    const Value x = b.in({70001});
    b.out(b.mul(x, b.unary(sigmoid, b.add(x, b.in({70001})))));
  });
  // Values that are used again later, in rows of each length that the CPU's chains tell apart.
  for (const std::int64_t columns : {3, 16, 83, 339}) {
    list.add(fmt::format("reused_steps_{}", columns), single(), [=](CaseBuilder& b) {
      const Shape shape{37, columns};
      const Value x = b.sub(b.in({columns}), b.mul(b.in(shape), b.in({37, 1})));
      const Value leaky = b.select(b.binary(less, x, 0), b.mul(x, 0.25), x);
      const Value gated = b.div(b.in(shape), b.add(b.unary(sigmoid, b.mul(leaky, 30)), 1));
      const Value chosen = b.select(b.in(DataType::boolean, {37, 1}), b.unary(tanh, gated), leaky);
      b.out(b.sub(b.mul(chosen, chosen), b.binary(max, x, b.unary(abs, gated))));
    });
  }
  list.add("bits_of_floats", single(), [](CaseBuilder& b) {
    using enum DataType;
    const Value bits = b.binary(bit_and, b.bitcast(b.in({9, 70}), uint32), ~1U);
    const Value flagged = b.binary(bit_or, bits, b.cast(b.in(boolean, {9, 70}), uint32));
    b.out(b.bitcast(flagged, int32));
    b.out(b.mul(b.cast(b.binary(bit_or, b.in(uint32, {70}), 0x1p31), float32), 0x1p-31));
  });
  list.add("weighted_stack", single(), [](CaseBuilder& b) {
    const Value stack = b.concat({b.in({5, 1, 3, 40}), b.in({5, 2, 3, 40})}, 1);
    b.out(b.reduce(ReduceKind::sum, b.mul(b.reshape(stack, {5, 9, 40}), b.in({5, 9, 1})), {1}));
  });
  list.add("few_channels", single(), [](CaseBuilder& b) {
    for (const std::int64_t channels : {2, 3, 5, 17}) {
      b.out(b.transpose(b.in({channels, 70}), {1, 0}));
      b.out(b.transpose(b.in({70, channels}), {1, 0}));
    }
  });
  list.add("integer_arithmetic",
           {{DataType::int8}, {DataType::int32}, {DataType::int64}, {DataType::uint16}},
           [](CaseBuilder& b) {
             const Value x = b.in({5, 67});
             const Value y = b.in({67});
             for (const Opcode opcode : {div, rem, pow, bit_and, bit_or, bit_xor, equal}) {
               b.out(b.binary(opcode, x, y));
             }
             b.out(b.unary(abs, b.unary(neg, b.unary(bit_not, x))));
           });
  // ptxas has dropped such negations.
  list.add("extremes_of_negated_integers",
           {{DataType::int8}, {DataType::int32}, {DataType::int64}, {DataType::uint32}},
           [](CaseBuilder& b) {
             const auto negated = [&] { return b.unary(neg, b.in({5, 64})); };
             const auto lesser = [&](Value x, Value y) {
               return b.select(b.binary(less, x, y), x, y);
             };
             b.out(b.reduce(ReduceKind::max, negated(), {1}));
             b.out(b.reduce(ReduceKind::min, b.sub(b.scalar(b.type(), 0), b.in({5, 1000})), {1}));
             b.out(b.binary(max, b.binary(max, b.in({5, 64}), negated()), negated()));
             b.out(b.binary(max, b.unary(abs, b.in({5, 64})), b.in({5, 64})));
             b.out(lesser(lesser(b.in({5, 64}), negated()), negated()));
           });
  list.add("shifts", {{DataType::uint8}, {DataType::uint32}, {DataType::uint64}},
           [](CaseBuilder& b) {
             const Value amounts = b.in(b.type(), {200}, Range{0, 70});
             b.out(b.binary(shift_right, b.binary(shift_left, b.in({200}), amounts), b.in({200})));
           });
  list.add("logic", {{DataType::boolean}}, [](CaseBuilder& b) {
    const Value x = b.in({9, 70});
    b.out(b.binary(bit_xor, b.binary(bit_and, x, b.in({70})), b.unary(bit_not, b.in({9, 1}))));
    b.out(b.reduce(ReduceKind::max, b.in({50, 2}), {1}));
    b.out(b.reduce(ReduceKind::min, b.in({2, 50}), {0}));
  });
  list.add("casts", every_kind(), [](CaseBuilder& b) {
    using enum DataType;
    const Value x = b.in(b.type(), {3, 45}, Range{0, 120, 0.125});
    for (const DataType type : {boolean, int8, int32, int64, uint16, float16, bfloat16, float32}) {
      b.out(b.cast(x, type));
    }
  });
  list.add("bitcasts", single_and_half(), [](CaseBuilder& b) {
    const DataType bits = b.type() == DataType::float32 ? DataType::uint32 : DataType::uint16;
    b.out(b.bitcast(b.binary(bit_xor, b.bitcast(b.in({77}), bits), 64), b.type()));
  });
}

void add_movement(CaseList& list) {
  list.add("transposes", every_width(), [](CaseBuilder& b) {
    b.out(b.transpose(b.in({131, 77}), {1, 0}));
    b.out(b.transpose(b.in({2, 64, 128}), {0, 2, 1}));
    b.out(b.transpose(b.in({2, 3, 40, 41}), {0, 2, 3, 1}));
    b.out(b.transpose(b.in({2, 40, 41, 3}), {0, 3, 1, 2}));
    b.out(b.add(b.transpose(b.in({2, 3, 4, 5, 6}), {4, 2, 0, 3, 1}), b.in({6, 4, 2, 5, 3})));
  });
  list.add("slices_and_pads", every_width(), [](CaseBuilder& b) {
    const Value x = b.in({6, 20, 50});
    b.out(b.slice(b.slice(x, 2, 49, 17, -3), 1, 3, 8, 2));
    b.out(b.pad(x, {0, 2, 3}, {1, 0, 5}, b.scalar(b.type(), 7)));
    b.out(b.pad(b.slice(x, 2, 49, 50, -1), {0, -2, 4}, {0, 1, -9}, b.in({})));
    b.out(b.broadcast_to(b.slice(x, 1, 4, 1), {6, 9, 50}));
  });
  list.add("growing_concats", every_width(), [](CaseBuilder& b) {
    Values parts;
    for (int i = 0; i < 7; ++i) {
      parts.push_back(b.in({3, 5, 2 + 3 * i}));
      b.out(b.add(b.concat(parts, 2), b.in({5, 1})));
    }
  });
  list.add("rolled_norm", all_floats(), [](CaseBuilder& b) {
    const Value x = b.emit(op::Normalize{{2}, 1e-5, true}, {b.in({3, 8, 48})});
    b.out(b.concat({b.slice(x, 1, 3, 5), b.slice(x, 1, 0, 3)}, 1));
  });
  list.add("concats", every_width(), [](CaseBuilder& b) {
    const Value x = b.in({4, 9, 32});
    b.out(b.concat({x, b.in({4, 9, 0}), b.in({4, 9, 5}), x}, 2));
    b.out(b.concat({b.in({4, 1, 32}), b.add(x, x)}, 1));
    b.out(b.mul(b.concat({b.slice(x, 2, 16, 16), b.slice(x, 2, 0, 16)}, 2), b.in({9, 32})));
  });
  list.add("gathers", every_width(), [](CaseBuilder& b) {
    const Value rows = b.checked_indices(b.in(DataType::int64, {3, 21}, Range{-50, 49}), 50);
    b.out(b.add(b.gather(b.weights({50, 72}), rows, 0), b.in({21, 72})));
    b.out(b.gather(b.in({7, 50}), rows, 1));
    b.out(b.pad(b.gather(b.in({2, 50, 3}), rows, 1), {0, 0, 2, 0}, {0, 1, 0, 0}, b.in({})));
  });
  const Dim n = Dim::symbol("n");
  const Dim m = Dim::symbol("m");
  list.add(
      "dynamic_movement", single_and_half(),
      [=](CaseBuilder& b) {
        const Value x = b.in({n, m, 8});
        b.out(b.concat({b.in({n, 3, 8}), x}, 1));
        b.out(b.transpose(b.slice(x, 1, 0, ceil_div(m, Dim(2)), 2), {2, 1, 0}));
        b.out(b.add(x, b.cast(b.iota(m, 1, 3), b.type())));
      },
      {{{"n", 2}, {"m", 64}}, {{"n", 7}, {"m", 1}}, {{"n", 1}, {"m", 301}}, {{"n", 2}, {"m", 0}}});
}

void add_reductions(CaseList& list) {
  for (const ReduceKind kind : {ReduceKind::sum, ReduceKind::min, ReduceKind::max}) {
    list.add(fmt::format("reduce_{}", kind), every_width(), [=](CaseBuilder& b) {
      const Value x = b.in({5, 33, 70});
      for (const Axes& axes : {Axes{2}, Axes{1}, Axes{0}, Axes{0, 2}, Axes{0, 1, 2}}) {
        b.out(b.reduce(kind, x, axes));
      }
      b.out(b.reduce(kind, b.in({700, 3}), {1}));
      b.out(b.reduce(kind, b.in({2, 70001}), {1}));
      b.out(b.reduce(kind, b.in({2, 1000, 72}), {1}));
      b.out(b.reduce(kind, b.in({4, 0}), {1}));
      b.out(b.reduce(kind, b.broadcast_to(b.in({6, 1}), {6, 40}), {1}));
    });
  }
  list.add("reduce_product", every_kind(), [](CaseBuilder& b) {
    const Value x = b.in(b.type(), {19, 37}, is_float(b.type()) ? Range{0.8, 1.2} : Range{1, 3});
    b.out(b.reduce(ReduceKind::product, x, {0}));
    b.out(b.reduce(ReduceKind::product, x, {1}));
  });
  for (const std::int64_t length : {3, 77, 768, 5000, 40001}) {
    list.add(fmt::format("rows_of_{}", length), length == 768 ? all_floats() : single_and_half(),
             [=](CaseBuilder& b) {
               const Shape shape{length < 1000 ? 35 : 2, length};
               const Value x = b.add(b.in(shape), b.in(shape));
               b.out(b.emit(op::Softmax{1}, {b.mul(x, 4)}));
               const Value normal = b.emit(op::Normalize{{1}, 1e-5, true}, {x});
               b.out(b.add(b.mul(normal, b.weights({length})), b.weights({length})));
               b.out(b.emit(op::Normalize{{1}, 1e-6, false}, {x}));
             });
  }
  list.add("strided_rows", single_and_half(), [](CaseBuilder& b) {
    const Value x = b.in({2, 150, 4, 24});
    b.out(b.emit(op::Softmax{1}, {x}));
    b.out(b.emit(op::Normalize{{1, 3}, 1e-5, true}, {x}));
    b.out(b.emit(op::Normalize{{1, 2}, 1e-5, true}, {x}));
    b.out(b.unary(sigmoid, b.mean(x, {1, 2})));
  });
  list.add("image_norms", single_and_half(),
           [](CaseBuilder& b) {
             for (const std::int64_t channels : {36, 90}) {
               const Value x =
                   b.transpose(b.in({Dim::symbol("n"), 41, 39, channels}), {0, 3, 1, 2});
               const Value groups = b.reshape(x, {x.dim(0), 9, channels / 9 * 41 * 39});
               const Value normal = b.emit(op::Normalize{{2}, 1e-5, true}, {groups});
               b.out(b.transpose(b.relu(b.reshape(normal, x.shape())), {0, 2, 3, 1}));
               b.out(b.transpose(b.emit(op::Normalize{{2, 3}, 1e-5, true}, {x}), {0, 2, 3, 1}));
               b.out(b.mean(x, {2, 3}));
             }
           },
           {{{"n", 1}}, {{"n", 3}}});
  list.add("dynamic_rows", all_floats(),
           [](CaseBuilder& b) {
             const Value x = b.in({Dim::symbol("n"), Dim::symbol("m")});
             b.out(b.emit(op::Softmax{1}, {x}));
             b.out(b.reduce(ReduceKind::sum, x, {1}));
             b.out(b.reduce(ReduceKind::max, x, {0}));
           },
           {{{"n", 16}, {"m", 128}},
            {{"n", 90}, {"m", 1}},
            {{"n", 2}, {"m", 33001}},
            {{"n", 3}, {"m", 0}}});
}

void add_sequences(CaseList& list) {
  list.add("cumulative", every_kind(), [](CaseBuilder& b) {
    const Value x = b.in({3, 41, 30});
    for (const int axis : {0, 1, 2}) b.out(b.emit(op::Cumulative{ReduceKind::sum, axis}, {x}));
    b.out(b.emit(op::Cumulative{ReduceKind::max, 1}, {b.in({2, 3001})}));
    b.out(b.emit(op::Cumulative{ReduceKind::product, 0}, {b.in({5, 7})}));
  });
  list.add("scatter", every_kind(), [](CaseBuilder& b) {
    const Value rows = b.checked_indices(b.in(DataType::int64, {60}, Range{0, 39}), 40);
    for (const std::int64_t width : {1, 601}) {
      const Values operands{b.in({40, width}), rows, b.in({60, width})};
      b.out(b.emit(op::Scatter{}, operands));
      b.out(b.emit(op::Scatter{ReduceKind::sum}, operands));
      b.out(b.emit(op::Scatter{ReduceKind::max}, operands));
    }
  });
  list.add("cumulative_of_long_lines", every_kind(), [](CaseBuilder& b) {
    b.out(b.emit(op::Cumulative{ReduceKind::max, 1}, {b.in({2, 17001, 3})}));
    b.out(
        b.emit(op::Cumulative{ReduceKind::sum, 0}, {b.in(DataType::int64, {70001}, Range{-9, 9})}));
    b.out(b.emit(op::Cumulative{ReduceKind::sum, 1},
                 {b.in(DataType::float32, {2, 24577}, Range{0, 1})}));
  });
  list.add("top_k_of_long_rows", every_kind(), [](CaseBuilder& b) {
    const Value x = b.in({2, 18433});
    for (const std::int64_t k : {1, 20, 2049, 18433}) b.out(b.emit(op::TopK{k, k % 2 == 1}, {x}));
    b.out(b.emit(op::TopK{50, true}, {b.in({140001})}));
  });
  list.add("dynamic_sequences", {{DataType::float32}},
           [](CaseBuilder& b) {
             const Dim m = Dim::symbol("m");
             const Value x = b.in({Dim::symbol("n"), m});
             for (const Dim& k : {Dim(3), m}) b.out(b.emit(op::TopK{k, true}, {x}));
             b.out(b.emit(op::Cumulative{ReduceKind::min, 1}, {x}));
           },
           {{{"n", 2}, {"m", 40001}}, {{"n", 300}, {"m", 3}}, {{"n", 3}, {"m", 2048}}});
  list.add("top_k", every_kind(), [](CaseBuilder& b) {
    const Value x = b.in({7, 1000});
    b.out(b.emit(op::TopK{1, true}, {x}));
    b.out(b.emit(op::TopK{5, false}, {x}));
    b.out(b.emit(op::TopK{1000, true}, {x}));
    b.out(b.emit(op::TopK{300, true}, {b.in({2, 20001})}));
  });
}

}  // namespace

void add_program_cases(CaseList& list) {
  add_pointwise(list);
  add_movement(list);
  add_reductions(list);
  add_sequences(list);
}

}  // namespace tinforge::test
