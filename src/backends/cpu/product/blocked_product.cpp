#include "backends/cpu/product/blocked_product.hpp"

#include <algorithm>

#include "ir/reference/kernels.hpp"

namespace tinforge::cpu {
namespace {

constexpr std::int64_t kFloatBytes = sizeof(float);
constexpr std::int64_t kMostPanelElements = 24 << 10;
// Few rows use a decoded panel only briefly, so it must stay in the first-level cache.
constexpr std::int64_t kMostDecodedElements = 4 << 10;

// The size, a multiple of `unit`, of the fewest equal blocks of about `most` that cover `extent`.
std::int64_t even_block(std::int64_t extent, std::int64_t most, std::int64_t unit) {
  if (extent <= most) return std::max<std::int64_t>(extent, 1);
  return round_up(ceil_div(extent, ceil_div(extent, std::max(most, unit))), unit);
}

// A vector multiply-add is about as much work as touching an element elsewhere.
double work_of(const ProductProblem& problem) {
  return static_cast<double>(element_count(problem.batch_shape)) *
         static_cast<double>(problem.rows + 8) * static_cast<double>(problem.right.columns()) *
         static_cast<double>(problem.right.depth() + 8) / 8;
}

}  // namespace

BlockedProduct::BlockedProduct(const Layer& layer, const Sizes& sizes, ProductProblem problem,
                               const TacticConfig& config, Team team)
    : kernels_(product_kernels()),
      problem_(std::move(problem)),
      panels_(problem_.right.depth(), problem_.right.columns()),
      coded_(coded_product::is(layer) ? std::optional(CodedPanels(layer)) : std::nullopt),
      right_batch_strides_(problem_.right.strides),
      has_bias_(layer.anchor_inputs > 2),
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
    left_stride_ = round_up(blocking_.depth, kernels_.lanes) + kernels_.lanes;
    left_offset_ = workspace_.add<float>(blocking_.rows * left_stride_);
  }
  if (!problem_.is_right_packed) {
    right_offset_ = workspace_.add<float>(blocking_.depth * kernels_.panel_columns);
  }
}

BlockedProduct::Blocking BlockedProduct::choose_blocking(const TacticConfig& config) const {
  const std::int64_t rows = problem_.rows;
  const std::int64_t panels = ceil_div(problem_.right.columns(), kernels_.panel_columns);
  Blocking blocking{};
  // A single strip reads each panel once, and is fastest if it reads straight through.
  const bool is_one_strip = rows <= kStripRows && problem_.is_right_packed;
  const bool decodes_for_few = coded_ && rows <= 4 * kStripRows;
  const std::int64_t elements = decodes_for_few ? kMostDecodedElements : kMostPanelElements;
  const std::int64_t most_depth =
      is_one_strip ? 8192 : std::min<std::int64_t>(768, elements / kernels_.panel_columns);
  blocking.depth = even_block(problem_.right.depth(), config.get("depth", most_depth), 16);
  // Panels stream past a block of the left operand. It fits half of the core's cache, unless it
  // would then have too few rows to pay for fetching each panel. Copies are best made a few rows at
  // a time, where the whole right operand stays in cache anyway.
  const std::int64_t room = core_cache_bytes() / 2 / kFloatBytes;
  const bool copies_little =
      problem_.copies_left && problem_.is_right_packed && panels_.size() <= room;
  const std::int64_t most_rows =
      copies_little ? 36 : std::clamp<std::int64_t>(room / blocking.depth, 144, 288);
  blocking.rows = even_block(rows, config.get("rows", most_rows), kStripRows);
  blocking.row_blocks = ceil_div(rows, blocking.rows);

  // One panel at a time, its codes are read straight through.
  const std::int64_t most_panels =
      decodes_for_few ? 1 : config.get("columns", 512) / kernels_.panel_columns;
  blocking.column_blocks = ceil_div(panels, std::max<std::int64_t>(most_panels, 1));
  // More blocks of columns, until the threads get equal shares or so many that it hardly matters.
  const std::int64_t strips = element_count(problem_.batch_shape) * blocking.row_blocks;
  const auto is_balanced = [&](std::int64_t tasks) {
    return round_up(tasks, team_.size()) * 15 <= tasks * 16;
  };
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

void BlockedProduct::launch(const LaunchArgs& args) {
  team_.run(element_count(problem_.batch_shape) * blocking_.row_blocks * blocking_.column_blocks,
            args.scratch, workspace_.bytes(),
            [&](std::int64_t task, std::byte* workspace) { run_task(task, args, workspace); });
}

Rows BlockedProduct::decoded_right(const LaunchArgs& args, std::int64_t column,
                                   const LeftPart& part, std::byte* workspace) const {
  auto* buffer = part_of<float>(workspace, right_offset_);
  coded_.value().decode(args, column, part.first_depth, part.depth, buffer);
  return {buffer, kernels_.panel_columns};
}

void BlockedProduct::set_right(PanelProduct& product, const float* right, std::int64_t column,
                               const LeftPart& part, std::byte* workspace) const {
  if (problem_.is_right_packed) {
    product.right = panels_.panel(right, column, part.first_depth);
    return;
  }
  const Ints& strides = problem_.right.strides;
  const std::int64_t depth_stride = strides[strides.size() - 2];
  const float* source = right + part.first_depth * depth_stride + column * strides.back();
  if (strides.back() == 1 && part.rows <= kStripRows && product.columns % kernels_.lanes == 0) {
    product.right = {source, depth_stride};
    return;
  }
  auto* buffer = part_of<float>(workspace, right_offset_);
  kernels_.pack(source, depth_stride, strides.back(), {part.depth, product.columns}, buffer,
                kernels_.panel_columns);
  product.right = {buffer, kernels_.panel_columns};
}

void BlockedProduct::run_task(std::int64_t task, const LaunchArgs& args,
                              std::byte* workspace) const {
  const std::int64_t width = kernels_.panel_columns;
  const std::int64_t columns = problem_.right.columns();
  const std::int64_t depth = problem_.right.depth();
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

  for (bool is_last = false; !is_last; part.first_depth += part.depth) {
    part.depth = std::min(blocking_.depth, depth - part.first_depth);
    is_last = part.first_depth + part.depth == depth;
    const Destination target = is_last ? result : Destination{result.data, result.stride};
    PanelProduct product{.rows = part.rows, .depth = part.depth};
    product.left = left_rows(floats_of(args, 0), part,
                             {part_of<float>(workspace, left_offset_), left_stride_});
    for (std::int64_t column = first; column < last; column += width) {
      product.columns = std::min(width, last - column);
      product.result = target.at(0, column - first);
      if (part.first_depth > 0) {
        product.start = {product.result.data, result.stride};
      } else if (bias != nullptr) {
        product.start = {bias + (column - first), 0};
      }
      if (coded_) {
        product.right = decoded_right(args, column, part, workspace);
      } else {
        set_right(product, right, column, part, workspace);
      }
      if (problem_.is_right_packed) {
        const bool wraps = column + width >= last && !is_last;
        product.upcoming = wraps ? panels_.panel(right, first, part.first_depth + part.depth).data
                           : column + width < last
                               ? panels_.panel(right, column + width, part.first_depth).data
                               : right + last * depth;
        product.upcoming_bytes = part.depth * width * kFloatBytes;
      }
      kernels_.multiply(product);
    }
  }
  epilogue_.end(block, args, workspace);
}

}  // namespace tinforge::cpu
