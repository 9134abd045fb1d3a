#pragma once

#include <string>

#include "ir/dim.hpp"
#include "tinforge/error.hpp"

namespace tinforge {

enum class Relation : std::uint8_t { equal, at_most, broadcasts_to };

/// A condition on sizes that only a run can decide. Kernels rely on checks to stay in bounds.
struct Check {
  Dim left;
  Relation relation;
  Dim right;
  std::string what;  ///< Completes "<what>: 3 is not 4".

  bool holds(const Sizes& sizes) const;
  /// Says why it does not hold.
  std::string describe(const Sizes& sizes) const;
};

/// A size of 1 met another where the graph had assumed the two to be equal. The inputs may well be
/// valid: compile again with `exact_broadcasts`.
class AssumptionFailed : public InputError {
 public:
  using InputError::InputError;
};

}  // namespace tinforge
