// Which inputs each output of a resize, a transposed convolution or a pool reads.
#include <numeric>

#include "frontend/onnx/node_test.hpp"

namespace tinforge::test {
namespace {

using Resampling = NodeTest;

Tensor ramp(Ints shape) {
  std::vector<double> values(element_count(shape));
  std::iota(values.begin(), values.end(), 0);
  return floats(std::move(shape), values);
}

std::string resize(std::string_view transform, std::string_view rounding, std::string_view inputs) {
  return fmt::format(
      R"(y = Resize<coordinate_transformation_mode = "{}", nearest_mode = "{}">({}))", transform,
      rounding, inputs);
}

// Rounds top / bottom, where `bottom` is positive.
double rounded(std::int64_t top, std::int64_t bottom, std::string_view rounding) {
  const double at = static_cast<double>(top) / static_cast<double>(bottom);
  if (rounding == "round_prefer_floor") return std::ceil(at - 0.5);
  if (rounding == "round_prefer_ceil") return std::floor(at + 0.5);
  return rounding == "floor" ? std::floor(at) : std::ceil(at);
}

TEST_P(Resampling, NearestBreaksATieByItsMode) {
  const std::vector inputs{ramp({22}), integers_of({1}, {13})};
  expect({resize("half_pixel", "round_prefer_floor", "a, , , b"), inputs},
         {0, 2, 4, 5, 7, 9, 10, 12, 14, 16, 17, 19, 21});
  expect({resize("half_pixel", "round_prefer_ceil", "a, , , b"), inputs},
         {0, 2, 4, 5, 7, 9, 11, 12, 14, 16, 17, 19, 21});
}

TEST_P(Resampling, NearestIsExactAtEverySize) {
  for (const std::string_view transform : {"half_pixel", "asymmetric", "align_corners"}) {
    for (const char* rounding : {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}) {
      OnnxRunner model = runner(fmt::format("g (float[n] a, int64[1] b) => (y) {{ {} }}",
                                            resize(transform, rounding, "a, , , b")));
      for (const std::int64_t in : {1, 6, 14, 22, 26}) {
        for (std::int64_t out = 2; out <= 46; ++out) {
          std::vector<double> wanted;
          for (std::int64_t i = 0; i < out; ++i) {
            const double at =
                transform == "half_pixel"   ? rounded((2 * i + 1) * in - out, 2 * out, rounding)
                : transform == "asymmetric" ? rounded(i * in, out, rounding)
                                            : rounded(i * (in - 1), out - 1, rounding);
            wanted.push_back(std::clamp(at, 0.0, static_cast<double>(in - 1)));
          }
          ASSERT_EQ(numbers(model.run({ramp({in}), integers_of({1}, {out})})[0]), wanted)
              << transform << " " << rounding << ", " << in << " to " << out;
        }
      }
    }
  }
}

TEST_P(Resampling, AScaleIsTheFractionThatItStandsFor) {
  for (const auto& [top, bottom] :
       std::vector<std::pair<int, int>>{{7, 10}, {3, 5}, {11, 10}, {1, 41}, {1597, 987}}) {
    std::vector<double> wanted(std::size_t{2} * top);
    for (int i = 0; i < 2 * top; ++i) wanted[i] = rounded(std::int64_t{i} * bottom, top, "floor");
    expect({resize("asymmetric", "floor", "a, , b"),
            {ramp({std::int64_t{2} * bottom}), floats({1}, {static_cast<double>(top) / bottom})}},
           wanted);
  }
  for (const double scale : {0.0, -1.0, kNan, kInf}) {
    expect_error({"y = Resize(a, , b)", {ramp({4}), floats({1}, {scale})}}, "a scale must lie");
  }
}

TEST_P(Resampling, AKeptAspectRatioRoundsHalvesUp) {
  // 21 * 13 / 42 is 6.5.
  expect({R"(r = Resize<keep_aspect_ratio_policy = "not_larger">(a, , , b)  y = Shape(r))",
          {zeros({42, 21}), integers_of({2}, {13, 13})}},
         {13, 7});
}

TEST_P(Resampling, ACropThatEndsAtTheEdgeStaysInside) {
  OnnxRunner model = runner(R"(g (float[n] a, float[2] b, int64[1] c) => (y) { y = Resize
      <coordinate_transformation_mode = "tf_crop_and_resize", mode = "linear">(a, b, , c) })");
  for (std::int64_t size = 2; size < 30; ++size) {
    for (const double start : {0.1, 0.3, 0.7}) {
      const Tensor y = model.run({ramp({size}), floats({2}, {start, 1}), integers_of({1}, {7})})[0];
      ASSERT_EQ(numbers(y).back(), size - 1) << start;
    }
  }
}

TEST_P(Resampling, AWeightOfZeroReadsNothing) {
  const auto doubled = [](const char* attributes) {
    return Nodes{
        fmt::format(R"(y = Resize<coordinate_transformation_mode = "asymmetric", {}>(a, , b))",
                    attributes),
        {floats({3}, {1, kInf, 3}), floats({1}, {2})}};
  };
  expect(doubled(R"(mode = "linear")"), {1, kInf, kInf, kInf, 3, 3});
  expect(doubled(R"(mode = "linear", antialias = 1)"), {1, kInf, kInf, kInf, 3, 3});
  expect(doubled(R"(mode = "cubic", cubic_coeff_a = -0.6)"), {1, kInf, kInf, kInf, 3, -kInf});
  expect({R"(y = Resize<mode = "linear", antialias = 1>(a, , , b))",
          {floats({9}, {1, 1, 1, 1, kNan, 1, 1, 1, 1}), integers_of({1}, {3})}},
         {1, kNan, 1});
}

TEST_P(Resampling, ConvTransposeSpreadsANanOnlyByItsTaps) {
  struct Axis {
    std::int64_t kernel, stride, dilation;
    std::int64_t size() const { return 2 * stride + (kernel - 1) * dilation + 1; }
    std::int64_t at(std::int64_t pixel, std::int64_t tap) const {
      return pixel * stride + tap * dilation;
    }
  };
  const Tensor x = floats({1, 1, 3, 3}, {1, 2, 3, 4, kNan, 6, 7, 8, 9});
  for (const auto& [down, across] : std::vector<std::pair<Axis, Axis>>{{{3, 2, 1}, {3, 2, 1}},
                                                                       {{1, 2, 1}, {5, 3, 1}},
                                                                       {{2, 1, 2}, {4, 2, 1}},
                                                                       {{3, 2, 3}, {2, 3, 1}}}) {
    const Tensor weights = ramp({1, 2, down.kernel, across.kernel});
    std::vector<double> wanted(2 * down.size() * across.size());
    for (std::int64_t w = 0; w < weights.size(); ++w) {
      const std::int64_t filter = w / across.kernel / down.kernel;
      for (std::int64_t pixel = 0; pixel < 9; ++pixel) {
        const std::int64_t row = down.at(pixel / 3, w / across.kernel % down.kernel);
        wanted[(filter * down.size() + row) * across.size() +
               across.at(pixel % 3, w % across.kernel)] += numbers(x)[pixel] * numbers(weights)[w];
      }
    }
    expect({fmt::format("y = ConvTranspose<strides = [{}, {}], dilations = [{}, {}]>(a, b)",
                        down.stride, across.stride, down.dilation, across.dilation),
            {x, weights}},
           wanted);
  }
}

TEST_P(Resampling, MaxRoiPoolStaysInItsRegion) {
  // In floats, 7 * (57 / 7) is above 57.
  expect({"y = MaxRoiPool<pooled_shape = [1, 7]>(a, b)",
          {ramp({1, 1, 1, 62}), floats({1, 5}, {0, 0, 0, 56, 0})}},
         {8, 16, 24, 32, 40, 48, 56});
  // Only an empty bin gives 0.
  expect({"y = MaxRoiPool<pooled_shape = [2, 2]>(a, b)",
          {floats({1, 1, 2, 1}, {-kInf, -1}), floats({1, 5}, {0, 0, 0, 1, 1})}},
         {-kInf, 0, -1, 0});
}

TEST_P(Resampling, MaxUnpoolUndoesAPoolOfAnOddSize) {
  expect({R"(p, i = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(a)  s = Shape(a)
             y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(p, i, s))",
          {floats({1, 2, 3, 3}, {1, 2, 0, 3, 1, 0, 0, 0, 0, 1, 5, 0, 1, 1, 0, 0, 0, 0})}},
         {0, 0, 0, 3, 0, 0, 0, 0, 0, 0, 5, 0, 0, 0, 0, 0, 0, 0});
}

TINFORGE_TEST_ON_ALL_DEVICES(Resampling);

}  // namespace
}  // namespace tinforge::test
