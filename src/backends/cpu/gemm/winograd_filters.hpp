#pragma once

#include <array>
#include <vector>

#include "backends/cpu/gemm/panels.hpp"
#include "ir/layer.hpp"

namespace tinforge::cpu {

/// A Conv's window as a sum of patches, each of three taps along the one or two axes that tiles
/// span. To Winograd's method, a further patch is only more channels.
struct WinogradPatches {
  static constexpr std::int64_t kAbsent = -1;
  struct Patch {
    /// The place of its first tap in the window.
    Ints origin;
    /// Row by row, the window's taps, or kAbsent past its edge.
    Ints taps;
  };

  explicit WinogradPatches(const Window& window);
  /// The last two axes of stride 1 and three taps or more, or as many as there are.
  static Axes axes_of(const Window& window);

  bool is_square() const { return axes.size() == 2; }
  std::int64_t points(std::int64_t side) const { return (is_square() ? side + 2 : 1) * (side + 2); }

  Axes axes;
  /// Those with no absent tap come first.
  std::vector<Patch> list;
  std::int64_t whole_count = 0;
};

/// The derived weights of one group, one after the other.
struct WinogradFilters {
  WinogradFilters(const Layer& layer, const WinogradPatches& patches, std::int64_t side);

  std::int64_t plain_offset() const { return transformed.size(); }
  /// For each channel of each patch, the sum of the squares of its weights. If one is infinite, all
  /// tiles are computed directly.
  std::int64_t energy_offset() const { return transformed.size() + plain.size(); }
  std::int64_t size() const { return round_up(energy_offset() + k_size, 16); }

  std::int64_t count;
  std::int64_t channels;
  std::int64_t taps;
  /// Of the GEMM at each point.
  std::int64_t k_size;
  Panels transformed;
  Panels plain;
};

/// Lays out the layer's dense filters as WinogradFilters says, group by group.
Tensor derive_winograd_filters(const Layer& layer, const Tensor& filters, std::int64_t side);

}  // namespace tinforge::cpu
