// What exporters write with indices, and passes turn into strides and guards.
#include "support/cases.hpp"

namespace tinforge::test {
namespace {

using enum Opcode;

const Dim kN = Dim::symbol("n");

void add_assignments(CaseList& list) {
  list.add("indexed_assignments", single_and_half(),
           [](CaseBuilder& b) {
             const Value x = b.relu(b.in({kN, 24, 70}));
             const auto assign = [&](const Shape& starts, const Ints& steps, const Shape& shape) {
               b.out(b.add(b.emit(op::Assign{starts, steps}, {x, b.in(shape)}), 1));
             };
             assign({0, 3, 10}, {1, 1, 1}, {kN, 19, 40});
             assign({0, 0, 1}, {1, 1, 2}, {kN, 24, 35});
             assign({0, 5, 10}, {1, 1, 1}, {kN, 2, 20});
             assign({kN - 1, 1, 0}, {1, 3, 4}, {1, 8, 18});
           },
           {{{"n", 5}}, {{"n", 1}}});
  list.add("indexed_neighbours", single_and_half(), [](CaseBuilder& b) {
    const Value x = b.in({9, 131});
    b.out(b.slice(x, 1, 130, 131, -1));
    b.out(b.slice(x, 1, 4, 64, 2));
    const Value pairs = b.in({7, 333, 2});
    b.out(b.concat({b.unary(neg, b.slice(pairs, 2, 1, 1)), b.slice(pairs, 2, 0, 1)}, 2));
  });
}

void add_windows(CaseList& list) {
  const auto windows = [](CaseBuilder& b, Value x, int axis, std::int64_t size, std::int64_t hop) {
    const Value firsts = b.mul(b.iota((x.dim(axis).value() - size) / hop + 1, 0, 2), hop);
    return b.gather(x, b.add(firsts, b.iota(size, 1, 2)), axis);
  };
  list.add("indexed_windows", all_floats(),
           [=](CaseBuilder& b) {
             b.out(b.mul(windows(b, b.in({kN, 2000}), 1, 400, 160), b.weights({400})));
             b.out(b.reduce(ReduceKind::max, windows(b, b.in({kN, 99}), 1, 8, 3), {2}));
             const Value padded =
                 b.pad(b.in({kN, 14, 32}), {0, 1, 1}, {0, 1, 1}, b.scalar(b.type(), 0));
             b.out(b.transpose(windows(b, windows(b, padded, 2, 3, 1), 1, 3, 1), {0, 2, 4, 1, 3}));
             // As many elements as the matmul has, but not each of them.
             const Value y = projection(b, b.in({kN, 64}), 64);
             b.out(b.relu(y));
             b.out(b.gather(y, b.add(b.mul(b.iota(8, 0, 2), 4), b.iota(8, 1, 2)), 1));
           },
           {{{"n", 3}}, {{"n", 1}}});
  list.add("indexed_skew", single_and_half(), [](CaseBuilder& b) {
    const Value padded = b.pad(b.in({3, 40, 79}), {0, 0, 1}, {0, 0, 0}, b.scalar(b.type(), 0));
    const Value skewed = b.reshape(b.slice(b.reshape(padded, {3, 80, 40}), 1, 1, 79), {3, 40, 79});
    b.out(b.add(b.slice(skewed, 2, 0, 40), b.in({3, 40, 40})));
  });
  list.add("indexed_trips", single_and_half(), [](CaseBuilder& b) {
    const Value left = b.in({6, 10, 40});
    const Value right = b.in({6, 10, 60});
    Values trips;
    for (const std::int64_t shift : {0, 2, 4, 6, 8, 9, 20, 19, 18, 17})
      trips.push_back(b.reduce(ReduceKind::max, b.mul(left, b.slice(right, 2, shift, 40)), {0}));
    b.out(b.concat(trips, 1));
  });
  list.add("indexed_reflection", single_and_half(), [](CaseBuilder& b) {
    const Value mirrored = b.unary(abs, b.sub(b.iota(64), 3));
    const Value indices = b.sub(b.size_value(57), b.unary(abs, b.sub(mirrored, 57)));
    b.out(b.gather(b.in({12, 5, 58}), indices, 2));
  });
}

void add_guards(CaseList& list) {
  list.add("indexed_conditions", single_and_half(), [](CaseBuilder& b) {
    const Value x = b.in({37, 90});
    const Value y = b.unary(round, b.in({37, 90}));
    const Value same = b.binary(equal, b.unary(round, x), y);
    const Value both = b.binary(bit_and, b.binary(less_equal, y, x), b.in(DataType::boolean, {90}));
    const Value either = b.binary(bit_or, b.binary(bit_or, both, b.unary(is_nan, x)), same);
    b.out(b.select(b.binary(bit_or, b.unary(bit_not, either), b.in(DataType::boolean, {37, 1})), x,
                   y));
  });
  list.add("indexed_padded_rows", single(),
           [](CaseBuilder& b) {
             const Dim rows = ceil_div(kN + 700, 512);
             const Value padded =
                 b.pad(b.in({kN}), {700}, {rows * 512 - kN - 700}, b.scalar(b.type(), -1));
             b.out(b.reduce(ReduceKind::max, b.reshape(padded, {rows, 512}), {1}));
           },
           {{{"n", 20000}}, {{"n", 9540}}, {{"n", 1}}});
}

}  // namespace

void add_indexing_cases(CaseList& list) {
  add_assignments(list);
  add_windows(list);
  add_guards(list);
}

}  // namespace tinforge::test
