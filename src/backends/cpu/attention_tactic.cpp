// Fused attention, blocked over queries: Q K', softmax and P V run while a block's scores are in
// cache, so the whole score matrix never exists. Masked-out keys at either end are skipped. Packed
// sequences are spans of one long row of tokens.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "backends/cpu/gemm/panels.hpp"
#include "backends/cpu/tactics.hpp"

namespace tinforge::cpu {
namespace {

// Queries whose scores exist at one time.
constexpr std::int64_t kBlockQueries = 4 * kStripRows;
static_assert(kBlockQueries <= kMaskTile, "a block may span two rows of mask tiles at most");
// With fewer queries than this, packing keys and values costs more than it saves.
constexpr std::int64_t kFewestToPack = 4;
// For Team::sized_for: reading the keys costs as much as so many more queries, and so many
// multiply-adds of q k' count as one element.
constexpr std::int64_t kOverheadQueries = 8;
constexpr double kScoreMultiplyAddsPerElement = 4;

// A rank-4 operand, with stride 0 on axes that broadcast.
struct View {
  Ints shape;
  Ints strides;

  View() = default;
  View(const Operand& operand, const Sizes& sizes)
      : shape(evaluate(operand.shape, sizes)), strides(evaluate(operand.strides, sizes)) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) strides[axis] = 0;
    }
  }

  bool exists() const { return !shape.empty(); }
  std::int64_t at(std::int64_t i, std::int64_t j, std::int64_t k) const {
    return i * strides[0] + j * strides[1] + k * strides[2];
  }
};

// A task is a range of one head's queries. It packs the head's keys and values once, and then takes
// a block of queries through both matmuls while their scores are in cache.
class AttentionLauncher final : public Launcher {
 public:
  AttentionLauncher(const Layer& layer, const Sizes& sizes, Team team)
      : kernels_(gemm_kernels()),
        attention_(*layer.as<op::Attention>()),
        q_(layer.inputs[0], sizes),
        k_(layer.inputs[1], sizes),
        v_(layer.inputs[2], sizes),
        batch_(attention_.is_packed ? layer.inputs[attention_.extents_at()].shape[0].evaluate(sizes)
                                    : q_.shape[0]),
        heads_(q_.shape[2]),
        keys_(attention_.is_packed ? layer.inputs[operand::kMask].shape[3].evaluate(sizes)
                                   : k_.shape[1]),
        queries_(attention_.is_packed ? keys_ : q_.shape[1]),
        head_size_(k_.shape[3]),
        value_head_size_(v_.shape[3]),
        packs_keys_(queries_ >= kFewestToPack),
        packs_values_(packs_keys_ || value_head_size_ % kernels_.lanes != 0),
        scores_stride_(round_up(keys_, 16) | 16),
        team_(team.sized_for(
            static_cast<double>(q_.shape[0] * heads_ * (q_.shape[1] + kOverheadQueries)) *
            static_cast<double>(keys_ * head_size_) / kScoreMultiplyAddsPerElement)) {
    const op::Attention& attention = *layer.as<op::Attention>();
    if (attention.has_mask) {
      mask_ = View(layer.inputs[operand::kMask], sizes);
      mask_selects_ = layer.inputs[operand::kMask].dtype == kSelectingMask;
    }
    if (attention.has_mask_tiles) summary_ = View(layer.inputs[attention.tiles_at()], sizes);
    const std::int64_t parts = ceil_div(team_.size(), batch_ * heads_);
    task_queries_ = round_up(ceil_div(queries_, parts), kBlockQueries);
    keys_offset_ = workspace_.add<float>(packs_keys_ ? Panels(head_size_, keys_).size() : 0);
    values_offset_ =
        workspace_.add<float>(packs_values_ ? Panels(keys_, value_head_size_).size() : 0);
    scores_offset_ = workspace_.add<float>(std::min(queries_, kBlockQueries) * scores_stride_);
    mask_offset_ = workspace_.add<float>(keys_);
  }

  std::size_t scratch_bytes() const override { return team_.scratch_bytes(workspace_.bytes()); }

  void launch(const LaunchArgs& args) override {
    team_.run(batch_ * heads_ * ceil_div(queries_, task_queries_), args.scratch, workspace_.bytes(),
              [&](std::int64_t task, std::byte* workspace) { run_task(task, args, workspace); });
  }

 private:
  // One sequence's tokens. Queries and keys are counted from its first.
  struct Span {
    std::int64_t first_row;
    std::int64_t first_in_mask;
    std::int64_t length;
  };
  struct Work {
    const LaunchArgs& args;
    std::byte* workspace;
    std::int64_t batch;
    std::int64_t head;
    Span span;
    const float* queries = nullptr;
    const float* keys = nullptr;
    const float* values = nullptr;
    bool may_skip = false;
    std::int64_t query = 0;
    std::int64_t rows = 0;
    std::int64_t first_key = 0;
    std::int64_t key_count = 0;
  };

  Panels key_panels(const Work& work) const { return {head_size_, work.span.length}; }
  Panels value_panels(const Work& work) const { return {work.span.length, value_head_size_}; }

  void run_task(std::int64_t task, const LaunchArgs& args, std::byte* workspace) const {
    const std::int64_t parts = ceil_div(queries_, task_queries_);
    Work work{args, workspace, task / parts / heads_, task / parts % heads_, {0, 0, keys_}};
    if (attention_.is_packed || attention_.has_lengths) {
      const void* extents = args.inputs[attention_.extents_at()];
      if (attention_.is_packed) work.span = static_cast<const Span*>(extents)[work.batch];
      if (attention_.has_lengths)
        work.span.length = static_cast<const std::int64_t*>(extents)[work.batch];
    }
    work.query = task % parts * task_queries_;
    const std::int64_t end =
        std::min(attention_.is_packed ? work.span.length : queries_, work.query + task_queries_);
    if (work.query >= end) return;
    const std::int64_t shared_head = work.head / (heads_ / k_.shape[2]);
    work.queries = floats_of(args, 0) + q_.at(work.batch, work.span.first_row, work.head);
    work.keys = floats_of(args, 1) + k_.at(work.batch, work.span.first_row, shared_head);
    work.values = floats_of(args, 2) + v_.at(work.batch, work.span.first_row, shared_head);
    work.may_skip = summary_.exists() && is_tame(work, end);
    if (packs_keys_) {
      key_panels(work).pack(work.keys, 1, k_.strides[1], part_of<float>(workspace, keys_offset_));
      work.keys = part_of<float>(workspace, keys_offset_);
    }
    if (packs_values_) {
      value_panels(work).pack(work.values, v_.strides[1], 1,
                              part_of<float>(workspace, values_offset_));
      work.values = part_of<float>(workspace, values_offset_);
    }
    for (; work.query < end; work.query += work.rows) {
      work.rows = std::min(kBlockQueries, end - work.query);
      find_visible_keys(work);
      score(work);
      mix_values(work);
    }
  }

  // A hidden key still counts if its score is a NaN or huge, or if its value is not finite. These
  // sums bound every score at least as tightly as kTameMagnitude does.
  bool is_tame(const Work& work, std::int64_t end_query) const {
    constexpr float kLargestSum = 1024 * kTameMagnitude * kTameMagnitude;
    const float* queries = work.queries + work.query * q_.strides[1];
    const auto sum = [&](Rows rows, TileSize size) {
      return kernels_.sum_squares(rows, size, nullptr);
    };
    return sum({queries, q_.strides[1]}, {end_query - work.query, head_size_}) +
               sum({work.keys, k_.strides[1]}, {work.span.length, head_size_}) +
               sum({work.values, v_.strides[1]}, {work.span.length, value_head_size_}) <
           kLargestSum;
  }

  // Leaves out the keys at either end that the mask hides from the whole block.
  void find_visible_keys(Work& work) const {
    work.first_key = 0;
    work.key_count = work.span.length;
    if (!work.may_skip) return;
    const auto* tiles = static_cast<const MaskTile*>(work.args.inputs[attention_.tiles_at()]);
    const std::int64_t shift = work.span.first_in_mask;
    const auto is_hidden = [&](std::int64_t column) {
      const auto hides = [&](std::int64_t query) {
        return tiles[summary_.at(work.batch, work.head, (shift + query) / kMaskTile) +
                     column * summary_.strides[3]] == MaskTile::hidden;
      };
      return hides(work.query) && hides(work.query + work.rows - 1);
    };
    std::int64_t first = shift / kMaskTile;
    std::int64_t last = ceil_div(shift + work.span.length, kMaskTile);
    while (last > first && is_hidden(last - 1)) --last;
    if (last == first) return;
    while (is_hidden(first)) ++first;
    work.first_key = std::max<std::int64_t>(first * kMaskTile - shift, 0) / kernels_.panel_columns *
                     kernels_.panel_columns;
    work.key_count = std::min(work.span.length, last * kMaskTile - shift) - work.first_key;
  }

  void score(const Work& work) const {
    const float* queries = work.queries + work.query * q_.strides[1];
    auto* scores = part_of<float>(work.workspace, scores_offset_);
    if (!packs_keys_) {
      const Rows keys{work.keys + work.first_key * k_.strides[1], k_.strides[1]};
      for (std::int64_t row = 0; row < work.rows; ++row) {
        kernels_.dots(queries + row * q_.strides[1], keys, {work.key_count, head_size_},
                      scores + row * scores_stride_);
      }
      return;
    }
    const std::int64_t padded = round_up(work.key_count, kernels_.lanes);
    for (std::int64_t key = 0; key < padded; key += kernels_.panel_columns) {
      kernels_.multiply({.left = {queries, q_.strides[1]},
                         .right = key_panels(work).panel(work.keys, work.first_key + key),
                         .result = {scores + key, scores_stride_},
                         .rows = work.rows,
                         .columns = std::min(kernels_.panel_columns, padded - key),
                         .k_size = head_size_});
    }
  }

  const float* mask_row(const Work& work, std::int64_t row) const {
    if (!mask_.exists()) return nullptr;
    const std::int64_t stride = mask_.strides[3];
    const std::int64_t shift = work.span.first_in_mask;
    const float* mask = floats_of(work.args, operand::kMask) + (shift + work.first_key) * stride +
                        mask_.at(work.batch, work.head, shift + work.query + row);
    if (stride == 1) return mask;
    auto* copy = part_of<float>(work.workspace, mask_offset_);
    for (std::int64_t i = 0; i < work.key_count; ++i)
      std::memcpy(copy + i, mask + i * stride, sizeof *copy);
    return copy;
  }

  void mix_values(const Work& work) const {
    auto* scores = part_of<float>(work.workspace, scores_offset_);
    std::array<float, kBlockQueries> factors;
    for (std::int64_t row = 0; row < work.rows; ++row) {
      float* weights = scores + row * scores_stride_;
      const float scale = cap_scores(attention_, weights, work.key_count);
      const float sum =
          kernels_.exponentiate(weights, work.key_count, scale, mask_row(work, row), mask_selects_);
      const bool is_zero = gives_zeros(attention_, work.span.length, sum);
      if (is_zero) std::fill_n(weights, work.key_count, 0.0F);
      factors[row] = is_zero ? 1 : 1 / sum;
    }
    const std::int64_t stride = heads_ * value_head_size_;
    const std::int64_t first_row =
        attention_.is_packed ? work.span.first_row : work.batch * queries_;
    float* output = static_cast<float*>(work.args.output) + (first_row + work.query) * stride +
                    work.head * value_head_size_;
    for (std::int64_t column = 0; column < value_head_size_; column += kernels_.panel_columns) {
      const Rows values =
          packs_values_
              ? value_panels(work).panel(work.values, column, work.first_key)
              : Rows{work.values + work.first_key * v_.strides[1] + column, v_.strides[1]};
      kernels_.multiply({.left = {scores, scores_stride_},
                         .right = values,
                         .result = {output + column, stride},
                         .rows = work.rows,
                         .columns = std::min(kernels_.panel_columns, value_head_size_ - column),
                         .k_size = work.key_count});
    }
    const std::int64_t width = width_of(DataType::float32);
    const std::array operands{Tile{part_of<std::byte>(output, 0), stride * width},
                              Tile{part_of<std::byte>(factors.data(), 0), width, true}};
    multiply_rows_(operands.data(), operands[0], {work.rows, value_head_size_});
  }

  const GemmKernels& kernels_;
  TileKernel multiply_rows_ = float_kernel(Opcode::mul);
  op::Attention attention_;
  View q_;
  View k_;
  View v_;
  View mask_;
  bool mask_selects_ = false;
  View summary_;
  std::int64_t batch_;
  std::int64_t heads_;
  /// Of one sequence, at most.
  std::int64_t keys_;
  std::int64_t queries_;
  std::int64_t head_size_;
  std::int64_t value_head_size_;
  bool packs_keys_;
  bool packs_values_;
  std::int64_t scores_stride_;
  Team team_;
  std::int64_t task_queries_;
  WorkspaceLayout workspace_;
  std::int64_t keys_offset_;
  std::int64_t values_offset_;
  std::int64_t scores_offset_;
  std::int64_t mask_offset_;
};

}  // namespace

bool gives_zeros(const op::Attention& attention, std::int64_t keys, float sum) {
  return keys == 0 || (attention.zeroes_hidden_rows && sum == 0) ||
         (attention.zeroes_nan_rows && (sum == 0 || std::isnan(sum)));
}

float cap_scores(const op::Attention& attention, float* scores, std::int64_t count) {
  if (attention.softcap == 0) return static_cast<float>(attention.scale);
  auto factor = static_cast<float>(attention.scale / attention.softcap);
  const std::array operands{Tile{part_of<std::byte>(scores, 0)},
                            Tile{part_of<std::byte>(&factor, 0), 0, true}};
  float_kernel(Opcode::mul)(operands.data(), operands[0], {1, count});
  float_kernel(Opcode::tanh)(operands.data(), operands[0], {1, count});
  return static_cast<float>(attention.softcap);
}

std::unique_ptr<Tactic> make_attention_tactic(const Layer& layer, Team team) {
  return with_decode_attention(layer, std::make_unique<PlainTactic<AttentionLauncher>>(layer, team),
                               team);
}

}  // namespace tinforge::cpu
