// RoiAlign, channels last. Bilinear sampling is separable, so a bin's samples along each axis merge
// into one weight for each row or column of pixels, and the bin reads each pixel once.

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "backends/cpu/tactics.hpp"

namespace tinforge::cpu {
namespace {

class RoiAlignLauncher final : public Launcher {
 public:
  RoiAlignLauncher(const Layer& layer, const Sizes& sizes, Team team)
      : align_(*layer.as<op::RoiAlign>()),
        image_(evaluate(layer.inputs[0].shape, sizes)),
        regions_(layer.anchor_type.shape[0].evaluate(sizes)),
        team_(team.sized_for(static_cast<double>(product(layer.anchor_type.shape).evaluate(sizes)) *
                             kUsualTaps)) {
    workspace_.add<Line>(image_[1]);
    columns_offset_ = workspace_.add<Line>(image_[2]);
  }

  std::size_t scratch_bytes() const override { return team_.scratch_bytes(workspace_.bytes()); }

  void launch(const LaunchArgs& args) override {
    team_.run(regions_ * align_.rows, args.scratch, workspace_.bytes(),
              [&](std::int64_t task, std::byte* workspace) { run_row(task, args, workspace); });
  }

 private:
  static constexpr double kUsualTaps = 9;

  struct Bins {
    float first;
    float width;
    float samples;
  };
  // A row or column of pixels, and its weights in a bin. The average needs their sum, and the
  // maximum their extremes.
  struct Line {
    std::int64_t index;
    float sum;
    float least;
    float most;
  };
  struct Lines {
    std::span<const Line> weighted;
    bool has_zero_weight = false;
  };

  // Samples ascend or descend, so a line can only be among the last two that were listed.
  static Lines lines_of(const Bins& bins, std::int64_t bin, std::int64_t extent, Line* lines) {
    Lines result;
    std::int64_t count = 0;
    const auto add = [&](std::int64_t index, float weight) {
      result.has_zero_weight |= weight == 0;
      if (weight == 0) return;
      Line* line = std::find_if(lines + std::max<std::int64_t>(count - 2, 0), lines + count,
                                [&](const Line& other) { return other.index == index; });
      if (line == lines + count) lines[count++] = {index, 0, weight, weight};
      *line = {index, line->sum + weight, std::min(line->least, weight),
               std::max(line->most, weight)};
    };
    const float start = bins.first + static_cast<float>(bin) * bins.width;
    const auto size = static_cast<float>(extent);
    for (std::int64_t sample = 0; static_cast<float>(sample) < bins.samples; ++sample) {
      const float at = start + (static_cast<float>(sample) + 0.5F) * bins.width / bins.samples;
      const bool is_inside = extent > 0 && at >= -1 && at <= size;
      const float place = is_inside ? std::clamp(at, 0.0F, size - 1) : 0;
      const float fraction = place - std::floor(place);
      const auto below = std::min(static_cast<std::int64_t>(place), extent - 1);
      const int order = bins.width < 0 ? 1 : 0;
      for (const int side : {order, 1 - order}) {
        add(std::min(below + side, extent - 1), !is_inside  ? 0
                                                : side == 0 ? 1 - fraction
                                                            : fraction);
      }
    }
    result.weighted = {lines, lines + count};
    return result;
  }

  void run_row(std::int64_t task, const LaunchArgs& args, std::byte* workspace) const {
    const std::int64_t region = task / align_.rows;
    const std::int64_t channels = image_[3];
    const Bins* bins = static_cast<const Bins*>(args.inputs[2]) + 2 * region;
    const float* image =
        floats_of(args, 0) +
        static_cast<const std::int64_t*>(args.inputs[1])[region] * image_[1] * image_[2] * channels;
    const float samples = bins[0].samples * bins[1].samples;
    float* result = static_cast<float*>(args.output) + task * align_.columns * channels;
    std::fill_n(result, align_.columns * channels, 0.0F);
    if (!(samples > 0)) return;
    const Lines rows =
        lines_of(bins[0], task % align_.rows, image_[1], part_of<Line>(workspace, 0));
    for (std::int64_t bin = 0; bin < align_.columns; ++bin, result += channels) {
      const Lines columns =
          lines_of(bins[1], bin, image_[2], part_of<Line>(workspace, columns_offset_));
      if (align_.is_max && !rows.has_zero_weight && !columns.has_zero_weight)
        std::fill_n(result, channels, -std::numeric_limits<float>::infinity());
      for (const Line& row : rows.weighted) {
        for (const Line& column : columns.weighted) {
          const float* pixel = image + (row.index * image_[2] + column.index) * channels;
          if (align_.is_max) {
            raise(pixel, row.least * column.least, row.most * column.most, result);
          } else {
            accumulate(pixel, row.sum * column.sum / samples, result);
          }
        }
      }
    }
  }

  void accumulate(const float* pixel, float weight, float* result) const {
    const std::int64_t channels = image_[3];
#pragma omp simd
    for (std::int64_t c = 0; c < channels; ++c) result[c] += weight * pixel[c];
  }

  void raise(const float* pixel, float least, float most, float* result) const {
    const std::int64_t channels = image_[3];
#pragma omp simd
    for (std::int64_t c = 0; c < channels; ++c) {
      const float term = pixel[c] * (pixel[c] < 0 ? least : most);
      result[c] = result[c] >= term || std::isnan(result[c]) ? result[c] : term;
    }
  }

  op::RoiAlign align_;
  Ints image_;
  std::int64_t regions_;
  Team team_;
  WorkspaceLayout workspace_;
  std::int64_t columns_offset_;
};

}  // namespace

std::unique_ptr<Tactic> make_roi_align_tactic(const Layer& layer, Team team) {
  return std::make_unique<PlainTactic<RoiAlignLauncher>>(layer, team);
}

}  // namespace tinforge::cpu
