#pragma once

#include "ir/dim.hpp"

// A size's normal form as plain data, for storing it.
namespace tinforge {

/// A symbol, or an operation on two sizes.
struct DimFactor {
  std::uint8_t kind;
  std::string name;
  Dim left;
  Dim right;
  std::int64_t lower_bound;
  std::int64_t upper_bound;
};

struct DimTerm {
  std::int64_t coefficient;
  std::vector<DimFactor> factors;
};

std::vector<DimTerm> take_apart(const Dim& dim);
Dim put_together(const std::vector<DimTerm>& terms);

}  // namespace tinforge
