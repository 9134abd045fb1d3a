#include <fmt/format.h>

#include "base/convert.hpp"
#include "support/cases.hpp"

namespace tinforge::test {
namespace {

using enum DataType;

// Every code, the extremes included, at which pairs of products pass the range of int16.
Range all_codes(DataType type) { return type == int8 ? Range{-128, 127} : Range{0, 255}; }

Value constant_codes(CaseBuilder& b, DataType type, const Ints& shape) {
  const Range range = all_codes(type);
  std::uniform_int_distribution<std::int64_t> spread(static_cast<std::int64_t>(range.low),
                                                     static_cast<std::int64_t>(range.high));
  Ints values(element_count(shape));
  for (std::int64_t& value : values) value = spread(b.random());
  return b.constant(integer_tensor(type, shape, values));
}

Value centered(CaseBuilder& b, Value codes, Value zero, DataType wide) {
  return b.sub(b.cast(codes, wide), b.cast(zero, wide));
}

void add_products(CaseList& list, DataType left, DataType right) {
  const Dim n = Dim::symbol("n");
  for (const auto& [depth, columns] : {std::pair(1, 1), {37, 21}, {300, 530}}) {
    list.add(fmt::format("{}_by_{}_{}x{}", left, right, depth, columns), single(),
             [=](CaseBuilder& b) {
               const Value x = b.in(left, {2, n, depth}, all_codes(left));
               const Value w = constant_codes(b, right, {depth, columns});
               b.out(b.matmul(b.cast(x, int32), b.cast(w, int32)));
               b.out(b.matmul(centered(b, x, b.in(left, {}, all_codes(left)), int32),
                              centered(b, w, constant_codes(b, right, {columns}), int32)));
             },
             {{{"n", 7}}, {{"n", 1}}, {{"n", 70}}});
  }
}

void add_convolutions(CaseList& list, DataType left, DataType right) {
  const std::vector<WindowSpec> windows{
      {{3, 3}}, {{1, 1}, {2, 2}}, {{3, 2}, {2, 1}, {1, 2}}, {{2, 2}, {2, 2}, {}, {0, 0}}};
  for (std::size_t index = 0; index < windows.size(); ++index) {
    list.add(fmt::format("{}_conv_{}_{}", left, right, index), single(),
             [=, spec = windows[index]](CaseBuilder& b) {
               const Value x = b.in(left, {Dim::symbol("n"), 10, 12, 9}, all_codes(left));
               const Value w = constant_codes(b, right, {20, spec.kernel[0], spec.kernel[1], 9});
               const op::Conv conv{spec.over(x), 1};
               b.out(b.emit(conv, {b.cast(x, int32), b.cast(w, int32)}));
               const Value image =
                   b.mul(centered(b, x, constant_codes(b, left, {}), float32), 0.02);
               const Value filters =
                   b.mul(centered(b, w, constant_codes(b, right, {20, 1, 1, 1}), float32),
                         b.weights({20, 1, 1, 1}, 10000));
               b.out(b.relu(b.add(b.emit(conv, {image, filters}), b.weights({20}))));
             },
             {{{"n", 2}}, {{"n", 1}}});
  }
}

// Steps of a power of two keep all exact, so that every device rounds to the same codes.
void add_requantizing(CaseList& list, DataType codes) {
  const Dim n = Dim::symbol("n");
  for (const std::int64_t columns : {5, 64, 83}) {
    const auto build = [=](CaseBuilder& b) {
      const Range range = all_codes(codes);
      const auto per_column = [&] { return b.cast(constant_codes(b, int8, {columns}), float32); };
      const auto scaled = [&] {
        const Value x = b.cast(b.in(codes, {n, 12}, range), int32);
        const Value sums = b.matmul(x, b.cast(constant_codes(b, int8, {12, columns}), int32));
        return b.add(b.mul(b.cast(sums, float32), b.mul(b.clip(per_column(), -1, 2), 0x1p-9)),
                     per_column());
      };
      const auto encoded = [&](Value x) {
        return b.cast(b.clip(b.unary(Opcode::round, x), range.low, range.high), codes);
      };
      const auto decoded = [&](Value x) { return b.mul(b.sub(b.cast(x, float32), 3), 0.5); };
      const auto residual = [&](const Shape& shape) { return decoded(b.in(codes, shape, range)); };
      b.out(encoded(b.relu(b.add(scaled(), residual({n, columns})))));
      b.out(encoded(b.sub(residual({n, columns}), decoded(encoded(scaled())))));
      b.out(encoded(b.div(b.sub(per_column(), scaled()), 4)));
      b.out(b.binary(Opcode::min, b.mul(scaled(), b.in({n, 1})), b.in({n, columns})));
      b.out(b.cast(b.mul(scaled(), 8), codes));
    };
    list.add(fmt::format("requantized_{}_{}", codes, columns), single(), build,
             {{{"n", 19}}, {{"n", 1}}, {{"n", 70}}});
  }
}

void add_coded_weights(CaseList& list, DataType type, Range range) {
  for (const auto& [blocks, block, columns] : {std::tuple(1, 37, 21), {9, 48, 130}}) {
    const auto build = [=](CaseBuilder& b) {
      const auto codes = [&](const Ints& shape) {
        return b.cast(b.clip(constant_codes(b, type, shape), range.low, range.high), type);
      };
      const Value steps =
          centered(b, codes({columns, blocks, block}), codes({columns, 1, 1}), float32);
      const Value weights = b.mul(steps, b.weights(float32, {columns, blocks, 1}, 100000));
      const Value matrix = b.transpose(b.reshape(weights, {columns, blocks * block}), {1, 0});
      const Value x = b.in({2, Dim::symbol("n"), blocks * block});
      b.out(b.relu(b.add(b.matmul(x, b.cast(matrix, b.type())), b.weights({columns}))));
    };
    list.add(fmt::format("{}_weights_to_{}_in_{}_blocks", type, range.high, blocks),
             single_and_half(), build, {{{"n", 1}}, {{"n", 7}}, {{"n", 70}}});
  }
}

}  // namespace

void add_quantized_cases(CaseList& list) {
  add_coded_weights(list, int8, all_codes(int8));
  add_coded_weights(list, uint8, all_codes(uint8));
  add_coded_weights(list, int8, {-8, 7});
  for (const DataType codes : {uint8, int8}) add_requantizing(list, codes);
  for (const auto& [left, right] : {std::pair(uint8, int8), {int8, int8}, {uint8, uint8}}) {
    add_products(list, left, right);
    add_convolutions(list, left, right);
  }
}

}  // namespace tinforge::test
