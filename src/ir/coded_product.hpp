#pragma once

#include "ir/layer.hpp"

/// A MatMul with five inputs holds its weights as codes: (float32 a [m,k], uint8 or uint4 codes
/// [k,n], bias [n], float32 scales [blocks,n], float32 zeros [blocks,n]). A weight is (code - zero)
/// * scale, and equal blocks of rows share a row of scales, or of zeros. Only a pass makes one, of
/// constants, for a back end that multiplies bytes. Where that gains from 16 bits, `a` and the
/// result may have them.
namespace tinforge::coded_product {

inline constexpr int kScales = 3;
inline constexpr int kZeros = 4;
inline constexpr int kInputs = 5;

inline bool is(const Node& node) {
  return is_any<op::MatMul>(node.op) && node.inputs.size() == kInputs;
}
inline bool is(const Layer& layer) {
  return layer.as<op::MatMul>() != nullptr && layer.anchor_inputs == kInputs;
}

}  // namespace tinforge::coded_product
