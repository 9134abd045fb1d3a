// Winograd's method takes a tile of n x n outputs from (n + 2)^2 products, one for each point of a
// transformed tile, where a direct 3x3 convolution needs 9 n^2.

#include <algorithm>
#include <array>

#include "backends/cpu/product/panels.hpp"
#include "backends/cpu/program/epilogue.hpp"
#include "backends/cpu/tactics.hpp"

namespace tinforge::cpu {
namespace {

constexpr std::int64_t kMostPoints = 36;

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

// Filters [k,3,3,c] as the Panels of a matrix [points * c, k].
Tensor transformed_filters(const Tensor& filters, std::int64_t side) {
  const std::int64_t count = filters.shape()[0];
  const std::int64_t channels = filters.shape()[3];
  const auto transform = filter_transform(side);
  const std::int64_t depth = std::ssize(transform) * std::ssize(transform) * channels;
  const std::int64_t width = product_kernels().panel_columns;
  Tensor packed = uninitialised_tensor(DataType::float32, {Panels(depth, count).size()});
  std::vector<float> panel(width * depth);
  std::vector<float> row(3 * channels);
  for (std::int64_t first = 0; first < count; first += width) {
    const std::int64_t columns = std::min(width, count - first);
    float* next = panel.data();
    for (std::int64_t filter = first; filter < first + columns; ++filter) {
      for (const auto& down : transform) {
        mix_taps(down, &filters.values<float>()[filter * 9 * channels], 3 * channels, row.data());
        for (const auto& along : transform) {
          mix_taps(along, row.data(), channels, next);
          next += channels;
        }
      }
    }
    Panels(depth, columns).pack(panel.data(), 1, depth, &packed.values<float>()[first * depth]);
  }
  return packed;
}

// A task transforms a block of tiles, and then takes one panel of filters at a time through the
// products at all points and back to pixels.
class WinogradLauncher final : public Launcher {
 public:
  WinogradLauncher(const Layer& layer, const Sizes& sizes, std::int64_t side, Team team)
      : kernels_(product_kernels()),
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
        has_bias_(layer.anchor_inputs > 2),
        panels_(points_ * channels_, filters_),
        zeros_(channels_),
        epilogue_(layer, sizes, {}),
        team_(team) {
    // A block's points stay in the core's cache, unless that leaves too few to reuse the weights.
    const std::int64_t fitting = core_cache_bytes() / 2 / (points_ * channels_ * 4);
    blocks_ = ceil_div(tiles_, std::clamp<std::int64_t>(fitting, 36, 72));
    if (blocks_ > team_.size()) blocks_ = round_up(blocks_, team_.size());
    block_tiles_ = ceil_div(tiles_, blocks_);
    blocks_ = ceil_div(tiles_, block_tiles_);
    parts_ = std::min(ceil_div(team_.size(), blocks_), ceil_div(filters_, kernels_.panel_columns));
    // An odd number of cache lines spreads the points over all cache sets.
    tile_stride_ = round_up(channels_, 16);
    inputs_stride_ = (block_tiles_ * tile_stride_) | 16;
    sums_stride_ = round_up(block_tiles_ * kernels_.panel_columns, 16) | 16;
    workspace_.add<float>(points_ * inputs_stride_);
    sums_offset_ = workspace_.add<float>(points_ * sums_stride_);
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

  void transform_input(const float* input, Place place, float* points) const {
    std::array<const float*, kMostPoints> pixels;
    auto* next = pixels.begin();
    for (std::int64_t y = place.y - pads_[0]; y < place.y - pads_[0] + side_ + 2; ++y) {
      for (std::int64_t x = place.x - pads_[1]; x < place.x - pads_[1] + side_ + 2; ++x) {
        const bool is_inside = y >= 0 && y < input_[1] && x >= 0 && x < input_[2];
        *next++ = is_inside ? input + ((place.image * input_[1] + y) * input_[2] + x) * channels_
                            : zeros_.data();
      }
    }
    transforms_.to_points(pixels.data(), channels_, points, inputs_stride_);
  }

  void run_task(std::int64_t task, const LaunchArgs& args, std::byte* workspace) const {
    const std::int64_t first = task / parts_ * block_tiles_;
    const std::int64_t count = std::min(block_tiles_, tiles_ - first);
    auto* inputs = part_of<float>(workspace, 0);
    auto* sums = part_of<float>(workspace, sums_offset_);
    for (std::int64_t i = 0; i < count; ++i) {
      transform_input(floats_of(args, 0), place_of(first + i), inputs + i * tile_stride_);
    }
    const Destination result = epilogue_.begin({}, args, workspace);
    const std::int64_t width = kernels_.panel_columns;
    const auto edge = [&](std::int64_t part) {
      return part * ceil_div(filters_, width) / parts_ * width;
    };
    for (std::int64_t column = edge(task % parts_); column < edge(task % parts_ + 1);
         column += width) {
      for (std::int64_t point = 0; point < points_; ++point) {
        const Rows weights = panels_.panel(floats_of(args, 1), column, point * channels_);
        kernels_.multiply({.left = {inputs + point * inputs_stride_, tile_stride_},
                           .right = weights,
                           .result = {sums + point * sums_stride_, width},
                           .rows = count,
                           .columns = weights.stride,
                           .depth = channels_,
                           .upcoming = weights.data + channels_ * weights.stride,
                           .upcoming_bytes = channels_ * weights.stride * 4});
      }
      const float* bias = has_bias_ ? floats_of(args, 2) + column : nullptr;
      for (std::int64_t i = 0; i < count; ++i) {
        const auto [image, y, x] = place_of(first + i);
        transforms_.to_pixels(
            {sums + i * width, sums_stride_}, std::min(width, filters_ - column), bias,
            {std::min(side_, output_[1] - y), std::min(side_, output_[2] - x)}, output_[2],
            result.at((image * output_[1] + y) * output_[2] + x, column));
      }
    }
  }

  const ProductKernels& kernels_;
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
  Panels panels_;
  std::vector<float> zeros_;
  Epilogue epilogue_;
  Team team_;
  std::int64_t blocks_;
  std::int64_t block_tiles_;
  std::int64_t parts_;  ///< How many tasks share a block's filters.
  std::int64_t tile_stride_;
  std::int64_t inputs_stride_;
  std::int64_t sums_stride_;
  WorkspaceLayout workspace_;
  std::int64_t sums_offset_;
};

class WinogradTactic final : public Tactic {
 public:
  WinogradTactic(Layer layer, std::int64_t side, Team team)
      : layer_(std::move(layer)), side_(side), team_(team) {}

  std::optional<Tensor> derive_weight(int input, const Tensor& buffer) const override {
    if (input != 1) return std::nullopt;
    return transformed_filters(dense_weight(layer_.inputs[1], buffer), side_);
  }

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
