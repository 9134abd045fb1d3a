// A cache-blocked float32 GEMM in the manner of GotoBLAS: blocks of M, N and K, a right operand in
// packed panels, and a register-tiled microkernel. A block's epilogue runs while it is in cache.

#include "backends/cpu/gemm/blocked_gemm.hpp"

#include <algorithm>
#include <cmath>

#include "ir/reference/kernels.hpp"

namespace tinforge::cpu {
namespace {

constexpr std::int64_t kFloatBytes = sizeof(float);
constexpr std::int64_t kMostPanelElements = 24 << 10;
// Few rows use a dequantised panel only briefly, so it must stay in the first-level cache.
constexpr std::int64_t kMostDequantizedElements = 4 << 10;
// Up to so many, decoding a panel again for each few rows is quicker than storing it as floats.
constexpr std::int64_t kMostDirectPasses = 4;
// The limits of a block.
constexpr std::int64_t kMostBlockK = 768;
constexpr std::int64_t kMostOneStripK = 8192;
constexpr std::int64_t kFewestBlockRows = 144;
constexpr std::int64_t kMostBlockRows = 288;
constexpr std::int64_t kFewestSharedRows = 24;
constexpr std::int64_t kMostCopiedRows = 36;
constexpr std::int64_t kFewestCopiedElements = 5 << 10;
constexpr std::int64_t kMostColumnsInBlock = 512;
// Loading the right operand costs as much as so many more rows, and storing as so much more K.
constexpr std::int64_t kOverheadRows = 8;
constexpr std::int64_t kOverheadK = 8;
constexpr double kMultiplyAddsPerVector = 8;
// Tasks are balanced if threads idle for at most one part in so many.
constexpr std::int64_t kBalanceParts = 16;

// The size, a multiple of `unit`, of the fewest equal blocks of about `most` that cover `extent`.
std::int64_t even_block(std::int64_t extent, std::int64_t most, std::int64_t unit) {
  if (extent <= most) return std::max<std::int64_t>(extent, 1);
  return round_up(ceil_div(extent, ceil_div(extent, std::max(most, unit))), unit);
}

// A vector multiply-add is about as much work as touching an element elsewhere.
double work_of(const GemmProblem& problem) {
  return static_cast<double>(element_count(problem.batch_shape)) *
         static_cast<double>(problem.rows + kOverheadRows) *
         static_cast<double>(problem.right.columns()) *
         static_cast<double>(problem.right.k_size() + kOverheadK) / kMultiplyAddsPerVector;
}

// The direct kernels round beside a run's largest activation, even where its weight is zero. That
// shows if it dwarfs most of the run.
bool has_outlier(const PanelGemm& gemm) {
  constexpr float kDwarfed = 0x1p-12F;
  for (std::int64_t row = 0; row < gemm.rows; ++row) {
    for (std::int64_t k = 0; k < gemm.k_size; k += kDigitBlock) {
      const float* run = gemm.left.data + row * gemm.left.stride + k;
      const std::int64_t count = std::min<std::int64_t>(kDigitBlock, gemm.k_size - k);
      float peak = 0;
#pragma omp simd reduction(max : peak)
      for (std::int64_t i = 0; i < count; ++i) peak = std::max(peak, std::abs(run[i]));
      int balance = 0;
#pragma omp simd reduction(+ : balance)
      for (std::int64_t i = 0; i < count; ++i)
        balance += int{run[i] != 0} - 2 * int{std::abs(run[i]) > peak * kDwarfed};
      if (balance > 0) return true;
    }
  }
  return false;
}

// All rows start from one bias.
bool multiply_in_passes(const CompactKernels& kernels, const CompactPanel& panel,
                        const PanelGemm& whole) {
  const std::int64_t rows = even_block(whole.rows, kMostDirectRows, 1);
  for (std::int64_t row = 0; row < whole.rows; row += rows) {
    PanelGemm part = whole;
    part.rows = std::min(rows, whole.rows - row);
    part.left.data += row * whole.left.stride;
    part.result = whole.result.at(row, 0);
    if (!kernels.multiply(panel, part)) return false;
  }
  return true;
}

}  // namespace

BlockedGemm::BlockedGemm(const Layer& layer, const Sizes& sizes, GemmProblem problem,
                         const TacticConfig& config, Team team)
    : kernels_(gemm_kernels()),
      problem_(std::move(problem)),
      panels_(problem_.right.k_size(), problem_.right.columns()),
      weight_only_(WeightOnlyPanels::suits(layer) ? std::optional(WeightOnlyPanels(layer))
                                                  : std::nullopt),
      decodes_directly_(weight_only_ && problem_.rows <= kMostDirectPasses * kMostDirectRows),
      uses_digits_(weight_only_ && problem_.rows == 1 && weight_only_->takes_digits()),
      right_batch_strides_(problem_.right.strides),
      has_bias_(layer.has_bias()),
      team_(team.sized_for(work_of(problem_))),
      blocking_(choose_blocking(config)),
      epilogue_(layer, sizes,
                {blocking_.rows,
                 std::min(blocking_.panels * kernels_.panel_columns, problem_.right.columns())}) {
  std::int64_t packed_stride = panels_.size();
  for (std::size_t axis = problem_.batch_shape.size(); axis-- > 0;) {
    if (problem_.is_right_packed) right_batch_strides_[axis] = packed_stride;
    if (problem_.right.shape[axis] == 1) right_batch_strides_[axis] = 0;
    packed_stride *= problem_.right.shape[axis];
  }
  workspace_.add_bytes(epilogue_.workspace_bytes());
  if (problem_.copies_left) {
    left_stride_ = round_up(blocking_.k_size, kernels_.lanes) + kernels_.lanes;
    left_offset_ = workspace_.add<float>(blocking_.rows * left_stride_);
  }
  if (uses_digits_) digits_offset_ = workspace_.add<DigitBlock>(blocking_.k_size / kDigitBlock);
  if (!problem_.is_right_packed) {
    right_offset_ = workspace_.add<float>(blocking_.k_size * kernels_.panel_columns);
  }
}

BlockedGemm::Blocking BlockedGemm::choose_blocking(const TacticConfig& config) const {
  const std::int64_t rows = problem_.rows;
  const std::int64_t panels = ceil_div(problem_.right.columns(), kernels_.panel_columns);
  Blocking blocking{};
  // A single strip reads each panel once, and is fastest if it reads straight through.
  const bool is_one_strip = rows <= kStripRows && problem_.is_right_packed;
  const bool dequantizes_for_few = weight_only_ && rows <= 4 * kStripRows;
  const std::int64_t elements = dequantizes_for_few ? kMostDequantizedElements : kMostPanelElements;
  const std::int64_t most_k =
      is_one_strip ? kMostOneStripK : std::min(kMostBlockK, elements / kernels_.panel_columns);
  blocking.k_size = even_block(problem_.right.k_size(), config.get("depth", most_k), 16);
  if (decodes_directly_) blocking.k_size = problem_.right.k_size();
  // Panels stream past a block of the left operand. It fits half of the core's cache, unless it
  // would then have too few rows to pay for fetching each panel. Copies are best made a few rows at
  // a time, where the whole right operand stays in cache anyway.
  const std::int64_t room = core_cache_bytes() / 2 / kFloatBytes;
  const bool copies_little =
      problem_.copies_left && problem_.is_right_packed && panels_.size() <= room;
  const std::int64_t most_rows =
      copies_little ? std::max(kMostCopiedRows, kFewestCopiedElements / blocking.k_size)
                    : std::clamp(room / blocking.k_size, kFewestBlockRows, kMostBlockRows);
  blocking.rows = even_block(rows, config.get("rows", most_rows), kStripRows);
  blocking.row_blocks = ceil_div(rows, blocking.rows);

  // With one panel to a task, its quantised weights are read sequentially.
  const std::int64_t most_panels =
      dequantizes_for_few && !decodes_directly_
          ? 1
          : config.get("columns", kMostColumnsInBlock) / kernels_.panel_columns;
  blocking.column_blocks = ceil_div(panels, std::max<std::int64_t>(most_panels, 1));
  // More blocks, until the threads get equal shares or so many that it hardly matters.
  const auto is_balanced = [&](std::int64_t tasks) {
    return round_up(tasks, team_.size()) * (kBalanceParts - 1) <= tasks * kBalanceParts;
  };
  // Rows first, unless the weights outweigh them: a core then keeps its rows from layer to layer.
  const std::int64_t batches = element_count(problem_.batch_shape);
  const std::int64_t even_count = round_up(blocking.row_blocks, team_.size());
  if (!is_balanced(batches * blocking.row_blocks) && problem_.right.columns() <= 2 * rows &&
      rows >= even_count * kFewestSharedRows) {
    blocking.rows = ceil_div(rows, even_count);
    blocking.row_blocks = ceil_div(rows, blocking.rows);
  }
  const std::int64_t strips = batches * blocking.row_blocks;
  while (blocking.column_blocks < panels && !is_balanced(strips * blocking.column_blocks)) {
    ++blocking.column_blocks;
  }
  if (const std::int64_t tasks = strips * blocking.column_blocks; tasks < team_.size()) {
    const std::int64_t parts = ceil_div(team_.size(), tasks);
    blocking.rows = round_up(ceil_div(blocking.rows, parts), kStripRows);
    blocking.row_blocks = ceil_div(rows, blocking.rows);
  }
  blocking.panels = ceil_div(panels, blocking.column_blocks);
  return blocking;
}

void BlockedGemm::launch(const LaunchArgs& args) {
  team_.run(element_count(problem_.batch_shape) * blocking_.row_blocks * blocking_.column_blocks,
            args.scratch, workspace_.bytes(),
            [&](std::int64_t task, std::byte* workspace) { run_task(task, args, workspace); });
}

Rows BlockedGemm::dequantized_right(const LaunchArgs& args, std::int64_t column,
                                    const LeftPart& part, std::byte* workspace) const {
  auto* buffer = part_of<float>(workspace, right_offset_);
  compact_.dequantize(weight_only_.value().panel(args, column), part.first_k, part.k_size, buffer);
  return {buffer, kernels_.panel_columns};
}

void BlockedGemm::set_right(PanelGemm& gemm, const float* right, std::int64_t column,
                            const LeftPart& part, std::byte* workspace) const {
  if (problem_.is_right_packed) {
    gemm.right = panels_.panel(right, column, part.first_k);
    return;
  }
  const Ints& strides = problem_.right.strides;
  const std::int64_t k_stride = strides[strides.size() - 2];
  const float* source = right + part.first_k * k_stride + column * strides.back();
  if (strides.back() == 1 && part.rows <= kStripRows && gemm.columns % kernels_.lanes == 0) {
    gemm.right = {source, k_stride};
    return;
  }
  auto* buffer = part_of<float>(workspace, right_offset_);
  kernels_.pack(source, k_stride, strides.back(), {part.k_size, gemm.columns}, buffer,
                kernels_.panel_columns);
  gemm.right = {buffer, kernels_.panel_columns};
}

void BlockedGemm::run_task(std::int64_t task, const LaunchArgs& args, std::byte* workspace) const {
  const std::int64_t width = kernels_.panel_columns;
  const std::int64_t columns = problem_.right.columns();
  const std::int64_t k_size = problem_.right.k_size();
  const auto edge = [&](std::int64_t index) {
    return std::min(index * ceil_div(columns, width) / blocking_.column_blocks * width, columns);
  };
  const std::int64_t first = edge(task % blocking_.column_blocks);
  const std::int64_t last = edge(task % blocking_.column_blocks + 1);
  const std::int64_t strip = task / blocking_.column_blocks;
  LeftPart part{strip / blocking_.row_blocks, strip % blocking_.row_blocks * blocking_.rows};
  part.rows = std::min(blocking_.rows, problem_.rows - part.row);

  Block block{part.row, first, {part.rows, last - first}};
  if (problem_.is_side_by_side) {
    block.column += part.batch * columns;
  } else {
    block.row += part.batch * problem_.rows;
  }
  const Destination result = epilogue_.begin(block, args, workspace);
  const float* bias = has_bias_ ? floats_of(args, 2) + block.column : nullptr;
  const float* right = floats_of(args, 1) +
                       reference::offset_at(part.batch, problem_.batch_shape, right_batch_strides_);

  for (bool is_last = false; !is_last; part.first_k += part.k_size) {
    part.k_size = std::min(blocking_.k_size, k_size - part.first_k);
    is_last = part.first_k + part.k_size == k_size;
    const Destination target = is_last ? result : Destination{result.data, result.stride};
    PanelGemm gemm{.rows = part.rows, .k_size = part.k_size};
    gemm.left = left_rows(floats_of(args, 0), part,
                          {part_of<float>(workspace, left_offset_), left_stride_});
    auto* digits = part_of<DigitBlock>(workspace, digits_offset_);
    const bool is_direct =
        decodes_directly_ &&
        (is_half(weight_only_.value().panel(args, first).type) || !has_outlier(gemm));
    const bool has_digits =
        is_direct && uses_digits_ && digits_.split(gemm.left.data, k_size, digits);
    const bool is_one_row = part.rows == 1 && problem_.is_right_packed && part.k_size == k_size;
    for (std::int64_t column = first; column < last; column += gemm.columns) {
      gemm.columns = is_one_row ? last - first : std::min(width, last - column);
      gemm.result = target.at(0, column - first);
      if (part.first_k > 0) {
        gemm.start = {gemm.result.data, result.stride};
      } else if (bias != nullptr) {
        gemm.start = {bias + (column - first), 0};
      }
      if (is_one_row) {
        panels_.multiply(gemm, right, column);
        continue;
      }
      if (has_digits) {
        digits_.multiply(weight_only_.value().panel(args, column), digits, gemm);
        continue;
      }
      if (is_direct && multiply_in_passes(compact_, weight_only_.value().panel(args, column), gemm))
        continue;
      if (weight_only_) {
        gemm.right = dequantized_right(args, column, part, workspace);
      } else {
        set_right(gemm, right, column, part, workspace);
      }
      if (problem_.is_right_packed) {
        const bool wraps = column + width >= last && !is_last;
        gemm.upcoming = wraps ? panels_.panel(right, first, part.first_k + part.k_size).data
                        : column + width < last
                            ? panels_.panel(right, column + width, part.first_k).data
                            : right + last * k_size;
        gemm.upcoming_bytes = part.k_size * width * kFloatBytes;
      }
      kernels_.multiply(gemm);
    }
  }
  epilogue_.end(block, args, workspace);
}

}  // namespace tinforge::cpu
