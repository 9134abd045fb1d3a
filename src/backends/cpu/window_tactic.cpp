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
constexpr std::int64_t kFewestChannelsApart = 8;

WindowKind kind_of(const Layer& layer) {
  const auto* pool = layer.as<op::Pool>();
  if (pool == nullptr)
    return is_byte(layer.inputs[0].dtype) ? WindowKind::byte_depthwise : WindowKind::depthwise;
  return pool->is_max ? WindowKind::max : WindowKind::average;
}

// Where pixels of few channels lie side by side, so many count as one, to fill the vectors.
std::int64_t joined_pixels(const Layer& layer) {
  const Window& window = window_of(layer);
  const bool joins = kind_of(layer) == WindowKind::depthwise && !window.kernel.empty() &&
                     window.strides.back() == 1 &&
                     layer.anchor_type.shape.back().value() < kFewestChannelsApart;
  return joins ? 32 : 1;
}

// Otherwise each launch lays them out.
bool has_derived_weights(const Layer& layer) {
  return layer.as<op::Conv>() == nullptr ||
         (is_fixed_weight(layer.inputs[1]) && joined_pixels(layer) == 1);
}

SlidingKernel sliding_kernel_for(const Layer& layer) {
  const Window& window = window_of(layer);
  // With a wider dilation, too few pixels of a block share their taps.
  constexpr std::int64_t kWidestDilation = 4;
  if (layer.as<op::Conv>() == nullptr || window.kernel.empty() || joined_pixels(layer) > 1 ||
      window.dilations.back() >
          (window.strides.back() == 1 && window.kernel.back() > 3 ? kWidestDilation : 1)) {
    return nullptr;
  }
  return sliding_kernel(kind_of(layer), window.kernel.back(), window.strides.back());
}

class WindowLauncher final : public Launcher {
 public:
  WindowLauncher(const Layer& layer, const Sizes& sizes, Team team)
      : walk_(layer, sizes),
        kernel_(window_kernel(kind_of(layer))),
        sliding_(sliding_kernel_for(layer)),
        dilation_(sliding_ != nullptr ? window_of(layer).dilations.back() : 1),
        inputs_(layer.anchor_inputs),
        input_type_(layer.inputs[0].dtype),
        width_(width_of(input_type_)),
        zero_point_(layer.as<op::Conv>() != nullptr ? layer.as<op::Conv>()->pad_value : 0),
        channels_(layer.anchor_type.shape.back().evaluate(sizes)),
        joined_(joined_pixels(layer)),
        filter_bytes_(has_derived_weights(layer)
                          ? 0
                          : round_up((walk_.tap_count() + 1) * joined_ * channels_ *
                                         width_of(DataType::float32),
                                     64)),
        team_(team.sized_for(static_cast<double>(walk_.output_pixels() * channels_) *
                             static_cast<double>(walk_.tap_count()))),
        block_pixels_(choose_block()),
        epilogue_(layer, sizes, {block_pixels_, channels_},
                  is_byte(input_type_) ? Epilogue::Staging::always : Epilogue::Staging::if_needed) {
    workspace_.add_bytes(epilogue_.workspace_bytes());
    taps_offset_ = workspace_.add<Tap>(walk_.tap_count());
  }

  std::size_t scratch_bytes() const override {
    return filter_bytes_ + team_.scratch_bytes(workspace_.bytes());
  }

  void launch(const LaunchArgs& args) override {
    Filters filters{inputs_ > 1 ? floats_of(args, 1) : nullptr,
                    inputs_ > 2 ? floats_of(args, 2) : nullptr};
    if (is_byte(input_type_)) filters.bias = filters.weights + walk_.tap_count() * channels_;
    if (filter_bytes_ > 0) filters = laid_out(filters, static_cast<float*>(args.scratch));
    team_.run(ceil_div(walk_.output_pixels(), block_pixels_),
              part_of<std::byte>(args.scratch, filter_bytes_), workspace_.bytes(),
              [&](std::int64_t task, std::byte* workspace) {
                run_block(task * block_pixels_, filters, args, workspace);
              });
  }

 private:
  struct Filters {
    const float* weights;
    const float* bias;
  };

  // From [channels,taps] to [taps,joined pixels,channels], with the bias as a last tap.
  Filters laid_out(const Filters& given, float* target) const {
    const std::int64_t taps = walk_.tap_count();
    float* next = target;
    for (std::int64_t tap = 0; tap < taps + (given.bias != nullptr ? 1 : 0); ++tap) {
      for (std::int64_t i = 0; i < channels_; ++i)
        next[i] = tap < taps ? given.weights[i * taps + tap] : given.bias[i];
      for (std::int64_t i = channels_; i < joined_ * channels_; ++i) next[i] = next[i - channels_];
      next += joined_ * channels_;
    }
    return {target, given.bias != nullptr ? target + taps * joined_ * channels_ : nullptr};
  }

  void fold_joined(WindowRun run) const {
    const bool is_dense =
        run.result.stride == channels_ &&
        (run.result.residual == nullptr || run.result.residual_stride == channels_);
    if (!is_dense) return kernel_(run);
    const std::int64_t rest = run.pixels % joined_;
    run.pixels /= joined_;
    run.result.stride = run.result.residual_stride = run.pixel_step = run.channels *= joined_;
    kernel_(run);
    run.input += run.pixels * run.pixel_step * width_;
    run.result = run.result.at(std::exchange(run.pixels, 1), 0);
    run.channels = rest * channels_;
    kernel_(run);
  }

  // Whole rows where they are short. Otherwise a multiple of each kernel's pixels, where that fits.
  std::int64_t choose_block() const {
    const std::int64_t pixels = ceil_div(kBlockElements, channels_);
    const std::int64_t width = walk_.output_width();
    const std::int64_t unit = sliding_ == nullptr ? 4
                              : width <= 2 * pixels * dilation_
                                  ? width
                                  : (width % 7 == 0 ? 7 : 8) * dilation_;
    return team_.even_block(walk_.output_pixels(), pixels, unit);
  }

  // Where a pool's pixels lie side by side, vectors can span several, which few channels need.
  static WindowRun as_one_pixel_if_dense(WindowRun run) {
    if (run.weights == nullptr && run.channels < kFewChannels && run.pixel_step == run.channels &&
        run.result.stride == run.channels && run.result.residual == nullptr) {
      run.channels *= std::exchange(run.pixels, 1);
    }
    return run;
  }

  // Pixels that are a dilation apart share their taps. The first one's window starts at `start`.
  void slide(const WindowRun& row, std::int64_t start) const {
    const auto steps_to = [&](std::int64_t distance) {
      return distance > 0 ? ceil_div(distance, dilation_) : 0;
    };
    for (std::int64_t phase = 0; phase < std::min(dilation_, row.pixels); ++phase) {
      WindowRun run = row;
      run.input += phase * channels_ * width_;
      run.pixel_step *= dilation_;
      run.pixels = steps_to(row.pixels - phase);
      run.result = row.result.at(phase, 0);
      run.result.stride *= dilation_;
      run.result.residual_stride *= dilation_;
      sliding_(run, steps_to(-start - phase), steps_to(walk_.input_width() - start - phase));
    }
  }

  void run_block(std::int64_t first, const Filters& filters, const LaunchArgs& args,
                 std::byte* workspace) const {
    const Block block{
        first, 0, {std::min(block_pixels_, walk_.output_pixels() - first), channels_}};
    const Destination result = epilogue_.begin(block, args, workspace);
    Tap* taps = part_of<Tap>(workspace, taps_offset_);
    WindowRun work{.input = static_cast<const std::byte*>(args.inputs[0]),
                   .pixel_step = walk_.pixel_step() * channels_,
                   .taps = taps,
                   .taps_across = walk_.taps_across(),
                   .tap_step = dilation_ * channels_,
                   .channels = channels_,
                   .weights = filters.weights,
                   .bias = filters.bias,
                   .divisor = static_cast<float>(walk_.tap_count()),
                   .is_signed = input_type_ == DataType::int8,
                   .zero_point = static_cast<std::int32_t>(zero_point_)};
    for (std::int64_t done = 0; done < block.size.rows; done += work.pixels) {
      const WindowWalk::Run run = sliding_ != nullptr
                                      ? walk_.row_at(first + done, block.size.rows - done)
                                      : walk_.run_at(first + done, block.size.rows - done);
      const int axes = WindowWalk::kMostAxes - (sliding_ != nullptr ? 1 : 0);
      const std::int64_t step = sliding_ != nullptr ? walk_.taps_across() : 1;
      work.tap_count = 0;
      for (std::int64_t tap = 0; tap < walk_.tap_count(); tap += step) {
        if (!walk_.is_inside(run, tap, axes)) continue;
        taps[work.tap_count++] = {(run.pixel + walk_.tap_pixel(tap)) * channels_,
                                  tap * joined_ * channels_};
      }
      work.pixels = run.length;
      work.result = result.at(done, 0);
      if (sliding_ != nullptr) {
        slide(work, run.start.back());
      } else if (joined_ > 1) {
        fold_joined(work);
      } else {
        kernel_(as_one_pixel_if_dense(work));
      }
    }
    epilogue_.end(block, args, workspace);
  }

  WindowWalk walk_;
  WindowKernel kernel_;
  SlidingKernel sliding_;
  std::int64_t dilation_;
  int inputs_;
  DataType input_type_;
  std::int64_t width_;
  std::int64_t zero_point_;
  std::int64_t channels_;
  std::int64_t joined_;
  std::int64_t filter_bytes_;
  Team team_;
  std::int64_t block_pixels_;
  Epilogue epilogue_;
  WorkspaceLayout workspace_;
  std::int64_t taps_offset_;
};

class WindowTactic final : public PlainTactic<WindowLauncher> {
 public:
  using PlainTactic::PlainTactic;

  std::optional<Tensor> derive_weight(int input, const Tensor& buffer) const override {
    if (input != 1 || layer().anchor_inputs < 2 || !has_derived_weights(layer()))
      return std::nullopt;
    const Tensor filters = dense_weight(layer().inputs[1], buffer);
    const std::int64_t channels = filters.shape()[0];
    const Tensor by_tap =
        transposed(filters.reshaped({channels, filters.size() / channels}), Axes{1, 0});
    return is_byte(by_tap.type()) ? with_padding_sums(by_tap) : by_tap;
  }

 private:
  // As floats. The kernel takes the padding's value from every pixel, which a last row gives back.
  Tensor with_padding_sums(const Tensor& by_tap) const {
    const auto padding = static_cast<float>(layer().as<op::Conv>()->pad_value);
    const std::int64_t channels = by_tap.shape()[1];
    Tensor result(DataType::float32, {by_tap.shape()[0] + 1, channels});
    const auto values = result.values<float>();
    std::ranges::copy(by_tap.values<std::int8_t>(), values.begin());
    for (std::int64_t i = 0; i < by_tap.size(); ++i)
      values[by_tap.size() + i % channels] += padding * values[i];
    return result;
  }
};

}  // namespace

bool is_depthwise(const Layer& layer) {
  const auto* conv = layer.as<op::Conv>();
  return conv != nullptr && layer.inputs[0].shape.back() == conv->groups &&
         layer.anchor_type.shape.back() == conv->groups && layer.inputs[1].is_dense();
}

bool windows_take_bytes(const op::Conv& conv, const Shape& weights) {
  // So many products of two bytes add up exactly in float32, even to twice their largest sum.
  constexpr std::int64_t kMostTaps = 256;
  return weights[0] == conv.groups && weights.back() == 1 && conv.groups >= kFewestChannelsApart &&
         conv.window.kernel.size() <= WindowWalk::kMostAxes &&
         element_count(conv.window.kernel) <= kMostTaps;
}

std::unique_ptr<Tactic> make_window_tactic(const Layer& layer, Team team) {
  return std::make_unique<WindowTactic>(layer, team);
}

}  // namespace tinforge::cpu
