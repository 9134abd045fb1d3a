#pragma once

#include "backends/tactic.hpp"

namespace tinforge::cuda {

/// Up to this many rows, a coded product (see ir/coded_product.hpp) is bound by reading its
/// weights.
inline constexpr std::int64_t kMostRowsByCodes = 8;

/// The coded product with its bias in the type of the result, as libraries want it.
Layer with_narrow_bias(Layer coded);
/// That product by its weights as floats, which are not a constant.
Layer with_decoded_weights(const Layer& coded);

/// The tactics of a coded product whose rows may be many.
struct DecodingParts {
  std::unique_ptr<Tactic> few_rows;
  /// It writes the weights to the start of scratch memory.
  std::unique_ptr<Tactic> decode;
  std::unique_ptr<Tactic> product;
};

std::unique_ptr<Tactic> make_decoding_tactic(const Layer& coded, DecodingParts parts);

}  // namespace tinforge::cuda
