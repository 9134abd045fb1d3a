// A weighted sum along a concatenation, as in deformable attention, becomes one for each part. An
// interpreter would otherwise compute every part for each element. It only reorders a float32 sum.

#include <algorithm>

#include "passes/fusion/program_writer.hpp"
#include "passes/patterns.hpp"

namespace tinforge {
namespace {

// The parts that only this value joins along the axis, if any, in its own layout.
Values parts_along(Rewriter& r, Value x, int axis) {
  const Node& node = x.node();
  if (node.is_foldable || !r.has_one_use(x)) return {};
  if (const auto* concat = x.as<op::Concat>()) {
    const bool suits = concat->axis == axis && node.inputs.size() <= kMostInlinedParts;
    return suits ? r.mapped(node.inputs) : Values();
  }
  if (const auto* transpose = x.as<op::Transpose>()) {
    Values parts = parts_along(r, x.input(0), transpose->order[axis]);
    for (Value& part : parts) part = r.transpose(part, transpose->order);
    return parts;
  }
  if (x.as<op::Reshape>() == nullptr) return {};
  const Shape& from = x.input(0).shape();
  Shape to = x.shape();
  for (int source = 0; source < std::ssize(from); ++source) {
    const std::optional<Dim> inner = exact_div(to[axis], from[source]);
    if (!inner || from[source] == 1 ||
        product({from.begin(), from.begin() + source}) !=
            product({to.begin(), to.begin() + axis})) {
      continue;
    }
    Values parts = parts_along(r, x.input(0), source);
    for (Value& part : parts) {
      to[axis] = part.dim(source) * *inner;
      part = r.reshape(part, to);
    }
    return parts;
  }
  return {};
}

}  // namespace

std::optional<Value> sum_by_parts(Rewriter& r, const Node& node) {
  const auto* reduce = std::get_if<op::Reduce>(&node.op);
  if (reduce == nullptr || reduce->kind != ReduceKind::sum || reduce->axes.size() != 1 ||
      node.outputs[0].dtype != DataType::float32 || !is_pointwise(node.inputs[0], Opcode::mul) ||
      !r.has_one_use(node.inputs[0])) {
    return std::nullopt;
  }
  const int axis = reduce->axes[0];
  for (const int side : {0, 1}) {
    const Value weights = node.inputs[0].input(1 - side);
    if (weights.dim(axis) != node.inputs[0].input(side).dim(axis)) continue;
    std::optional<Value> total;
    Dim start;
    for (const Value& part : parts_along(r, node.inputs[0].input(side), axis)) {
      const Value own = r.slice(r.mapped(weights), axis, start, part.dim(axis));
      const Value sum = r.reduce(ReduceKind::sum, r.mul(part, own), {axis});
      total = total ? r.add(*total, sum) : sum;
      start = start + part.dim(axis);
    }
    if (total) return total;
  }
  return std::nullopt;
}

}  // namespace tinforge
