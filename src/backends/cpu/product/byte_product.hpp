#pragma once

#include <memory>

#include "backends/cpu/tactics.hpp"

namespace tinforge::cpu {

/// The weights [depth,columns] of a product of 8-bit integers, and the type of its left operand.
struct ByteProblem {
  std::int64_t depth;
  std::int64_t columns;
  DataType left_type;
};

/// Multiplies a block of left rows by a block of columns of int8 weights, on one thread.
class ByteKernel {
 public:
  /// How it wants its operands. It may compute a whole block where only a part is used.
  struct Layout {
    std::int64_t rows;
    std::int64_t columns;
    std::int64_t left_width;   ///< The bytes of an element in a block of left rows.
    std::int64_t left_stride;  ///< In bytes. What follows a row's elements may be anything.
    std::int64_t packed_bytes;
    std::int64_t workspace_bytes;
    /// Puts elements of the left operand into such a block.
    void (*copy_left)(const void* source, std::int64_t count, void* target);
  };

  virtual ~ByteKernel() = default;
  virtual const Layout& layout() const = 0;
  /// `weights` is dense [layout().columns,depth].
  virtual void pack(const std::int8_t* weights, std::byte* packed) const = 0;
  /// The rows of `result` are as far apart as an Epilogue stages those of a whole block.
  virtual void multiply(const std::byte* left, std::int64_t rows, const std::byte* packed,
                        std::int32_t* result, std::byte* workspace) const = 0;
};

/// The width, a multiple of `unit`, of the fewest equal blocks that cover the columns.
std::int64_t block_columns(const ByteProblem& problem, std::int64_t unit);

/// Exact on every processor.
std::unique_ptr<ByteKernel> make_pair_kernel(const ByteProblem& problem);
/// Exact only where `has_vnni`, or for weights of 7 bits.
std::unique_ptr<ByteKernel> make_onednn_byte_kernel(const ByteProblem& problem);
bool has_vnni();

/// Nothing unless the layer is a MatMul of one matrix, or a Conv of one group, of 8-bit integers
/// with constant int8 weights.
std::optional<ByteProblem> byte_problem(const Layer& layer);
std::unique_ptr<Tactic> make_byte_product_tactic(const Layer& layer,
                                                 std::unique_ptr<ByteKernel> kernel, Team team);

}  // namespace tinforge::cpu
