// Launch heuristics for fused kernels: the vector width, and whether a thread, a warp, a block or a
// cluster reduces each row. They aim at coalesced accesses and at filling the GPU.

#include "backends/cuda/tactics/program_configs.hpp"

#include <algorithm>
#include <cmath>

#include "backends/cuda/codegen/kernel_source.hpp"

namespace tinforge::cuda {
namespace {

using Kind = Instruction::Kind;

constexpr std::int64_t kClusterThreads = 512;
constexpr std::int64_t kMostInterleavedMembers = 64;
// Each one needs shared memory of its own.
constexpr std::int64_t kMostClusterReductions = 4;
// Shorter pieces of a row waste most of each access, unless neighbouring rows share it.
constexpr std::int64_t kShortestWholePiece = 32;
// So many threads keep one multiprocessor busy.
constexpr std::int64_t kFillingThreads = 512;
constexpr std::int64_t kSmallBlockThreads = 128;
constexpr std::int64_t kLargeBlockThreads = 256;
constexpr std::int64_t kFewestPointsForLargeBlocks = 1 << 18;
// Along a shorter axis, coalescing is not worth another order of threads.
constexpr std::int64_t kCoalescedElements = 8;
// A transposition stores pieces of this size, with at most so many threads.
constexpr std::int64_t kStoredPieceBytes = 64;
constexpr std::int64_t kMostBeside = 8;
constexpr std::int64_t kIdealVectorsPerThread = 3;
// With fewer rows for each multiprocessor, blocks shrink to a warp so that all get some.
constexpr std::int64_t kFewRowsPerMultiprocessor = 4;
// Clusters may have so many times the threads that fill the GPU.
constexpr double kMostClusterOversubscription = 8;

// The strides of the largest load that walks some axis in steps of one.
Ints leading_strides(const Layer& layer, const Sizes& typical) {
  Ints best;
  std::int64_t most = 0;
  for (const Instruction& step : layer.program->steps) {
    if (step.kind != Kind::load) continue;
    Ints strides = evaluate(step.affine.strides, typical);
    const std::int64_t size = product(layer.inputs[step.input].shape).evaluate(typical);
    if (std::ranges::count(strides, 1) == 0 || size <= most) continue;
    best = std::move(strides);
    most = size;
  }
  return best;
}

class Chooser {
 public:
  Chooser(const Layer& layer, const TacticContext& context, const GpuTarget& target)
      : layer_(layer),
        context_(context),
        target_(target),
        last_(layer.program->rank() - 1),
        first_row_axis_(layer.program->rank() - layer.program->row_axes),
        extents_(evaluate(layer.program->extents, context.typical)),
        strides_(leading_strides(layer, context.typical)),
        contiguous_(
            static_cast<int>(strides_.rend() - std::find(strides_.rbegin(), strides_.rend(), 1)) -
            1),
        length_(element_count(std::span(extents_).subspan(first_row_axis_))),
        rows_(element_count(std::span(extents_).first(first_row_axis_))) {}

  Configs for_points() const {
    const std::int64_t width = natural_width(last_);
    const TacticConfig plain =
        config(last_, width, 1,
               rows_ < kFewestPointsForLargeBlocks ? kSmallBlockThreads : kLargeBlockThreads);
    // A short last axis that both sides keep together moves as one element.
    const bool moves_runs =
        contiguous_ == last_ && last_ >= 2 && extents_[last_] <= kCoalescedElements;
    const int stored = moves_runs ? last_ - 1 : last_;
    const int loaded =
        moves_runs
            ? static_cast<int>(std::ranges::find(strides_, extents_[last_]) - strides_.begin())
            : contiguous_;
    if (loaded < 0 || loaded >= stored || extents_[stored] <= kCoalescedElements ||
        extents_[loaded] <= kCoalescedElements)
      return {plain};
    TacticConfig across = plain;
    across.parameters["across"] = loaded;
    TacticConfig tiled = across;
    const std::int64_t bytes = width * width_of(layer_.outputs[0].dtype);
    tiled.parameters["beside"] =
        std::clamp<std::int64_t>(kStoredPieceBytes / bytes, 1, kMostBeside);
    if (moves_runs) tiled.parameters["stored_axes"] = 2;
    // With a device size, the blocks that have work must come first.
    if (!layer_.device_symbol.empty()) return {plain, across};
    return {tiled, plain, across};
  }

  Configs for_rows() const {
    const int beside = first_row_axis_ - 1;
    if (beside >= 0 && contiguous_ == beside && extents_[beside] >= kCoalescedElements)
      return for_rows(beside, true, 3);
    const bool has_short_pieces = beside >= 0 && first_row_axis_ < last_ && contiguous_ == last_ &&
                                  extents_[last_] < kShortestWholePiece &&
                                  strides_[beside] == extents_[last_];
    if (!has_short_pieces) return for_rows(last_, false, 3);
    Configs configs = for_rows(last_, true, 2);
    for (TacticConfig& one : configs) one.parameters["interleaved"] = 1;
    std::ranges::move(for_rows(last_, false, 2), std::back_inserter(configs));
    return configs;
  }

 private:
  std::int64_t natural_width(int axis) const {
    std::int64_t narrowest = width_of(layer_.outputs.back().dtype);
    for (const Operand& input : layer_.inputs)
      narrowest = std::min(narrowest, width_of(input.dtype));
    return widest_vector(layer_.program->extents[axis], narrowest <= 2 ? 8 : 16 / narrowest);
  }

  TacticConfig config(int axis, std::int64_t width, std::int64_t group, std::int64_t threads,
                      std::int64_t cluster = 1) const {
    const std::int64_t all = rows_ * group * cluster / (axis < first_row_axis_ ? width : 1);
    TacticConfig made{{},
                      {{"axis", axis},
                       {"width", width},
                       {"group", group},
                       {"threads", threads},
                       {"early", all <= kFillingThreads * target_.multiprocessors}}};
    if (cluster > 1) made.parameters["cluster"] = cluster;
    return made;
  }

  Configs for_rows(int axis, bool is_interleaved, std::size_t count) const {
    const bool is_across = axis < first_row_axis_;
    const std::int64_t width = std::min<std::int64_t>(natural_width(axis), is_across ? 4 : 8);
    const std::int64_t vectors = std::max<std::int64_t>(is_across ? length_ : length_ / width, 1);
    const std::int64_t teams = std::max<std::int64_t>(is_across ? rows_ / width : rows_, 1);
    // With many rows a thread does best with a few vectors; with few, the chip needs every thread.
    const double filling =
        static_cast<double>(target_.multiprocessors) * kFillingThreads / static_cast<double>(teams);
    const double ideal =
        std::min(static_cast<double>(vectors),
                 std::max(static_cast<double>(vectors) / kIdealVectorsPerThread, filling));
    std::vector<std::pair<double, TacticConfig>> costed;
    const auto consider = [&](std::int64_t group, std::int64_t threads, std::int64_t cluster) {
      const std::int64_t members = group * cluster;
      const double waste =
          static_cast<double>(round_up(vectors, members)) / static_cast<double>(vectors);
      costed.emplace_back(std::abs(std::log2(static_cast<double>(members) / ideal)) + waste,
                          config(axis, width, group, threads, cluster));
    };
    for (const std::int64_t group : {1, 2, 4, 8, 16, 32, 64, 96, 128, 256, 512, 1024}) {
      if (group >= 2 * vectors || (is_interleaved && group > kMostInterleavedMembers)) continue;
      consider(group,
               is_interleaved ? std::max(std::clamp<std::int64_t>(16 * group, kSmallBlockThreads,
                                                                  kLargeBlockThreads),
                                         8 * group)
                              : round_up(teams < kFewRowsPerMultiprocessor * target_.multiprocessors
                                             ? 32
                                             : kSmallBlockThreads,
                                         group),
               1);
    }
    const std::int64_t group = is_interleaved ? kMostInterleavedMembers : kClusterThreads;
    const bool may_cluster =
        target_.has_clusters() && std::ranges::count(layer_.program->steps, Kind::reduce,
                                                     &Instruction::kind) <= kMostClusterReductions;
    for (const std::int64_t cluster : {2, 4, 8}) {
      const auto members = static_cast<double>(group * cluster);
      if (may_cluster && vectors >= kIdealVectorsPerThread * group * cluster &&
          members <= kMostClusterOversubscription * filling)
        consider(group, kClusterThreads, cluster);
    }
    return cheapest(std::move(costed), count, context_);
  }

  const Layer& layer_;
  const TacticContext& context_;
  const GpuTarget& target_;
  int last_;
  int first_row_axis_;
  Ints extents_;
  Ints strides_;
  /// The last axis whose stride there is 1, or -1.
  int contiguous_;
  std::int64_t length_;
  std::int64_t rows_;
};

}  // namespace

Configs list_program_configs(const Layer& layer, const TacticContext& context,
                             const GpuTarget& target) {
  if (layer.anchor) return {};
  const Chooser chooser(layer, context, target);
  return layer.program->row_axes == 0 ? chooser.for_points() : chooser.for_rows();
}

}  // namespace tinforge::cuda
