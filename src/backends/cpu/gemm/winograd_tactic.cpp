// Winograd's method takes n outputs along an axis from n + 2 products, one for each point of a
// transformed tile, where three taps need 3 n. Tiles span one axis or two. Every input of the tile
// enters every output and cancels again, but for its rounding error. So a tile with a NaN, an
// infinity, or values that dwarf those of one of its windows is computed directly.

#include <algorithm>
#include <array>
#include <bitset>
#include <cmath>

#include "backends/cpu/gemm/winograd_tiles.hpp"
#include "backends/cpu/program/epilogue.hpp"
#include "backends/cpu/tactics.hpp"

namespace tinforge::cpu {
namespace {

constexpr std::int64_t kMostWinogradTaps = 1024;
// The most that a tile's sum of squares may exceed a window's. The error that the rest of the tile
// then brings into that window's outputs is about 2e-5 of their usual size.
constexpr float kMostEnergyRatio = 1024;

// A task transforms a block of one group's tiles. Then, for one panel of filters at a time, it runs
// a GEMM at each point and transforms the results back to pixels.
class WinogradLauncher final : public Launcher {
 public:
  WinogradLauncher(const Layer& layer, const WinogradPatches& patches, std::int64_t side,
                   const Sizes& sizes, Team team)
      : kernels_(gemm_kernels()),
        transforms_(winograd_kernels(side, patches.is_square())),
        patches_(patches),
        tiles_(layer, patches, side, sizes),
        filters_(layer, patches, side),
        side_(side),
        points_(patches.points(side)),
        groups_(layer.as<op::Conv>()->groups),
        has_bias_(layer.has_bias()),
        zeros_(filters_.channels),
        epilogue_(layer, sizes, {}),
        team_(team),
        blocks_(tiles_.in_blocks(points_ * filters_.k_size * 4, team.size())) {
    parts_ = std::min(ceil_div(team_.size(), blocks_.count * groups_),
                      ceil_div(filters_.count, kernels_.panel_columns));
    tile_stride_ =
        round_up(filters_.k_size + round_up(filters_.channels, 16) - filters_.channels, 16);
    // An odd number of cache lines spreads the points over all cache sets.
    inputs_stride_ = (blocks_.tiles * tile_stride_) | 16;
    accumulators_stride_ = round_up(blocks_.tiles * kernels_.panel_columns, 16) | 16;
    workspace_.add<float>(points_ * inputs_stride_);
    accumulators_offset_ = workspace_.add<float>(points_ * accumulators_stride_);
    windows_offset_ = workspace_.add<float>(side * filters_.taps * filters_.channels);
    pixels_offset_ = workspace_.add<const float*>(tiles_.pixel_count());
    energies_offset_ = workspace_.add<float>(tiles_.pixel_count());
  }

  std::size_t scratch_bytes() const override { return team_.scratch_bytes(workspace_.bytes()); }

  void launch(const LaunchArgs& args) override {
    team_.run(blocks_.count * groups_ * parts_, args.scratch, workspace_.bytes(),
              [&](std::int64_t task, std::byte* workspace) { run_task(task, args, workspace); });
  }

 private:
  using Place = WinogradTiles::Place;

  // One group's operands, and a task's share of its filters, which starts at a panel.
  struct Work {
    const float* input;
    const float* weights;
    const float* bias;
    Destination result;
    std::int64_t first_column;
    std::int64_t end_column;
    std::byte* workspace;

    const float* bias_at(std::int64_t column) const {
      return bias != nullptr ? bias + column : nullptr;
    }
  };

  const float* const* pixels_under(const Work& work, const Place& place) const {
    auto* pixels = part_of<const float*>(work.workspace, pixels_offset_);
    tiles_.find_pixels(place, work.input, zeros_.data(), pixels);
    return pixels;
  }

  // Visits each tap of one output's window, with its pixel's position among the tile's.
  void each_tap(std::int64_t y, std::int64_t x, const auto& visit) const {
    for (std::int64_t first = 0; const WinogradPatches::Patch& patch : patches_.list) {
      for (std::int64_t i = 0; i < std::ssize(patch.taps); ++i) {
        if (patch.taps[i] != WinogradPatches::kAbsent)
          visit(patch.taps[i], first + (y + i / 3) * (side_ + 2) + x + i % 3);
      }
      first += points_;
    }
  }

  // Returns whether the points will give accurate outputs.
  bool transform_input(const Work& work, const Place& place, float* points) const {
    const TileInput input{pixels_under(work, place), std::ssize(patches_.list),
                          patches_.whole_count, filters_.channels,
                          work.weights + filters_.energy_offset()};
    const TileEnergy energy = transforms_.to_points(input, points, inputs_stride_);
    if (!std::isfinite(energy.total)) return false;
    const float needed = energy.total / kMostEnergyRatio;
    if (energy.least_central >= needed) return true;
    auto* energies = part_of<float>(work.workspace, energies_offset_);
    for (std::int64_t i = 0; i < tiles_.pixel_count(); ++i) {
      energies[i] = kernels_.sum_squares({input.pixels[i]}, {1, input.channels},
                                         input.weights + i / points_ * input.channels);
    }
    for (std::int64_t i = 0; i < place.size.rows * place.size.columns; ++i) {
      float window = 0;
      each_tap(i / place.size.columns, i % place.size.columns,
               [&](std::int64_t /*tap*/, std::int64_t pixel) { window += energies[pixel]; });
      if (window < needed) return false;
    }
    return true;
  }

  void convolve_directly(const Work& work, const Place& place) const {
    const float* const* pixels = pixels_under(work, place);
    const std::int64_t channels = filters_.channels;
    const std::int64_t k_size = filters_.taps * channels;
    const TileSize steps = tiles_.output_steps();
    auto* windows = part_of<float>(work.workspace, windows_offset_);
    for (std::int64_t y = 0; y < place.size.rows; ++y) {
      for (std::int64_t x = 0; x < place.size.columns; ++x) {
        each_tap(y, x, [&](std::int64_t tap, std::int64_t pixel) {
          std::copy_n(pixels[pixel], channels, windows + x * k_size + tap * channels);
        });
      }
      Destination row = work.result.at(place.output_pixel + y * steps.rows, 0);
      row.stride *= steps.columns;
      row.residual_stride *= steps.columns;
      filters_.plain.multiply(
          {.left = {windows, k_size},
           .start = {work.bias_at(work.first_column)},
           .result = row.at(0, work.first_column),
           .rows = place.size.columns,
           .columns = std::min(work.end_column, filters_.count) - work.first_column,
           .k_size = k_size},
          work.weights + filters_.plain_offset(), work.first_column);
    }
  }

  Work work_of(std::int64_t task, const LaunchArgs& args, std::byte* workspace) const {
    const std::int64_t group = task / parts_ % groups_;
    const std::int64_t width = kernels_.panel_columns;
    const auto edge = [&](std::int64_t part) {
      return part * ceil_div(filters_.count, width) / parts_ * width;
    };
    return {floats_of(args, 0) + group * filters_.channels,
            floats_of(args, 1) + group * filters_.size(),
            has_bias_ ? floats_of(args, 2) + group * filters_.count : nullptr,
            epilogue_.begin({0, group * filters_.count}, args, workspace),
            edge(task % parts_),
            edge(task % parts_ + 1),
            workspace};
  }

  void run_task(std::int64_t task, const LaunchArgs& args, std::byte* workspace) const {
    const Work work = work_of(task, args, workspace);
    const std::int64_t first = task / parts_ / groups_ * blocks_.tiles;
    const std::int64_t count = std::min(blocks_.tiles, tiles_.count() - first);
    auto* inputs = part_of<float>(workspace, 0);
    auto* accumulators = part_of<float>(workspace, accumulators_offset_);
    std::array<Place, WinogradTiles::kMostInBlock> places;
    std::bitset<WinogradTiles::kMostInBlock> is_accurate;
    for (std::int64_t i = 0; i < count; ++i) {
      places[i] = tiles_.place_of(first + i);
      is_accurate[i] = transform_input(work, places[i], inputs + i * tile_stride_);
    }
    const std::int64_t width = kernels_.panel_columns;
    const std::int64_t k_size = filters_.k_size;
    for (std::int64_t column = work.first_column; column < work.end_column && is_accurate.any();
         column += width) {
      for (std::int64_t point = 0; point < points_; ++point) {
        const Rows weights = filters_.transformed.panel(work.weights, column, point * k_size);
        kernels_.multiply({.left = {inputs + point * inputs_stride_, tile_stride_},
                           .right = weights,
                           .result = {accumulators + point * accumulators_stride_, width},
                           .rows = count,
                           .columns = weights.stride,
                           .k_size = k_size,
                           .upcoming = weights.data + k_size * weights.stride,
                           .upcoming_bytes = k_size * weights.stride * 4});
      }
      for (std::int64_t i = 0; i < count; ++i) {
        if (!is_accurate[i]) continue;
        transforms_.to_pixels({accumulators + i * width, accumulators_stride_},
                              std::min(width, filters_.count - column), work.bias_at(column),
                              places[i].size, tiles_.output_steps(),
                              work.result.at(places[i].output_pixel, column));
      }
    }
    for (std::int64_t i = 0; i < count; ++i) {
      if (!is_accurate[i]) convolve_directly(work, places[i]);
    }
  }

  const GemmKernels& kernels_;
  WinogradKernels transforms_;
  const WinogradPatches& patches_;
  WinogradTiles tiles_;
  WinogradFilters filters_;
  std::int64_t side_;
  std::int64_t points_;
  std::int64_t groups_;
  bool has_bias_;
  std::vector<float> zeros_;
  Epilogue epilogue_;
  Team team_;
  WinogradTiles::Blocks blocks_;
  std::int64_t parts_;  ///< How many tasks share a block's filters.
  std::int64_t tile_stride_;
  std::int64_t inputs_stride_;
  std::int64_t accumulators_stride_;
  WorkspaceLayout workspace_;
  std::int64_t accumulators_offset_;
  std::int64_t windows_offset_;
  std::int64_t pixels_offset_;
  std::int64_t energies_offset_;
};

class WinogradTactic final : public Tactic {
 public:
  WinogradTactic(Layer layer, std::int64_t side, Team team)
      : layer_(std::move(layer)), patches_(window_of(layer_)), side_(side), team_(team) {}

  std::optional<Tensor> derive_weight(int input, const Tensor& buffer) const override {
    if (input != 1) return std::nullopt;
    return derive_winograd_filters(layer_, dense_weight(layer_.inputs[1], buffer), side_);
  }

  std::string packing() const override { return "winograd " + std::to_string(side_); }

  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    return std::make_unique<WinogradLauncher>(layer_, patches_, side_, sizes, team_);
  }

 private:
  Layer layer_;
  WinogradPatches patches_;
  std::int64_t side_;
  Team team_;
};

}  // namespace

bool suits_winograd(const Layer& layer) {
  const Window& window = window_of(layer);
  return is_fixed_weight(layer.inputs[1]) && layer.inputs[1].shape.back() != 0 &&
         !WinogradPatches::axes_of(window).empty() &&
         element_count(window.kernel) <= kMostWinogradTaps;
}

std::int64_t promising_winograd_side(const Layer& layer, const Sizes& sizes) {
  // In vector multiply-adds for each point: a transform of one vector, to it and from it.
  constexpr double kInputCost = 7;
  constexpr double kOutputCost = 14;
  constexpr double kLargestShare = 0.85;
  const WinogradPatches patches(window_of(layer));
  const auto vectors = [](std::int64_t count) {
    return static_cast<double>(ceil_div(count, gemm_kernels().lanes));
  };
  for (const std::int64_t side : {4, 2}) {
    const WinogradFilters filters(layer, patches, side);
    const std::int64_t tiles = WinogradTiles(layer, patches, side, sizes).count();
    const double direct = static_cast<double>(product(window_of(layer).output).evaluate(sizes) *
                                              layer.anchor_type.shape[0].evaluate(sizes)) *
                          static_cast<double>(filters.taps * filters.channels) *
                          vectors(filters.count);
    const double point_cost =
        (static_cast<double>(filters.k_size) + kOutputCost) * vectors(filters.count) +
        kInputCost * static_cast<double>(patches.list.size()) * vectors(filters.channels);
    const double cost = static_cast<double>(tiles * patches.points(side)) * point_cost;
    if (tiles >= WinogradTiles::kFewestToPay && cost <= kLargestShare * direct) return side;
  }
  return 0;
}

std::unique_ptr<Tactic> make_winograd_tactic(const Layer& layer, std::int64_t side, Team team) {
  if (simple_epilogue(layer)) return std::make_unique<WinogradTactic>(layer, side, team);
  return with_epilogue_apart<WinogradTactic>(layer, team, side);
}

}  // namespace tinforge::cpu
