// Greedy non-maximum suppression. Candidates come off a heap, so that those past the limit are
// never sorted. Each is compared, a vector at a time, with the kept boxes in its bands of the
// image. Threads share the groups.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "backends/cpu/tactics.hpp"

namespace tinforge::cpu {
namespace {

class SuppressLauncher final : public Launcher {
 public:
  SuppressLauncher(const Layer& layer, const Sizes& sizes, Team team)
      : images_(layer.inputs[0].shape[0].evaluate(sizes)),
        boxes_(layer.inputs[0].shape[1].evaluate(sizes)),
        groups_(layer.anchor_type.shape[0].evaluate(sizes)),
        most_(layer.anchor_type.shape[1].evaluate(sizes)),
        most_bands_(std::max<std::int64_t>(most_ / kBlockBoxes, 1)),
        pixel_(static_cast<float>(layer.as<op::Suppress>()->pixel)),
        has_classes_(layer.anchor_inputs > op::Suppress::kClasses),
        team_(groups_ == 1 ? Team(1) : team.sized_for(static_cast<double>(groups_ * boxes_))) {
    workspace_.add<Ranked>(boxes_);
    kept_offset_ = workspace_.add<KeptBlock>(most_ / kBlockBoxes + most_bands_ + 1);
    heads_offset_ = workspace_.add<KeptBlock*>(most_bands_ + 1);
  }

  std::size_t scratch_bytes() const override { return team_.scratch_bytes(workspace_.bytes()); }

  void launch(const LaunchArgs& args) override {
    team_.run(groups_, args.scratch, workspace_.bytes(),
              [&](std::int64_t group, std::byte* workspace) { run_group(group, args, workspace); });
  }

 private:
  static constexpr std::int64_t kBlockBoxes = 32;
  // A box is kept in the band where it starts, unless it ends more than so many bands further on.
  static constexpr std::int64_t kWidestReach = 2;

  struct Ranked {
    float score;
    std::int64_t position;

    bool operator<(const Ranked& other) const {
      return score < other.score || (score == other.score && position > other.position);
    }
  };
  struct Box {
    std::array<float, 4> corners;
    float area;
    std::int32_t label;
  };
  struct KeptBlock {
    std::array<std::array<float, kBlockBoxes>, 4> corners;
    std::array<float, kBlockBoxes> areas;
    std::array<std::int32_t, kBlockBoxes> labels;
    int count;
    const KeptBlock* earlier;
  };
  // Along the first axis. Exporters set classes apart by adding offsets to their boxes.
  struct Bands {
    std::int64_t count = 1;
    float start = 0;
    float density = 0;

    // It never falls as `x` rises.
    std::int64_t of(float x) const {
      const float band = std::min((x - start) * density, static_cast<float>(count));
      return band > 0 ? std::min(static_cast<std::int64_t>(band), count - 1) : 0;
    }
  };

  // A corner that is NaN makes the area NaN, and so overlaps nothing.
  bool overlaps_any(const Box& box, const KeptBlock& kept, float threshold) const {
    const int count = kept.count;
    const float pixel = pixel_;
    int overlaps = 0;
#pragma omp simd reduction(| : overlaps)
    for (int i = 0; i < count; ++i) {
      const auto common = [&](int axis) {
        const float low = kept.corners[axis][i];
        const float high = kept.corners[axis + 2][i];
        const float own_low = box.corners[axis];
        const float own_high = box.corners[axis + 2];
        return (high < own_high ? high : own_high) - (low > own_low ? low : own_low);
      };
      const float height = common(0);
      const float width = common(1);
      const float shared = (height + pixel) * (width + pixel);
      const float share = shared / (kept.areas[i] + box.area - shared);
      // NOLINTNEXTLINE(readability-implicit-bool-conversion): `&&` would keep the loop scalar.
      overlaps |= (height >= 0) & (width >= 0) & (shared > 0) & (share > threshold) &
                  (kept.labels[i] == box.label);
    }
    return overlaps != 0;
  }

  Box box_at(std::int64_t group, std::int64_t position, const LaunchArgs& args) const {
    const float* at = floats_of(args, 0) + (group / (groups_ / images_) * boxes_ + position) * 4;
    Box box{{at[0], at[1], at[2], at[3]}, (at[2] - at[0] + pixel_) * (at[3] - at[1] + pixel_), 0};
    if (has_classes_) {
      box.label = static_cast<const std::int32_t*>(
          args.inputs[op::Suppress::kClasses])[group * boxes_ + position];
    }
    return box;
  }

  // Each is about twice as wide as a box.
  Bands bands_for(std::int64_t group, std::span<const Ranked> candidates,
                  const LaunchArgs& args) const {
    if (most_bands_ == 1 || std::ssize(candidates) < 8 * kBlockBoxes) return {};
    float low = HUGE_VALF;
    float high = -HUGE_VALF;
    float widths = 0;
    for (const Ranked& candidate : candidates) {
      const Box box = box_at(group, candidate.position, args);
      if (!std::isfinite(box.area)) continue;
      low = std::min(low, box.corners[0]);
      high = std::max(high, box.corners[2]);
      widths += box.corners[2] - box.corners[0];
    }
    const float count = std::min((high - low) * static_cast<float>(candidates.size()) / widths / 2,
                                 static_cast<float>(most_bands_));
    if (!(count > 2 * kWidestReach) || !std::isnormal(count / (high - low))) return {};
    return {std::min(static_cast<std::int64_t>(count), most_bands_), low, count / (high - low)};
  }

  void run_group(std::int64_t group, const LaunchArgs& args, std::byte* workspace) const {
    const float* scores = floats_of(args, 1) + group * boxes_;
    const auto* is_candidate = static_cast<const std::uint8_t*>(args.inputs[2]) + group * boxes_;
    const float threshold = *floats_of(args, 3);
    auto* heap = part_of<Ranked>(workspace, 0);
    std::int64_t waiting = 0;
    for (std::int64_t i = 0; i < boxes_; ++i) {
      const void* next = std::memchr(is_candidate + i, 1, boxes_ - i);
      if (next == nullptr) break;
      i = static_cast<const std::uint8_t*>(next) - is_candidate;
      heap[waiting++] = {scores[i], i};
    }
    std::make_heap(heap, heap + waiting);

    const Bands bands = bands_for(group, std::span(heap, waiting), args);
    auto* unused = part_of<KeptBlock>(workspace, kept_offset_);
    // The latest block of each band, and then that of the wide boxes.
    auto** heads = part_of<KeptBlock*>(workspace, heads_offset_);
    std::fill_n(heads, bands.count + 1, nullptr);
    auto* positions = static_cast<std::int64_t*>(args.output) + group * most_;
    std::int64_t kept = 0;
    while (waiting > 0 && kept < most_) {
      std::pop_heap(heap, heap + waiting);
      const std::int64_t position = heap[--waiting].position;
      const Box box = box_at(group, position, args);
      const auto beats = [&](const KeptBlock* block) {
        while (block != nullptr && !overlaps_any(box, *block, threshold)) block = block->earlier;
        return block != nullptr;
      };
      const std::int64_t first = bands.of(box.corners[0]);
      const std::int64_t last = std::max(first, bands.of(box.corners[2]));
      if (std::any_of(heads + std::max<std::int64_t>(first - kWidestReach, 0), heads + last + 1,
                      beats) ||
          beats(heads[bands.count])) {
        continue;
      }
      KeptBlock*& head = heads[last - first > kWidestReach ? bands.count : first];
      if (head == nullptr || head->count == kBlockBoxes) {
        unused->count = 0;
        unused->earlier = head;
        head = unused++;
      }
      for (int side = 0; side < 4; ++side) head->corners[side][head->count] = box.corners[side];
      head->areas[head->count] = box.area;
      head->labels[head->count++] = box.label;
      positions[kept++] = position;
    }
    std::fill(positions + kept, positions + most_, -1);
  }

  std::int64_t images_;
  std::int64_t boxes_;
  std::int64_t groups_;
  std::int64_t most_;
  std::int64_t most_bands_;
  float pixel_;
  bool has_classes_;
  Team team_;
  WorkspaceLayout workspace_;
  std::int64_t kept_offset_;
  std::int64_t heads_offset_;
};

}  // namespace

std::unique_ptr<Tactic> make_suppress_tactic(const Layer& layer, Team team) {
  return std::make_unique<PlainTactic<SuppressLauncher>>(layer, team);
}

}  // namespace tinforge::cpu
