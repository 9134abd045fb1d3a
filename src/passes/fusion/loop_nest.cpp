// The loop nest of a fused program, with affine indices. A reshape is followed by splitting loops,
// so that no index needs a division at run time.

#include "passes/fusion/loop_nest.hpp"

#include <algorithm>
#include <ranges>

namespace tinforge {

LoopNest::LoopNest(const Shape& stored)
    : stored_rank_(static_cast<int>(stored.size())), extents_{1}, owner_{stored_rank_} {
  // The first loop, of one trip, keeps the nest from being empty.
  for (int axis = 0; axis < stored_rank_; ++axis) {
    if (stored[axis] == 1) continue;
    extents_.push_back(stored[axis]);
    owner_.push_back(axis);
  }
  is_row_.resize(extents_.size());
}

bool LoopNest::has_rows() const { return std::ranges::count(is_row_, true) > 0; }

Index LoopNest::counter(const Axes& loops) const {
  Index index = constant(0);
  Dim stride = 1;
  for (const int loop : std::views::reverse(loops)) {
    index.affine.strides[loop] = stride;
    stride = stride * extents_[loop];
  }
  return index;
}

IndexMap LoopNest::stored_element() const {
  std::vector<Axes> loops(stored_rank_);
  for (int loop = 1; loop < rank(); ++loop) {
    if (owner_[loop] >= 0) loops[owner_[loop]].push_back(loop);
  }
  IndexMap element;
  for (const Axes& own : loops) element.push_back(counter(own));
  return element;
}

Axes LoopNest::loops_unused_by(const IndexMap& element) const {
  Axes unused;
  for (int loop = 1; loop < rank(); ++loop) {
    const auto stands_still = [&](const Index& index) { return index.affine.strides[loop] == 0; };
    if (std::ranges::all_of(element, stands_still)) unused.push_back(loop);
  }
  return unused;
}

std::optional<std::vector<Axes>> LoopNest::share_rows(const Shape& sizes) const {
  std::vector<Axes> shares(sizes.size());
  std::size_t share = 0;
  Dim covered = 1;
  for (int loop = 0; loop < rank(); ++loop) {
    if (!is_row_[loop]) continue;
    if (share == sizes.size()) return std::nullopt;
    shares[share].push_back(loop);
    covered = covered * extents_[loop];
    if (covered != sizes[share]) continue;
    covered = 1;
    ++share;
  }
  return share == sizes.size() ? std::optional(shares) : std::nullopt;
}

std::optional<IndexMap> LoopNest::unflatten(const Affine& flat, const Shape& sizes) const {
  const Shape steps = dense_strides(sizes);
  IndexMap parts(sizes.size(), constant(0));
  Shape largest(sizes.size(), 0);
  Dim rest = flat.offset;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    const Dim whole = rest.is_constant() && steps[axis].is_constant() && steps[axis] != 0
                          ? floor_div(rest, steps[axis])
                          : exact_div(rest, steps[axis]).value_or(0);
    if (axis > 0 && whole.lower_bound() < 0) return std::nullopt;
    largest[axis] = parts[axis].affine.offset = whole;
    rest = rest - whole * steps[axis];
  }
  for (int loop = 0; loop < rank(); ++loop) {
    if (flat.strides[loop] == 0) continue;
    std::size_t axis = 0;
    while (!exact_div(flat.strides[loop], steps[axis])) ++axis;
    const Dim stride = exact_div(flat.strides[loop], steps[axis]).value();
    if (axis > 0 && stride.lower_bound() < 0) return std::nullopt;
    parts[axis].affine.strides[loop] = stride;
    largest[axis] = largest[axis] + stride * (extents_[loop] - 1);
  }
  for (std::size_t axis = 1; axis < sizes.size(); ++axis) {
    if (!provably_at_most(largest[axis], sizes[axis] - 1)) return std::nullopt;
  }
  return parts;
}

bool LoopNest::split_for(const Affine& flat, const Shape& sizes) {
  for (const Dim& step : dense_strides(sizes)) {
    for (int loop = 0; loop < rank(); ++loop) {
      if (flat.strides[loop] == 0 || flat.strides[loop].lower_bound() < 0) continue;
      const std::optional<Dim> inner = exact_div(step, flat.strides[loop]);
      const std::optional<Dim> outer =
          inner && *inner != 0 ? exact_div(extents_[loop], *inner) : std::nullopt;
      if (!outer || *inner == 1 || *outer == 1) continue;
      extents_[loop] = *inner;
      extents_.insert(extents_.begin() + loop, *outer);
      owner_.insert(owner_.begin() + loop, int{owner_[loop]});
      is_row_.insert(is_row_.begin() + loop, is_row(loop));
      return true;
    }
  }
  return false;
}

void LoopNest::mark_rows(const Axes& loops) {
  for (const int loop : loops) is_row_[loop] = true;
}

void LoopNest::add_rows(const Shape& extents) {
  extents_.insert(extents_.end(), extents.begin(), extents.end());
  owner_.resize(extents_.size(), -1);
  is_row_.resize(extents_.size(), true);
}

}  // namespace tinforge
