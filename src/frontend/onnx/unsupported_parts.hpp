#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tinforge/error.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// The parts of a model that cannot be imported. The message counts nodes that are refused alike.
class UnsupportedParts : public UnsupportedError {
 public:
  UnsupportedParts(const std::string& message, std::vector<std::string> all)
      : UnsupportedError(message), parts(std::move(all)) {}

  /// A line for each. That for a node is "node 'NAME' (OPERATOR): REASON".
  std::vector<std::string> parts;
};

}  // namespace tinforge

#pragma GCC visibility pop
