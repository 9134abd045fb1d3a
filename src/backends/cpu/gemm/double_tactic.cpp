// A batched float64 matmul. Threads share blocks of rows.

#include <algorithm>

#include "backends/cpu/simd/double_gemm.hpp"
#include "backends/cpu/tactics.hpp"
#include "ir/reference/kernels.hpp"

namespace tinforge::cpu {
namespace {

class DoubleLauncher final : public Launcher {
 public:
  DoubleLauncher(const Layer& layer, const Sizes& sizes, Team team)
      : shape_(evaluate(layer.anchor_type.shape, sizes)),
        k_size_(layer.inputs[0].shape.back().evaluate(sizes)),
        has_bias_(layer.has_bias()),
        team_(team.sized_for(multiply_adds(layer, sizes) / 4)) {
    for (const int side : {0, 1}) {
      strides_[side] = evaluate(layer.inputs[side].strides, sizes);
      for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
        if (layer.inputs[side].shape[axis].evaluate(sizes) == 1) strides_[side][axis] = 0;
      }
    }
  }

  void launch(const LaunchArgs& args) override {
    constexpr std::int64_t kBlockRows = 192;
    const std::size_t row_axis = shape_.size() - 2;
    const auto batches = std::span(shape_).first(row_axis);
    const std::int64_t rows = shape_[row_axis];
    const std::int64_t blocks = ceil_div(rows, kBlockRows);
    team_.run(element_count(batches) * blocks, nullptr, 0, [&](std::int64_t task, std::byte*) {
      const std::int64_t batch = task / blocks;
      const std::int64_t row = task % blocks * kBlockRows;
      const auto matrix = [&](int side, std::int64_t first_row) -> DoubleGemm::Matrix {
        const Ints& strides = strides_[side];
        return {static_cast<const double*>(args.inputs[side]) + first_row * strides[row_axis] +
                    reference::offset_at(batch, batches, strides),
                strides[row_axis], strides.back()};
      };
      multiply_doubles(
          {matrix(0, row), matrix(1, 0),
           has_bias_ ? static_cast<const double*>(args.inputs[operand::kBias]) : nullptr,
           static_cast<double*>(args.output) + (batch * rows + row) * shape_.back(),
           std::min(kBlockRows, rows - row), shape_.back(), k_size_});
    });
  }

 private:
  Ints shape_;
  std::array<Ints, 2> strides_;
  std::int64_t k_size_;
  bool has_bias_;
  Team team_;
};

}  // namespace

std::unique_ptr<Tactic> make_double_tactic(const Layer& layer, Team team) {
  return with_epilogue_apart<PlainTactic<DoubleLauncher>>(layer, team);
}

}  // namespace tinforge::cpu
