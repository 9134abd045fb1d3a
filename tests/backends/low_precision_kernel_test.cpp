#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "backends/cpu/gemm/low_precision_gemm.hpp"
#include "backends/cpu/program/epilogue.hpp"
#include "backends/cpu/simd/kernels.hpp"
#include "base/convert.hpp"

namespace tinforge::test {
namespace {

Tensor random_bytes(DataType type, const Ints& shape, std::int64_t least, std::int64_t count) {
  std::minstd_rand random(static_cast<unsigned>(element_count(shape)));
  Ints values(element_count(shape));
  for (std::int64_t& value : values) value = least + static_cast<std::int64_t>(random() % count);
  return integer_tensor(type, shape, values);
}

// The back end offers it only with VNNI, but with weights of 7 bits it is exact anywhere.
TEST(LowPrecisionKernel, OnednnMultipliesBlocksOfEveryHeight) {
  constexpr std::int64_t kGemmK = 75;
  const auto kernel = cpu::make_onednn_low_precision_kernel({kGemmK, 100, DataType::uint8});
  const cpu::LowPrecisionKernel::Layout& layout = kernel->layout();
  const Tensor weights = random_bytes(DataType::int8, {layout.columns, kGemmK}, -64, 128);
  const Tensor left = random_bytes(DataType::uint8, {layout.rows, layout.left_stride}, 0, 256);
  Tensor packed(DataType::uint8, {layout.packed_bytes});
  Tensor workspace(DataType::uint8, {layout.workspace_bytes + 1});
  kernel->pack(weights.data(), static_cast<std::byte*>(packed.data()));
  const Ints a = to_vector<std::int64_t>(left);
  const Ints b = to_vector<std::int64_t>(weights);
  const std::int64_t stride = cpu::Epilogue::staging_stride(layout.columns);
  for (const std::int64_t rows : {1, 5, 17, 40, 64}) {
    std::vector<std::int32_t> accumulators(layout.rows * stride, -1);
    kernel->multiply({static_cast<const std::byte*>(left.data()), layout.left_stride, rows,
                      static_cast<std::byte*>(packed.data()), nullptr, accumulators.data(), stride},
                     static_cast<std::byte*>(workspace.data()));
    for (std::int64_t i = 0; i < rows * layout.columns; ++i) {
      const auto row = a.begin() + i / layout.columns * layout.left_stride;
      ASSERT_EQ(accumulators[i / layout.columns * stride + i % layout.columns],
                std::inner_product(row, row + kGemmK, b.begin() + i % layout.columns * kGemmK, 0L));
    }
  }
}

TEST(LowPrecisionKernel, CastsOfFloatsMatchThePlainOnes) {
  const Tensor floats = float_tensor(
      DataType::float32, {15},
      {0, -0.9, 127.5, -128, 255, 256, -300, 3e9, -3e9, 1e19, -1e19, HUGE_VAL, -HUGE_VAL, NAN, 7});
  for (const DataType type : {DataType::int8, DataType::uint8}) {
    Tensor found(type, floats.shape());
    const void* source = floats.data();
    cpu::array_kernel(Opcode::cast, DataType::float32, type)(&source, found.data(), found.size());
    EXPECT_EQ(to_vector<std::int64_t>(found), to_vector<std::int64_t>(converted(floats, type)));
  }
}

}  // namespace
}  // namespace tinforge::test
