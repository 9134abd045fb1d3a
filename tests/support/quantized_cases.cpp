#include <fmt/format.h>

#include "base/convert.hpp"
#include "ir/folding.hpp"
#include "support/cases.hpp"

namespace tinforge::test {
namespace {

using enum DataType;

// Every value, the extremes included, at which pairs of products pass the range of int16.
Range full_range(DataType type) { return type == int8 ? Range{-128, 127} : Range{0, 255}; }

Value quantized_constant(CaseBuilder& b, DataType type, const Ints& shape) {
  const Range range = full_range(type);
  std::uniform_int_distribution<std::int64_t> spread(static_cast<std::int64_t>(range.low),
                                                     static_cast<std::int64_t>(range.high));
  Ints values(element_count(shape));
  for (std::int64_t& value : values) value = spread(b.random());
  return b.constant(integer_tensor(type, shape, values));
}

Value centered(CaseBuilder& b, Value quantized, Value zero, DataType wide) {
  return b.sub(b.cast(quantized, wide), b.cast(zero, wide));
}

void add_matmuls(CaseList& list, DataType left, DataType right) {
  const Dim n = Dim::symbol("n");
  for (const auto& [k_size, columns] : {std::pair(1, 1), {37, 21}, {64, 512}, {300, 530}}) {
    list.add(fmt::format("{}_by_{}_{}x{}", left, right, k_size, columns), single(),
             [=](CaseBuilder& b) {
               const Value x = b.in(left, {2, n, k_size}, full_range(left));
               const Value w = quantized_constant(b, right, {k_size, columns});
               b.out(b.matmul(b.cast(x, int32), b.cast(w, int32)));
               b.out(b.matmul(centered(b, x, b.in(left, {}, full_range(left)), int32),
                              centered(b, w, quantized_constant(b, right, {columns}), int32)));
             },
             {{{"n", 7}}, {{"n", 1}}, {{"n", 70}}});
  }
  list.add(fmt::format("slices_of_{}_by_{}", left, right), single(), [=](CaseBuilder& b) {
    for (const auto& [width, first] : {std::pair(50, 18), {50, 3}, {51, 19}}) {
      const Value x = b.slice(b.in(left, {9, width}, full_range(left)), 1, first, 32);
      b.out(b.matmul(b.cast(x, int32), b.cast(quantized_constant(b, right, {32, 64}), int32)));
    }
    const Value turned = b.transpose(b.in(left, {32, 41}, full_range(left)), {1, 0});
    b.out(b.matmul(b.cast(turned, int32), b.cast(quantized_constant(b, right, {32, 64}), int32)));
  });
}

void add_convolutions(CaseList& list, DataType left, DataType right) {
  const std::vector<WindowSpec> windows{
      {{3, 3}}, {{1, 1}, {2, 2}}, {{3, 2}, {2, 1}, {1, 2}}, {{2, 2}, {2, 2}, {}, {0, 0}}};
  for (std::size_t index = 0; index < windows.size(); ++index) {
    list.add(
        fmt::format("{}_conv_{}_{}", left, right, index), single(),
        [=, spec = windows[index]](CaseBuilder& b) {
          const Value x = b.in(left, {Dim::symbol("n"), 10, 12, 9}, full_range(left));
          const Value w = quantized_constant(b, right, {20, spec.kernel[0], spec.kernel[1], 9});
          const op::Conv conv{spec.over(x), 1};
          b.out(b.emit(conv, {b.cast(x, int32), b.cast(w, int32)}));
          const Value image = b.mul(centered(b, x, quantized_constant(b, left, {}), float32), 0.02);
          const Value filters =
              b.mul(centered(b, w, quantized_constant(b, right, {20, 1, 1, 1}), float32),
                    b.weights({20, 1, 1, 1}, 10000));
          b.out(b.relu(b.add(b.emit(conv, {image, filters}), b.weights({20}))));
        },
        {{{"n", 2}}, {{"n", 1}}});
  }
}

// Rows that take several bands, and filters that take several blocks.
void add_wide_convolutions(CaseList& list, DataType left) {
  list.add(fmt::format("{}_conv_wide", left), single(), [=](CaseBuilder& b) {
    const auto convolve = [&](const Shape& image, const Ints& filters, const WindowSpec& spec) {
      const Value x = b.in(left, image, full_range(left));
      b.out(
          b.emit(op::Conv{spec.over(x), 1}, {centered(b, x, b.integer(left, 9), int32),
                                             b.cast(quantized_constant(b, int8, filters), int32)}));
    };
    convolve({2, 1100, 3}, {5, 7, 3}, {{7}, {}, {}, {9}});
    convolve({1, 5, 530, 4}, {17, 3, 3, 4}, {{3, 3}});
    convolve({1, 40, 45, 80}, {3, 3, 2, 80}, {{3, 2}, {2, 1}, {}, {4, 0}});
    convolve({1, 4, 5, 6}, {275, 3, 3, 6}, {{3, 3}});
    convolve({2, 13, 15, 37}, {43, 5, 3, 37}, {{5, 3}, {}, {2, 1}});
    convolve({1, 3, 7, 6, 32}, {16, 3, 3, 3, 32}, {{3, 3, 3}});
  });
}

void add_groups(CaseList& list, DataType left) {
  list.add(fmt::format("{}_groups", left), single(), [=](CaseBuilder& b) {
    const auto convolve = [&](const Shape& image, const WindowSpec& spec, std::int64_t width = 1,
                              std::int64_t outputs = 1) {
      const std::int64_t groups = image.back().value() / width;
      Ints filters{groups * outputs};
      filters.insert(filters.end(), spec.kernel.begin(), spec.kernel.end());
      filters.push_back(width);
      const Value x = b.in(left, image, full_range(left));
      b.out(b.emit(op::Conv{spec.over(x), groups},
                   {centered(b, x, quantized_constant(b, left, {}), int32),
                    b.cast(quantized_constant(b, int8, filters), int32)}));
    };
    convolve({2, 9, 14, 40}, {{3, 3}});
    convolve({1, 12, 33, 19}, {{3, 3}, {2, 2}});
    convolve({1, 8, 16, 32}, {{5, 5}, {}, {2, 2}});
    convolve({1, 17, 18, 16}, {{16, 16}});
    convolve({2, 50, 24}, {{7}, {2}, {}, {9}});
    convolve({1, 4, 5, 6, 9}, {{2, 3, 2}, {1, 1, 3}});
    convolve({2, 9, 10, 32}, {{3, 3}}, 4, 4);
    convolve({1, 9, 10, 72}, {{3, 3}, {2, 2}}, 24, 24);
    convolve({1, 9, 10, 35}, {{3, 2}, {}, {4, 3}}, 5, 3);
    convolve({1, 6, 7, 42}, {{1, 1}}, 7, 9);
    convolve({2, 70, 12}, {{66}}, 6, 270);
  });
}

// Steps of a power of two keep all exact, so that every device rounds to the same quantised values.
void add_requantizing(CaseList& list, DataType quantized) {
  const Dim n = Dim::symbol("n");
  for (const std::int64_t columns : {5, 64, 83}) {
    const auto build = [=](CaseBuilder& b) {
      const Range range = full_range(quantized);
      const auto per_column = [&] {
        return b.cast(quantized_constant(b, int8, {columns}), float32);
      };
      const auto scaled = [&] {
        const Value x = b.cast(b.in(quantized, {n, 12}, range), int32);
        const Value sums = b.matmul(x, b.cast(quantized_constant(b, int8, {12, columns}), int32));
        return b.add(b.mul(b.cast(sums, float32), b.mul(b.clip(per_column(), -1, 2), 0x1p-9)),
                     per_column());
      };
      const auto quantize = [&](Value x) {
        return b.cast(b.clip(b.unary(Opcode::round, x), range.low, range.high), quantized);
      };
      const auto dequantize = [&](Value x) { return b.mul(b.sub(b.cast(x, float32), 3), 0.5); };
      const auto residual = [&](const Shape& shape) {
        return dequantize(b.in(quantized, shape, range));
      };
      b.out(quantize(b.relu(b.add(scaled(), residual({n, columns})))));
      b.out(quantize(b.sub(residual({n, columns}), dequantize(quantize(scaled())))));
      b.out(quantize(b.div(b.sub(per_column(), scaled()), 4)));
      const auto gated = [&](Value x) {
        const Value gate = quantize(b.mul(b.clip(b.add(b.mul(x, 0.125), 0.5), 0, 1), 64));
        return b.mul(b.mul(x, dequantize(gate)), 0.0625);
      };
      b.out(quantize(gated(dequantize(quantize(scaled())))));
      b.out(gated(residual({n, columns})));
      b.out(b.add(gated(residual({n, 1})), gated(residual({n, columns}))));
      b.out(b.binary(Opcode::min, b.mul(scaled(), b.in({n, 1})), b.in({n, columns})));
      b.out(b.cast(b.mul(scaled(), 8), quantized));
      const Value joined = b.concat({scaled(), residual({n, 7})}, 1);
      b.out(quantize(b.add(joined, b.cast(quantized_constant(b, int8, {columns + 7}), float32))));
      b.out(quantize(b.add(b.mul(b.reshape(residual({n, columns}), {n * columns}), 2), 3)));
    };
    list.add(fmt::format("requantized_{}_{}", quantized, columns), single(), build,
             {{{"n", 19}}, {{"n", 1}}, {{"n", 70}}});
  }
}

void add_weight_only(CaseList& list, DataType type, Range range) {
  for (const auto& [blocks, block, columns, typical] : {std::tuple(1, 37, 21, 1),
                                                        {9, 48, 130, 1},
                                                        {44, 32, 37, 1},
                                                        {2, 128, 16, 4},
                                                        {4, 64, 72, 1},
                                                        {8, 32, 4200, 1},
                                                        {130, 128, 24, 7},
                                                        {3, 40, 24, 1}}) {
    const bool suits_tensor_cores = block % 32 == 0;
    // The two large cases are for the GEMV alone.
    const int most_rows = blocks * block * columns > 100000 ? 1 : 70;
    const auto build = [=](CaseBuilder& b) {
      const auto quantized = [&](const Ints& shape) {
        return b.cast(b.clip(quantized_constant(b, type, shape), range.low, range.high), type);
      };
      const int zero_blocks = suits_tensor_cores && blocks != 8 ? blocks : 1;
      Value zeros = b.cast(quantized({columns, zero_blocks, 1}), float32);
      if (block == 128) zeros = b.add(zeros, 0.3);
      const Value steps = b.sub(b.cast(quantized({columns, blocks, block}), float32), zeros);
      const Value weights = b.mul(steps, b.weights(float32, {columns, blocks, 1}, 100000));
      const Value matrix = b.transpose(b.reshape(weights, {columns, blocks * block}), {1, 0});
      const Value x = b.in({2, Dim::symbol("n"), blocks * block});
      const Value sums = b.add(b.matmul(x, b.cast(matrix, b.type())), b.weights({columns}));
      const auto half = [&](int which) {
        return b.slice(sums, 2, which * columns / 2, columns / 2);
      };
      b.out(columns % 24 == 0 ? b.mul(b.unary(Opcode::sigmoid, half(0)), half(1)) : b.relu(sums));
    };
    list.add(fmt::format("{}_weights_to_{}_in_{}_blocks", type, range.high, blocks),
             suits_tensor_cores ? Precisions{{DataType::float16}, {DataType::bfloat16}}
                                : single_and_half(),
             build, {{{"n", typical}}, {{"n", 3}}, {{"n", 7}}, {{"n", most_rows}}});
  }
}

void add_levels(CaseList& list) {
  list.add("weights_of_16_levels", single_and_half(),
           [](CaseBuilder& b) {
             const Value codes = b.constant(random_tensor(uint8, {37, 3, 64}, {0, 15}, b.random()));
             const Value levels = b.gather(b.weights(float32, {16}), b.cast(codes, int64), 0);
             const Value weights = b.mul(levels, b.weights(float32, {37, 3, 1}, 192));
             const Value matrix = b.transpose(b.reshape(weights, {37, 192}), {1, 0});
             b.out(b.matmul(b.in({Dim::symbol("n"), 192}), b.cast(matrix, b.type())));
           },
           {{{"n", 1}}, {{"n", 3}}, {{"n", 70}}});
}

// Quantises as a model does, with steps that the cases' values fill.
struct Quantizer {
  CaseBuilder& b;
  DataType type;

  Value rounded(Value x) const {
    const Value scaled = b.mul(x, b.add(b.weights(float32, {x.dim(-1).value()}), 20));
    if (is_byte(type)) {
      const Range range = full_range(type);
      const Value whole = b.unary(Opcode::round, b.clip(scaled, range.low, range.high));
      return b.mul(b.cast(b.cast(whole, type), float32), 0.05);
    }
    return b.mul(dequantize(b.bitcast(b.unary(Opcode::to_float8, scaled), type)), 0.05);
  }

  Value weights(const Ints& shape, int axis) const {
    Ints along(shape.size(), 1);
    along[axis] = shape[axis];
    const std::int64_t fan_in = element_count(shape) / shape[axis];
    const Value whole = b.cast(quantized_constant(b, int8, shape), float32);
    const Value quantized = is_byte(type) ? whole
                                          : dequantize(b.constant(evaluate_constants(b.bitcast(
                                                b.unary(Opcode::to_float8, whole), type))));
    return b.mul(quantized, b.weights(float32, along, 5000 * fan_in));
  }

  Value dense(Value x, std::int64_t columns) const {
    return b.add(b.matmul(rounded(x), weights({x.dim(-1).value(), columns}, 1)),
                 b.weights({columns}));
  }

  Value convolved(Value x, const WindowSpec& spec, std::int64_t columns) const {
    const Ints shape{columns, spec.kernel[0], spec.kernel[1], x.dim(-1).value()};
    return b.emit(op::Conv{spec.over(x), 1}, {rounded(x), weights(shape, 0)});
  }

  Value dequantize(Value quantized) const {
    return b.unary(Opcode::from_float8, b.bitcast(quantized, uint8));
  }
};

void add_rough_networks(CaseList& list, DataType quantized) {
  const Dim n = Dim::symbol("n");
  const Precisions precisions{{float32, float16, quantized}, {float32, {}, quantized}};
  const auto transformer = [=](CaseBuilder& b) {
    const Quantizer quantizer{b, quantized};
    const Value x = b.emit(op::Normalize{{2}, 1e-5, true}, {b.in({2, n, 128})});
    const Value heads = b.reshape(quantizer.dense(x, 128), {2, n, 4, 32});
    const Value mixed = b.emit(op::Attention{0.2, false}, {heads, heads, heads});
    const Value sum = b.add(quantizer.dense(b.reshape(mixed, {2, n, 128}), 128), x);
    const Value y = b.emit(op::Normalize{{2}, 1e-5, true}, {sum});
    b.out(b.add(quantizer.dense(b.unary(Opcode::gelu, quantizer.dense(y, 400)), 128), y));
  };
  list.add(fmt::format("{}_transformer", quantized), precisions, transformer,
           {{{"n", 75}}, {{"n", 1}}});
  const auto convolutions = [=](CaseBuilder& b) {
    const Quantizer quantizer{b, quantized};
    const Value image = b.in({n, 18, 22, 64});
    const Value x = b.emit(op::Pool{WindowSpec{{3, 3}, {2, 2}}.over(image), true}, {image});
    const Value y = b.relu(quantizer.convolved(x, {{3, 3}}, 192));
    b.out(b.add(quantizer.convolved(y, {{3, 2}, {2, 1}}, 40),
                quantizer.convolved(x, {{1, 1}, {2, 1}}, 40)));
    b.out(quantizer.convolved(b.in({n, 5, 7, 24}), {{1, 1}}, 33));
  };
  list.add(fmt::format("{}_convolutions", quantized), {precisions[0]}, convolutions,
           {{{"n", 3}}, {{"n", 1}}});
}

}  // namespace

void add_quantized_cases(CaseList& list) {
  for (const DataType quantized : {int8, uint8, float8_e4m3fn}) add_rough_networks(list, quantized);
  for (const DataType quantized : {int8, uint8}) {
    list.add(fmt::format("pooled_{}", quantized), single(), [=](CaseBuilder& b) {
      const Value x = b.in(quantized, {2, 9, 11, 48}, full_range(quantized));
      b.out(b.emit(op::Pool{WindowSpec{{3, 2}, {2, 1}}.over(x), true}, {x}));
      const Value wide = b.in(quantized, {1, 9, 11, 80}, full_range(quantized));
      for (const double scale : {0.5, -0.5}) {
        const Value real = b.mul(centered(b, wide, b.integer(quantized, 3), float32), scale);
        b.out(b.emit(op::Pool{WindowSpec{{3, 3}}.over(real), true}, {real}));
      }
    });
  }
  add_weight_only(list, int8, full_range(int8));
  add_weight_only(list, uint8, full_range(uint8));
  add_weight_only(list, int8, {-8, 7});
  add_levels(list);
  for (const DataType quantized : {uint8, int8}) {
    add_requantizing(list, quantized);
    add_wide_convolutions(list, quantized);
    add_groups(list, quantized);
  }
  for (const auto& [left, right] : {std::pair(uint8, int8), {int8, int8}, {uint8, uint8}}) {
    add_matmuls(list, left, right);
    add_convolutions(list, left, right);
  }
}

}  // namespace tinforge::test
