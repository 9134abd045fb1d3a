#pragma once

#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/builder.hpp"

namespace tinforge {

/// A single number or text is a list of one.
using ExternalAttribute = std::variant<Ints, std::vector<double>, std::vector<std::string>>;
using ExternalAttributes = std::map<std::string, ExternalAttribute>;

/// Ops that code from outside carries out. An op's name has its domain in front, if it has one.
class ExternalOps {
 public:
  virtual ~ExternalOps() = default;
  virtual bool has(std::string_view op) const = 0;
  /// Adds an op::External. Throws ModelError if the inputs or attributes do not suit the op.
  virtual Values add(Builder& builder, std::string_view op, const Values& inputs,
                     const ExternalAttributes& attributes) const = 0;
};

}  // namespace tinforge
