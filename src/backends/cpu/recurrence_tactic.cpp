// RNN, GRU and LSTM in one layer. At each step, a task multiplies a block of the state by all
// gates' weights for some hidden units, and applies the gates while they are in cache.
#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/gemm/panels.hpp"
#include "backends/cpu/tactics.hpp"

namespace tinforge::cpu {
namespace {

constexpr std::int64_t kRecurrenceBlockRows = 4 * kStripRows;
// This many multiply-adds take about as long as touching one element.
constexpr double kRecurrenceMultiplyAddsPerElement = 4;

// One task's rows and hidden units, as tiles.
class GateBlock {
 public:
  explicit GateBlock(TileSize size) : size_(size) {}

  // Each returns `result`, which may be an operand.
  Tile apply(Opcode opcode, Tile result, Tile a, Tile b = {}) const {
    const std::array operands{a, b};
    float_kernel(opcode)(operands.data(), result, size_);
    return result;
  }
  Tile activate(Opcode activation, Tile own, Tile input) const {
    return apply(activation, own, apply(Opcode::add, own, own, input));
  }

 private:
  TileSize size_;
};

class RecurrenceLauncher final : public Launcher {
 public:
  RecurrenceLauncher(const Layer& layer, const Sizes& sizes, Team team)
      : op_(*layer.as<op::Recurrence>()),
        steps_(layer.inputs[0].shape[0].evaluate(sizes)),
        batch_(layer.inputs[0].shape[1].evaluate(sizes)),
        hidden_(layer.inputs[operand::kWeights].shape[0].value()),
        panels_(hidden_, hidden_),
        state_bytes_(batch_ * hidden_ * std::int64_t{sizeof(float)}),
        team_(team.sized_for(static_cast<double>(batch_ * op_.gates() * hidden_ * hidden_) /
                             kRecurrenceMultiplyAddsPerElement)),
        width_(block_width()),
        workspace_bytes_(op_.gates() * kRecurrenceBlockRows * width_ *
                         std::int64_t{sizeof(float)}) {}

  std::size_t scratch_bytes() const override {
    return round_up(state_bytes_, 64) + team_.scratch_bytes(workspace_bytes_);
  }

  void launch(const LaunchArgs& args) override {
    // The hidden state alternates between two buffers, and ends in the output.
    auto* state = static_cast<float*>(steps_ % 2 == 0 ? args.output : args.scratch);
    auto* next = static_cast<float*>(steps_ % 2 == 0 ? args.scratch : args.output);
    std::memcpy(state, args.inputs[op::Recurrence::kFirstState], state_bytes_);
    if (op_.states() > 1)
      std::memcpy(args.more_outputs[0], args.inputs[op::Recurrence::kFirstState + 1], state_bytes_);
    const std::int64_t row_blocks = ceil_div(batch_, kRecurrenceBlockRows);
    std::int64_t now = 0;
    const std::int64_t tasks = row_blocks * ceil_div(hidden_, width_);
    const Team::Task task = [&](std::int64_t index, std::byte* workspace) {
      // Alone, a thread starts each step with the weights that the last one left in its cache.
      if (team_.size() == 1 && now % 2 == 1) index = tasks - 1 - index;
      run_block(args, {now, index % row_blocks * kRecurrenceBlockRows, index / row_blocks * width_},
                state, next, part_of<float>(workspace, 0));
    };
    for (std::int64_t step = 0; step < steps_; ++step, std::swap(state, next)) {
      now = op_.backwards ? steps_ - 1 - step : step;
      team_.run(tasks, part_of<std::byte>(args.scratch, round_up(state_bytes_, 64)),
                workspace_bytes_, task);
    }
  }

 private:
  struct Place {
    std::int64_t step;
    std::int64_t row;
    std::int64_t unit;
  };

  // Few rows need more units to pay for starting each gate's kernels, if no thread then idles.
  std::int64_t block_width() const {
    const GemmKernels& kernels = gemm_kernels();
    const bool is_wide =
        batch_ <= kStripRows && ceil_div(hidden_, kernels.row_columns) >= team_.size();
    return is_wide ? kernels.row_columns : kernels.panel_columns;
  }

  static Tile tile_at(const float* data, std::int64_t stride) {
    return {reinterpret_cast<std::byte*>(const_cast<float*>(data)),
            stride * std::int64_t{sizeof(float)}};
  }

  void run_block(const LaunchArgs& args, Place at, const float* state, float* next,
                 float* workspace) const {
    const TileSize size{std::min(kRecurrenceBlockRows, batch_ - at.row),
                        std::min(width_, hidden_ - at.unit)};
    const std::int64_t all_gates = op_.gates() * hidden_;
    std::array<Tile, 4> own;
    std::array<Tile, 4> input;
    for (int gate = 0; gate < op_.gates(); ++gate) {
      float* accumulators = workspace + gate * kRecurrenceBlockRows * width_;
      panels_.multiply({.left = {state + at.row * hidden_, hidden_},
                        .start = {floats_of(args, operand::kBias) + gate * hidden_ + at.unit, 0},
                        .result = {accumulators, width_},
                        .rows = size.rows,
                        .columns = size.columns,
                        .k_size = hidden_},
                       floats_of(args, operand::kWeights) + gate * panels_.size(), at.unit);
      own[gate] = tile_at(accumulators, width_);
      input[gate] = tile_at(
          floats_of(args, 0) + (at.step * batch_ + at.row) * all_gates + gate * hidden_ + at.unit,
          all_gates);
    }
    const std::int64_t offset = at.row * hidden_ + at.unit;
    const Tile before = tile_at(state + offset, hidden_);
    const Tile memory = op_.states() > 1
                            ? tile_at(static_cast<float*>(args.more_outputs[0]) + offset, hidden_)
                            : Tile();
    const auto [hidden, new_memory] = apply_gates(GateBlock(size), own, input, before, memory);

    const auto* lengths = static_cast<const std::int64_t*>(args.inputs.back());
    float* outputs = static_cast<float*>(args.more_outputs.back()) + at.step * batch_ * hidden_;
    for (std::int64_t row = 0; row < size.rows; ++row) {
      const bool is_active = !op_.has_lengths || at.step < lengths[at.row + row];
      const std::int64_t place = offset + row * hidden_;
      std::copy_n((is_active ? hidden : before).row<float>(row), size.columns, next + place);
      if (!is_active) {
        std::fill_n(outputs + place, size.columns, 0);
        continue;
      }
      std::copy_n(hidden.row<float>(row), size.columns, outputs + place);
      if (op_.states() > 1)
        std::copy_n(new_memory.row<float>(row), size.columns, memory.row<float>(row));
    }
  }

  // The next hidden state and, for an LSTM, memory. Both lie in `own`.
  std::pair<Tile, Tile> apply_gates(const GateBlock& block, const std::array<Tile, 4>& own,
                                    const std::array<Tile, 4>& input, Tile before,
                                    Tile memory) const {
    using enum Opcode;
    if (op_.cell == op::Recurrence::Cell::rnn) return {block.activate(tanh, own[0], input[0]), {}};
    if (op_.cell == op::Recurrence::Cell::gru) {
      const Tile update = block.activate(sigmoid, own[0], input[0]);
      const Tile reset = block.activate(sigmoid, own[1], input[1]);
      const Tile fresh = block.activate(tanh, block.apply(mul, own[2], own[2], reset), input[2]);
      const Tile kept = block.apply(mul, own[1], update, before);
      constexpr float kOne = 1;
      const Tile share = block.apply(sub, update, {tile_at(&kOne, 0).data, 0, true}, update);
      return {block.apply(add, fresh, block.apply(mul, fresh, fresh, share), kept), {}};
    }
    const Tile admit = block.activate(sigmoid, own[0], input[0]);
    const Tile reveal = block.activate(sigmoid, own[1], input[1]);
    const Tile keep = block.activate(sigmoid, own[2], input[2]);
    const Tile fresh = block.activate(tanh, own[3], input[3]);
    const Tile sum = block.apply(add, keep, block.apply(mul, keep, keep, memory),
                                 block.apply(mul, admit, admit, fresh));
    return {block.apply(mul, reveal, reveal, block.apply(tanh, fresh, sum)), sum};
  }

  op::Recurrence op_;
  std::int64_t steps_;
  std::int64_t batch_;
  std::int64_t hidden_;
  Panels panels_;
  std::int64_t state_bytes_;
  Team team_;
  std::int64_t width_;
  std::int64_t workspace_bytes_;
};

class RecurrenceTactic final : public PlainTactic<RecurrenceLauncher> {
 public:
  using PlainTactic::PlainTactic;

  std::optional<Tensor> derive_weight(int input, const Tensor& buffer) const override {
    if (input != operand::kWeights) return std::nullopt;
    const std::int64_t gates = layer().as<op::Recurrence>()->gates();
    const std::int64_t hidden = layer().inputs[input].shape[0].value();
    return pack_panels({{gates, hidden, hidden}, {hidden, gates * hidden, 1}},
                       buffer.values<float>().data(), team());
  }
};

}  // namespace

std::unique_ptr<Tactic> make_recurrence_tactic(const Layer& layer, Team team) {
  return std::make_unique<RecurrenceTactic>(layer, team);
}

}  // namespace tinforge::cpu
