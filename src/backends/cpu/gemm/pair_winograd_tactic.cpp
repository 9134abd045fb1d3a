// 8-bit convolution by Winograd's F(2, 3), on pairs of int16. With the filters' points doubled
// along each axis every step is on integers, so the accumulators are exact. Without VNNI, a direct
// 8-bit convolution is slower than this method in floats.

#include <algorithm>
#include <array>

#include "backends/cpu/gemm/low_precision_gemm.hpp"
#include "backends/cpu/gemm/winograd_tiles.hpp"
#include "backends/cpu/simd/pair_gemm.hpp"
#include "backends/cpu/simd/pair_winograd.hpp"
#include "backends/cpu/tactics.hpp"

namespace tinforge::cpu {
namespace {

constexpr std::int64_t kPairSide = 2;

// The derived weights: for each panel of filters and each point, [pairs,columns,2].
struct PairFilters {
  PairFilters(const Layer& layer, const WinogradPatches& patches)
      : count(layer.inputs[1].shape[0].value()),
        channels(layer.inputs[1].shape.back().value()),
        k_size(round_up(std::ssize(patches.list) * channels, 2)),
        points(patches.points(kPairSide)) {}

  std::int64_t width_at(std::int64_t column) const {
    return std::min(pair_kernels().panel_columns, round_up(count - column, pair_kernels().lanes));
  }

  std::int64_t count;
  std::int64_t channels;
  std::int64_t k_size;
  std::int64_t points;
};

// A patch's taps, row by row, become its points.
std::array<int, 16> to_pair_points(const std::array<int, 9>& taps, bool is_square) {
  const auto line = [](int a, int b, int c) {
    return std::array{2 * a, a + b + c, a - b + c, 2 * c};
  };
  const std::array rows{line(taps[0], taps[1], taps[2]), line(taps[3], taps[4], taps[5]),
                        line(taps[6], taps[7], taps[8])};
  std::array<int, 16> points{};
  for (int x = 0; x < 4; ++x) {
    const auto column =
        is_square ? line(rows[0][x], rows[1][x], rows[2][x]) : std::array{rows[0][x], 0, 0, 0};
    for (int y = 0; y < 4; ++y) points[4 * y + x] = column[y];
  }
  return points;
}

Tensor derive_pair_filters(const Tensor& filters, const WinogradPatches& patches,
                           const PairFilters& layout) {
  Tensor packed(DataType::int16,
                {round_up(layout.count, pair_kernels().lanes) * layout.points * layout.k_size});
  for (std::int64_t filter = 0; filter < layout.count; ++filter) {
    const auto* own = filters.values<std::int8_t>().data() + filter * filters.size() / layout.count;
    const std::int64_t column = filter % pair_kernels().panel_columns;
    const std::int64_t width = layout.width_at(filter - column);
    auto* panel = &packed.values<std::int16_t>()[(filter - column) * layout.points * layout.k_size];
    for (std::int64_t k = 0; const WinogradPatches::Patch& patch : patches.list) {
      for (std::int64_t channel = 0; channel < layout.channels; ++channel, ++k) {
        std::array<int, 9> taps{};
        std::ranges::transform(patch.taps, taps.begin(), [&](std::int64_t tap) {
          return tap == WinogradPatches::kAbsent ? 0 : own[tap * layout.channels + channel];
        });
        const std::array points = to_pair_points(taps, patches.is_square());
        for (std::int64_t point = 0; point < layout.points; ++point) {
          panel[(point * layout.k_size + k - k % 2) * width + 2 * column + k % 2] =
              static_cast<std::int16_t>(points[point]);
        }
      }
    }
  }
  return packed;
}

// Its tasks are as in floats.
class PairWinogradLauncher final : public Launcher {
 public:
  PairWinogradLauncher(const Layer& layer, const Sizes& sizes, Team team)
      : patches_(window_of(layer)),
        transforms_(
            pair_winograd_kernels(layer.inputs[0].dtype == DataType::int8, patches_.is_square())),
        tiles_(layer, patches_, kPairSide, sizes),
        filters_(layer, patches_),
        padding_(filters_.channels, static_cast<std::byte>(layer.as<op::Conv>()->pad_value)),
        zeros_(kernels_.panel_columns),
        team_(team),
        tile_stride_(round_up(filters_.k_size, 32) | 32),
        blocks_(tiles_.in_blocks(filters_.points * tile_stride_ * 2, team.size())),
        parts_(std::min(ceil_div(team.size(), blocks_.count),
                        ceil_div(filters_.count, kernels_.panel_columns))),
        inputs_stride_((blocks_.tiles * tile_stride_) | 32),
        accumulators_stride_(round_up(blocks_.tiles * kernels_.panel_columns, 16) | 16) {
    workspace_.add<std::int16_t>(filters_.points * inputs_stride_);
    accumulators_offset_ = workspace_.add<std::int32_t>(filters_.points * accumulators_stride_);
    pixels_offset_ = workspace_.add<const std::byte*>(tiles_.pixel_count());
  }

  std::size_t scratch_bytes() const override { return team_.scratch_bytes(workspace_.bytes()); }

  void launch(const LaunchArgs& args) override {
    team_.run(blocks_.count * parts_, args.scratch, workspace_.bytes(),
              [&](std::int64_t task, std::byte* workspace) { run_task(task, args, workspace); });
  }

 private:
  void run_task(std::int64_t task, const LaunchArgs& args, std::byte* workspace) const {
    const std::int64_t first = task / parts_ * blocks_.tiles;
    const std::int64_t count = std::min(blocks_.tiles, tiles_.count() - first);
    auto* inputs = part_of<std::int16_t>(workspace, 0);
    auto* pixels = part_of<const std::byte*>(workspace, pixels_offset_);
    std::array<WinogradTiles::Place, WinogradTiles::kMostInBlock> places;
    for (std::int64_t i = 0; i < count; ++i) {
      places[i] = tiles_.place_of(first + i);
      tiles_.find_pixels(places[i], static_cast<const std::byte*>(args.inputs[0]), padding_.data(),
                         pixels);
      for (std::int64_t patch = 0; patch < std::ssize(patches_.list); ++patch) {
        transforms_.to_points(pixels + patch * filters_.points, filters_.channels,
                              inputs + i * tile_stride_ + patch * filters_.channels,
                              inputs_stride_);
      }
    }
    auto* accumulators = part_of<std::int32_t>(workspace, accumulators_offset_);
    const TileSize steps{tiles_.output_steps().rows * filters_.count,
                         tiles_.output_steps().columns * filters_.count};
    const std::int64_t panels = ceil_div(filters_.count, kernels_.panel_columns);
    for (std::int64_t panel = task % parts_ * panels / parts_;
         panel < (task % parts_ + 1) * panels / parts_; ++panel) {
      const std::int64_t column = panel * kernels_.panel_columns;
      const std::int64_t width = filters_.width_at(column);
      static constexpr std::array<std::int64_t, 1> kWholeRow{};
      for (std::int64_t point = 0; point < filters_.points; ++point) {
        kernels_.multiply({.left = part_of<std::byte>(inputs + point * inputs_stride_, 0),
                           .left_stride = tile_stride_ * 2,
                           .run_offsets = kWholeRow,
                           .run_pairs = filters_.k_size / 2,
                           .right = static_cast<const std::int16_t*>(args.inputs[1]) +
                                    (column * filters_.points + point * width) * filters_.k_size,
                           .result = accumulators + point * accumulators_stride_,
                           .result_stride = width,
                           .rows = count,
                           .columns = width,
                           .starts = zeros_.data()});
      }
      for (std::int64_t i = 0; i < count; ++i) {
        transforms_.to_pixels(accumulators + i * width, accumulators_stride_,
                              std::min(width, filters_.count - column), places[i].size, steps,
                              static_cast<std::int32_t*>(args.output) +
                                  places[i].output_pixel * filters_.count + column);
      }
    }
  }

  const PairKernels& kernels_ = pair_kernels();
  WinogradPatches patches_;
  PairWinogradKernels transforms_;
  WinogradTiles tiles_;
  PairFilters filters_;
  std::vector<std::byte> padding_;
  std::vector<std::int32_t> zeros_;
  Team team_;
  std::int64_t tile_stride_;
  WinogradTiles::Blocks blocks_;
  std::int64_t parts_;
  std::int64_t inputs_stride_;
  std::int64_t accumulators_stride_;
  WorkspaceLayout workspace_;
  std::int64_t accumulators_offset_;
  std::int64_t pixels_offset_;
};

class PairWinogradTactic final : public PlainTactic<PairWinogradLauncher> {
 public:
  using PlainTactic::PlainTactic;

  std::optional<Tensor> derive_weight(int input, const Tensor& buffer) const override {
    if (input != operand::kWeights) return std::nullopt;
    const WinogradPatches patches(window_of(layer()));
    return derive_pair_filters(dense_weight(layer().inputs[input], buffer), patches,
                               {layer(), patches});
  }

  std::string packing() const override { return "winograd pairs"; }
};

}  // namespace

bool suits_pair_winograd(const Layer& layer) {
  // Four times the sum of so many products fits int32.
  constexpr std::int64_t kLargestK = (std::int64_t{1} << 31) / (std::int64_t{4} * 255 * 128);
  const auto problem = low_precision_problem(layer);
  return layer.as<op::Conv>() != nullptr && is_byte(layer.inputs[0].dtype) && problem &&
         problem->k_size <= kLargestK && suits_winograd(layer);
}

bool pair_winograd_pays(const Layer& layer, const Sizes& sizes) {
  // What the transforms and the short GEMMs cost, as so much more K.
  constexpr std::int64_t kTransformK = 24;
  const WinogradPatches patches(window_of(layer));
  const PairFilters filters(layer, patches);
  const std::int64_t tiles = WinogradTiles(layer, patches, kPairSide, sizes).count();
  return tiles >= WinogradTiles::kFewestToPay &&
         static_cast<double>(tiles * filters.points) *
                 static_cast<double>((filters.k_size + kTransformK) * filters.count) <
             0.9 * multiply_adds(layer, sizes);
}

std::unique_ptr<Tactic> make_pair_winograd_tactic(const Layer& layer, Team team) {
  return with_epilogue_apart<PairWinogradTactic>(layer, team);
}

}  // namespace tinforge::cpu
