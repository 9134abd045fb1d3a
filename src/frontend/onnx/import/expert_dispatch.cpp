// The tokens are sorted by expert, and the host reads how many each one has. So an expert is plain
// matmuls by constant matrices, over its own tokens only.
#include "frontend/onnx/import/expert_dispatch.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "frontend/formulas.hpp"
#include "ir/folding.hpp"

namespace tinforge::importer {
namespace {

constexpr std::int64_t kMostExperts = 4096;
// Each expert takes as long to start as a few vectors take to copy so many elements each.
constexpr std::int64_t kElementsToStartAnExpert = 1024;
// Fewer are copied sooner than a device can tell the host its counts.
constexpr std::int64_t kFewestCopiedElements = 1 << 20;

// Each of `vectors` [count, depth] times its own of `matrices`, which are [count, depth, outputs]
// or, if `is_transposed`, [count, outputs, depth].
std::optional<Expr> multiply_gathered(Expr vectors, Expr matrices, bool is_transposed) {
  Value gathered = matrices;
  if (const auto* transpose = gathered.as<op::Transpose>();
      transpose != nullptr && transpose->order == Axes{0, 2, 1}) {
    gathered = gathered.input(0);
    is_transposed = !is_transposed;
  }
  const auto* gather = gathered.as<op::Gather>();
  if (gather == nullptr || gather->axis != 0 || gathered.node().is_foldable ||
      gathered.input(1).rank() != 1 || !gathered.input(0).node().is_foldable) {
    return std::nullopt;
  }
  const Expr stored = matrices.region().wrap(gathered.input(0));
  const Expr table = is_transposed ? stored.transpose({0, 2, 1}) : stored;
  const std::int64_t experts = table.dim(0).value();
  const std::int64_t elements = table.count(1, 3).value();
  if (table.dim(1) != vectors.dim(1) || experts == 0 || experts > kMostExperts ||
      elements < kElementsToStartAnExpert * experts ||
      vectors.dim(0).upper_bound() < kFewestCopiedElements / elements) {
    return std::nullopt;
  }
  return dispatch(
      vectors, matrices.region().wrap(gathered.input(1)).unsqueeze(1), experts, table.dim(2),
      [&](std::int64_t expert, Expr rows) { return matmul(rows, table.at(0, expert)); });
}

}  // namespace

Expr dispatch(Expr x, Expr chosen, const Dim& expert_count, const Dim& width,
              const Expert& expert) {
  Region& region = x.region();
  const std::int64_t experts = fixed_size(region, expert_count, "the number of experts");
  if (experts > kMostExperts)
    fail<UnsupportedError>("it has {} experts; the limit is {}", experts, kMostExperts);
  const Expr slots = chosen.flat();
  const Dim& total = slots.dim(0);
  const Expr order = emit(op::TopK{total, false}, {slots});
  const Expr counts =
      equal(region.positions(experts, 0, 2), slots).cast(DataType::int64).sum({1}).flat();
  const Expr all_ends = counts.running(ReduceKind::sum, 0);
  Shape ends{0};
  for (std::int64_t first = 0; first < experts; first += kMaxSizeValues) {
    const Expr part = all_ends.slice(0, first, std::min(kMaxSizeValues, experts - first));
    for (const Dim& end : read_sizes(part)) ends.push_back(max(end, 0));
  }
  Expr results = region.zeros(x.dtype(), {total, width});
  for (std::int64_t i = 0; i < experts; ++i) {
    const Expr own = order.slice(0, ends[i], max(ends[i + 1] - ends[i], 0));
    const Expr y = expert(i, x.take(0, own / max(chosen.dim(1), 1)));
    results = scatter_rows(results, own, y.of_shape({own.dim(0), width}));
  }
  return results.split_axis(0, chosen.shape());
}

std::optional<Expr> matmul_by_experts(Expr left, Expr right) {
  if (left.rank() != 3 || right.rank() != 3 || left.dim(0) != right.dim(0) ||
      &left.region() != &right.region() || left.dtype() != right.dtype()) {
    return std::nullopt;
  }
  if (left.dim(1) == 1) return multiply_gathered(left.squeeze(1), right, false);
  if (right.dim(2) != 1) return std::nullopt;
  const std::optional<Expr> rows = multiply_gathered(right.squeeze(2), left, true);
  return rows ? std::optional(rows->transpose({0, 2, 1})) : std::nullopt;
}

}  // namespace tinforge::importer
