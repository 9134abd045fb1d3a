// Canonicalisation, applied to each op as it is built: chains of reshapes and transposes are
// merged, and a gather of one known index becomes a slice. These only move elements, so they assume
// nothing of values.

#include "passes/canonical.hpp"

#include <algorithm>
#include <ranges>

#include "base/convert.hpp"
#include "base/mapped_file.hpp"
#include "ir/folding.hpp"
#include "passes/view.hpp"

namespace tinforge {
namespace {

bool only_reorders(const Node& node) { return is_any<op::Reshape, op::Transpose>(node.op); }

std::optional<Value> gather_as_slice(Builder& b, const op::Gather& gather, const Values& in) {
  if (product(in[1].shape()) != 1) return std::nullopt;
  const std::optional<Shape> index = known_sizes(in[1]);
  if (!index) return std::nullopt;
  return b.reshape(b.slice(in[0], gather.axis, index->at(0), 1),
                   infer_types(gather, {in[0].type(), in[1].type()})[0].shape);
}

// A bias that is looked up as [queries, keys, heads] is looked up with its heads first instead.
std::optional<Value> transpose_table(Builder& b, const op::Transpose& transpose, Value x) {
  constexpr std::int64_t kLargestTable = 1 << 16;
  const auto* gather = x.as<op::Gather>();
  if (gather == nullptr || gather->axis != 0 || transpose.order != Axes{2, 0, 1} ||
      x.node().is_foldable)
    return std::nullopt;
  const Value table = x.input(0);
  if (table.rank() != 2 || !table.node().is_foldable ||
      product(table.shape()).upper_bound() > kLargestTable)
    return std::nullopt;
  return b.gather(b.transpose(table, {1, 0}), x.input(1), 1);
}

}  // namespace

std::optional<Value> CanonicalBuilder::rewrite(const Op& operation, const Values& inputs) {
  if (const auto* transpose = std::get_if<op::Transpose>(&operation)) {
    if (const auto found = transpose_table(*this, *transpose, inputs[0])) return found;
  }
  if (is_any<op::Reshape, op::Transpose>(operation)) return merge_views(operation, inputs[0]);
  std::optional<Value> result;
  if (const auto* pointwise = std::get_if<op::Pointwise>(&operation)) {
    result = simplify_pointwise(*this, *pointwise, inputs);
  } else if (const auto* gather = std::get_if<op::Gather>(&operation)) {
    result = gather_as_slice(*this, *gather, inputs);
  } else if (const auto* assign = std::get_if<op::Assign>(&operation)) {
    result = simplify_assignment(*this, *assign, inputs);
  } else if (const auto* slice = std::get_if<op::Slice>(&operation)) {
    result = forward_assignment(*slice, inputs[0]);
  }
  return result ? result : sink_transposes(*this, operation, inputs);
}

// Any chain of reshapes and transposes that strides can describe becomes one reshape and one
// transpose.
std::optional<Value> CanonicalBuilder::merge_views(const Op& operation, Value x) {
  if (is_merging_views_) return std::nullopt;
  const Node node{-1, operation, {x}, infer_types(operation, {x.type()}), {}, false};
  const Shape& shape = node.outputs[0].shape;
  const View view = view_of(node.output(), only_reorders);
  Shape sizes;
  Shape strides;
  for (const View::Factor& factor : std::views::join(view.axes)) {
    sizes.push_back(factor.size);
    strides.push_back(factor.stride);
  }
  const std::optional<Axes> stored_order = dense_order(sizes, strides);
  if (!stored_order) return std::nullopt;
  const bool keeps_order = std::ranges::is_sorted(*stored_order);
  if (!keeps_order && (view.depth == 1 || !view.strides())) return std::nullopt;

  // Axes of size 1 stay where they are.
  Axes moving;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] != 1) moving.push_back(axis);
  }
  Shape stored = shape;
  Axes order = identity_order(static_cast<int>(shape.size()));
  for (std::size_t place = 0; !keeps_order && place < moving.size(); ++place) {
    stored[moving[place]] = sizes[(*stored_order)[place]];
    order[moving[(*stored_order)[place]]] = moving[place];
  }
  is_merging_views_ = true;
  const Value merged = transpose(emit(op::Reshape{stored}, {view.base}), order);
  is_merging_views_ = false;
  return merged;
}

std::optional<double> scalar_of(Value value) {
  const auto* constant = value.as<op::Constant>();
  if (constant == nullptr || constant->value.size() != 1 || is_opaque(value.dtype()))
    return std::nullopt;
  return to_vector<double>(constant->value)[0];
}

double constant_bound(Value value) {
  // Weights are large, and what only moves or widens them need not be computed.
  while (is_view(value.node().op) || (is_pointwise(value, Opcode::cast) &&
                                      value.dtype() == compute_type(value.input(0).dtype()))) {
    value = value.input(0);
  }
  const Tensor elements = evaluate_constants(value);
  const double bound = magnitude_bound(elements);
  release_mapped_pages(elements.data(), elements.bytes());
  return bound;
}

bool is_pointwise(Value value, Opcode opcode) {
  const auto* pointwise = value.as<op::Pointwise>();
  return pointwise != nullptr && pointwise->opcode == opcode;
}

Value without_broadcast(Value value) {
  if (value.as<op::Broadcast>() == nullptr) return value;
  const Value source = value.input(0);
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (source.dim(axis) != 1 && source.dim(axis) != value.dim(axis)) return value;
  }
  return source;
}

}  // namespace tinforge
