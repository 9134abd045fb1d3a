#pragma once

#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/onnx/import/call.hpp"

#pragma GCC visibility push(default)

namespace tinforge::importer {

/// The newest standard operator set whose meanings the importer knows.
inline constexpr std::int64_t kNewestOpset = 29;
inline constexpr int kVariadic = std::numeric_limits<int>::max();

using ImportFunction = Items (*)(Call&);

struct Operator {
  std::string_view name;  ///< With its domain in front, unless that is the standard one.
  int most_inputs;
  ImportFunction import;
  /// Separated by spaces. A node with any other is refused, since ignoring it could be wrong.
  /// "name=value" is one that is supported only at that value, its default.
  std::string_view attributes;
  /// For the documentation.
  std::string_view limits;
};

using Operators = std::vector<Operator>;

/// Every operator, by family.
struct Family {
  std::string_view title;
  Operators operators;
};
const std::vector<Family>& families();
std::vector<std::string_view> attributes_of(const Operator& known);

/// Throws UnsupportedError unless the node's op, attributes and number of inputs are known.
const Operator& operator_for(const edit::Node& node);
/// Throws UnsupportedError if an attribute that is supported only at its default has another value.
Items import_operator(const Operator& known, Call& call);
/// Another operator on other inputs, with the node's attributes.
Items import_as(Call call, std::string_view name, const Exprs& inputs);

/// Imports with 16-bit float inputs in float32, and rounds the results once, at the end.
Items import_in_float32(ImportFunction import, Call& call);
template <ImportFunction Import>
Items in_float32(Call& call) {
  return import_in_float32(Import, call);
}

// One for each file in ops/.
Operators activation_operators();
Operators arithmetic_operators();
Operators attention_operators();
Operators cast_operators();
Operators branch_operators();
Operators convolution_operators();
Operators detection_operators();
Operators einsum_operators();
Operators expert_operators();
Operators generator_operators();
Operators gguf_operators();
Operators indexing_operators();
Operators linear_attention_operators();
Operators loop_operators();
Operators matrix_operators();
Operators microsoft_operators();
Operators microsoft_attention_operators();
Operators microsoft_cache_operators();
Operators microsoft_layer_operators();
Operators microsoft_quantized_operators();
Operators ngram_operators();
Operators normalization_operators();
Operators packing_operators();
Operators pooling_operators();
Operators quantized_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators resize_operators();
Operators sampling_operators();
Operators selection_operators();
Operators sequence_operators();
Operators shape_operators();
Operators signal_operators();
Operators slicing_operators();
Operators tensorrt_operators();
Operators weight_only_operators();

}  // namespace tinforge::importer

#pragma GCC visibility pop
