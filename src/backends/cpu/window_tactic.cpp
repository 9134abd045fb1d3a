// Direct depthwise convolutions and pools, channels last. Threads share blocks of output pixels,
// and each run of pixels gets the list of its taps that are not padding.

#include <algorithm>
#include <utility>

#include "backends/cpu/program/epilogue.hpp"
#include "backends/cpu/tactics.hpp"
#include "backends/cpu/window_walk.hpp"

namespace tinforge::cpu {
namespace {

constexpr std::int64_t kBlockElements = 8192;
constexpr std::int64_t kFewChannels = 32;

WindowKind kind_of(const Layer& layer) {
  const auto* pool = layer.as<op::Pool>();
  if (pool == nullptr) return WindowKind::depthwise;
  return pool->is_max ? WindowKind::max : WindowKind::average;
}

class WindowLauncher final : public Launcher {
 public:
  WindowLauncher(const Layer& layer, const Sizes& sizes, Team team)
      : walk_(layer, sizes),
        kernel_(window_kernel(kind_of(layer))),
        inputs_(layer.anchor_inputs),
        channels_(layer.anchor_type.shape.back().evaluate(sizes)),
        block_pixels_(round_up(ceil_div(kBlockElements, channels_), 4)),
        epilogue_(layer, sizes, {block_pixels_, channels_}),
        team_(team.sized_for(static_cast<double>(walk_.output_pixels() * channels_) *
                             static_cast<double>(walk_.tap_count()))) {
    workspace_.add_bytes(epilogue_.workspace_bytes());
    taps_offset_ = workspace_.add<Tap>(walk_.tap_count());
  }

  std::size_t scratch_bytes() const override { return team_.scratch_bytes(workspace_.bytes()); }

  void launch(const LaunchArgs& args) override {
    team_.run(ceil_div(walk_.output_pixels(), block_pixels_), args.scratch, workspace_.bytes(),
              [&](std::int64_t task, std::byte* workspace) {
                run_block(task * block_pixels_, args, workspace);
              });
  }

 private:
  // Where a pool's pixels lie side by side, vectors can span several, which few channels need.
  static WindowRun as_one_pixel_if_dense(WindowRun run) {
    if (run.weights == nullptr && run.channels < kFewChannels && run.pixel_step == run.channels &&
        run.result.stride == run.channels && run.result.residual == nullptr) {
      run.channels *= std::exchange(run.pixels, 1);
    }
    return run;
  }

  void run_block(std::int64_t first, const LaunchArgs& args, std::byte* workspace) const {
    const Block block{
        first, 0, {std::min(block_pixels_, walk_.output_pixels() - first), channels_}};
    const Destination result = epilogue_.begin(block, args, workspace);
    Tap* taps = part_of<Tap>(workspace, taps_offset_);
    WindowRun work{.input = floats_of(args, 0),
                   .pixel_step = walk_.pixel_step() * channels_,
                   .taps = taps,
                   .channels = channels_,
                   .weights = inputs_ > 1 ? floats_of(args, 1) : nullptr,
                   .bias = inputs_ > 2 ? floats_of(args, 2) : nullptr,
                   .divisor = static_cast<float>(walk_.tap_count())};
    for (std::int64_t done = 0; done < block.size.rows; done += work.pixels) {
      const WindowWalk::Run run = walk_.run_at(first + done, block.size.rows - done);
      work.tap_count = 0;
      for (std::int64_t tap = 0; tap < walk_.tap_count(); ++tap) {
        if (!walk_.is_inside(run, tap)) continue;
        taps[work.tap_count++] = {(run.pixel + walk_.tap_pixel(tap)) * channels_, tap * channels_};
      }
      work.pixels = run.length;
      work.result = result.at(done, 0);
      kernel_(as_one_pixel_if_dense(work));
    }
    epilogue_.end(block, args, workspace);
  }

  WindowWalk walk_;
  WindowKernel kernel_;
  int inputs_;
  std::int64_t channels_;
  std::int64_t block_pixels_;
  Epilogue epilogue_;
  Team team_;
  WorkspaceLayout workspace_;
  std::int64_t taps_offset_;
};

class WindowTactic final : public PlainTactic<WindowLauncher> {
 public:
  using PlainTactic::PlainTactic;

  std::optional<Tensor> derive_weight(int input, const Tensor& buffer) const override {
    if (input != 1 || layer().anchor_inputs < 2) return std::nullopt;
    const Tensor filters = dense_weight(layer().inputs[1], buffer);
    const std::int64_t channels = filters.shape()[0];
    return transposed(filters.reshaped({channels, filters.size() / channels}), Axes{1, 0});
  }
};

}  // namespace

bool is_depthwise(const Layer& layer) {
  const auto* conv = layer.as<op::Conv>();
  return conv != nullptr && layer.inputs[0].shape.back() == conv->groups &&
         layer.anchor_type.shape.back() == conv->groups && is_fixed_weight(layer.inputs[1]);
}

std::unique_ptr<Tactic> make_window_tactic(const Layer& layer, Team team) {
  return std::make_unique<WindowTactic>(layer, team);
}

}  // namespace tinforge::cpu
