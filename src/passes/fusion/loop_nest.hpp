#pragma once

#include <optional>
#include <vector>

#include "ir/program.hpp"

namespace tinforge {

/// A position along one axis of a tensor: an affine of the loop axes, plus perhaps a step's value.
struct Index {
  Affine affine;
  int dynamic = Instruction::kNone;

  bool operator==(const Index&) const = default;
};

using IndexMap = std::vector<Index>;

/// The loops of a program in the making. The first walk the stored tensor in row-major order; any
/// others were added for reductions.
class LoopNest {
 public:
  explicit LoopNest(const Shape& stored);

  int rank() const { return static_cast<int>(extents_.size()); }
  const Shape& extents() const { return extents_; }
  bool is_row(int loop) const { return is_row_[loop]; }
  bool has_rows() const;
  bool stores_per_row() const { return owner_.back() < 0; }

  Index constant(const Dim& value) const { return {{value, Shape(extents_.size(), 0)}}; }
  /// Counts through `loops`, the last fastest.
  Index counter(const Axes& loops) const;
  /// The element of the stored tensor at each point.
  IndexMap stored_element() const;
  /// The loops of more than one trip that do not move the element.
  Axes loops_unused_by(const IndexMap& element) const;
  /// For each of `sizes`, the next row loops whose extents multiply to it, if that uses them all.
  std::optional<std::vector<Axes>> share_rows(const Shape& sizes) const;

  /// The positions along neighbouring axes of these sizes, given the row-major position among them
  /// all, if no axis ever carries into the next.
  std::optional<IndexMap> unflatten(const Affine& flat, const Shape& sizes) const;
  /// Splits a loop that keeps `unflatten` from succeeding, if there is one. Indices made before no
  /// longer apply, here and below.
  bool split_for(const Affine& flat, const Shape& sizes);
  void mark_rows(const Axes& loops);
  void add_rows(const Shape& extents);

 private:
  int stored_rank_;
  Shape extents_;
  /// The stored axis that each loop walks, or -1.
  Axes owner_;
  std::vector<bool> is_row_;
};

}  // namespace tinforge
