#pragma once

#include <optional>

#include "backends/cpu/program/tile_program.hpp"

namespace tinforge::cpu {

/// An epilogue that kernels apply in registers: a residual, a clamp, and a store in rows.
struct SimpleEpilogue {
  struct Matrix {
    Dim offset;
    Dim stride;
  };
  Matrix output;
  int residual_input = Instruction::kNone;
  Matrix residual;
  float low = Destination{}.low;
  float high = Destination{}.high;
};

/// For a float32 anchor. A layer with no epilogue has a simple one.
std::optional<SimpleEpilogue> simple_epilogue(const Layer& layer);

/// A part of an anchor's result, seen as rows of its last axis.
struct Block {
  std::int64_t row;
  std::int64_t column;
  TileSize size;
};

/// Takes a float32 or int32 anchor's result to the output, a block at a time, while it is in cache.
class Epilogue {
 public:
  /// Whether a block waits in the workspace even if its epilogue is a simple one.
  enum class Staging : std::uint8_t { if_needed, always };

  /// No block has more than `most` rows and columns.
  Epilogue(const Layer& layer, const Sizes& sizes, TileSize most,
           Staging staging = Staging::if_needed);
  Epilogue(const Epilogue&) = delete;
  Epilogue& operator=(const Epilogue&) = delete;

  /// From row to row of a staged block. Rows a power of two apart would share a few cache sets.
  static std::int64_t staging_stride(std::int64_t columns) {
    return columns % 128 == 0 ? columns + 16 : columns;
  }

  std::int64_t workspace_bytes() const;
  /// Where the kernel is to put the block.
  Destination begin(const Block& block, const LaunchArgs& args, std::byte* workspace) const;
  /// Completes a block that is where `begin` said.
  void end(const Block& block, const LaunchArgs& args, std::byte* workspace) const;

 private:
  Destination simple_;
  std::int64_t output_offset_ = 0;
  int residual_input_ = Instruction::kNone;
  std::int64_t residual_offset_ = 0;

  Program program_;
  std::optional<TileProgram> tiles_;
  TileSize tile_size_{};
  std::int64_t staging_stride_ = 0;
  std::int64_t staging_bytes_ = 0;
};

}  // namespace tinforge::cpu
