// Convolution by gather, GEMM and scatter, as for sparse ones: each tap multiplies only the pixels
// for which it lies inside the input. It suits wide dilations and small images, whose taps are
// mostly padding.

#include <algorithm>

#include "backends/cpu/gemm/blocked_gemm.hpp"
#include "backends/cpu/window_walk.hpp"

namespace tinforge::cpu {
namespace {

class TapGemm final : public Launcher {
 public:
  static constexpr auto right_operand = filters_by_group;

  TapGemm(const Layer& layer, const Sizes& sizes, const TacticConfig& /*config*/, Team team)
      : kernels_(gemm_kernels()),
        walk_(layer, sizes),
        channels_(layer.inputs[1].shape.back().value()),
        columns_(layer.inputs[1].shape[0].value()),
        panels_(walk_.tap_count() * channels_, columns_),
        has_bias_(layer.has_bias()),
        team_(team.sized_for(multiply_adds(layer, sizes) / static_cast<double>(kernels_.lanes))),
        block_(block_size()),
        block_k_(ceil_div(channels_, std::max<std::int64_t>(ceil_div(channels_, kMostK), 1))),
        left_stride_(round_up(block_k_, kernels_.lanes) + kernels_.lanes),
        stride_(Epilogue::staging_stride(round_up(block_.columns, kernels_.lanes))),
        epilogue_(layer, sizes, block_) {
    workspace_.add_bytes(epilogue_.workspace_bytes());
    runs_offset_ = workspace_.add<WindowWalk::Run>(block_.rows);
    left_offset_ = workspace_.add<float>(block_.rows * left_stride_);
    terms_offset_ = workspace_.add<float>(block_.rows * stride_);
    sums_offset_ = workspace_.add<float>(block_.rows * stride_);
  }

  std::size_t scratch_bytes() const override { return team_.scratch_bytes(workspace_.bytes()); }

  void launch(const LaunchArgs& args) override {
    const std::int64_t across = ceil_div(columns_, block_.columns);
    team_.run(ceil_div(walk_.output_pixels(), block_.rows) * across, args.scratch,
              workspace_.bytes(), [&](std::int64_t task, std::byte* workspace) {
                Block block{task / across * block_.rows, task % across * block_.columns};
                block.size = {std::min(block_.rows, walk_.output_pixels() - block.row),
                              std::min(block_.columns, columns_ - block.column)};
                run_block(block, args, workspace);
              });
  }

 private:
  static constexpr std::int64_t kMostRows = 192;
  static constexpr std::int64_t kMostColumns = 256;
  static constexpr std::int64_t kMostK = 320;
  // Blocks differ in their work, so each thread needs several.
  static constexpr std::int64_t kBlocksPerThread = 3;

  using Runs = std::span<const WindowWalk::Run>;

  TileSize block_size() const {
    const std::int64_t down = ceil_div(walk_.output_pixels(), kMostRows);
    const std::int64_t wanted = team_.size() == 1 ? 1 : kBlocksPerThread * team_.size();
    const std::int64_t across = std::max(ceil_div(columns_, kMostColumns), ceil_div(wanted, down));
    return {ceil_div(walk_.output_pixels(), down),
            std::min(columns_, round_up(ceil_div(columns_, across), kernels_.panel_columns))};
  }

  void run_block(const Block& block, const LaunchArgs& args, std::byte* workspace) const {
    auto* runs = part_of<WindowWalk::Run>(workspace, runs_offset_);
    std::size_t count = 0;
    for (std::int64_t done = 0; done < block.size.rows; done += runs[count++].length)
      runs[count] = walk_.run_at(block.row + done, block.size.rows - done);
    auto* sums = part_of<float>(workspace, sums_offset_);
    std::fill_n(sums, block.size.rows * stride_, 0.0F);
    for (std::int64_t row = 0; has_bias_ && row < block.size.rows; ++row)
      std::copy_n(floats_of(args, operand::kBias) + block.column, block.size.columns,
                  sums + row * stride_);
    for (std::int64_t tap = 0; tap < walk_.tap_count() && channels_ > 0; ++tap)
      add_tap(tap, {runs, count}, block, args, workspace);

    // A GEMM of no K applies the residual and the clamp.
    const Destination result = epilogue_.begin(block, args, workspace);
    for (std::int64_t column = 0; column < block.size.columns; column += kernels_.panel_columns) {
      kernels_.multiply({.left = {sums, 0},
                         .right = {sums, 0},
                         .start = {sums + column, stride_},
                         .result = result.at(0, column),
                         .rows = block.size.rows,
                         .columns = std::min(kernels_.panel_columns, block.size.columns - column),
                         .k_size = 0});
    }
    epilogue_.end(block, args, workspace);
  }

  void add_tap(std::int64_t tap, Runs runs, const Block& block, const LaunchArgs& args,
               std::byte* workspace) const {
    // Visits the runs in which the tap is inside, with their rows in the block and among those.
    const auto each_run = [&](const auto& visit) {
      std::int64_t gathered = 0;
      for (std::int64_t row = 0; const WindowWalk::Run& run : runs) {
        if (walk_.is_inside(run, tap)) {
          visit(run, row, gathered);
          gathered += run.length;
        }
        row += run.length;
      }
      return gathered;
    };
    auto* left = part_of<float>(workspace, left_offset_);
    auto* terms = part_of<float>(workspace, terms_offset_);
    for (std::int64_t first = 0; first < channels_; first += block_k_) {
      PanelGemm gemm{.left = {left, left_stride_}, .k_size = std::min(block_k_, channels_ - first)};
      gemm.rows = each_run([&](const WindowWalk::Run& run, std::int64_t /*row*/, std::int64_t to) {
        kernels_.pack(floats_of(args, 0) + (run.pixel + walk_.tap_pixel(tap)) * channels_ + first,
                      walk_.pixel_step() * channels_, 1, {run.length, gemm.k_size},
                      left + to * left_stride_, left_stride_);
      });
      if (gemm.rows == 0) return;
      const auto panel = [&](std::int64_t column) {
        return panels_.panel(floats_of(args, 1), block.column + column, tap * channels_ + first);
      };
      for (std::int64_t column = 0; column < block.size.columns; column += gemm.columns) {
        gemm.columns = std::min(kernels_.panel_columns, block.size.columns - column);
        gemm.right = panel(column);
        gemm.result = {terms + column, stride_};
        if (first > 0) gemm.start = {terms + column, stride_};
        const bool is_last = column + gemm.columns == block.size.columns;
        gemm.upcoming = is_last ? nullptr : panel(column + gemm.columns).data;
        gemm.upcoming_bytes =
            is_last ? 0 : gemm.k_size * gemm.columns * width_of(DataType::float32);
        kernels_.multiply(gemm);
      }
    }
    const std::int64_t row_bytes = stride_ * width_of(DataType::float32);
    each_run([&](const WindowWalk::Run& run, std::int64_t row, std::int64_t from) {
      const std::array operands{Tile{workspace + sums_offset_ + row * row_bytes, row_bytes},
                                Tile{workspace + terms_offset_ + from * row_bytes, row_bytes}};
      add_(operands.data(), operands[0], {run.length, block.size.columns});
    });
  }

  const GemmKernels& kernels_;
  TileKernel add_ = float_kernel(Opcode::add);
  WindowWalk walk_;
  std::int64_t channels_;
  std::int64_t columns_;
  Panels panels_;
  bool has_bias_;
  Team team_;
  TileSize block_;
  std::int64_t block_k_;
  std::int64_t left_stride_;
  std::int64_t stride_;
  Epilogue epilogue_;
  WorkspaceLayout workspace_;
  std::int64_t runs_offset_;
  std::int64_t left_offset_;
  std::int64_t terms_offset_;
  std::int64_t sums_offset_;
};

}  // namespace

std::unique_ptr<Tactic> make_tap_tactic(const Layer& layer, Team team) {
  return std::make_unique<GemmTactic<TapGemm>>(layer, TacticConfig{}, team);
}

double padding_share(const Layer& layer, const Sizes& sizes) {
  const Window& window = window_of(layer);
  double inside = 1;
  for (std::size_t axis = 0; axis < window.kernel.size(); ++axis) {
    const std::int64_t input = layer.inputs[0].shape[axis + 1].evaluate(sizes);
    const std::int64_t output = window.output[axis].evaluate(sizes);
    if (output <= 0) return 0;
    std::int64_t count = 0;
    for (std::int64_t tap = 0; tap < window.kernel[axis]; ++tap) {
      const std::int64_t start =
          tap * window.dilations[axis] - window.pads_before[axis].evaluate(sizes);
      const auto outputs_before = [&](std::int64_t edge) {
        return std::min(ceil_div(std::max<std::int64_t>(edge - start, 0), window.strides[axis]),
                        output);
      };
      count += outputs_before(input) - outputs_before(0);
    }
    inside *= static_cast<double>(count) / static_cast<double>(output * window.kernel[axis]);
  }
  return 1 - inside;
}

}  // namespace tinforge::cpu
