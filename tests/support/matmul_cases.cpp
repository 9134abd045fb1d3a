#include <fmt/format.h>

#include "support/cases.hpp"

namespace tinforge::test {
namespace {

Value linear(CaseBuilder& b, Value x, std::int64_t columns) {
  const std::int64_t k_size = x.dim(-1).value();
  return b.add(b.matmul(x, b.weights({k_size, columns}, k_size)), b.weights({columns}));
}

void add_sizes(CaseList& list) {
  struct MatMulCase {
    std::int64_t rows;
    std::int64_t k_size;
    std::int64_t columns;
    Precisions precisions;
  };
  const std::vector<MatMulCase> matmuls{{1, 1, 1, single_and_half()},
                                        {7, 13, 5, all_floats()},
                                        {1, 512, 1000, single_and_half()},
                                        {3, 1031, 72, single_and_half()},
                                        {65, 33, 129, single_and_half()},
                                        {64, 64, 64, all_floats()},
                                        {128, 384, 192, all_floats()},
                                        {197, 136, 264, single_and_half()},
                                        {16, 2048, 64, single_and_half()},
                                        {601, 16, 24, single_and_half()},
                                        {301, 401, 139, single()},
                                        {13, 40, 2100, single_and_half()},
                                        {257, 72, 1, single_and_half()},
                                        {9, 21, 10, integers()},
                                        {784, 58, 58, single_and_half()},
                                        {196, 116, 116, single_and_half()},
                                        {9, 21, 10, {{DataType::float64}}},
                                        {200, 401, 19, {{DataType::float64}}},
                                        {1, 77, 203, single()},
                                        {95, 4, 3, single()},
                                        {3, 9000, 40, {{DataType::float16}}}};
  for (const MatMulCase& p : matmuls) {
    list.add(fmt::format("linear_{}x{}x{}", p.rows, p.k_size, p.columns), p.precisions,
             [=](CaseBuilder& b) { b.out(linear(b, b.in({p.rows, p.k_size}), p.columns)); });
  }
  const Dim n = Dim::symbol("n");
  const Dim m = Dim::symbol("m");
  list.add(
      "linear_dynamic_rows", all_floats(),
      [=](CaseBuilder& b) { b.out(b.relu(linear(b, b.in({n, m, 64}), 72))); },
      {{{"n", 2}, {"m", 64}}, {{"n", 1}, {"m", 1}}, {{"n", 3}, {"m", 91}}, {{"n", 0}, {"m", 5}}});
  list.add("matmul_all_dynamic", single_and_half(),
           [=](CaseBuilder& b) { b.out(b.matmul(b.in({n, m}), b.in({m, Dim::symbol("p")}))); },
           {{{"n", 64}, {"m", 64}, {"p", 64}},
            {{"n", 5}, {"m", 3}, {"p", 1}},
            {{"n", 2}, {"m", 450}, {"p", 48}},
            {{"n", 70}, {"m", 1}, {"p", 35}},
            {{"n", 4}, {"m", 0}, {"p", 9}}});
  list.add("matmul_empty_k", single_and_half(), [](CaseBuilder& b) {
    b.out(b.add(b.matmul(b.in({5, 0}), b.in({0, 24})), b.weights({24})));
  });
}

void add_operands(CaseList& list) {
  for (const std::int64_t side : {19, 72}) {
    list.add(fmt::format("matmul_transposed_{}", side), single_and_half(), [=](CaseBuilder& b) {
      const Value left = b.transpose(b.in({side + 8, side}), {1, 0});
      const Value right = b.transpose(b.in({side + 16, side + 8}), {1, 0});
      b.out(b.matmul(left, right));
      b.out(b.matmul(left, b.in({side + 8, side})));
      b.out(b.matmul(b.in({side, side + 8}), right));
      b.out(b.matmul(left, b.transpose(b.weights({side, side + 8}, side), {1, 0})));
    });
  }
  for (const std::int64_t start : {3, 8}) {
    list.add(fmt::format("matmul_sliced_from_{}", start), single_and_half(), [=](CaseBuilder& b) {
      const Value left = b.slice(b.slice(b.in({90, 96}), 1, start, 64), 0, 1, 40, 2);
      b.out(b.matmul(left, b.slice(b.in({64, 80}), 1, start, 48)));
      b.out(linear(b, left, 32));
      b.out(linear(b, b.slice(left, 0, 39, 40, -1), 16));
    });
  }
  list.add("matmul_constant_left", single_and_half(),
           [](CaseBuilder& b) { b.out(b.matmul(b.weights({40, 64}, 64), b.in({3, 64, 56}))); });
  list.add("linear_head", {{DataType::float16}, {DataType::bfloat16}}, [](CaseBuilder& b) {
    const Value table = b.transpose(b.weights({1203, 192}, 192), {1, 0});
    b.out(b.add(b.matmul(b.in({3, 192}), table), b.weights({1203})));
  });
  list.add("linear_of_few_columns", {{DataType::float16}, {DataType::bfloat16}},
           [](CaseBuilder& b) { b.out(b.add(linear(b, b.in({2, 4160}), 96), b.in({2, 96}))); });
  list.add("matmul_batched", all_floats(), [](CaseBuilder& b) {
    b.out(b.matmul(b.in({2, 3, 64, 32}), b.in({2, 3, 32, 72})));
    b.out(b.matmul(b.in({5, 7, 9}), b.in({5, 9, 3})));
  });
  const auto broadcast = [](CaseBuilder& b) {
    b.out(b.matmul(b.in({2, 1, 9, 16}), b.in({1, 3, 16, 24})));
    b.out(b.matmul(b.in({2, 3, 8, 16}), b.in({2, 1, 16, 8})));
    b.out(b.matmul(b.in({2, 3, 5, 24}), b.weights({1, 3, 24, 17}, 24)));
  };
  list.add("matmul_broadcast_batch", single_and_half(), broadcast);
  list.add("matmul_broadcast_batch", {{DataType::int32}, {DataType::float64}}, broadcast);
  list.add("matmul_heads", single_and_half(),
           [](CaseBuilder& b) {
             const Value x = b.in({Dim::symbol("n"), Dim::symbol("m"), 4, 32});
             b.out(b.matmul(b.transpose(x, {0, 2, 1, 3}), b.transpose(x, {0, 2, 3, 1})));
           },
           {{{"n", 2}, {"m", 40}}, {{"n", 1}, {"m", 1}}, {{"n", 3}, {"m", 13}}});
  list.add("linear_siblings", all_floats(), [](CaseBuilder& b) {
    const Value x = b.in({2, 20, 64});
    for (const std::int64_t columns : {64, 32, 32}) b.out(linear(b, x, columns));
  });
}

void add_epilogues(CaseList& list) {
  using Tail = std::function<Value(CaseBuilder&, Value)>;
  const std::map<std::string, Tail> tails{
      {"relu", [](CaseBuilder& b, Value y) { return b.relu(y); }},
      {"clip", [](CaseBuilder& b, Value y) { return b.clip(y, -0.25, 0.5); }},
      {"gelu", [](CaseBuilder& b, Value y) { return b.unary(Opcode::gelu, y); }},
      {"gelu_tanh", [](CaseBuilder& b, Value y) { return b.unary(Opcode::gelu_tanh, y); }},
      {"residual", [](CaseBuilder& b, Value y) { return b.add(y, b.in(y.shape())); }},
      {"residual_relu", [](CaseBuilder& b, Value y) { return b.relu(b.add(b.in(y.shape()), y)); }},
      {"gate",
       [](CaseBuilder& b, Value y) {
         return b.mul(b.mul(y, b.unary(Opcode::sigmoid, y)), b.in(y.shape()));
       }},
      {"broadcasts",
       [](CaseBuilder& b, Value y) {
         const Value scaled = b.mul(y, b.in({y.dim(0), 1, y.dim(2)}));
         return b.sub(b.add(scaled, b.in({y.dim(1), 1})), b.in({y.dim(2)}));
       }},
      {"select",
       [](CaseBuilder& b, Value y) {
         return b.select(b.in(DataType::boolean, y.shape()), y, b.scalar(y.dtype(), -2));
       }},
      {"transposed", [](CaseBuilder& b, Value y) { return b.transpose(b.relu(y), {0, 2, 1}); }},
      {"concatenated",
       [](CaseBuilder& b, Value y) { return b.concat({b.in(y.shape()), b.relu(y)}, 2); }},
      {"cast", [](CaseBuilder& b, Value y) {
         return b.cast(y, y.dtype() == DataType::float32 ? DataType::float16 : DataType::float32);
       }}};
  for (const auto& [name, tail] : tails) {
    list.add("linear_then_" + name, single_and_half(), [tail](CaseBuilder& b) {
      b.out(tail(b, linear(b, b.in({2, 68, 96}), 136)));
      b.out(tail(b, linear(b, b.in({3, 5, 11}), 21)));
    });
  }
  list.add("feed_forward", all_floats(),
           [](CaseBuilder& b) {
             const Value x = b.in({Dim::symbol("n"), 24, 128});
             const Value hidden = b.unary(Opcode::gelu, linear(b, x, 512));
             b.out(b.emit(op::Normalize{{2}, 1e-5, true}, {b.add(linear(b, hidden, 128), x)}));
           },
           {{{"n", 1}}, {{"n", 5}}});
  list.add("quantised_linear", {{DataType::int8}, {DataType::uint8}}, [](CaseBuilder& b) {
    const Value x = b.sub(b.cast(b.in({33, 64}), DataType::int32), 3);
    const Value sums = b.matmul(x, b.cast(b.weights({64, 40}), DataType::int32));
    b.out(b.mul(b.cast(sums, DataType::float32), b.weights(DataType::float32, {40})));
  });
}

}  // namespace

void add_matmul_cases(CaseList& list) {
  add_sizes(list);
  add_operands(list);
  add_epilogues(list);
}

}  // namespace tinforge::test
