// Winograd's method takes a tile of n x n outputs from (n + 2)^2 products, one for each point of a
// transformed tile, where a direct 3x3 convolution needs 9 n^2. Every input of the tile enters
// every output and cancels again, but for its rounding error. So a tile with a NaN, an infinity, or
// values that dwarf those of one of its windows is computed directly.

#include <algorithm>
#include <array>
#include <bitset>
#include <cmath>

#include "backends/cpu/gemm/panels.hpp"
#include "backends/cpu/program/epilogue.hpp"
#include "backends/cpu/tactics.hpp"

namespace tinforge::cpu {
namespace {

constexpr std::int64_t kMostPoints = 36;
constexpr std::int64_t kFewestBlockTiles = 36;
constexpr std::int64_t kMostBlockTiles = 72;
constexpr std::int64_t kTaps = 9;
// The most that a tile's sum of squares may exceed a window's. The error that the rest of the tile
// then brings into that window's outputs is about 2e-5 of their usual size.
constexpr float kMostEnergyRatio = 1024;

// The derived weights, one after the other.
struct Filters {
  Filters(std::int64_t side, std::int64_t channels, std::int64_t count)
      : transformed((side + 2) * (side + 2) * channels, count), plain(kTaps * channels, count) {}

  std::int64_t plain_offset() const { return transformed.size(); }
  /// For each channel, the sum of the squares of its weights.
  std::int64_t energy_offset() const { return transformed.size() + plain.size(); }

  Panels transformed;
  Panels plain;
};

// For each point along one axis, the shares of the filter's three taps.
std::vector<std::array<float, 3>> filter_transform(std::int64_t side) {
  if (side == 2) return {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
  const std::array<double, 5> points{0, kNearPoint, -kNearPoint, kFarPoint, -kFarPoint};
  std::vector<std::array<float, 3>> rows;
  for (const double point : points) {
    double share = 1;
    for (const double other : points) share /= other == point ? 1 : point - other;
    rows.push_back({static_cast<float>(share), static_cast<float>(share * point),
                    static_cast<float>(share * point * point)});
  }
  rows.push_back({0, 0, 1});
  return rows;
}

void mix_taps(const std::array<float, 3>& shares, const float* taps, std::int64_t count,
              float* target) {
  const float first = shares[0];
  const float second = shares[1];
  const float third = shares[2];
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) {
    target[i] = first * taps[i] + second * taps[count + i] + third * taps[2 * count + i];
  }
}

// Lays out filters [k,3,3,c] as Filters says.
Tensor derive_filters(const Tensor& filters, std::int64_t side) {
  const std::int64_t count = filters.shape()[0];
  const std::int64_t channels = filters.shape()[3];
  const auto transform = filter_transform(side);
  const std::int64_t k_size = std::ssize(transform) * std::ssize(transform) * channels;
  const std::int64_t width = gemm_kernels().panel_columns;
  const Filters layout(side, channels, count);
  Tensor packed = uninitialised_tensor(DataType::float32, {layout.energy_offset() + channels});
  const float* weights = filters.values<float>().data();
  layout.plain.pack(weights, 1, kTaps * channels, &packed.values<float>()[layout.plain_offset()]);
  float* energies = &packed.values<float>()[layout.energy_offset()];
  std::fill_n(energies, channels, 0.0F);
  for (const float* tap = weights; tap != weights + filters.size(); tap += channels) {
#pragma omp simd
    for (std::int64_t i = 0; i < channels; ++i) energies[i] += tap[i] * tap[i];
  }
  std::vector<float> panel(width * k_size);
  std::vector<float> row(3 * channels);
  for (std::int64_t first = 0; first < count; first += width) {
    const std::int64_t columns = std::min(width, count - first);
    float* next = panel.data();
    for (std::int64_t filter = first; filter < first + columns; ++filter) {
      for (const auto& down : transform) {
        mix_taps(down, weights + filter * kTaps * channels, 3 * channels, row.data());
        for (const auto& along : transform) {
          mix_taps(along, row.data(), channels, next);
          next += channels;
        }
      }
    }
    Panels(k_size, columns).pack(panel.data(), 1, k_size, &packed.values<float>()[first * k_size]);
  }
  return packed;
}

// A task transforms a block of tiles. Then, for one panel of filters at a time, it runs a GEMM at
// each point and transforms the results back to pixels.
class WinogradLauncher final : public Launcher {
 public:
  WinogradLauncher(const Layer& layer, const Sizes& sizes, std::int64_t side, Team team)
      : kernels_(gemm_kernels()),
        transforms_(winograd_kernels(side)),
        side_(side),
        points_((side + 2) * (side + 2)),
        input_(evaluate(layer.inputs[0].shape, sizes)),
        output_(evaluate(layer.anchor_type.shape, sizes)),
        pads_(evaluate(layer.as<op::Conv>()->window.pads_before, sizes)),
        channels_(input_[3]),
        filters_(output_[3]),
        tiles_down_(ceil_div(output_[1], side)),
        tiles_across_(ceil_div(output_[2], side)),
        tiles_(output_[0] * tiles_down_ * tiles_across_),
        has_bias_(layer.has_bias()),
        layout_(side, channels_, filters_),
        zeros_(channels_),
        epilogue_(layer, sizes, {}),
        team_(team) {
    // A block's points stay in the core's cache, unless that leaves too few to reuse the weights.
    const std::int64_t fitting = core_cache_bytes() / 2 / (points_ * channels_ * 4);
    blocks_ =
        ceil_div(tiles_, std::clamp<std::int64_t>(fitting, kFewestBlockTiles, kMostBlockTiles));
    if (blocks_ > team_.size()) blocks_ = round_up(blocks_, team_.size());
    block_tiles_ = ceil_div(tiles_, blocks_);
    blocks_ = ceil_div(tiles_, block_tiles_);
    parts_ = std::min(ceil_div(team_.size(), blocks_), ceil_div(filters_, kernels_.panel_columns));
    // An odd number of cache lines spreads the points over all cache sets.
    tile_stride_ = round_up(channels_, 16);
    inputs_stride_ = (block_tiles_ * tile_stride_) | 16;
    accumulators_stride_ = round_up(block_tiles_ * kernels_.panel_columns, 16) | 16;
    workspace_.add<float>(points_ * inputs_stride_);
    accumulators_offset_ = workspace_.add<float>(points_ * accumulators_stride_);
    windows_offset_ = workspace_.add<float>(side * kTaps * channels_);
  }

  std::size_t scratch_bytes() const override { return team_.scratch_bytes(workspace_.bytes()); }

  void launch(const LaunchArgs& args) override {
    team_.run(blocks_ * parts_, args.scratch, workspace_.bytes(),
              [&](std::int64_t task, std::byte* workspace) { run_task(task, args, workspace); });
  }

 private:
  // A tile's first output pixel.
  struct Place {
    std::int64_t image;
    std::int64_t y;
    std::int64_t x;
  };

  Place place_of(std::int64_t tile) const {
    return {tile / tiles_across_ / tiles_down_, tile / tiles_across_ % tiles_down_ * side_,
            tile % tiles_across_ * side_};
  }

  // The input pixels under a tile, row by row.
  using Pixels = std::array<const float*, kMostPoints>;

  Pixels pixels_under(const float* input, Place place) const {
    Pixels pixels;
    auto* next = pixels.begin();
    for (std::int64_t y = place.y - pads_[0]; y < place.y - pads_[0] + side_ + 2; ++y) {
      for (std::int64_t x = place.x - pads_[1]; x < place.x - pads_[1] + side_ + 2; ++x) {
        const bool is_inside = y >= 0 && y < input_[1] && x >= 0 && x < input_[2];
        *next++ = is_inside ? input + ((place.image * input_[1] + y) * input_[2] + x) * channels_
                            : zeros_.data();
      }
    }
    return pixels;
  }

  TileSize outputs_of(Place place) const {
    return {std::min(side_, output_[1] - place.y), std::min(side_, output_[2] - place.x)};
  }

  std::int64_t pixel_of(std::int64_t y, std::int64_t x, std::int64_t tap) const {
    return (y + tap / 3) * (side_ + 2) + x + tap % 3;
  }

  // Returns whether the points will give accurate outputs.
  bool transform_input(const LaunchArgs& args, Place place, float* points) const {
    const Pixels pixels = pixels_under(floats_of(args, 0), place);
    const float* weights = floats_of(args, 1) + layout_.energy_offset();
    const TileEnergy energy =
        transforms_.to_points(pixels.data(), weights, channels_, points, inputs_stride_);
    if (!std::isfinite(energy.total)) return false;
    const float needed = energy.total / kMostEnergyRatio;
    if (energy.least_central >= needed) return true;
    std::array<float, kMostPoints> energies;
    for (std::int64_t i = 0; i < points_; ++i)
      energies[i] = kernels_.sum_squares({pixels[i]}, {1, channels_}, weights);
    const TileSize size = outputs_of(place);
    for (std::int64_t i = 0; i < size.rows * size.columns; ++i) {
      float window = 0;
      for (std::int64_t tap = 0; tap < kTaps; ++tap)
        window += energies[pixel_of(i / size.columns, i % size.columns, tap)];
      if (window < needed) return false;
    }
    return true;
  }

  // For the filters [first, end), which start at a panel.
  void convolve_directly(const LaunchArgs& args, Place place, std::int64_t first, std::int64_t end,
                         std::byte* workspace) const {
    const Pixels pixels = pixels_under(floats_of(args, 0), place);
    const Destination result = epilogue_.begin({}, args, workspace);
    const TileSize size = outputs_of(place);
    auto* windows = part_of<float>(workspace, windows_offset_);
    for (std::int64_t y = 0; y < size.rows; ++y) {
      for (std::int64_t i = 0; i < size.columns * kTaps; ++i)
        std::copy_n(pixels[pixel_of(y, i / kTaps, i % kTaps)], channels_, windows + i * channels_);
      const std::int64_t row = (place.image * output_[1] + place.y + y) * output_[2] + place.x;
      for (std::int64_t column = first; column < end; column += kernels_.panel_columns) {
        kernels_.multiply(
            {.left = {windows, kTaps * channels_},
             .right = layout_.plain.panel(floats_of(args, 1) + layout_.plain_offset(), column),
             .start = {has_bias_ ? floats_of(args, 2) + column : nullptr},
             .result = result.at(row, column),
             .rows = size.columns,
             .columns = std::min(kernels_.panel_columns, filters_ - column),
             .k_size = kTaps * channels_});
      }
    }
  }

  void run_task(std::int64_t task, const LaunchArgs& args, std::byte* workspace) const {
    const std::int64_t first = task / parts_ * block_tiles_;
    const std::int64_t count = std::min(block_tiles_, tiles_ - first);
    auto* inputs = part_of<float>(workspace, 0);
    auto* accumulators = part_of<float>(workspace, accumulators_offset_);
    std::bitset<kMostBlockTiles> is_accurate;
    for (std::int64_t i = 0; i < count; ++i)
      is_accurate[i] = transform_input(args, place_of(first + i), inputs + i * tile_stride_);
    const Destination result = epilogue_.begin({}, args, workspace);
    const std::int64_t width = kernels_.panel_columns;
    const auto edge = [&](std::int64_t part) {
      return part * ceil_div(filters_, width) / parts_ * width;
    };
    const std::int64_t first_column = edge(task % parts_);
    const std::int64_t end_column = edge(task % parts_ + 1);
    for (std::int64_t column = first_column; column < end_column; column += width) {
      for (std::int64_t point = 0; point < points_; ++point) {
        const Rows weights =
            layout_.transformed.panel(floats_of(args, 1), column, point * channels_);
        kernels_.multiply({.left = {inputs + point * inputs_stride_, tile_stride_},
                           .right = weights,
                           .result = {accumulators + point * accumulators_stride_, width},
                           .rows = count,
                           .columns = weights.stride,
                           .k_size = channels_,
                           .upcoming = weights.data + channels_ * weights.stride,
                           .upcoming_bytes = channels_ * weights.stride * 4});
      }
      const float* bias = has_bias_ ? floats_of(args, 2) + column : nullptr;
      for (std::int64_t i = 0; i < count; ++i) {
        if (!is_accurate[i]) continue;
        const Place place = place_of(first + i);
        transforms_.to_pixels(
            {accumulators + i * width, accumulators_stride_}, std::min(width, filters_ - column),
            bias, outputs_of(place), output_[2],
            result.at((place.image * output_[1] + place.y) * output_[2] + place.x, column));
      }
    }
    for (std::int64_t i = 0; i < count; ++i) {
      if (!is_accurate[i])
        convolve_directly(args, place_of(first + i), first_column, end_column, workspace);
    }
  }

  const GemmKernels& kernels_;
  WinogradKernels transforms_;
  std::int64_t side_;
  std::int64_t points_;
  Ints input_;
  Ints output_;
  Ints pads_;
  std::int64_t channels_;
  std::int64_t filters_;
  std::int64_t tiles_down_;
  std::int64_t tiles_across_;
  std::int64_t tiles_;
  bool has_bias_;
  Filters layout_;
  std::vector<float> zeros_;
  Epilogue epilogue_;
  Team team_;
  std::int64_t blocks_;
  std::int64_t block_tiles_;
  std::int64_t parts_;  ///< How many tasks share a block's filters.
  std::int64_t tile_stride_;
  std::int64_t inputs_stride_;
  std::int64_t accumulators_stride_;
  WorkspaceLayout workspace_;
  std::int64_t accumulators_offset_;
  std::int64_t windows_offset_;
};

class WinogradTactic final : public Tactic {
 public:
  WinogradTactic(Layer layer, std::int64_t side, Team team)
      : layer_(std::move(layer)), side_(side), team_(team) {}

  std::optional<Tensor> derive_weight(int input, const Tensor& buffer) const override {
    if (input != 1) return std::nullopt;
    return derive_filters(dense_weight(layer_.inputs[1], buffer), side_);
  }

  std::string packing() const override { return "winograd " + std::to_string(side_); }

  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    return std::make_unique<WinogradLauncher>(layer_, sizes, side_, team_);
  }

 private:
  Layer layer_;
  std::int64_t side_;
  Team team_;
};

}  // namespace

bool suits_winograd(const Layer& layer) {
  const auto* conv = layer.as<op::Conv>();
  return conv != nullptr && conv->groups == 1 && conv->window.kernel == Ints{3, 3} &&
         conv->window.strides == Ints{1, 1} && conv->window.dilations == Ints{1, 1} &&
         is_fixed_weight(layer.inputs[1]);
}

std::unique_ptr<Tactic> make_winograd_tactic(const Layer& layer, std::int64_t side, Team team) {
  if (simple_epilogue(layer)) return std::make_unique<WinogradTactic>(layer, side, team);
  const auto [anchor, epilogue] = split_epilogue(layer);
  return make_split_tactic(layer, std::make_unique<WinogradTactic>(anchor, side, team),
                           make_program_tactic(epilogue, team));
}

}  // namespace tinforge::cpu
