#include "backends/cpu/tactics.hpp"

namespace tinforge::cpu {

bool is_fixed_weight(const Operand& operand) {
  if (!operand.is_constant || !operand.offset.is_constant()) return false;
  if (!is_static(operand.shape) || !is_static(operand.strides)) return false;
  for (std::size_t axis = 0; axis < operand.shape.size(); ++axis) {
    if (operand.shape[axis] != 1 && operand.strides[axis] == 0) return false;
  }
  return product(operand.shape) != 0;
}

bool has_byte_operands(const Layer& layer) {
  const Operand& weights = layer.inputs[operand::kWeights];
  return is_byte(layer.inputs[0].dtype) && weights.dtype == DataType::int8 &&
         is_fixed_weight(weights) && !layer.has_bias();
}

Tensor dense_weight(const Operand& operand, const Tensor& buffer) {
  const Ints shape = evaluate(operand.shape);
  if (operand.is_dense() && element_count(shape) == buffer.size()) return buffer.reshaped(shape);
  Tensor dense = uninitialised_tensor(operand.dtype, shape);
  copy_strided(buffer, operand.offset.value(), evaluate(operand.strides), dense);
  return dense;
}

}  // namespace tinforge::cpu
