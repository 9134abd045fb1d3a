// Pointwise readers that a GPU computes in the layer before, in 16 bits.
#include "support/cases.hpp"

namespace tinforge::test {
namespace {

Value convolution(CaseBuilder& b, Value x, const Ints& kernel, std::int64_t filters,
                  std::int64_t groups = 1) {
  Ints shape = kernel;
  shape.push_back(x.dim(-1).value() / groups);
  const std::int64_t fan_in = element_count(shape);
  shape.insert(shape.begin(), filters);
  return b.emit(op::Conv{WindowSpec{kernel}.over(x), groups}, {x, b.weights(shape, fan_in)});
}

}  // namespace

void add_epilogue_cases(CaseList& list) {
  const Dim n = Dim::symbol("n");
  const Precisions halves{{DataType::float16}, {DataType::float32, DataType::float16}};
  list.add("absorbed_activation", halves,
           [=](CaseBuilder& b) {
             Value x = convolution(b, b.in({2, n, 32}), {3}, 32);
             for (const std::int64_t groups : {1, 32, 1})
               x = b.add(x, convolution(b, b.relu(b.mul(x, b.weights({32}))), {7}, 32, groups));
             b.out(x);
           },
           {{{"n", 90}}, {{"n", 1}}});
  list.add("absorbed_part", halves,
           [=](CaseBuilder& b) {
             const Value first = b.relu(projection(b, b.in({n, 24}), 40));
             b.out(projection(b, b.concat({b.relu(projection(b, first, 16)), first}, 1), 8));
           },
           {{{"n", 90}}});
  list.add("narrowed_l2_norm", {{DataType::float32, DataType::float16}},
           [=](CaseBuilder& b) {
             const Value x = projection(b, b.in({n, 24}), 40);
             const Value wide = b.cast(x, DataType::float64);
             b.out(b.div(
                 x, b.cast(b.unary(Opcode::sqrt, b.reduce(ReduceKind::sum, b.mul(wide, wide), {1})),
                           b.type())));
           },
           {{{"n", 90}}});
  list.add("absorbed_windows", halves,
           [=](CaseBuilder& b) {
             const Value x =
                 b.emit(op::Normalize{{3}, 1e-5, true}, {projection(b, b.in({n, 6, 8, 16}), 24)});
             const Value windows =
                 b.transpose(b.reshape(x, {n, 2, 3, 2, 4, 24}), {0, 1, 3, 2, 4, 5});
             b.out(b.add(b.reshape(projection(b, windows, 24), x.shape()), x));
           },
           {{{"n", 3}}, {{"n", 1}}});
}

}  // namespace tinforge::test
