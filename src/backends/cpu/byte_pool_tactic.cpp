// Max pools of 8-bit integers, channels last, with a whole vector of bytes at a time.

#include <algorithm>

#include "backends/cpu/simd/kernels.hpp"
#include "backends/cpu/tactics.hpp"
#include "backends/cpu/window_walk.hpp"

namespace tinforge::cpu {
namespace {

constexpr std::int64_t kPooledBlockBytes = 32 << 10;
// So many bytes count as one element in Team::sized_for.
constexpr double kBytesPerElement = 4;

class BytePoolLauncher final : public Launcher {
 public:
  BytePoolLauncher(const Layer& layer, const Sizes& sizes, Team team)
      : walk_(layer, sizes),
        is_signed_(layer.anchor_type.dtype == DataType::int8),
        channels_(layer.anchor_type.shape.back().evaluate(sizes)),
        block_pixels_(ceil_div(kPooledBlockBytes, channels_)),
        team_(team.sized_for(static_cast<double>(walk_.output_pixels() * channels_) *
                             static_cast<double>(walk_.tap_count()) / kBytesPerElement)) {
    workspace_.add<Tap>(walk_.tap_count());
  }

  std::size_t scratch_bytes() const override { return team_.scratch_bytes(workspace_.bytes()); }

  void launch(const LaunchArgs& args) override {
    team_.run(ceil_div(walk_.output_pixels(), block_pixels_), args.scratch, workspace_.bytes(),
              [&](std::int64_t task, std::byte* workspace) {
                run_block(task * block_pixels_, args, part_of<Tap>(workspace, 0));
              });
  }

 private:
  void run_block(std::int64_t first, const LaunchArgs& args, Tap* taps) const {
    const std::int64_t end = std::min(first + block_pixels_, walk_.output_pixels());
    WindowRun work{.input = static_cast<const std::byte*>(args.inputs[0]),
                   .pixel_step = walk_.pixel_step() * channels_,
                   .taps = taps,
                   .channels = channels_,
                   .is_signed = is_signed_};
    for (std::int64_t pixel = first; pixel < end; pixel += work.pixels) {
      const WindowWalk::Run run = walk_.run_at(pixel, end - pixel);
      work.pixels = run.length;
      work.tap_count = 0;
      for (std::int64_t tap = 0; tap < walk_.tap_count(); ++tap) {
        if (walk_.is_inside(run, tap))
          taps[work.tap_count++] = {(run.pixel + walk_.tap_pixel(tap)) * channels_};
      }
      pool_bytes(work, part_of<std::byte>(args.output, pixel * channels_));
    }
  }

  WindowWalk walk_;
  bool is_signed_;
  std::int64_t channels_;
  std::int64_t block_pixels_;
  Team team_;
  WorkspaceLayout workspace_;
};

}  // namespace

bool is_byte_max_pool(const Layer& layer) {
  const auto* pool = layer.as<op::Pool>();
  return pool != nullptr && pool->is_max && is_byte(layer.anchor_type.dtype) && !layer.program &&
         WindowWalk::suits(layer);
}

std::unique_ptr<Tactic> make_byte_pool_tactic(const Layer& layer, Team team) {
  return std::make_unique<PlainTactic<BytePoolLauncher>>(layer, team);
}

}  // namespace tinforge::cpu
