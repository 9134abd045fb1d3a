// Cuts a convolution's filters into patches of three taps a side, and transforms those to the
// points of Winograd's method.

#include "backends/cpu/gemm/winograd_filters.hpp"

#include <algorithm>
#include <cmath>

namespace tinforge::cpu {
namespace {

using Shares = std::vector<std::array<float, 3>>;

// For each point along one axis, the shares of the filter's three taps.
Shares filter_transform(std::int64_t side) {
  if (side == 2) return {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
  const std::array<double, 5> points{0, kNearPoint, -kNearPoint, kFarPoint, -kFarPoint};
  Shares rows;
  for (const double point : points) {
    double share = 1;
    for (const double other : points) share /= other == point ? 1 : point - other;
    rows.push_back({static_cast<float>(share), static_cast<float>(share * point),
                    static_cast<float>(share * point * point)});
  }
  rows.push_back({0, 0, 1});
  return rows;
}

// From three runs of `count` weights, one run for each point.
void to_filter_points(const Shares& transform, const float* taps, std::int64_t count,
                      float* target) {
  for (const auto& shares : transform) {
    const float first = shares[0];
    const float second = shares[1];
    const float third = shares[2];
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i)
      target[i] = first * taps[i] + second * taps[count + i] + third * taps[2 * count + i];
    target += count;
  }
}

// One filter [taps,channels] as [a patch's taps,patches,channels], with zeros for absent taps.
void gather_patches(const WinogradPatches& patches, const float* filter, std::int64_t channels,
                    float* target) {
  for (std::size_t place = 0; place < patches.list[0].taps.size(); ++place) {
    for (const WinogradPatches::Patch& patch : patches.list) {
      const std::int64_t tap = patch.taps[place];
      target = tap == WinogradPatches::kAbsent
                   ? std::fill_n(target, channels, 0.0F)
                   : std::copy_n(filter + tap * channels, channels, target);
    }
  }
}

void derive_group(const WinogradPatches& patches, const WinogradFilters& layout, std::int64_t side,
                  const float* filters, float* packed) {
  const Shares transform = filter_transform(side);
  const std::int64_t k_size = layout.k_size;
  const std::int64_t filter_size = layout.taps * layout.channels;
  const std::int64_t column_size = patches.points(side) * k_size;
  const std::int64_t width = gemm_kernels().panel_columns;
  layout.plain.pack(filters, 1, filter_size, packed + layout.plain_offset());
  float* energies = packed + layout.energy_offset();
  std::fill(energies, packed + layout.size(), 0.0F);
  std::vector<float> taps(patches.list[0].taps.size() * k_size);
  std::vector<float> rows(transform.size() * 3 * k_size);
  std::vector<float> panel(std::min(width, layout.count) * column_size);
  for (std::int64_t filter = 0; filter < layout.count; ++filter) {
    gather_patches(patches, filters + filter * filter_size, layout.channels, taps.data());
    for (const float* tap = taps.data(); tap != taps.data() + taps.size(); tap += k_size) {
#pragma omp simd
      for (std::int64_t i = 0; i < k_size; ++i) energies[i] += tap[i] * tap[i];
    }
    const std::int64_t column = filter % width;
    float* points = panel.data() + column * column_size;
    if (patches.is_square()) {
      to_filter_points(transform, taps.data(), 3 * k_size, rows.data());
      for (std::int64_t row = 0; row < side + 2; ++row) {
        to_filter_points(transform, rows.data() + row * 3 * k_size, k_size,
                         points + row * (side + 2) * k_size);
      }
    } else {
      to_filter_points(transform, taps.data(), k_size, points);
    }
    if (column + 1 < width && filter + 1 < layout.count) continue;
    Panels(column_size, column + 1)
        .pack(panel.data(), 1, column_size, packed + (filter - column) * column_size);
  }
  // Direct sums of whole numbers are exact, which a cast or a comparison may rely on.
  const auto is_whole = [](float weight) { return weight == std::trunc(weight); };
  if (std::all_of(filters, filters + layout.count * filter_size, is_whole)) energies[0] = HUGE_VALF;
}

}  // namespace

Axes WinogradPatches::axes_of(const Window& window) {
  Axes found;
  for (int axis = static_cast<int>(window.kernel.size()); axis-- > 0 && found.size() < 2;) {
    if (window.strides[axis] == 1 && window.kernel[axis] >= 3) found.insert(found.begin(), axis);
  }
  return found;
}

WinogradPatches::WinogradPatches(const Window& window) : axes(axes_of(window)) {
  const Ints strides = dense_strides(window.kernel);
  for (std::int64_t first = 0; first < element_count(window.kernel); ++first) {
    Patch patch{.taps = {first}};
    for (std::size_t axis = 0; axis < strides.size(); ++axis)
      patch.origin.push_back(first / strides[axis] % window.kernel[axis]);
    if (std::ranges::any_of(axes, [&](int axis) { return patch.origin[axis] % 3 != 0; })) continue;
    for (const int axis : axes) {
      Ints finer;
      for (const std::int64_t tap : patch.taps) {
        for (std::int64_t i = 0; i < 3; ++i) {
          const bool exists = tap != kAbsent && patch.origin[axis] + i < window.kernel[axis];
          finer.push_back(exists ? tap + i * strides[axis] : kAbsent);
        }
      }
      patch.taps = std::move(finer);
    }
    list.push_back(std::move(patch));
  }
  const auto is_whole = [](const Patch& patch) { return patch.taps.back() != kAbsent; };
  whole_count = std::ranges::stable_partition(list, is_whole).begin() - list.begin();
}

WinogradFilters::WinogradFilters(const Layer& layer, const WinogradPatches& patches,
                                 std::int64_t side)
    : count(layer.inputs[1].shape[0].value() / layer.as<op::Conv>()->groups),
      channels(layer.inputs[1].shape.back().value()),
      taps(element_count(layer.as<op::Conv>()->window.kernel)),
      k_size(std::ssize(patches.list) * channels),
      transformed(patches.points(side) * k_size, count),
      plain(taps * channels, count) {}

Tensor derive_winograd_filters(const Layer& layer, const Tensor& filters, std::int64_t side) {
  const op::Conv& conv = *layer.as<op::Conv>();
  const WinogradPatches patches(conv.window);
  const WinogradFilters layout(layer, patches, side);
  Tensor packed = uninitialised_tensor(DataType::float32, {conv.groups, layout.size()});
  for (std::int64_t group = 0; group < conv.groups; ++group) {
    derive_group(patches, layout, side,
                 filters.values<float>().data() + group * filters.size() / conv.groups,
                 packed.values<float>().data() + group * layout.size());
  }
  return packed;
}

}  // namespace tinforge::cpu
