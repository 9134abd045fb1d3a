// Attention for one query, as in a step of decoding, where reading the cache is all the cost. The
// heads that share a key/value head read it once, where it lies and in its own type. If there are
// too few of those for the threads, the keys are split, and the parts' results are summed.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backends/cpu/simd/dequantize.hpp"
#include "backends/cpu/tactics.hpp"
#include "base/convert.hpp"

namespace tinforge::cpu {
namespace {

// Keys or values of so many elements stay in the first-level cache while each head reads them.
constexpr std::int64_t kKeyBlockElements = 1024;
constexpr std::int64_t kFewestKeysInPart = 128;

class DecodeLauncher final : public Launcher {
 public:
  DecodeLauncher(const Layer& layer, const Sizes& sizes, Team team)
      : attention_(*layer.as<op::Attention>()),
        type_(layer.anchor_type.dtype),
        batch_(layer.inputs[0].shape[0].evaluate(sizes)),
        keys_(layer.inputs[1].shape[1].evaluate(sizes)),
        shared_heads_(layer.inputs[1].shape[2].evaluate(sizes)),
        group_(layer.inputs[0].shape[2].evaluate(sizes) / shared_heads_),
        head_size_(layer.inputs[1].shape[3].value()),
        value_size_(layer.inputs[2].shape[3].value()),
        block_keys_(
            std::max<std::int64_t>(kKeyBlockElements / std::max(head_size_, value_size_), 4)),
        pitch_(round_up(keys_, 16)),
        groups_(batch_ * shared_heads_),
        team_(team.sized_for(static_cast<double>(groups_ * keys_ * (head_size_ + value_size_)))),
        most_parts_(team_.size() / std::gcd<std::int64_t>(team_.size(), groups_)) {
    for (int input = 0; input < operand::kMask + attention_.has_mask; ++input) {
      const Ints shape = evaluate(layer.inputs[input].shape, sizes);
      strides_[input] = evaluate(layer.inputs[input].strides, sizes);
      for (int axis = 0; axis < 4; ++axis) strides_[input][axis] *= shape[axis] == 1 ? 0 : 1;
    }
    mask_selects_ = attention_.has_mask && layer.inputs[operand::kMask].dtype == kSelectingMask;
    scores_offset_ = shared_.add<float>(groups_ * group_ * pitch_);
    parts_offset_ = shared_.add<float>(groups_ * most_parts_ * group_ * value_size_);
    queries_offset_ = workspace_.add<float>(group_ * head_size_);
    block_offset_ = workspace_.add<float>(block_keys_ * std::max(head_size_, value_size_));
    weights_offset_ = workspace_.add<float>(group_ * pitch_);
    mask_offset_ = workspace_.add<float>(keys_);
    factors_offset_ = workspace_.add<float>(group_);
  }

  std::size_t scratch_bytes() const override {
    return shared_.bytes() + team_.scratch_bytes(workspace_.bytes());
  }

  void launch(const LaunchArgs& args) override {
    std::int64_t longest = 0;
    for (std::int64_t item = 0; item < batch_; ++item)
      longest = std::max(longest, length_of(args, item));
    const Team team =
        team_.sized_for(static_cast<double>(groups_ * longest * (head_size_ + value_size_)));
    const std::int64_t parts = std::clamp<std::int64_t>(longest / kFewestKeysInPart, 1,
                                                        team.size() == 1 ? 1 : most_parts_);
    const auto each_part = [&](const auto& run) {
      team.run(
          groups_ * parts, part_of<std::byte>(args.scratch, shared_.bytes()), workspace_.bytes(),
          [&](std::int64_t task, std::byte* workspace) {
            const std::int64_t item = task / parts / shared_heads_;
            const std::int64_t length = length_of(args, item);
            run(Part{args, workspace, task, task / parts, item, task / parts % shared_heads_,
                     length, length * (task % parts) / parts, length * (task % parts + 1) / parts});
          });
    };
    if (parts > 1) each_part([&](const Part& part) { score(part); });
    each_part([&](const Part& part) {
      if (parts == 1) score(part);
      mix_values(part);
    });
    store_sums(args, parts);
  }

 private:
  // The keys from `first` to `end`, of one key/value head of one sequence.
  struct Part {
    const LaunchArgs& args;
    std::byte* workspace;
    std::int64_t task;
    std::int64_t group;
    std::int64_t item;
    std::int64_t shared_head;
    std::int64_t length;
    std::int64_t first;
    std::int64_t end;
  };

  std::int64_t length_of(const LaunchArgs& args, std::int64_t item) const {
    if (!attention_.has_lengths) return keys_;
    return static_cast<const std::int64_t*>(args.inputs[attention_.extents_at()])[item];
  }

  // Rows of an input in float32, in place or in the workspace at `offset`.
  Rows rows_of(const Part& part, int input, std::int64_t first, std::int64_t stride, TileSize size,
               std::int64_t offset) const {
    first += part.item * strides_[input][0];
    if (type_ == DataType::float32) return {floats_of(part.args, input) + first, stride};
    auto* wide = part_of<float>(part.workspace, offset);
    compact_.widen(type_, static_cast<const std::uint16_t*>(part.args.inputs[input]) + first,
                   stride, size, wide);
    return {wide, size.columns};
  }

  Rows cache_rows(const Part& part, int input, std::int64_t key, TileSize size) const {
    const Ints& strides = strides_[input];
    return rows_of(part, input, key * strides[1] + part.shared_head * strides[2], strides[1], size,
                   block_offset_);
  }

  // Each of the `passes` over a block fetches a share of one that is to come, so that the memory is
  // never idle.
  void prefetch(const Part& part, int input, std::int64_t key, std::int64_t pass,
                std::int64_t passes) const {
    constexpr std::int64_t kLine = 64;
    const Ints& strides = strides_[input];
    const std::int64_t width = width_of(type_);
    const auto* head = static_cast<const std::byte*>(part.args.inputs[input]) +
                       (part.item * strides[0] + part.shared_head * strides[2]) * width;
    key += 2 * block_keys_;
    const std::int64_t end = std::min(part.end, key + block_keys_ * (pass + 1) / passes);
    for (key += block_keys_ * pass / passes; key < end; ++key) {
      for (std::int64_t at = 0; at < (input == 1 ? head_size_ : value_size_) * width; at += kLine)
        __builtin_prefetch(head + key * strides[1] * width + at);
    }
  }

  float* scores_of(const Part& part) const {
    return part_of<float>(part.args.scratch, scores_offset_) + part.group * group_ * pitch_;
  }

  void score(const Part& part) const {
    const Rows queries = rows_of(part, 0, part.shared_head * group_ * strides_[0][2],
                                 strides_[0][2], {group_, head_size_}, queries_offset_);
    for (std::int64_t key = part.first; key < part.end; key += block_keys_) {
      const TileSize size{std::min(block_keys_, part.end - key), head_size_};
      const Rows keys = cache_rows(part, 1, key, size);
      for (std::int64_t head = 0; head < group_; ++head) {
        prefetch(part, 1, key, head, group_);
        kernels_.dots(queries.data + head * queries.stride, keys, size,
                      scores_of(part) + head * pitch_ + key);
      }
    }
  }

  const float* mask_row(const Part& part, std::int64_t head) const {
    if (!attention_.has_mask) return nullptr;
    const Ints& strides = strides_[operand::kMask];
    const float* mask = floats_of(part.args, operand::kMask) + part.item * strides[0] +
                        (part.shared_head * group_ + head) * strides[1];
    if (strides[3] == 1) return mask;
    auto* copy = part_of<float>(part.workspace, mask_offset_);
    for (std::int64_t i = 0; i < part.length; ++i)
      std::memcpy(copy + i, mask + i * strides[3], sizeof *copy);
    return copy;
  }

  // Returns the factor that makes the weights sum to 1.
  float exponentiate(const Part& part, std::int64_t head, float* weights) const {
    std::copy_n(scores_of(part) + head * pitch_, part.length, weights);
    const float scale = cap_scores(attention_, weights, part.length);
    const float sum =
        kernels_.exponentiate(weights, part.length, scale, mask_row(part, head), mask_selects_);
    if (!gives_zeros(attention_, part.length, sum)) return 1 / sum;
    std::fill_n(weights, part.length, 0.0F);
    return 1;
  }

  // Each part takes the softmax of whole rows, which costs little beside the values.
  void mix_values(const Part& part) const {
    auto* weights = part_of<float>(part.workspace, weights_offset_);
    auto* factors = part_of<float>(part.workspace, factors_offset_);
    for (std::int64_t head = 0; head < group_; ++head)
      factors[head] = exponentiate(part, head, weights + head * pitch_);
    float* sums =
        part_of<float>(part.args.scratch, parts_offset_) + part.task * group_ * value_size_;
    std::fill_n(sums, group_ * value_size_, 0.0F);
    for (std::int64_t key = part.first; key < part.end; key += block_keys_) {
      const std::int64_t count = std::min(block_keys_, part.end - key);
      const Rows values = cache_rows(part, 2, key, {count, value_size_});
      for (std::int64_t column = 0; column < value_size_; column += kernels_.panel_columns) {
        prefetch(part, 2, key, column / kernels_.panel_columns,
                 ceil_div(value_size_, kernels_.panel_columns));
        kernels_.multiply({.left = {weights + key, pitch_},
                           .right = {values.data + column, values.stride},
                           .start = {sums + column, value_size_},
                           .result = {sums + column, value_size_},
                           .rows = group_,
                           .columns = std::min(kernels_.panel_columns, value_size_ - column),
                           .k_size = count});
      }
    }
    for (std::int64_t head = 0; head < group_; ++head) {
      for (float& sum : std::span(sums + head * value_size_, value_size_)) sum *= factors[head];
    }
  }

  void store_sums(const LaunchArgs& args, std::int64_t parts) const {
    const std::int64_t count = group_ * value_size_;
    for (std::int64_t group = 0; group < groups_; ++group) {
      float* sums = part_of<float>(args.scratch, parts_offset_) + group * parts * count;
      for (const float* part = sums + count; part != sums + parts * count; part += count)
        std::transform(sums, sums + count, part, sums, std::plus());
      Tensor target(type_, {count},
                    part_of<std::byte>(args.output, group * count * width_of(type_)));
      convert(Tensor(DataType::float32, {count}, sums), target);
    }
  }

  const GemmKernels& kernels_ = gemm_kernels();
  const CompactKernels& compact_ = compact_kernels();
  op::Attention attention_;
  DataType type_;
  std::int64_t batch_;
  std::int64_t keys_;
  std::int64_t shared_heads_;
  std::int64_t group_;  ///< The heads that share one.
  std::int64_t head_size_;
  std::int64_t value_size_;
  std::int64_t block_keys_;
  std::int64_t pitch_;
  std::int64_t groups_;
  Team team_;
  std::int64_t most_parts_;
  /// Of q, k, v and the mask, with 0 on axes of size 1.
  std::array<Ints, 4> strides_;
  bool mask_selects_;
  WorkspaceLayout shared_;
  std::int64_t scores_offset_;
  std::int64_t parts_offset_;
  WorkspaceLayout workspace_;
  std::int64_t queries_offset_;
  std::int64_t block_offset_;
  std::int64_t weights_offset_;
  std::int64_t mask_offset_;
  std::int64_t factors_offset_;
};

class DecodeTactic final : public PlainTactic<DecodeLauncher> {
 public:
  DecodeTactic(const Layer& layer, std::unique_ptr<Tactic> general, Team team)
      : PlainTactic(layer, team), general_(std::move(general)) {}

  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    const bool is_step = layer().inputs[0].shape[1].evaluate(sizes) == 1 &&
                         layer().inputs[1].shape[1].evaluate(sizes) > 0;
    return is_step ? PlainTactic::prepare(sizes) : general_->prepare(sizes);
  }

 private:
  std::unique_ptr<Tactic> general_;
};

}  // namespace

std::unique_ptr<Tactic> with_decode_attention(const Layer& layer, std::unique_ptr<Tactic> general,
                                              Team team) {
  const auto suits = [&](const Operand& input) {
    return !input.is_constant && input.shape[3].is_constant() && input.shape[3] != 0 &&
           input.shape[3].value() % gemm_kernels().lanes == 0;
  };
  if (layer.program || layer.as<op::Attention>()->is_packed ||
      layer.outputs[0].dtype != layer.anchor_type.dtype ||
      !std::ranges::all_of(std::span(layer.inputs).first(3), suits)) {
    return general;
  }
  return std::make_unique<DecodeTactic>(layer, std::move(general), team);
}

}  // namespace tinforge::cpu
