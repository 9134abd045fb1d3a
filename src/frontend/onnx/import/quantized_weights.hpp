#pragma once

#include "frontend/region.hpp"

/// Weight matrices as ONNX Runtime quantises them, with a row for each output.
namespace tinforge::importer {

/// Throws unless it is 2, 4 or 8.
std::int64_t checked_bits(std::int64_t bits);

/// As the attribute `weight_prepacked` numbers them. The last two are the orders in which the
/// tensor cores of those GPUs read weights.
enum class WeightOrder : std::uint8_t { rows, sm80, sm90 };

/// The uint8 values [rows, columns] of a matrix from its bytes, whatever their shape.
Expr unpack_weights(Expr bytes, const Dim& rows, std::int64_t bits, WeightOrder order);

/// (values - zeros) * scales, transposed to [columns, rows], in the form that the passes keep in 4
/// or 8 bits. `scales` and `zeros` broadcast to [rows, blocks, block], which `values` fill.
Expr dequantize_weights(Expr values, Expr zeros, Expr scales);

}  // namespace tinforge::importer
