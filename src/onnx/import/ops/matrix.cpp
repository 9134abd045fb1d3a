#include "onnx/import/formulas.hpp"
#include "onnx/import/operators.hpp"

namespace tinforge::importer {
namespace {

Items product(Call& n) { return {general_matmul(n[0], n[1])}; }

Expr scaled(Expr x, double factor) {
  if (factor == 1) return x;
  return is_float(x.dtype()) ? x * factor : (x.cast(DataType::float64) * factor).cast(x.dtype());
}

Items gemm(Call& n) {
  const auto operand = [&](int input, std::string_view flag) {
    return n.flag(flag) ? n[input].transpose({1, 0}) : n[input].of_rank(2);
  };
  const Expr left = operand(0, "transA");
  const Expr result = scaled(matmul(left, operand(1, "transB")), n.real("alpha", 1));
  const double beta = n.real("beta", 1);
  return {n.has(2) && beta != 0 ? (result + scaled(n[2], beta)).of_rank(2) : result};
}

}  // namespace

Operators matrix_operators() {
  return {
      {"Gemm", 3, gemm, "alpha beta broadcast transA transB"},
      {"MatMul", 2, product},
  };
}

}  // namespace tinforge::importer
