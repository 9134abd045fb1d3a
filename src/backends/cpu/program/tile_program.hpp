#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/program/tile_operation.hpp"
#include "backends/cpu/simd/chain.hpp"
#include "backends/tactic.hpp"

namespace tinforge::cpu {

/// Has a step refer to each other one by its position in `moved`.
void renumber(Instruction& step, const std::vector<int>& moved);

/// The layer's program with two loop axes at least, and with a cast step wherever a load or the
/// store changes the type.
Program with_explicit_casts(const Layer& layer);

/// Which two loop axes a tile spans, and how far at most. The others are walked a point at a time.
struct Tiling {
  int row_axis;
  int column_axis;
  TileSize size;
};

/// A Program at concrete sizes, which runs over a tile at a time. Runs of pointwise steps are
/// chains in registers, other values stay in cache, and a load that can point into its input copies
/// nothing.
///
/// Where one tile does not hold whole rows of a reduction, there are several passes. Each walks
/// all tiles of those rows; all but the last gather reductions, and the last stores.
class TileProgram {
 public:
  /// One thread's place in the loop nest.
  struct Cursor {
    const LaunchArgs& args;
    std::byte* workspace;
    TileSize size{};
    Tile anchor{};
    /// Whether this is the first tile of its rows, and the last.
    bool starts_rows = true;
    bool ends_rows = true;
  };

  /// `program` comes from `with_explicit_casts`, and must outlive this. No extent is 0.
  TileProgram(const Program& program, const Sizes& sizes, const Tiling& tiling);

  const Ints& extents() const { return extents_; }
  std::int64_t workspace_bytes() const { return workspace_bytes_; }
  /// Whether nothing passes through the workspace, so that a tile need not fit a cache.
  bool stays_in_registers() const { return workspace_bytes_ == slots_offset_; }
  int pass_count() const { return static_cast<int>(passes_.size()); }
  /// The tile's first point, one element for each axis, which the caller sets.
  static std::int64_t* position(const Cursor& cursor);
  void run(int pass, const Cursor& cursor) const;

 private:
  struct Walk {
    std::int64_t offset = 0;
    Ints strides;
    std::int64_t row_stride = 0;
    std::int64_t column_stride = 0;

    std::int64_t at(const std::int64_t* position) const;
  };

  struct Step {
    const Instruction* instruction;
    std::int64_t width;
    Walk walk;
    std::int64_t limit = 0;
    bool varies_by_row = false;
    bool varies_by_column = false;
    /// Whether its values are read where they lie, and so need no slot.
    bool is_in_place = false;
    std::optional<TileOperation> operation;
    std::optional<TileFold> fold;
    /// For a reduction, where it is kept from pass to pass, and its float64 running sums.
    std::int64_t result_offset = 0;
    std::int64_t totals_offset = 0;
  };

  struct Action {
    int step;
    std::int64_t slot_offset = 0;
    /// The output that takes the step's values in place of a slot, if any.
    int output = Instruction::kNone;
    /// Whether the next chain computes it. That is this action's, if it has links.
    bool is_chained = false;
    std::vector<Link> links;
  };
  using Pass = std::vector<Action>;

  Walk walk_of(const Affine& affine, const Sizes& sizes) const;
  Step step_of(const Instruction& instruction, const Sizes& sizes) const;
  bool is_reduced(int axis) const { return axis >= program_.rank() - program_.row_axes; }
  std::vector<std::vector<int>> pass_targets() const;
  std::vector<bool> needed_for(const std::vector<int>& targets, bool computes_reductions) const;
  bool may_chain(int step) const;
  std::vector<std::vector<int>> in_groups(const std::vector<bool>& is_needed) const;
  int direct_output(int step) const;
  void add_pass(const std::vector<int>& targets, bool computes_reductions);

  Tile* values(const Cursor& cursor) const;
  Tile evaluate_step(const Step& step, Tile slot, TileSize size, const Cursor& cursor) const;
  Tile load(const Step& step, Tile slot, TileSize size, const Cursor& cursor) const;
  Tile reduce(const Step& step, std::byte* slot, const Cursor& cursor) const;

  const Program& program_;
  Tiling tiling_;
  Ints extents_;
  std::vector<Step> steps_;
  std::vector<Pass> passes_;
  Walk store_;
  std::int64_t values_offset_ = 0;
  std::int64_t slots_offset_ = 0;
  std::int64_t slot_bytes_ = 0;
  std::int64_t workspace_bytes_ = 0;
};

}  // namespace tinforge::cpu
