#pragma once

#include <functional>
#include <variant>

#include "ir/graph.hpp"
#include "ir/program.hpp"

namespace tinforge {

/// A concatenation of more parts is stored, by one program for each.
inline constexpr std::size_t kMostInlinedParts = 4;

/// A program, with the stored values that its loads name and the nodes that it computes.
struct WrittenProgram {
  Program program;
  Values inputs;
  std::vector<const Node*> nodes;
};

/// Where a program's result goes, in elements of the output.
struct Destination {
  Dim offset;
  Shape strides;
};

/// Writes the program that computes `result` from the values whose nodes `is_inside` rejects. If a
/// node cannot be computed in place, or only at a loss, it returns that node, which must be stored.
std::variant<WrittenProgram, const Node*> write_program(
    Value result, const Destination& destination,
    const std::function<bool(const Node&)>& is_inside);

}  // namespace tinforge
