#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/simd/chain.hpp"
#include "backends/tactic.hpp"

namespace tinforge::cpu {

/// An epilogue, at concrete sizes, as one chain of steps in registers.
class ChainProgram {
 public:
  /// `program` comes from `with_explicit_casts`, and must outlive the result. Nothing if it has
  /// another step than a Link can be, or needs more than two values at once.
  static std::optional<ChainProgram> match(const Program& program, const Sizes& sizes);

  /// Runs on the block at (row, column), whose anchor is given. Returns how many of its columns it
  /// has done, which are whole vectors.
  std::int64_t run(const LaunchArgs& args, Tile anchor, std::int64_t row, std::int64_t column,
                   TileSize size) const;

 private:
  struct Step {
    Link::Kind kind;
    /// The constant, load or anchor that is its operand, if any.
    const Instruction* leaf = nullptr;
    /// In bytes, for a load or the store.
    std::int64_t offset = 0;
    std::int64_t row_bytes = 0;
    std::int64_t column_bytes = 0;
  };
  class Writer;

  std::vector<Step> steps_;
};

}  // namespace tinforge::cpu
