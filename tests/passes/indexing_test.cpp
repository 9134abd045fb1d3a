#include "passes/pass_test.hpp"

namespace tinforge::test {
namespace {

using testing::ElementsAre;

class Assignment : public PassTest {
 protected:
  // As PyTorch exports it: with the axis moved to the front.
  Value assign(Value x, int axis, std::int64_t start, Value update) {
    Axes order = identity_order(x.rank());
    std::swap(order[0], order[axis]);
    op::Assign first{Shape(x.rank(), 0), Ints(x.rank(), 1)};
    first.starts[0] = start;
    return b.transpose(b.emit(first, {b.transpose(x, order), b.transpose(update, order)}), order);
  }
  Value assign_window(Value x, Value update) {
    return assign(x, 1, 2, assign(b.slice(x, 1, 2, 4), 2, 3, update));
  }
};

TEST_F(Assignment, AxisByAxisIsOne) {
  b.out(assign_window(b.in({n, 8, 9}), b.in({n, 4, 5})));
  EXPECT_THAT(ops_of(before()),
              ElementsAre("assign<starts=[0,2,3] steps=[1,1,1]> : float32[n,8,9]"));
}

TEST_F(Assignment, OfWhatIsThereIsNone) {
  const Value x = assign_window(b.in({1, 8, 9}), b.in({1, 4, 5}));
  b.out(assign_window(x, b.slice(b.slice(x, 1, 2, 4), 2, 3, 5)));
  EXPECT_EQ(names_of(before()), "assign");
}

TEST_F(Assignment, ToMuchOfATensorFuses) {
  b.out(b.add(assign(b.relu(b.in({n, 64})), 1, 8, b.in({n, 16})), 1));
  EXPECT_THAT(summaries_of(lowered()), ElementsAre("max+select+add : float32"));
}

TEST_F(Assignment, ToLittleOfATensorIsInPlace) {
  b.out(b.add(assign(b.relu(b.in({3, 64, 8})), 1, 8, b.in({3, 2, 8})), 1));
  const LayerGraph layers = lowered();
  ASSERT_EQ(layers.layers.size(), 3);
  EXPECT_TRUE(layers.layers[1].is_in_place);
  EXPECT_EQ(layers.layers[1].inputs[2].shape, (Shape{3, 16}));
}

using SlidingWindows = PassTest;

TEST_F(SlidingWindows, ReadNoIndices) {
  const Value indices = b.add(b.mul(b.iota(298, 0, 2), 160), b.iota(400, 1, 2));
  b.out(b.relu(b.gather(b.in({n, 48000}), b.checked_indices(indices, 48000), 1)));
  const LayerGraph layers = lowered();
  ASSERT_THAT(summaries_of(layers), ElementsAre("max : float32"));
  EXPECT_EQ(layers.layers[0].inputs.size(), 1);
}

TEST_F(SlidingWindows, ThatAreStackedOneByOneAreOneLayer) {
  const Value x = b.in({2, 640});
  Values trips;
  for (std::int64_t trip = 0; trip < 30; ++trip)
    trips.push_back(b.reduce(ReduceKind::sum, b.relu(b.slice(x, 1, trip * 20, 40)), {1}));
  b.out(b.concat(trips, 1));
  EXPECT_THAT(summaries_of(lowered()), ElementsAre("max+reduce_sum : float32"));
}

using UnreadSizes = PassTest;

TEST_F(UnreadSizes, AreNotRead) {
  b.broadcast_to(b.scalar(DataType::float32, 0), b.read_sizes(b.in(DataType::int64, {1})));
  b.out(b.relu(b.in({n})));
  EXPECT_THAT(summaries_of(lowered()), ElementsAre("max : float32"));
}

TEST_F(UnreadSizes, StayIfTheyMustMatchAnother) {
  const Shape shape = b.read_sizes(b.in(DataType::int64, {1}));
  b.out(b.add(b.in({n}), b.broadcast_to(b.scalar(DataType::float32, 2), shape)));
  EXPECT_THAT(summaries_of(lowered()), testing::Contains("read_sizes"));
}

}  // namespace
}  // namespace tinforge::test
