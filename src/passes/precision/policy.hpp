#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// The values that a quantised activation must be able to hold.
struct ActivationRange {
  float high = 0;  ///< The largest magnitude.
  /// One for each channel, or none. The activation is divided by them before it is quantised, and
  /// the weights are multiplied by them. The range is that of the quotient.
  std::vector<float> divisors;
  /// One for each channel, or none. Bias correction uses them to cancel the mean error of
  /// quantising the weights.
  std::vector<float> means;

  bool operator==(const ActivationRange&) const = default;
};
using ActivationRanges = std::map<std::string, ActivationRange>;

/// How far a layer is kept from the lowest precision. Each includes those before it.
enum class Widening : std::uint8_t {
  none,
  unquantized,
  result,  ///< Its result is float32, and so is all that is multiplied with that.
  whole,
};
/// By the name of a node that the layer is made from.
using Widenings = std::map<std::string, Widening>;

/// Which types the passes may give to what the model has in float32.
struct PrecisionPolicy {
  /// float16 or bfloat16.
  std::optional<DataType> storage_type;
  /// int8 or float8, for the matmuls and convolutions whose nodes have `ranges`.
  std::optional<DataType> quantized_type;
  ActivationRanges ranges;
  Widenings widenings;
  /// The user's wishes: patterns of node names, of which the last that matches counts.
  std::vector<std::pair<std::string, DataType>> requests;
  bool obeys_requests = false;
  /// 4 or 8, for matmuls' float weights; 0 to leave them.
  int weight_bits = 0;

  bool operator==(const PrecisionPolicy&) const = default;
  /// The type that the user wants for a layer of these nodes: the widest, if they differ.
  std::optional<DataType> request_for(const Sources& sources) const;
  /// Whether such a node's values of this type have 16 bits, or will be stored so.
  bool has_16_bits(DataType type, const Sources& sources) const {
    return is_half(type) ||
           (type == DataType::float32 && storage_type && widening_of(sources) != Widening::whole);
  }
  /// What the requests and the widenings together make of such a layer.
  Widening widening_of(const Sources& sources) const;
};

/// Whether `name` is `pattern` with any text in place of each `*`.
bool matches_pattern(std::string_view pattern, std::string_view name);

}  // namespace tinforge

#pragma GCC visibility pop
