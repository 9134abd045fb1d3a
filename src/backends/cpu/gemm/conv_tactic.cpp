// Convolution as a GEMM for each group, with im2col done a block at a time: each output pixel is a
// row of the left operand, which holds its window's taps.

#include <algorithm>

#include "backends/cpu/gemm/blocked_gemm.hpp"
#include "backends/cpu/window_walk.hpp"

namespace tinforge::cpu {
namespace {

// Each output pixel is a row of the left operand: its window's taps, copied a block at a time.
class ConvGemm final : public BlockedGemm {
 public:
  static constexpr auto right_operand = filters_by_group;

  ConvGemm(const Layer& layer, const Sizes& sizes, const TacticConfig& config, Team team)
      : BlockedGemm(layer, sizes,
                    {.batch_shape = {layer.as<op::Conv>()->groups},
                     .rows = product(layer.anchor_type.shape).evaluate(sizes) /
                             layer.anchor_type.shape.back().evaluate(sizes),
                     .right = right_operand(layer, sizes),
                     .is_right_packed = packs_right(layer, config),
                     .copies_left = true,
                     .is_side_by_side = true},
                    config, team),
        kernels_(gemm_kernels()),
        walk_(layer, sizes),
        input_size_(product(layer.inputs[0].shape).evaluate(sizes)),
        channels_(layer.inputs[0].shape.back().evaluate(sizes)),
        group_channels_(layer.inputs[1].shape.back().evaluate(sizes)),
        adjacent_ends_(walk_.tap_count(), walk_.tap_count()) {
    for (std::int64_t tap = walk_.tap_count() - 1; tap > 0; --tap) {
      const bool is_adjacent =
          group_channels_ == channels_ && walk_.tap_pixel(tap) == walk_.tap_pixel(tap - 1) + 1;
      adjacent_ends_[tap - 1] = is_adjacent ? adjacent_ends_[tap] : tap;
    }
  }

 private:
  Rows left_rows(const float* input, const LeftPart& part, Destination buffer) const override {
    for (std::int64_t done = 0; done < part.rows && part.k_size > 0;) {
      const WindowWalk::Run run = walk_.run_at(part.row + done, part.rows - done);
      copy_run(input + part.batch * group_channels_, run, part, buffer.at(done, 0));
      done += run.length;
    }
    return {buffer.data, buffer.stride};
  }

  // Taps that are adjacent in memory go in one copy. Each copy may spill into the next one's place.
  void copy_run(const float* input, const WindowWalk::Run& run, const LeftPart& part,
                const Destination& buffer) const {
    const std::int64_t end = part.first_k + part.k_size;
    std::int64_t tap = part.first_k / group_channels_;
    for (std::int64_t from = part.first_k; from < end;) {
      const bool is_inside = walk_.is_inside(run, tap);
      const std::int64_t offset =
          (run.pixel + walk_.tap_pixel(tap)) * channels_ + from - tap * group_channels_;
      const std::int64_t last = adjacent_ends_[tap];
      tap = run.is_interior ? last : tap + 1;
      while (tap < last && tap * group_channels_ < end && walk_.is_inside(run, tap) == is_inside)
        ++tap;
      const std::int64_t count = std::min(end, tap * group_channels_) - from;
      float* target = buffer.data + (from - part.first_k);
      if (is_inside) {
        // Whole vectors are faster to read than parts, where the input goes on far enough.
        const std::int64_t step = walk_.pixel_step() * channels_;
        const std::int64_t whole = (count + kernels_.lanes - 1) & -kernels_.lanes;
        const bool has_room = offset + (run.length - 1) * step + whole + channels_ <= input_size_;
        kernels_.pack(input + offset, step, 1, {run.length, has_room ? whole : count}, target,
                      buffer.stride);
      } else {
        for (std::int64_t i = 0; i < run.length; ++i)
          std::fill_n(target + i * buffer.stride, count, 0.0F);
      }
      from += count;
    }
  }

  const GemmKernels& kernels_;
  WindowWalk walk_;
  std::int64_t input_size_;
  std::int64_t channels_;
  std::int64_t group_channels_;
  /// For each tap, the first later one that does not follow on in memory.
  Ints adjacent_ends_;
};

}  // namespace

RightOperand filters_by_group(const Layer& layer, const Sizes& sizes) {
  const Ints filters = evaluate(layer.inputs[1].shape, sizes);
  const std::int64_t groups = layer.as<op::Conv>()->groups;
  const std::int64_t k_size = element_count(std::span(filters).subspan(1));
  const std::int64_t columns = filters[0] / groups;
  return {{groups, k_size, columns}, {columns * k_size, 1, k_size}};
}

std::unique_ptr<Tactic> make_conv_tactic(const Layer& layer, const TacticConfig& config,
                                         Team team) {
  return std::make_unique<GemmTactic<ConvGemm>>(layer, config, team);
}

}  // namespace tinforge::cpu
