// The blocked driver for int8 and 16-bit GEMMs and im2col convolutions. It packs the weights,
// copies blocks of left rows, calls a LowPrecisionKernel over all of K, and runs the epilogue.

#include "backends/cpu/gemm/low_precision_gemm.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/program/epilogue.hpp"
#include "backends/cpu/window_walk.hpp"

namespace tinforge::cpu {
namespace {

constexpr std::int64_t kMostBlockColumns = 256;
constexpr std::int64_t kLongestShortRow = 512;
// So many low-precision multiply-adds count as one element in Team::sized_for.
constexpr double kMultiplyAddsPerElement = 16;
// Tasks are balanced if threads idle for at most one part in so many.
constexpr std::int64_t kLowPrecisionBalanceParts = 8;

// A task copies a block of left rows once, and multiplies it by a run of blocks of columns.
class LowPrecisionLauncher final : public Launcher {
 public:
  LowPrecisionLauncher(const Layer& layer, const Sizes& sizes, const LowPrecisionKernel& kernel,
                       Team team)
      : kernel_(kernel),
        layout_(kernel.layout()),
        problem_(low_precision_problem(layer).value()),
        rows_(product(layer.anchor_type.shape).evaluate(sizes) / problem_.columns),
        width_(width_of(problem_.left_type)),
        row_bytes_(layer.inputs[0].strides[0].evaluate(sizes) * width_),
        channels_(layer.inputs[0].shape.back().evaluate(sizes)),
        team_(team.sized_for(multiply_adds(layer, sizes) / kMultiplyAddsPerElement)),
        // A kernel may compute a whole block where only a part is used.
        epilogue_(layer, sizes, {layout_.rows, layout_.columns}, Epilogue::Staging::always),
        block_rows_(even_rows()),
        row_blocks_(ceil_div(rows_, block_rows_)),
        column_blocks_(ceil_div(problem_.columns, layout_.columns)) {
    if (const auto* conv = layer.as<op::Conv>()) {
      walk_.emplace(layer, sizes);
      padding_.assign(channels_ * width_, static_cast<std::byte>(conv->pad_value));
    }
    reads_in_place_ = layout_.reads_in_place && !walk_ && row_bytes_ % 2 == 0;
    writes_in_place_ =
        layout_.writes_in_place && problem_.columns % layout_.columns == 0 && !layer.program;
    const auto is_balanced = [&](std::int64_t tasks) {
      return round_up(tasks, team_.size()) * (kLowPrecisionBalanceParts - 1) <=
             tasks * kLowPrecisionBalanceParts;
    };
    while (column_runs_ < column_blocks_ &&
           (column_blocks_ % column_runs_ != 0 || !is_balanced(row_blocks_ * column_runs_))) {
      ++column_runs_;
    }
    workspace_.add_bytes(epilogue_.workspace_bytes());
    left_offset_ = workspace_.add_bytes(layout_.rows * layout_.left_stride);
    kernel_offset_ = workspace_.add_bytes(layout_.workspace_bytes);
  }

  std::size_t scratch_bytes() const override { return team_.scratch_bytes(workspace_.bytes()); }

  void launch(const LaunchArgs& args) override {
    team_.run(row_blocks_ * column_runs_, args.scratch, workspace_.bytes(),
              [&](std::int64_t task, std::byte* workspace) { run_task(task, args, workspace); });
  }

 private:
  // Blocks of one height give the threads equal shares.
  std::int64_t even_rows() const {
    std::int64_t blocks = ceil_div(rows_, layout_.rows);
    if (blocks > team_.size()) blocks = round_up(blocks, team_.size());
    return round_up(ceil_div(rows_, blocks), layout_.row_unit);
  }

  // Short rows that follow each other stay so.
  bool is_one_copy() const {
    return layout_.writes_in_place && !walk_ && row_bytes_ == problem_.k_size * width_ &&
           row_bytes_ <= kLongestShortRow;
  }

  void run_task(std::int64_t task, const LaunchArgs& args, std::byte* workspace) const {
    Block block{task % row_blocks_ * block_rows_};
    block.size.rows = std::min(block_rows_, rows_ - block.row);
    const auto* input = static_cast<const std::byte*>(args.inputs[0]);
    if (!reads_in_place_) copy_rows(input, block, workspace + left_offset_);
    LowPrecisionKernel::Operands operands{
        .left = reads_in_place_ ? input + block.row * row_bytes_ : workspace + left_offset_,
        .left_stride = reads_in_place_ ? row_bytes_
                       : is_one_copy() ? problem_.k_size * layout_.left_width
                                       : layout_.left_stride,
        .rows = block.size.rows,
        .result_stride =
            writes_in_place_ ? problem_.columns : Epilogue::staging_stride(layout_.columns)};
    const std::int64_t length = column_blocks_ / column_runs_;
    const std::int64_t first = task / row_blocks_ * length;
    for (std::int64_t index = first; index < first + length; ++index) {
      block.column = index * layout_.columns;
      block.size.columns = std::min(layout_.columns, problem_.columns - block.column);
      operands.packed =
          static_cast<const std::byte*>(args.inputs[1]) + index * layout_.packed_bytes;
      operands.bias = problem_.has_bias ? floats_of(args, 2) + block.column : nullptr;
      operands.result = writes_in_place_ ? static_cast<float*>(args.output) +
                                               block.row * problem_.columns + block.column
                                         : epilogue_.begin(block, args, workspace).data;
      kernel_.multiply(operands, workspace + kernel_offset_);
      if (!writes_in_place_) epilogue_.end(block, args, workspace);
    }
  }

  void copy_rows(const std::byte* input, const Block& block, std::byte* left) const {
    if (is_one_copy()) {
      return layout_.copy_left(input + block.row * row_bytes_, block.size.rows * problem_.k_size,
                               left);
    }
    for (std::int64_t done = 0; done < block.size.rows;) {
      std::byte* target = left + done * layout_.left_stride;
      if (walk_) {
        const WindowWalk::Run run = walk_->run_at(block.row + done, block.size.rows - done);
        copy_windows(*walk_, input, run, target);
        done += run.length;
      } else {
        layout_.copy_left(input + (block.row + done++) * row_bytes_, problem_.k_size, target);
      }
    }
  }

  // Taps that are adjacent in memory go in one copy.
  void copy_windows(const WindowWalk& walk, const std::byte* input, const WindowWalk::Run& run,
                    std::byte* left) const {
    for (std::int64_t tap = 0, end = 1; tap < walk.tap_count(); tap = end++) {
      const bool is_inside = walk.is_inside(run, tap);
      while (is_inside && end < walk.tap_count() && walk.is_inside(run, end) &&
             walk.tap_pixel(end) == walk.tap_pixel(end - 1) + 1) {
        ++end;
      }
      const std::int64_t count = (end - tap) * channels_;
      for (std::int64_t i = 0; i < run.length; ++i) {
        std::byte* target = left + i * layout_.left_stride + tap * channels_ * layout_.left_width;
        const std::int64_t pixel = run.pixel + i * walk.pixel_step() + walk.tap_pixel(tap);
        layout_.copy_left(is_inside ? input + pixel * channels_ * width_ : padding_.data(), count,
                          target);
      }
    }
  }

  const LowPrecisionKernel& kernel_;
  LowPrecisionKernel::Layout layout_;
  LowPrecisionProblem problem_;
  std::int64_t rows_;
  std::int64_t width_;
  std::int64_t row_bytes_;
  std::int64_t channels_;
  Team team_;
  Epilogue epilogue_;
  std::int64_t block_rows_;
  std::int64_t row_blocks_;
  std::int64_t column_blocks_;
  std::int64_t column_runs_ = 1;
  std::optional<WindowWalk> walk_;
  std::vector<std::byte> padding_;  ///< One pixel.
  bool reads_in_place_;
  bool writes_in_place_;
  WorkspaceLayout workspace_;
  std::int64_t left_offset_;
  std::int64_t kernel_offset_;
};

class LowPrecisionTactic final : public Tactic {
 public:
  LowPrecisionTactic(Layer layer, std::unique_ptr<LowPrecisionKernel> kernel, Team team)
      : layer_(std::move(layer)), kernel_(std::move(kernel)), team_(team) {}

  std::optional<Tensor> derive_weight(int input, const Tensor& buffer) const override {
    const LowPrecisionProblem problem = low_precision_problem(layer_).value();
    const LowPrecisionKernel::Layout& layout = kernel_->layout();
    const std::int64_t blocks = ceil_div(problem.columns, layout.columns);
    if (input == 2 && problem.has_bias) {
      Tensor padded(DataType::float32, {blocks * layout.columns});
      const Tensor bias = dense_weight(layer_.inputs[operand::kBias], buffer);
      std::memcpy(padded.data(), bias.data(), bias.bytes());
      return padded;
    }
    if (input != 1) return std::nullopt;
    Tensor by_column = dense_weight(layer_.inputs[1], buffer);
    if (layer_.as<op::MatMul>() != nullptr) by_column = transposed(by_column, std::array{1, 0});
    return pack_blocks(*kernel_, by_column.reshaped({problem.columns, problem.k_size}));
  }

  std::string packing() const override { return packing_of(*kernel_); }

  std::unique_ptr<Launcher> prepare(const Sizes& sizes) const override {
    return std::make_unique<LowPrecisionLauncher>(layer_, sizes, *kernel_, team_);
  }

 private:
  Layer layer_;
  std::unique_ptr<LowPrecisionKernel> kernel_;
  Team team_;
};

}  // namespace

std::int64_t block_columns(const LowPrecisionProblem& problem, std::int64_t unit) {
  return round_up(ceil_div(problem.columns, ceil_div(problem.columns, kMostBlockColumns)), unit);
}

Tensor pack_blocks(const LowPrecisionKernel& kernel, const Tensor& by_column) {
  const LowPrecisionKernel::Layout& layout = kernel.layout();
  const std::int64_t columns = by_column.shape()[0];
  const std::int64_t column_bytes = by_column.shape()[1] * width_of(by_column.type());
  Tensor packed(DataType::uint8, {ceil_div(columns, layout.columns), layout.packed_bytes});
  for (std::int64_t index = 0; index < packed.shape()[0]; ++index) {
    const std::int64_t first = index * layout.columns;
    std::vector<std::byte> block(layout.columns * column_bytes);
    std::copy_n(static_cast<const std::byte*>(by_column.data()) + first * column_bytes,
                std::min(layout.columns, columns - first) * column_bytes, block.begin());
    kernel.pack(block.data(), part_of<std::byte>(packed.data(), index * layout.packed_bytes));
  }
  return packed;
}

std::string packing_of(const LowPrecisionKernel& kernel) {
  return fmt::format("{} {} {}", typeid(kernel).name(), kernel.layout().columns,
                     kernel.layout().packed_bytes);
}

std::optional<LowPrecisionProblem> low_precision_problem(const Layer& layer) {
  const auto* conv = layer.as<op::Conv>();
  if (conv == nullptr && layer.as<op::MatMul>() == nullptr) return std::nullopt;
  const Operand& left = layer.inputs[0];
  const Operand& right = layer.inputs[1];
  const bool has_bias = layer.has_bias();
  if ((right.dtype != DataType::int8 && !is_half(right.dtype)) || !is_fixed_weight(right) ||
      (has_bias && (layer.inputs[operand::kBias].dtype != DataType::float32 ||
                    !is_fixed_weight(layer.inputs[operand::kBias])))) {
    return std::nullopt;
  }
  const bool suits = conv != nullptr
                         ? conv->groups == 1 && WindowWalk::suits(layer)
                         : right.shape.size() == 2 && (left.strides[1] == 1 || left.shape[1] == 1);
  if (!suits) return std::nullopt;
  const std::int64_t columns = right.shape[conv != nullptr ? 0 : 1].value();
  return LowPrecisionProblem{product(right.shape).value() / columns, columns, left.dtype, has_bias};
}

std::unique_ptr<Tactic> make_low_precision_tactic(const Layer& layer,
                                                  std::unique_ptr<LowPrecisionKernel> kernel,
                                                  Team team) {
  return std::make_unique<LowPrecisionTactic>(layer, std::move(kernel), team);
}

}  // namespace tinforge::cpu
