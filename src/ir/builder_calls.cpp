// The Builder's typed calls: each brings its operands to the form that a core op needs.
#include <algorithm>

#include <set>
#include <span>
#include "base/convert.hpp"
#include "base/error.hpp"
#include "ir/builder.hpp"
#include "ir/folding.hpp"
#include "ir/printer.hpp"

namespace tinforge {
namespace {

void check_axis(Value x, int axis) {
  if (axis < 0 || axis >= x.rank()) {
    fail<ModelError>("axis {} is out of range for {}", axis, to_string(x.type()));
  }
}

}  // namespace

Value Builder::constant(Tensor value) { return emit(op::Constant{std::move(value)}, {}); }

Value Builder::scalar(DataType type, double value) {
  return constant(float_tensor(type, {}, {value}));
}

Value Builder::integer(DataType type, std::int64_t value) {
  return constant(integer_tensor(type, {}, {value}));
}

Value Builder::size_value(const Dim& size) {
  return emit(op::SizeValues{{DataType::int64, {}}, {size}}, {});
}

Value Builder::size_values(const Shape& sizes) {
  return emit(op::SizeValues{{DataType::int64, {std::ssize(sizes)}}, sizes}, {});
}

Value Builder::iota(const Dim& size) { return emit(op::Iota{size}, {}); }

Value Builder::iota(const Dim& size, int axis, int rank) {
  Shape shape(rank, 1);
  shape.at(axis) = size;
  return reshape(iota(size), shape);
}

Value Builder::pointwise(Opcode opcode, Values operands) {
  Shape shape;
  for (const Value& operand : operands) shape = broadcast_shapes(shape, operand.shape());
  const int rank = static_cast<int>(shape.size());
  for (Value& operand : operands) operand = fit_to(with_rank(operand, rank), shape, rank);
  const DataType result = result_type(opcode, operands.back().dtype());
  return emit(op::Pointwise{opcode, result}, std::move(operands));
}

Value Builder::select(Value condition, Value if_true, Value if_false) {
  return pointwise(Opcode::select, {condition, if_true, if_false});
}

Value Builder::cast(Value x, DataType type) {
  return x.dtype() == type ? x : emit(op::Pointwise{Opcode::cast, type}, {x});
}

Value Builder::bitcast(Value x, DataType type) {
  return x.dtype() == type ? x : emit(op::Pointwise{Opcode::bitcast, type}, {x});
}

Value Builder::reduce(ReduceKind kind, Value x, Axes axes) {
  std::ranges::sort(axes);
  return emit(op::Reduce{kind, std::move(axes)}, {x});
}

Value Builder::mean(Value x, const Axes& axes) {
  const DataType wide = compute_type(x.dtype());
  const Value sum = reduce(ReduceKind::sum, cast(x, wide), axes);
  Dim count = 1;
  for (const int axis : axes) count = count * x.dim(axis);
  return cast(div(sum, cast(size_value(count), wide)), x.dtype());
}

Value Builder::matmul(Value a, Value b) {
  if (a.rank() < 2 || b.rank() < 2) {
    fail<ModelError>("cannot multiply {} by {}", to_string(a.type()), to_string(b.type()));
  }
  if (a.dtype() == b.dtype() && is_integer(a.dtype()) && size_of(a.dtype()) == 1) {
    return cast(matmul(cast(a, DataType::int32), cast(b, DataType::int32)), a.dtype());
  }
  const int rank = std::max(a.rank(), b.rank());
  a = with_rank(a, rank);
  b = with_rank(b, rank);
  Shape left = a.shape();
  Shape right = b.shape();
  constexpr std::string_view kWhat = "the inner sizes of a matrix product must match";
  left[rank - 1] = right[rank - 2] = unify(left[rank - 1], right[rank - 2], kWhat);
  const Shape batch =
      broadcast_shapes({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
  return emit(op::MatMul{}, {fit_to(with_shape(a, left, kWhat), batch, rank - 2),
                             fit_to(with_shape(b, right, kWhat), batch, rank - 2)});
}

Value Builder::reshape(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const Dim before = product(x.shape());
  const Dim after = product(shape);
  if (before != after) {
    require(before, Relation::equal, after,
            fmt::format("reshaping {} to {} must keep the number of elements", to_string(x.shape()),
                        to_string(shape)));
  }
  for (const Dim& dim : shape) require(0, Relation::at_most, dim, "a size cannot be negative");
  return emit(op::Reshape{shape}, {x});
}

Value Builder::with_rank(Value x, int rank) {
  if (x.rank() > rank) fail<ModelError>("{} has more than {} axes", to_string(x.type()), rank);
  Shape shape = x.shape();
  shape.insert(shape.begin(), rank - x.rank(), 1);
  return reshape(x, shape);
}

Value Builder::transpose(Value x, Axes order) { return emit(op::Transpose{std::move(order)}, {x}); }

Value Builder::broadcast_to(Value x, const Shape& shape) {
  const int rank = static_cast<int>(shape.size());
  for (const Dim& dim : shape) require(0, Relation::at_most, dim, "a size cannot be negative");
  return emit(op::Broadcast{shape}, {fit_to(with_rank(x, rank), shape, rank)});
}

Value Builder::slice(Value x, int axis, const Dim& start, const Dim& size, std::int64_t step) {
  check_axis(x, axis);
  op::Slice part{Shape(x.rank(), 0), Ints(x.rank(), 1), x.shape()};
  part.starts[axis] = start;
  part.steps[axis] = size.upper_bound() <= 1 ? 1 : step;
  part.shape[axis] = size;
  return emit(std::move(part), {x});
}

Value Builder::concat(Values parts, int axis) {
  if (parts.empty()) fail<ModelError>("there is nothing to concatenate");
  constexpr std::string_view kWhat = "concatenated tensors must match on the other axes";
  Shape shape = parts[0].shape();
  for (const Value& part : parts) {
    check_axis(part, axis);
    for (int other = 0; other < std::min(part.rank(), parts[0].rank()); ++other) {
      if (other != axis) shape[other] = unify(shape[other], part.dim(other), kWhat);
    }
  }
  for (Value& part : parts) {
    shape[axis] = part.dim(axis);
    part = with_shape(part, shape, kWhat);
  }
  // Each part's offset is a sum of the sizes before it, so many unlike sizes are joined in a tree.
  constexpr std::size_t kMostUnlikeSizes = 32;
  std::set<std::uint64_t> sizes;
  for (const Value& part : parts) {
    if (!part.dim(axis).is_constant()) sizes.insert(part.dim(axis).hash());
  }
  if (sizes.size() <= kMostUnlikeSizes) return emit(op::Concat{axis}, std::move(parts));
  constexpr std::size_t kBranches = 16;
  const std::size_t each = (parts.size() + kBranches - 1) / kBranches;
  Values groups;
  for (std::size_t first = 0; first < parts.size(); first += each) {
    const auto group = std::span(parts).subspan(first, std::min(each, parts.size() - first));
    groups.push_back(concat({group.begin(), group.end()}, axis));
  }
  return emit(op::Concat{axis}, std::move(groups));
}

Value Builder::pad(Value x, const Shape& before, const Shape& after, Value fill) {
  if (before.size() != x.rank() || after.size() != x.rank()) {
    fail<ModelError>("{} pads do not fit {}", before.size() + after.size(), to_string(x.type()));
  }
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape[axis] = shape[axis] + before[axis] + after[axis];
    require(0, Relation::at_most, shape[axis], "padding cannot remove more than there is");
  }
  return emit(op::Pad{before, shape}, {x, reshape(fill, {})});
}

Value Builder::checked_indices(Value indices, const Dim& extent) {
  if (!is_integer(indices.dtype())) {
    fail<ModelError>("indices must be integers, not {}", indices.dtype());
  }
  // A bad index becomes 0, so even that needs an element to be there.
  require(min(product(indices.shape()), 1), Relation::at_most, extent,
          "an empty axis cannot be indexed");
  return binary(Opcode::checked_index, cast(indices, DataType::int64), size_value(extent));
}

Value Builder::checked_divisor(Value divisor) {
  if (!is_integer(divisor.dtype())) return divisor;
  // Arithmetic on sizes must stay visible to folding.
  const std::optional<Shape> sizes = known_sizes(divisor);
  if (!sizes) return unary(Opcode::checked_divisor, divisor);
  constexpr std::string_view kFault = "an integer is divided by zero";
  for (const Dim& size : *sizes) {
    if (size == 0) throw ModelError(std::string(kFault));
    require(is_equal(size, 0), Relation::at_most, 0, kFault);
  }
  return divisor;
}

Value Builder::gather(Value x, Value indices, int axis) {
  return emit(op::Gather{axis}, {x, indices});
}

}  // namespace tinforge
