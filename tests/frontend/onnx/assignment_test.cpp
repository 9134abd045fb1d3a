// Scatters whose indices are a grid or a mask, and those that only look so.
#include "frontend/onnx/node_test.hpp"

namespace tinforge::test {
namespace {

using Assignments = NodeTest;

Tensor data() { return floats({2, 4}, {0, 1, 2, 3, 4, 5, 6, 7}); }
Tensor updates() { return floats({2, 2}, {10, 20, 30, 40}); }

Nodes scattered(const Ints& pairs, std::string_view reduction = "none") {
  return {fmt::format(R"(y = ScatterND<reduction = "{}">(a, b, c))", reduction),
          {data(), integers_of({2, 2, 2}, pairs), updates()}};
}

TEST_P(Assignments, ToAGrid) {
  expect(scattered({0, 1, 0, 3, 1, 1, 1, 3}), {0, 10, 2, 20, 4, 30, 6, 40});
  expect(scattered({0, -2, 0, -1, 1, -2, 1, -1}, "add"), {0, 1, 12, 23, 4, 5, 36, 47});
  expect({"y = ScatterElements<axis = 1>(a, b, c)",
          {data(), integers_of({2, 2}, {1, 2, 1, 2}), updates()}},
         {0, 10, 20, 3, 4, 30, 40, 7});
  expect_error(scattered({0, 3, 0, 4, 1, 3, 1, 4}), "out of range");
}

TEST_P(Assignments, ToWhatIsNoSlice) {
  expect(scattered({0, 0, 1, 0, 0, 1, 1, 1}), {10, 30, 2, 3, 20, 40, 6, 7});
  expect(scattered({0, -1, 0, 0, 1, -1, 1, 0}), {20, 1, 2, 10, 40, 5, 6, 30});
  expect(scattered({0, 0, 0, 1, 1, 1, 1, 2}), {10, 20, 2, 3, 4, 30, 40, 7});
  expect(scattered({0, 1, 0, 1, 1, 1, 1, 1}, "add"), {0, 31, 2, 3, 4, 75, 6, 7});
}

TEST_P(Assignments, UnderAMask) {
  const std::string places =
      "s = Shape(a) m = Expand(b, s) p = NonZero(m) i = Transpose(p) n = Shape<end = 1>(i) ";
  for (const std::int64_t chosen : {0, 1}) {
    const Tensor mask = integers_of({2, 1}, {0, chosen}, DataType::boolean);
    expect({places + "u = Expand(c, n) y = ScatterND(a, i, u)", {data(), mask, floats({}, {9})}},
           chosen == 1 ? std::vector<double>{0, 1, 2, 3, 9, 9, 9, 9} : numbers(data()));
    expect({places + "z = Constant<value_ints = [0]>() u = Slice(c, z, n) y = ScatterND(a, i, u)",
            {data(), mask, updates().reshaped({4})}},
           chosen == 1 ? std::vector<double>{0, 1, 2, 3, 10, 20, 30, 40} : numbers(data()));
  }
}

TINFORGE_TEST_ON_ALL_DEVICES(Assignments);

}  // namespace
}  // namespace tinforge::test
