// Which keys a query sees. All scores are equal, so a result is the mean of the visible values.
#include "frontend/onnx/node_test.hpp"

namespace tinforge::test {
namespace {

using AttentionOps = NodeTest;

// [batch, 1 head, token, depth 1].
Tensor tokens(std::int64_t batch, const std::vector<double>& values) {
  return floats({batch, 1, std::ssize(values) / batch, 1}, values);
}

Tensor flags(Ints shape, const Ints& values) {
  return integers_of(std::move(shape), values, DataType::boolean);
}

Tensor int32s(Ints shape, const Ints& values) {
  return integers_of(std::move(shape), values, DataType::int32);
}

TEST_P(AttentionOps, CausalQueriesAreTheLastValidTokensOfAnExternalCache) {
  const std::string node = "y = Attention<is_causal = 1>(a, b, c, , , , d)";
  expect(
      {node,
       {tokens(1, {0}), tokens(1, {0, 0, 0, 0}), tokens(1, {1, 2, 6, 99}), integers_of({1}, {3})},
       24},
      {3});
  // The second sequence is shorter than the queries, so its first one sees nothing.
  expect({node,
          {zeros({2, 1, 2, 1}), zeros({2, 1, 4, 1}), tokens(2, {1, 2, 6, 99, 5, 99, 99, 99}),
           integers_of({2}, {3, 1})},
          24},
         {1.5, 3, 0, 5});
}

TEST_P(AttentionOps, StaleCacheEntriesAreNeverRead) {
  const std::vector inputs{tokens(1, {1}), tokens(1, {0, 0, kInf, 7}),
                           tokens(1, {1, 2, kNan, kInf}), integers_of({1}, {2})};
  expect({"y = Attention(a, b, c, , , , d)", inputs, 24}, {1.5});
  expect({"y = Attention<softcap = 5.0>(a, b, c, , , , d)", inputs, 24}, {1.5});
  expect({"o, k, v, y = Attention(a, b, c, , , , d)", inputs, 24}, {0, 0, kInf, 7});
}

TEST_P(AttentionOps, AHiddenRowGivesZerosButANanStays) {
  const std::vector inputs{tokens(1, {kNan, 1, 1}), tokens(1, {0, 0}), tokens(1, {1, 2}),
                           flags({3, 2}, {1, 1, 0, 0, 1, 1})};
  expect({"y = Attention(a, b, c, d)", inputs, 23}, {kNan, 0, 1.5});
  expect({"o, k, v, y = Attention<qk_matmul_output_mode = 3>(a, b, c, d)", inputs, 23},
         {kNan, kNan, 0, 0, 0.5, 0.5});
}

TEST_P(AttentionOps, LengthsMustFitTheCache) {
  for (const std::int64_t length : {-1, 3}) {
    expect_error({"y = Attention(a, b, b, , , , c)",
                  {tokens(1, {0}), tokens(1, {0, 0}), integers_of({1}, {length})},
                  24},
                 "out of range");
  }
}

TEST_P(AttentionOps, AShortMaskBroadcastsInOpset23AndIsPaddedIn24) {
  const auto masked = [](const Tensor& mask, int opset) {
    return Nodes{"y = Attention(a, b, c, d)",
                 {tokens(1, {0, 0}), tokens(1, {0, 0, 0}), tokens(1, {1, 2, 6}), mask},
                 opset};
  };
  expect(masked(flags({2, 1}, {1, 1}), 23), {3, 3});
  expect(masked(flags({2, 1}, {1, 0}), 23), {3, 0});
  expect(masked(floats({2, 1}, {0, -5}), 23), {3, 3});
  expect(masked(flags({2, 1}, {1, 1}), 24), {1, 1});
  expect(masked(flags({2}, {1, 1}), 24), {1.5, 1.5});
  expect_error(masked(flags({2}, {1, 1}), 23), "");
}

TEST_P(AttentionOps, SoftmaxPrecisionMayBeDouble) {
  // The scores are 2^24 + 1 and 2^24, which float32 cannot tell apart.
  expect({"y = Attention<scale = 1.0, softmax_precision = 11>(a, b, c)",
          {floats({1, 1, 1, 2}, {1, 1}), floats({1, 1, 2, 2}, {1 << 24, 1, 1 << 24, 0}),
           tokens(1, {1, 0})},
          23},
         {1 / (1 + std::exp(-1))});
}

TEST_P(AttentionOps, GroupedAttentionCountsAFirstPromptFromItsFirstId) {
  // Each key is [1, 0] and the cosine of position p is p, so the cache shows the positions.
  const auto positions = [](std::int64_t batch, std::int64_t past, const Ints& ids) {
    const std::int64_t count = std::ssize(ids) / batch;
    std::vector<double> keys;
    for (std::size_t i = 0; i < ids.size(); ++i) keys.insert(keys.end(), {1, 0});
    return Nodes{R"(o, k, v = com.microsoft.GroupQueryAttention
                      <num_heads = 1, kv_num_heads = 1, do_rotary = 1>(a, a, a, b, b, c, d, e, f, g)
                    y = ReduceMax<axes = [3]>(k))",
                 {floats({batch, count, 2}, keys), zeros({batch, 1, past, 2}),
                  int32s({batch}, Ints(batch, past + count - 1)), int32s({}, {past + count}),
                  floats({10, 1}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}), zeros({10, 1}),
                  integers_of({batch, count}, ids)},
                 17};
  };
  expect(positions(2, 0, {5, 1, 9, 2, 7, 99}), {5, 6, 7, 5, 6, 7});
  expect(positions(1, 2, {5, 1, 9}), {0, 0, 5, 1, 9});
  expect(positions(2, 1, {5, 2}), {0, 5, 0, 2});
  expect_error(positions(1, 1, {-1}), "out of range");
}

TEST_P(AttentionOps, GroupedAttentionNeverReadsPadding) {
  const auto attend = [](const Tensor& values, const Tensor& cache, int length, int total) {
    return Nodes{
        "y = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>"
        "(a, b, b, c, c, d, e)",
        {zeros(values.shape()), values, cache, int32s({1}, {length - 1}), int32s({}, {total})}};
  };
  const Tensor empty = zeros({1, 1, 0, 1});
  expect(attend(floats({1, 3, 1}, {1, 2, 6}), empty, 2, 3), {1, 1.5, 1.5});
  expect(attend(floats({1, 3, 1}, {1, 2, kNan}), empty, 2, 3), {1, 1.5, 1.5});
  expect(attend(floats({1, 1, 1}, {2}), tokens(1, {1, kNan, kInf, kNan}), 2, 4), {1.5});
  expect_error(attend(floats({1, 1, 1}, {2}), empty, 3, 3), "the cache must hold the past");
}

TINFORGE_TEST_ON_ALL_DEVICES(AttentionOps);

}  // namespace
}  // namespace tinforge::test
