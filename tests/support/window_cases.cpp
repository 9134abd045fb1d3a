#include "support/cases.hpp"

namespace tinforge::test {
namespace {

Value conv(CaseBuilder& b, Value x, std::int64_t filters, const WindowSpec& spec,
           std::int64_t groups = 1) {
  Ints shape = spec.kernel;
  shape.push_back(x.dim(-1).value() / groups);
  const std::int64_t fan_in = element_count(shape);
  shape.insert(shape.begin(), filters);
  const Value sums = b.emit(op::Conv{spec.over(x), groups}, {x, b.weights(shape, fan_in)});
  return b.add(sums, b.weights({filters}));
}

void add_geometries(CaseList& list) {
  struct Geometry {
    std::string name;
    Shape input;
    std::int64_t filters;
    WindowSpec spec;
    Precisions precisions = single_and_half();
    std::int64_t groups = 1;
  };
  const Precisions usual = single_and_half();
  const std::vector<Geometry> geometries{
      {"3x3", {2, 14, 14, 64}, 64, {{3, 3}}, all_floats()},
      {"3x3_odd", {2, 9, 11, 5}, 7, {{3, 3}}, all_floats()},
      {"3x3_ragged", {1, 13, 10, 37}, 43, {{3, 3}}},
      {"3x3_deep", {1, 7, 7, 256}, 136, {{3, 3}}},
      {"3x3_large", {1, 45, 38, 32}, 40, {{3, 3}}},
      {"3x3_unpadded", {3, 10, 9, 32}, 32, {{3, 3}, {}, {}, {0, 0}}},
      {"3x3_overpadded", {1, 4, 5, 32}, 32, {{3, 3}, {}, {}, {4, 3}}},
      {"3x3_one_pixel", {3, 1, 1, 32}, 32, {{3, 3}}},
      {"3x3_strided", {2, 15, 16, 32}, 48, {{3, 3}, {2, 2}}},
      {"3x3_dilated", {1, 12, 13, 16}, 24, {{3, 3}, {1, 2}, {2, 3}}},
      {"3x3_wide_dilation", {2, 15, 14, 330}, 270, {{3, 3}, {}, {6, 16}}, single()},
      {"5x5_strided_dilation", {1, 19, 23, 33}, 20, {{5, 5}, {2, 3}, {4, 4}}},
      {"1x1", {2, 14, 14, 64}, 128, {{1, 1}}},
      {"1x1_strided", {2, 15, 14, 32}, 64, {{1, 1}, {2, 2}}},
      {"2x4", {1, 9, 12, 8}, 16, {{2, 4}}},
      {"7x7_stem", {2, 33, 32, 3}, 64, {{7, 7}, {2, 2}}, all_floats()},
      {"patches", {2, 32, 24, 3}, 48, {{8, 8}, {8, 8}, {}, {0, 0}}},
      {"1d", {2, 101, 16}, 24, {{5}, {2}}},
      {"5x5", {2, 13, 18, 19}, 21, {{5, 5}}, single()},
      {"4x7_dilated", {1, 17, 30, 16}, 3, {{4, 7}, {}, {2, 3}}, single()},
      {"7x1", {2, 17, 6, 24}, 40, {{7, 1}, {1, 2}}, single()},
      {"whole_rows", {3, 12, 40, 1}, 20, {{3, 40}, {}, {}, {0, 0}}},
      {"1d_dilated", {2, 203, 33}, 40, {{11}, {}, {5}}},
      {"3x3x3", {2, 5, 9, 14, 16}, 24, {{3, 3, 3}, {2, 1, 1}}, single()},
      {"1d_wide_grouped", {2, 150, 96}, 96, {{128}}, {{DataType::float16}}, 2},
      {"5x5_of_one_channel", {2, 9, 13, 1}, 16, {{5, 5}, {}, {1, 2}}},
      {"9x9_of_colours", {1, 11, 12, 3}, 24, {{9, 9}}},
      {"1d_one_channel", {1, 400, 1}, 32, {{10}, {5}, {}, {0}}},
      {"3d", {2, 5, 6, 7, 8}, 16, {{3, 2, 3}, {1, 2, 1}, {2, 1, 1}}},
      {"3d_deep", {2, 3, 13, 12, 40}, 48, {{3, 3, 3}, {1, 1, 2}}},
      {"3d_strided", {1, 7, 9, 20, 32}, 32, {{3, 1, 2}, {2, 1, 1}, {2, 1, 3}}},
      {"3x3_mostly_padding", {2, 22, 19, 128}, 40, {{3, 3}, {}, {12, 9}}},
      {"4d", {1, 3, 4, 3, 4, 2}, 3, {{2, 2, 3, 2}}, single()},
      {"grouped", {2, 9, 9, 32}, 64, {{3, 3}}, usual, 4},
      {"grouped_odd", {1, 7, 8, 9}, 15, {{3, 2}, {2, 1}}, usual, 3},
      {"grouped_narrow", {2, 10, 9, 128}, 128, {{3, 3}}, usual, 32},
      {"grouped_uneven", {1, 11, 12, 168}, 140, {{3, 3}, {2, 2}}, usual, 14},
      {"grouped_wide", {1, 6, 7, 272}, 144, {{3, 3}}, usual, 2},
      {"grouped_1x1", {3, 7, 7, 120}, 240, {{1, 1}}, usual, 3},
      {"grouped_1d", {2, 40, 96}, 96, {{16}}, usual, 2},
      {"depthwise", {2, 14, 15, 96}, 96, {{3, 3}}, all_floats(), 96},
      {"depthwise_strided", {1, 29, 28, 40}, 40, {{3, 3}, {2, 2}}, usual, 40},
      {"depthwise_odd", {2, 8, 13, 19}, 19, {{5, 5}, {}, {1, 2}}, usual, 19},
      {"depthwise_7x7", {1, 6, 12, 32}, 32, {{7, 7}}, usual, 32},
      {"depthwise_5x5_strided", {1, 9, 45, 35}, 35, {{5, 5}, {1, 2}, {2, 1}}, usual, 35},
      {"depthwise_long_rows", {1, 3, 70, 300}, 300, {{1, 7}, {}, {}, {0, 9}}, single(), 300},
      {"depthwise_9x9", {1, 11, 29, 19}, 19, {{9, 9}}, usual, 19},
      {"depthwise_31_causal", {2, 45, 24}, 24, {{31}, {}, {}, {30}}, usual, 24},
      {"depthwise_dilated", {1, 9, 70, 520}, 520, {{5, 5}, {}, {2, 3}}, single(), 520},
      {"depthwise_of_colours", {2, 7, 171, 3}, 3, {{3, 9}, {2, 1}, {1, 2}}, single(), 3},
      {"of_one_channel", {1, 9000, 1}, 1, {{31}}, single()},
      {"depthwise_1d", {2, 50, 24}, 24, {{4}}, usual, 24},
      {"depthwise_3d", {1, 4, 5, 9, 8}, 8, {{3, 3, 3}}, usual, 8},
      {"depthwise_multiplier", {1, 8, 8, 6}, 12, {{3, 3}}, usual, 6},
      {"depthwise_wide_multiplier", {1, 8, 8, 40}, 120, {{3, 3}}, usual, 40},
      {"exact", {1, 6, 7, 4}, 6, {{3, 3}}, {{DataType::int32}, {DataType::float64}}, 2},
      {"no_images", {0, 6, 6, 8}, 8, {{3, 3}}},
      {"only_padding", {1, 0, 4, 8}, 8, {{3, 3}, {}, {}, {2, 1}}, single()}};
  for (const Geometry& g : geometries) {
    list.add("conv_" + g.name, g.precisions,
             [g](CaseBuilder& b) { b.out(conv(b, b.in(g.input), g.filters, g.spec, g.groups)); });
  }
}

void add_blocks(CaseList& list) {
  const Dim n = Dim::symbol("n");
  list.add("conv_bottleneck", all_floats(),
           [=](CaseBuilder& b) {
             const Value x = b.in({n, 10, 10, 64});
             const Value y = b.relu(conv(b, b.relu(conv(b, x, 32, {{1, 1}})), 32, {{3, 3}}));
             b.out(b.relu(b.add(conv(b, y, 64, {{1, 1}}), x)));
           },
           {{{"n", 1}}, {{"n", 3}}});
  list.add("conv_epilogues", single_and_half(), [](CaseBuilder& b) {
    for (const std::int64_t groups : {1, 2, 32}) {
      const Value x = b.in({2, 9, 10, 32});
      b.out(b.add(conv(b, x, 32, {{3, 3}}, groups), x));
      b.out(b.clip(b.add(conv(b, x, 32, {{3, 3}}, groups), x), 0, 1));
      const Value y = conv(b, x, 32, {{3, 3}}, groups);
      b.out(b.mul(b.mul(y, b.unary(Opcode::sigmoid, y)), b.in({2, 1, 1, 32})));
    }
  });
  list.add("conv_channels_first", all_floats(), [](CaseBuilder& b) {
    const Value x = b.transpose(b.in({2, 3, 18, 20}), {0, 2, 3, 1});
    const Value y = b.clip(conv(b, x, 32, {{3, 3}, {2, 2}}), 0, 6);
    b.out(b.transpose(b.relu(conv(b, y, 32, {{3, 3}}, 32)), {0, 3, 1, 2}));
    b.out(b.transpose(b.relu(conv(b, y, 40, {{3, 3}})), {0, 3, 1, 2}));
  });
  list.add("conv_dynamic_image", single_and_half(),
           [=](CaseBuilder& b) {
             const Value x = b.in({n, Dim::symbol("h"), Dim::symbol("w"), 32});
             b.out(b.relu(conv(b, x, 32, {{3, 3}})));
             b.out(conv(b, x, 16, {{3, 3}, {2, 2}}));
             b.out(conv(b, x, 32, {{3, 3}, {2, 2}}, 32));
             b.out(b.emit(op::Pool{WindowSpec{{3, 3}, {2, 2}}.over(x), true}, {x}));
           },
           {{{"n", 1}, {"h", 16}, {"w", 16}},
            {{"n", 3}, {"h", 5}, {"w", 22}},
            {{"n", 2}, {"h", 1}, {"w", 1}}});
  list.add("conv_weights_as_input", single_and_half(), [](CaseBuilder& b) {
    const Value x = b.in({1, 8, 9, 16});
    const Window window = WindowSpec{{3, 3}}.over(x);
    b.out(b.emit(op::Conv{window, 1}, {x, b.in({24, 3, 3, 16})}));
    b.out(b.emit(op::Conv{window, 16}, {x, b.in({16, 3, 3, 1})}));
  });
}

void add_pools(CaseList& list) {
  for (const bool is_max : {true, false}) {
    const auto build = [=](CaseBuilder& b) {
      const auto pool = [&](const Shape& shape, const WindowSpec& spec) {
        const Value x = b.in(shape);
        b.out(b.emit(op::Pool{spec.over(x), is_max}, {x}));
      };
      pool({2, 23, 24, 64}, {{3, 3}, {2, 2}});
      pool({1, 9, 11, 5}, {{2, 3}, {1, 2}, {2, 1}});
      pool({2, 7, 7, 24}, {{7, 7}, {}, {}, {0, 0}});
      pool({3, 31, 17}, {{4}, {3}});
      pool({1, 5, 6, 7, 8}, {{2, 2, 3}, {2, 2, 1}});
    };
    list.add(is_max ? "max_pool" : "average_pool", all_floats(), build);
    list.add(is_max ? "max_pool" : "average_pool", {{is_max ? DataType::int8 : DataType::float64}},
             build);
  }
}

}  // namespace

void add_window_cases(CaseList& list) {
  add_geometries(list);
  add_blocks(list);
  add_pools(list);
}

}  // namespace tinforge::test
