#include "tinforge/batching.hpp"

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "frontend/onnx/text_model.hpp"
#include "support/tensors.hpp"

namespace tinforge {
namespace {

using testing::HasSubstr;
using testing::Optional;

Engine open_text(const std::string& text) {
  return engine_from_bytes(test::model_bytes(text),
                           {.device = "reference", .cache = {.mode = CacheMode::off}});
}

std::optional<std::string> obstacle_in(std::string_view inputs, std::string_view body) {
  return find_batching_obstacle(open_text(fmt::format(
      "g ({}) => (y) <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] last = {{-1}}, "
      "int64 first = {{0}}, float[2,2] w = {{1,2,3,4}}, float[1,1,1] k = {{2}}> {{ {} }}",
      inputs, body)));
}

TEST(Batching, RowsThatStayApartAreProved) {
  for (const auto& [inputs, body] : std::initializer_list<std::pair<const char*, const char*>>{
           {"float[n,2] x", "p = MatMul(x, w) y = Softmax(p)"},
           {"float[n,2] x", "t = Transpose(x) p = MatMul(w, t) y = Transpose(p)"},
           {"float[n,s,2] x", "t = Transpose<perm=[0,2,1]>(x) y = MatMul(x, t)"},
           {"float[n,s] x, float[m,s] z", "y = Concat<axis=1>(x, z)"},
           {"float[?,s] x", "y = ReduceMax<keepdims=0>(x, one)"},
           {"int64[n] i", "y = Gather(w, i)"},
           {"float[n,1,s] x", "c = Conv<pads=[1,1]>(x, k) y = MaxPool<kernel_shape=[2]>(c)"},
           {"float[n,2] x", "s = Shape(x) e = ConstantOfShape(s) y = Add(x, e)"},
           {"float[n,s,2] x",
            "t = Transpose<perm=[1,0,2]>(x) f = Flatten<axis=2>(t) p = MatMul(f, w) s = Shape(t) "
            "r = Reshape(p, s) y = Transpose<perm=[1,0,2]>(r)"},
       }) {
    EXPECT_EQ(obstacle_in(inputs, body), std::nullopt) << body;
  }
}

TEST(Batching, RowsThatMayMixAreNot) {
  for (const char* body : {
           "y = Softmax<axis=0>(x)",
           "m = ReduceMean(x, zero) y = Sub(x, m)",
           "y = CumSum(x, first)",
           "t = Transpose(x) p = MatMul(t, x) y = MatMul(x, p)",
           "t = Transpose(x) p = MatMul(x, t) y = MatMul(p, x)",
           "t = Transpose(x) s = Shape(x) y = Reshape(t, s)",
           "f = Slice(x, zero, one) y = Add(x, f)",
           "e = Constant<value_ints=[-99999999999]>() y = Slice(x, last, e, zero, last)",
           "p = Constant<value_ints=[1,0,-1,0]>() y = Pad(x, p)",
           "s = Size(x) f = Cast<to=1>(s) y = Div(x, f)",
           "s = Shape(x) n = Gather(s, first) d = Squeeze(one) y = Range(first, n, d)",
           "i = ArgMax<axis=1, keepdims=0>(x) y = Gather(x, i)",
           "y, scale, z = DynamicQuantizeLinear(x)",
           "r = RandomUniformLike<seed=1.0>(x) y = Add(x, r)",
           "y = Add(x, w)",
           "y = Concat<axis=0>(x, x)",
           "y = Transpose(x)",
           "y = Reshape(x, last)",
           "y = Identity(w)",
       }) {
    EXPECT_NE(obstacle_in("float[n,2] x", body), std::nullopt) << body;
  }
}

TEST(Batching, TheObstacleIsNamed) {
  EXPECT_THAT(obstacle_in("float[n,2] x", "[across] y = Softmax<axis=0>(x)"),
              Optional(HasSubstr("node 'across'")));
  for (const char* inputs : {"float[1,2] x", "float[n,n] x", "float[] x", "float x"})
    EXPECT_THAT(obstacle_in(inputs, "y = Neg(x)"), Optional(HasSubstr("input 'x'"))) << inputs;
}

// A chain of steps on tensors of rank 3, of which many move or mix the rows.
std::string random_chain(std::mt19937& random) {
  std::string body;
  constexpr int kSteps = 5;
  for (int i = 0; i < kSteps; ++i) {
    std::vector<int> order{0, 1, 2};
    std::ranges::shuffle(order, random);
    const std::vector<std::string> steps{
        fmt::format("Transpose<perm=[{}]>(v{})", fmt::join(order, ","), i),
        fmt::format("Reshape(v{}, shape{})", i, order[0]),
        fmt::format("Reshape(v{}, shape{})", i, order[0]),
        fmt::format("Softmax<axis={}>(v{})", order[0], i),
        fmt::format("Slice(v{}, at0, at{}, at{})", i, 1 + order[1] % 2, order[0]),
        fmt::format("Add(v{}, v{})", i, random() % (i + 1))};
    body += fmt::format("v{} = {} ", i + 1, steps[random() % steps.size()]);
  }
  return fmt::format(
      "g (float[n,2,2] v0) => (y) <int64[3] shape0 = {{-1,2,2}}, int64[3] shape1 = {{2,-1,1}}, "
      "int64[1] at0 = {{0}}, int64[1] at1 = {{1}}, int64[1] at2 = {{2}}, "
      "int64[3] shape2 = {{1,2,-1}}> {{ {} y = Reshape(v{}, shape0) }}",
      body, kSteps);
}

TEST(Batching, WhatIsProvedHolds) {
  std::mt19937 random(1);
  int proved = 0;
  for (int round = 0; round < 600; ++round) {
    const std::string text = random_chain(random);
    std::optional<Engine> engine;
    try {
      engine = open_text(text);
    } catch (const ModelError&) {
      continue;
    }
    if (find_batching_obstacle(*engine)) continue;
    ++proved;
    Context context = engine->create_context();
    Tensor x = test::random_tensor(DataType::float32, {3, 2, 2}, {}, random);
    Tensor y = context.run({{"v0", x}}).at("y");
    for (int row = 0; row < 3; ++row) {
      const auto row_of = [&](Tensor& all) {
        return Tensor(all.type(), {1, 2, 2}, &all.values<float>()[4 * row]);
      };
      const Tensor alone = context.run({{"v0", row_of(x)}}).at("y");
      ASSERT_EQ(test::difference(row_of(y), alone, {1e-5, 1e-6}), "") << text;
    }
  }
  EXPECT_GT(proved, 20);
}

}  // namespace
}  // namespace tinforge
