// Direct 8-bit convolution. A task copies a band of the input once, with its padding, and the
// microkernel reads each window's rows where they lie. im2col would copy a pixel for every tap.
// Groups too narrow for a vector are multiplied in bundles, whose weights are block diagonal.

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "backends/cpu/gemm/low_precision_gemm.hpp"
#include "backends/cpu/program/epilogue.hpp"
#include "backends/cpu/simd/pair_gemm.hpp"

namespace tinforge::cpu {
namespace {

// The microkernel reads this many elements at once, at most.
constexpr std::int64_t kQuad = 4;
constexpr std::int64_t kBandBytes = 96 << 10;
constexpr std::int64_t kMostBandColumns = 512;
// With a wider window, most of a band would not be read.
constexpr std::int64_t kWidestBandReach = 64;
constexpr std::int64_t kTallestBandReach = 9;
// Groups have no other kernel for 8 bits, so they take larger windows.
constexpr std::int64_t kGroupsReachFactor = 4;
constexpr std::int64_t kFewestGroupChannels = 4;
constexpr double kBandMultiplyAddsPerElement = 16;

// One spatial axis of a window. A 1-D convolution has one row.
struct BandAxis {
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;

  BandAxis(const Window& window, std::size_t from_last) {
    if (from_last >= window.kernel.size()) return;
    const std::size_t axis = window.kernel.size() - 1 - from_last;
    kernel = window.kernel[axis];
    stride = window.strides[axis];
    dilation = window.dilations[axis];
  }
  /// The input pixels under so many outputs.
  std::int64_t reach(std::int64_t outputs) const {
    return (outputs - 1) * stride + (kernel - 1) * dilation + 1;
  }
};

// The fewest groups that fill a vector with their filters, of the numbers that divide all.
std::int64_t groups_in_bundle(std::int64_t groups, std::int64_t filters) {
  std::int64_t count = 1;
  while (count < groups && (count * filters < groups * pair_kernels().lanes || groups % count != 0))
    ++count;
  return count;
}

// A window is runs of taps that are adjacent in memory. Zero weights pad each to whole quads.
struct BandWindow {
  BandAxis down;
  BandAxis across;
  std::int64_t channels;
  std::int64_t filters;
  std::int64_t bundles;
  std::int64_t run_taps;

  BandWindow(const op::Conv& conv, const Shape& weights)
      : down(conv.window, 1),
        across(conv.window, 0),
        channels(weights.back().value() * conv.groups),
        filters(weights[0].value()),
        bundles(conv.groups / groups_in_bundle(conv.groups, filters)),
        run_taps(across.dilation == 1 && bundles == 1 ? across.kernel : 1) {}
  explicit BandWindow(const Layer& layer)
      : BandWindow(*layer.as<op::Conv>(), layer.inputs[operand::kWeights].shape) {}

  std::int64_t runs() const { return down.kernel * across.kernel / run_taps; }
  std::int64_t bundle_channels() const { return channels / bundles; }
  std::int64_t bundle_filters() const { return filters / bundles; }
  std::int64_t padded_run() const { return round_up(run_taps * bundle_channels(), kQuad); }
};

class BandLauncher final : public Launcher {
 public:
  BandLauncher(const Layer& layer, const Sizes& sizes, const LowPrecisionKernel& kernel, Team team)
      : kernel_(kernel),
        layout_(kernel.layout()),
        window_(layer),
        input_(as_image(evaluate(layer.inputs[0].shape, sizes))),
        output_(as_image(evaluate(layer.anchor_type.shape, sizes))),
        pads_(evaluate(layer.as<op::Conv>()->window.pads_before, sizes)),
        pixel_bytes_(window_.channels * layout_.left_width),
        team_(team.sized_for(multiply_adds(layer, sizes) / kBandMultiplyAddsPerElement)),
        band_(choose_band()),
        line_bytes_(window_.across.reach(band_.columns) * pixel_bytes_),
        epilogue_(layer, sizes, {layout_.rows, layout_.columns}, Epilogue::Staging::always),
        padding_(window_.across.reach(band_.columns) * window_.channels,
                 static_cast<std::byte>(layer.as<op::Conv>()->pad_value)) {
    pads_.insert(pads_.begin(), 2 - pads_.size(), 0);
    for (std::int64_t tap = 0; tap < window_.runs() * window_.run_taps; tap += window_.run_taps) {
      run_offsets_.push_back(tap / window_.across.kernel * window_.down.dilation * line_bytes_ +
                             tap % window_.across.kernel * window_.across.dilation * pixel_bytes_);
    }
    for (std::int64_t row = 0; row < band_.rows; ++row) {
      for (std::int64_t column = 0; column < band_.columns; ++column) {
        window_offsets_.push_back(row * window_.down.stride * line_bytes_ +
                                  column * window_.across.stride * pixel_bytes_);
      }
    }
    workspace_.add_bytes(epilogue_.workspace_bytes());
    band_offset_ = workspace_.add_bytes(window_.down.reach(band_.rows) * line_bytes_ +
                                        kQuad * layout_.left_width);
  }

  std::size_t scratch_bytes() const override { return team_.scratch_bytes(workspace_.bytes()); }

  void launch(const LaunchArgs& args) override {
    const std::int64_t down = ceil_div(output_[1], band_.rows);
    const std::int64_t across = ceil_div(output_[2], band_.columns);
    team_.run(output_[0] * down * across, args.scratch, workspace_.bytes(),
              [&](std::int64_t task, std::byte* workspace) {
                const Corner first{task / across / down, task / across % down * band_.rows,
                                   task % across * band_.columns};
                const TileSize size{std::min(band_.rows, output_[1] - first.row),
                                    std::min(band_.columns, output_[2] - first.column)};
                copy_band(args, first, size, workspace + band_offset_);
                multiply_band(args, first, size, workspace);
              });
  }

 private:
  // A band's first output pixel.
  struct Corner {
    std::int64_t image;
    std::int64_t row;
    std::int64_t column;
  };

  static Ints as_image(Ints shape) {
    shape.insert(shape.begin() + 1, 4 - shape.size(), 1);
    return shape;
  }

  // Whole rows of the output, or a part of one, so that its pixels follow each other.
  TileSize choose_band() const {
    const std::int64_t parts =
        std::max(ceil_div(output_[2], kMostBandColumns), team_.size() / (output_[0] * output_[1]));
    const std::int64_t columns = ceil_div(output_[2], parts);
    if (columns < output_[2]) return {1, columns};
    const std::int64_t row_bytes =
        window_.down.stride * window_.across.reach(columns) * pixel_bytes_;
    std::int64_t bands = ceil_div(output_[1], std::max<std::int64_t>(kBandBytes / row_bytes, 1));
    while (bands < output_[1] && output_[0] * bands % team_.size() != 0) ++bands;
    return {ceil_div(output_[1], bands), columns};
  }

  void copy_band(const LaunchArgs& args, const Corner& first, TileSize size,
                 std::byte* band) const {
    const std::int64_t channels = window_.channels;
    const std::int64_t width = window_.across.reach(size.columns);
    const std::int64_t left = first.column * window_.across.stride - pads_[1];
    const std::int64_t begin = std::clamp<std::int64_t>(-left, 0, width);
    const std::int64_t end = std::clamp(input_[2] - left, begin, width);
    for (std::int64_t line = 0; line < window_.down.reach(size.rows); ++line, band += line_bytes_) {
      const auto copy = [&](const std::byte* source, std::int64_t from, std::int64_t to) {
        layout_.copy_left(source, (to - from) * channels, band + from * pixel_bytes_);
      };
      const std::int64_t row = first.row * window_.down.stride - pads_[0] + line;
      if (row < 0 || row >= input_[1] || begin == end) {
        copy(padding_.data(), 0, width);
        continue;
      }
      const std::int64_t pixel = (first.image * input_[1] + row) * input_[2] + left + begin;
      copy(padding_.data(), 0, begin);
      copy(static_cast<const std::byte*>(args.inputs[0]) + pixel * channels, begin, end);
      copy(padding_.data(), end, width);
    }
  }

  void multiply_band(const LaunchArgs& args, const Corner& first, TileSize size,
                     std::byte* workspace) const {
    const std::int64_t first_pixel =
        (first.image * output_[1] + first.row) * output_[2] + first.column;
    const std::int64_t pixels = size.rows * size.columns;
    const std::int64_t rows =
        round_up(ceil_div(pixels, ceil_div(pixels, layout_.rows)), layout_.row_unit);
    const auto* packed = static_cast<const std::byte*>(args.inputs[1]);
    const std::int64_t filters = window_.bundle_filters();
    for (std::int64_t column = 0, width = 0; column < window_.filters;
         column += width, packed += layout_.packed_bytes) {
      width = std::min(layout_.columns, filters - column % filters);
      const std::byte* left =
          workspace + band_offset_ + column / filters * (pixel_bytes_ / window_.bundles);
      for (std::int64_t done = 0; done < pixels; done += rows) {
        const Block block{first_pixel + done, column, {std::min(rows, pixels - done), width}};
        kernel_.multiply({.left = left,
                          .rows = block.size.rows,
                          .packed = packed,
                          .result = epilogue_.begin(block, args, workspace).data,
                          .result_stride = Epilogue::staging_stride(layout_.columns),
                          .row_offsets = &window_offsets_[done],
                          .run_offsets = run_offsets_},
                         nullptr);
        epilogue_.end(block, args, workspace);
      }
    }
  }

  const LowPrecisionKernel& kernel_;
  LowPrecisionKernel::Layout layout_;
  BandWindow window_;
  Ints input_;
  Ints output_;
  Ints pads_;
  std::int64_t pixel_bytes_;
  Team team_;
  TileSize band_;  ///< In output pixels.
  std::int64_t line_bytes_;
  Epilogue epilogue_;
  std::vector<std::byte> padding_;  ///< One line.
  Ints run_offsets_;
  Ints window_offsets_;
  WorkspaceLayout workspace_;
  std::int64_t band_offset_;
};

class BandTactic final : public Tactic {
 public:
  BandTactic(Layer layer, Team team) : layer_(std::move(layer)), window_(layer_), team_(team) {
    const LowPrecisionProblem problem{window_.runs() * window_.padded_run(),
                                      window_.bundle_filters(), layer_.inputs[0].dtype};
    kernel_ = has_quad_kernel() ? make_quad_kernel(problem) : make_pair_kernel(problem);
  }

  std::optional<Tensor> derive_weight(int input, const Tensor& buffer) const override {
    if (input != operand::kWeights) return std::nullopt;
    const Tensor filters = dense_weight(layer_.inputs[input], buffer);
    const std::int64_t groups = layer_.as<op::Conv>()->groups;
    const std::int64_t group_channels = window_.channels / groups;
    const std::int64_t bundle_channels = window_.bundle_channels();
    const std::int64_t bundle_filters = window_.bundle_filters();
    const std::int64_t blocks = ceil_div(bundle_filters, kernel_->layout().columns);
    // Each bundle starts a block of columns.
    const std::int64_t bundle_columns = blocks * kernel_->layout().columns;
    const std::int64_t k_size = window_.runs() * window_.padded_run();
    Tensor padded(DataType::int8, {window_.bundles * bundle_columns, k_size});
    const std::int8_t* source = filters.values<std::int8_t>().data();
    for (std::int64_t filter = 0; filter < window_.filters; ++filter) {
      const std::int64_t column =
          filter / bundle_filters * bundle_columns + filter % bundle_filters;
      const std::int64_t first =
          filter * groups / window_.filters * group_channels % bundle_channels;
      for (std::int64_t tap = 0; tap < window_.runs() * window_.run_taps; ++tap) {
        const std::int64_t k = tap / window_.run_taps * window_.padded_run() +
                               tap % window_.run_taps * bundle_channels + first;
        std::memcpy(part_of<std::byte>(padded.data(), column * k_size + k), source, group_channels);
        source += group_channels;
      }
    }
    return pack_blocks(*kernel_, padded);
  }

  std::string packing() const override {
    return fmt::format("{} in {} runs, {} groups", packing_of(*kernel_), window_.runs(),
                       layer_.as<op::Conv>()->groups);
  }

  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    return std::make_unique<BandLauncher>(layer_, sizes, *kernel_, team_);
  }

 private:
  Layer layer_;
  BandWindow window_;
  Team team_;
  std::unique_ptr<LowPrecisionKernel> kernel_;
};

}  // namespace

bool bands_take(const op::Conv& conv, const Shape& weights) {
  const bool has_groups = conv.groups > 1;
  if (conv.window.kernel.empty() || conv.window.kernel.size() > 2 ||
      (has_groups && weights.back().value() < kFewestGroupChannels)) {
    return false;
  }
  const BandWindow window(conv, weights);
  const std::int64_t factor = has_groups ? kGroupsReachFactor : 1;
  return window.down.reach(2) <= factor * kTallestBandReach &&
         window.across.reach(2) <= factor * kWidestBandReach;
}

bool suits_bands(const Layer& layer) {
  const auto* conv = layer.as<op::Conv>();
  return conv != nullptr && has_byte_operands(layer) &&
         bands_take(*conv, layer.inputs[operand::kWeights].shape);
}

std::unique_ptr<Tactic> make_band_tactic(const Layer& layer, Team team) {
  return std::make_unique<BandTactic>(layer, team);
}

}  // namespace tinforge::cpu
