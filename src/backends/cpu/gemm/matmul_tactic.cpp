// A batched float32 matmul on the blocked GEMM. Batch axes that only the left operand has are
// folded into M, and its rows are read in place where K is contiguous.

#include <utility>

#include "backends/cpu/gemm/blocked_gemm.hpp"
#include "ir/reference/kernels.hpp"

namespace tinforge::cpu {
namespace {

// The left operand's walk, with the batch axes that only it has joined to its rows where they can
// be, so that the right operand is read once for them all.
struct LeftOperand {
  Ints batch_shape;
  Ints batch_strides;
  std::int64_t rows;
  std::int64_t row_stride;
  std::int64_t k_stride;

  LeftOperand(const Layer& layer, const Sizes& sizes)
      : batch_shape(evaluate(layer.anchor_type.shape, sizes)),
        batch_strides(evaluate(layer.inputs[0].strides, sizes)) {
    const Ints shape = evaluate(layer.inputs[0].shape, sizes);
    const Ints right_shape = evaluate(layer.inputs[1].shape, sizes);
    const std::size_t batch_rank = shape.size() - 2;
    rows = shape[batch_rank];
    row_stride = batch_strides[batch_rank];
    k_stride = shape.back() == 1 ? 1 : batch_strides.back();
    batch_shape.resize(batch_rank);
    for (std::size_t axis = 0; axis < batch_rank; ++axis) {
      if (shape[axis] == 1) batch_strides[axis] = 0;
    }
    for (std::size_t axis = batch_rank; axis-- > 0 && right_shape[axis] == 1;) {
      if (rows == 1) row_stride = batch_strides[axis];
      if (shape[axis] != 1 && batch_strides[axis] != rows * row_stride) break;
      rows *= std::exchange(batch_shape[axis], 1);
    }
  }
};

class MatMulGemm final : public BlockedGemm {
 public:
  static RightOperand right_operand(const Layer& layer, const Sizes& sizes) {
    return {evaluate(layer.inputs[1].shape, sizes), evaluate(layer.inputs[1].strides, sizes)};
  }

  MatMulGemm(const Layer& layer, const Sizes& sizes, const TacticConfig& config, Team team)
      : MatMulGemm(layer, sizes, config, team, LeftOperand(layer, sizes)) {}

 private:
  MatMulGemm(const Layer& layer, const Sizes& sizes, const TacticConfig& config, Team team,
             const LeftOperand& left)
      : BlockedGemm(layer, sizes,
                    {.batch_shape = left.batch_shape,
                     .rows = left.rows,
                     .right = right_operand(layer, sizes),
                     .is_right_packed = packs_right(layer, config),
                     .copies_left = left.k_stride != 1 || config.get("copy") != 0,
                     .is_side_by_side = false},
                    config, team),
        left_(left) {}

  Rows left_rows(const float* input, const LeftPart& part, Destination buffer) const override {
    input += reference::offset_at(part.batch, left_.batch_shape, left_.batch_strides) +
             part.row * left_.row_stride + part.first_k * left_.k_stride;
    if (!problem().copies_left) return {input, left_.row_stride};
    gemm_kernels().pack(input, left_.row_stride, left_.k_stride, {part.rows, part.k_size},
                        buffer.data, buffer.stride);
    return {buffer.data, buffer.stride};
  }

  LeftOperand left_;
};

}  // namespace

std::unique_ptr<Tactic> make_matmul_tactic(const Layer& layer, const TacticConfig& config,
                                           Team team) {
  return std::make_unique<GemmTactic<MatMulGemm>>(layer, config, team);
}

}  // namespace tinforge::cpu
