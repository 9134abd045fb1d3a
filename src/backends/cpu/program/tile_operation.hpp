#pragma once

#include <array>
#include <type_traits>

#include "backends/cpu/simd/kernels.hpp"

namespace tinforge::cpu {

/// One opcode over tiles, by the fastest kernel that there is for its types.
class TileOperation {
 public:
  using Operands = std::array<Tile, 3>;

  /// `type` is that of the last operand.
  TileOperation(Opcode opcode, DataType type, DataType result);

  /// Returns false if a `checked_` opcode has met its fault.
  bool run(Operands operands, Tile result, TileSize size) const;

 private:
  std::int64_t operand_width(int operand) const;
  void join_rows(Operands& operands, const Tile& result, TileSize& size) const;
  bool run_as_arrays(const Operands& operands, Tile result, TileSize size) const;

  Opcode opcode_;
  DataType type_;
  DataType result_;
  std::int64_t width_;
  std::int64_t result_width_;
  TileKernel tile_kernel_;
  ArrayKernel array_kernel_;
  CheckKernel check_kernel_;
};

/// Calls `visit` with the kind as a compile-time constant, so that its loops do not branch on it.
template <class Visitor>
void visit_kind(ReduceKind kind, const Visitor& visit) {
  using enum ReduceKind;
  if (kind == sum) return visit(std::integral_constant<ReduceKind, sum>());
  if (kind == product) return visit(std::integral_constant<ReduceKind, product>());
  if (kind == min) return visit(std::integral_constant<ReduceKind, min>());
  visit(std::integral_constant<ReduceKind, max>());
}

/// A reduction within tiles.
class TileFold {
 public:
  TileFold(ReduceKind kind, DataType type);

  /// Folds each row of `source`, which is no splat, to one element of `result`.
  void fold_columns(Tile source, Tile result, TileSize size) const;
  /// Folds the rows of `source` into the one at `result`, which is overwritten if `is_first`.
  void fold_rows(Tile source, std::byte* result, TileSize size, bool is_first) const;

 private:
  ReduceKind kind_;
  DataType type_;
  FoldKernels float_kernels_;
  ArrayKernel array_kernel_;
  TileOperation combine_;
};

/// Elements with any strides, which count elements.
struct StridedTile {
  std::byte* data;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

StridedTile strided(Tile tile, std::int64_t width);
void copy_tile(StridedTile source, StridedTile target, TileSize size, std::int64_t width);

/// Reads the element at `first` + row and column strides + `offsets` of `source`, or gives zero
/// where `guards` is false. Either tile may have no data.
void gather_tile(StridedTile source, std::int64_t first, Tile offsets, Tile guards, Tile result,
                 TileSize size, std::int64_t width);

}  // namespace tinforge::cpu
