// A table that is looked up by a function of the distance between two positions, as a relative bias
// is, is looked up once for each distance. The steps stay, so it assumes nothing of values.

#include <algorithm>
#include <map>

#include "base/convert.hpp"
#include "ir/folding.hpp"
#include "passes/diagonals.hpp"
#include "passes/patterns.hpp"

namespace tinforge {
namespace {

constexpr int kDeepestIndex = 32;

// Gives a [rows, columns] as a vector, by column - row + rows - 1, if it depends on nothing else.
class Diagonals {
 public:
  Diagonals(Rewriter& r, Value matrix)
      : r_(r), shape_(matrix.shape()), count_(max(shape_[0] + shape_[1] - 1, 0)) {
    // An empty matrix has no index to check.
    if (shape_[0] != shape_[1]) count_ = count_ * min(min(shape_[0], shape_[1]), 1);
  }

  Value of(Value x, int depth = 0) {
    const auto [entry, is_new] = known_.try_emplace(x.node().id);
    if (is_new && depth < kDeepestIndex) entry->second = find(x, depth + 1);
    return entry->second;
  }

 private:
  // The axis whose positions it holds.
  std::optional<int> axis_of(Value x) const {
    const Value base = x.as<op::Reshape>() ? x.input(0) : x;
    if (!base.as<op::Iota>() || (x.dim(0) == 1) == (x.dim(1) == 1)) return std::nullopt;
    return x.dim(0) == 1 ? 1 : 0;
  }

  Value find(Value x, int depth) {
    if (product(x.shape()) == 1) return r_.reshape(r_.mapped(x), {1});
    if (x.shape() != shape_) return {};
    if (x.node().is_foldable) return of_constant(x);
    if (!x.as<op::Pointwise>()) return {};
    if (is_pointwise(x, Opcode::sub)) {
      const auto left = axis_of(x.input(0));
      const auto right = axis_of(x.input(1));
      if (left && right && left != right) {
        const Value ahead = r_.sub(r_.iota(count_), r_.size_value(shape_[0] - 1));
        return left == 1 ? ahead : r_.unary(Opcode::neg, ahead);
      }
    }
    Values operands;
    for (const Value& input : x.node().inputs) {
      if (!operands.emplace_back(of(input, depth))) return {};
    }
    return r_.emit(x.node().op, operands);
  }

  Value of_constant(Value x) {
    if (x.dtype() != DataType::int64 || product(shape_) == 0) return {};
    const Tensor matrix = evaluate_constants(x);
    const Ints extents = evaluate(shape_);
    const auto diagonals = diagonals_of(matrix, {0, extents, {extents[1], 1}});
    return diagonals ? r_.slice(r_.constant(*diagonals), 0, count_ - 1, count_, -1) : Value();
  }

  Rewriter& r_;
  Shape shape_;
  Dim count_;
  std::map<int, Value> known_;
};

}  // namespace

std::optional<Value> look_up_by_distance(Rewriter& r, const Node& node) {
  const auto* gather = std::get_if<op::Gather>(&node.op);
  if (gather == nullptr || !r.capabilities().computes_masks || node.is_foldable ||
      !node.inputs[0].node().is_foldable || node.inputs[0].rank() != 2 ||
      !is_float(node.inputs[0].dtype()))
    return std::nullopt;
  const Value indices = node.inputs[1];
  if (indices.rank() != 2 || indices.dim(0) == 1 || indices.dim(1) == 1) return std::nullopt;
  const Value by_distance = Diagonals(r, indices).of(indices);
  if (!by_distance) return std::nullopt;
  // Neighbouring keys then read neighbouring values.
  const Value table = r.transpose(r.mapped(node.inputs[0]), {1 - gather->axis, gather->axis});
  const Value rows = r.gather(table, by_distance, 1);
  const Value distance = r.add(r.sub(r.iota(indices.dim(1), 1, 2), r.iota(indices.dim(0), 0, 2)),
                               r.size_value(indices.dim(0) - 1));
  const Value spread = r.gather(rows, distance, 1);
  return gather->axis == 1 ? spread : r.transpose(spread, {1, 2, 0});
}

}  // namespace tinforge
