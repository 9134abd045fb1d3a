#pragma once

#include "frontend/builder/calls.hpp"

namespace tinforge {

/// A call with its inputs and sizes looked up.
struct OperationArguments {
  importer::Region& region;
  const GraphCall& call;
  importer::Exprs inputs;
  Shape sizes;
  DataType type = DataType::float32;

  const importer::Expr& operator[](std::size_t index) const { return inputs.at(index); }
  importer::Expr optional(std::size_t index) const {
    return index < inputs.size() ? inputs[index] : importer::Expr();
  }
  std::int64_t integer(std::size_t index) const { return call.integers.at(index); }
};

/// Any op but the inputs, outputs and constants. Throws ModelError.
importer::Expr apply_operation(const OperationArguments& arguments);

}  // namespace tinforge
