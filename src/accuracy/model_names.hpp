#pragma once

#include <map>
#include <set>
#include <string>

#include "formats/calibration_cache.hpp"
#include "frontend/source.hpp"
#include "passes/precision/policy.hpp"

namespace tinforge {

/// A calibration cache speaks of tensors, and passes of nodes. This translates.
class ModelNames {
 public:
  explicit ModelNames(const Source& source);

  /// Whether the model quantises activations itself.
  bool is_quantized() const { return is_quantized_; }
  bool has_node(std::string_view pattern) const;
  /// A product's name among its sources: that of a node of the model's main graph.
  std::optional<std::string> first_node(const Sources& sources) const;
  /// A cache's name for the activation that this node multiplies.
  std::string operand_of(const std::string& node) const;
  /// Throws InputError if the table is another model's.
  ActivationRanges ranges_from(const CalibrationTable& table, const std::string& path) const;

 private:
  std::set<std::string> nodes_;
  std::set<std::string> tensors_;
  /// For the nodes that are plain matmuls and convolutions.
  std::map<std::string, std::string> operands_;
  bool is_quantized_ = false;
};

}  // namespace tinforge
