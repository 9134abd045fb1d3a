#include "frontend/formulas.hpp"
#include "frontend/loops.hpp"
#include "frontend/onnx/import/expert_dispatch.hpp"
#include "frontend/onnx/import/operators.hpp"

namespace tinforge::importer {
namespace {

Items matrix_product(Call& n) {
  const std::optional<Expr> by_experts = matmul_by_experts(n[0], n[1]);
  return {by_experts ? *by_experts : general_matmul(n[0], n[1])};
}

Expr scaled(Expr x, double factor) {
  if (factor == 1) return x;
  return is_float(x.dtype()) ? x * factor : (x.cast(DataType::float64) * factor).cast(x.dtype());
}

Items gemm(Call& n) {
  const Expr left = n.opset() < 29 ? n[0].of_rank(2) : n[0];
  const Expr product =
      general_matmul(n.flag("transA") && left.rank() > 1 ? left.move_axis(-1, -2) : left,
                     n.flag("transB") ? n[1].transpose({1, 0}) : n[1].of_rank(2));
  const Expr result = scaled(product, n.real("alpha", 1));
  const double beta = n.real("beta", 1);
  return {n.has(2) && beta != 0 ? (result + scaled(n[2], beta)).of_rank(left.rank()) : result};
}

// A 16-bit matmul could overflow before it is scaled, and 16 bits may not hold the factor.
template <ImportFunction Import>
Items in_float32_if_scaled(Call& n) {
  const double beta = n.has(2) ? n.real("beta", 1) : 0;
  const bool is_scaled = n.real("alpha", 1) != 1 || (beta != 0 && beta != 1);
  return is_scaled ? in_float32<Import>(n) : Import(n);
}

// Gaussian elimination with partial pivoting. The pivots are multiplied in float64, since the
// product of the first ones may be far from that of all.
Items determinant(Call& n) {
  Region& region = n.region();
  const Expr x = n[0].of_rank_at_least(2);
  const Dim& size = x.dim(-1);
  const Shape batch(x.shape().begin(), x.shape().end() - 2);
  const Expr rows = region.positions(size, 1, 3);
  const auto eliminate = [&](Expr step, const Exprs& state) {
    Expr matrix = state[0];
    const Expr candidates = select(rows >= step, abs(matrix.take(2, step).unsqueeze(2)), -1);
    const Expr chosen = extreme_position(candidates, ReduceKind::max, 1);
    const Expr pivot_row = select(equal(rows, chosen), matrix, 0).sum({1});
    const Expr pivot = pivot_row.take(2, step).unsqueeze(2);
    matrix = select(equal(rows, chosen), matrix.take(1, step).unsqueeze(1), matrix);
    const Expr factors = select(equal(pivot, 0), 0, matrix.take(2, step).unsqueeze(2) / pivot);
    return Trip{{select(rows > step, matrix - factors * pivot_row, 0),
                 state[1] * select(equal(chosen, step), pivot, -pivot).cast(DataType::float64)}};
  };
  const Expr matrices = x.reshape({product(batch), x.dim(-2), size});
  const Expr ones = region.number(DataType::float64, 1).broadcast_to({matrices.dim(0), 1, 1});
  const Exprs initial{matrices.of_shape({matrices.dim(0), size, size}), ones};
  return {repeat(region, size, initial, eliminate)[1].reshape(batch).cast(x.dtype())};
}

Items fused_product(Call& n) {
  const auto operand = [&](int input, std::string_view batch_flag, std::string_view flag) {
    const Expr x = n.flag(batch_flag) ? n[input].move_axis(0, -2) : n[input];
    return n.flag(flag) && x.rank() > 1 ? x.move_axis(-1, -2) : x;
  };
  const Expr left = operand(0, "transBatchA", "transA");
  return {scaled(general_matmul(left, operand(1, "transBatchB", "transB")), n.real("alpha", 1))};
}

}  // namespace

Operators matrix_operators() {
  return {
      {"Det", 1, in_float32<determinant>},
      {"Gemm", 3, in_float32_if_scaled<gemm>, "alpha beta broadcast transA transB"},
      {"MatMul", 2, matrix_product},
      {"com.microsoft.FusedMatMul", 2, in_float32_if_scaled<fused_product>,
       "alpha transA transB transBatchA transBatchB"},
  };
}

}  // namespace tinforge::importer
