#include "frontend/formulas.hpp"
#include "frontend/onnx/import/assignment.hpp"
#include "frontend/onnx/import/attend.hpp"
#include "frontend/onnx/import/operators.hpp"
#include "ir/folding.hpp"

namespace tinforge::importer {
namespace {

Items gather(Call& n) {
  const Expr x = n[0];
  const int axis = n.axis(0, x.rank());
  const Dim& extent = x.dim(axis);
  const auto known =
      n[1].count() == 1 && is_integer(n[1].dtype()) ? known_sizes(n[1]) : std::nullopt;
  if (!known) return {x.take(axis, n[1].checked(extent))};
  // One known index is a view.
  const Dim& index = known->at(0);
  const std::string what = fmt::format("index {} is out of range for axis {}", index, axis);
  n.region().require(-index, Relation::at_most, extent, what);
  n.region().require(index + 1, Relation::at_most, extent, what);
  return {x.slice(axis, index + is_less(index, 0) * extent, 1).split_axis(axis, n[1].shape())};
}

struct Rows {
  Expr table;  // The data, with the indexed axes merged into its first.
  Expr rows;
};

// For an index of each element along `axis`. Those that are only repeated over the last axes, as
// `index_add` and `expand` write them, address whole rows.
Rows address_elements(Expr data, int axis, Expr indices) {
  const int rank = indices.of_rank(data.rank()).rank();
  int end = rank;
  if (indices.value().as<op::Broadcast>() != nullptr) {
    const Expr base = Expr(indices.region(), indices.value().input(0)).with_rank(rank);
    while (end > axis + 1 && base.dim(end - 1) == 1 && indices.dim(end - 1) == data.dim(end - 1) &&
           data.dim(end - 1) != 0)
      --end;
    indices = base.reshape({base.shape().begin(), base.shape().begin() + end})
                  .broadcast_to({indices.shape().begin(), indices.shape().begin() + end});
  }
  const Shape indexed(data.shape().begin(), data.shape().begin() + end);
  return {data.merge_axes(0, end), flat_positions(indexed, axis, indices.checked(data.dim(axis)))};
}

Items gather_elements(Call& n) {
  const auto [table, rows] = address_elements(n[0], n.axis(0, n[0].rank()), n[1]);
  return {table.take(0, rows)};
}

// How many of the data's axes after `batch_axes` the last axis of the indices addresses.
int depth_of(Expr data, Expr indices, int batch_axes) {
  const std::int64_t depth = fixed_size(data.region(), indices.dim(-1), "the depth of the indices");
  if (depth + batch_axes > data.rank()) fail<ModelError>("the indices address too many axes");
  return static_cast<int>(depth);
}

Rows address_rows(Expr data, Expr indices, int batch_axes) {
  Region& region = data.region();
  const int end = batch_axes + depth_of(data, indices, batch_axes);
  const Shape shape(indices.shape().begin(), indices.shape().end() - 1);
  Expr rows;
  for (int axis = 0; axis < end; ++axis) {
    const Dim& extent = data.dim(axis);
    const Expr index = axis < batch_axes ? region.positions(extent, axis, indices.rank() - 1)
                                         : indices.at(-1, axis - batch_axes).checked(extent);
    rows = rows ? rows * extent + index : index;
  }
  if (end == 0) return {data.unsqueeze(0), region.zeros(DataType::int64, shape)};
  return {data.merge_axes(0, end), rows.broadcast_to(shape)};
}

Items gather_nd(Call& n) {
  const int batch_axes = normal_axis(n.integer("batch_dims", 0), n[1].rank());
  const auto [table, rows] = address_rows(n[0], n[1], batch_axes);
  return {table.take(0, rows)};
}

std::optional<ReduceKind> combination(const Call& n) {
  const std::string_view name = n.choice("reduction", {"none", "add", "mul", "min", "max", "mean"});
  if (name == "none") return std::nullopt;
  if (name == "mean") return ReduceKind::sum;
  if (name == "add") return n[0].dtype() == DataType::boolean ? ReduceKind::max : ReduceKind::sum;
  if (name == "mul")
    return n[0].dtype() == DataType::boolean ? ReduceKind::min : ReduceKind::product;
  return name == "min" ? ReduceKind::min : ReduceKind::max;
}

// A sum or product of many updates would be rounded to 16 bits at each one.
template <ImportFunction Import>
Items in_float32_if_accumulating(Call& n) {
  const std::optional<ReduceKind> kind = combination(n);
  return kind == ReduceKind::sum || kind == ReduceKind::product ? in_float32<Import>(n) : Import(n);
}

// The mean of each row and its updates. Dividing first keeps the sum within the type, and integers
// carry their remainders apart, so that theirs is rounded down exactly.
Expr scatter_mean(Expr data, Expr rows, Expr updates) {
  Region& region = data.region();
  const Dim width = data.count(1, data.rank());
  const Expr table = data.reshape({data.dim(0), width});
  const Expr items = updates.reshape({rows.count(), width});
  const Expr one = region.number(DataType::int64, 1);
  const Expr counts = scatter_rows(one.broadcast_to({table.dim(0), 1}), rows,
                                   one.broadcast_to({rows.count()}), ReduceKind::sum);
  const DataType wide = is_float(data.dtype())            ? DataType::float64
                        : is_signed_integer(data.dtype()) ? DataType::int64
                                                          : DataType::uint64;
  const Expr divisors = counts.cast(wide);
  const auto sum_of = [&](Opcode opcode) {
    return scatter_rows(binary(opcode, table.cast(wide), divisors), rows,
                        binary(opcode, items.cast(wide), divisors.take(0, rows.flat())),
                        ReduceKind::sum);
  };
  if (is_float(wide)) return sum_of(Opcode::div).cast(data.dtype());
  const Expr rest = sum_of(Opcode::rem);
  return (sum_of(Opcode::div) + rest / divisors - (rest % divisors < 0).cast(wide))
      .cast(data.dtype());
}

Expr scatter_by_node(const Call& n, Expr data, Expr rows, Expr updates) {
  const std::optional<ReduceKind> kind = combination(n);
  const bool is_mean = kind && n.text("reduction") == "mean";
  if (is_mean && data.dtype() == DataType::boolean) fail<ModelError>("booleans have no mean");
  return (is_mean ? scatter_mean(data, rows, updates) : scatter_rows(data, rows, updates, kind))
      .reshape(n[0].shape());
}

std::optional<Expr> as_assignment(const Call& n, const Exprs& indices, Expr updates) {
  const std::optional<ReduceKind> kind = combination(n);
  if ((kind && n.text("reduction") == "mean") || updates.dtype() != n[0].dtype())
    return std::nullopt;
  return assign_to_slice(n[0], indices, updates, kind);
}

Items scatter_nd(Call& n) {
  Exprs indices(depth_of(n[0], n[1], 0));
  for (int axis = 0; axis < std::ssize(indices); ++axis) indices[axis] = n[1].at(-1, axis);
  std::optional<Expr> assigned = as_assignment(n, indices, n[2]);
  if (!assigned && !combination(n)) assigned = assign_where(n[0], n[1], n[2]);
  if (assigned) return {*assigned};
  const auto [table, rows] = address_rows(n[0], n[1], 0);
  return {scatter_by_node(n, table, rows, n[2])};
}

Items scatter_elements(Call& n) {
  const int axis = n.axis(0, n[0].rank());
  const Shape& shape = n[1].of_rank(n[0].rank()).shape();
  const Expr updates = n[2].of_shape(shape);
  Exprs indices;
  for (int other = 0; other < n[0].rank(); ++other) {
    indices.push_back(
        other == axis ? n[1]
                      : n.region().positions(shape[other], other, n[0].rank()).broadcast_to(shape));
  }
  if (const auto assigned = as_assignment(n, indices, updates)) return {*assigned};
  const auto [table, rows] = address_elements(n[0], axis, n[1]);
  return {scatter_by_node(n, table, rows, updates)};
}

Items scatter_tensor(Call& n) {
  const bool is_circular = n.choice("mode", {"linear", "circular"}) == "circular";
  return {tensor_scatter(n[0], n[1], n.axis(-2, n[0].rank()), n.optional(2), is_circular)};
}

Items reverse_sequence(Call& n) {
  const Expr x = n[0].of_rank_at_least(2);
  const int time = normal_axis(n.integer("time_axis", 0), 2);
  const int batch = normal_axis(n.integer("batch_axis", 1), 2);
  if (time == batch) fail<ModelError>("the time and batch axes are the same");
  const Expr lengths = checked_lengths(n[1].of_shape({x.dim(batch)}), x.dim(time)).along(batch, 2);
  const Expr steps = n.region().positions(x.dim(time), time, 2);
  const Expr source = select(steps < lengths, lengths - 1 - steps, steps);
  return {x.merge_axes(0, 2).take(0, flat_positions({x.dim(0), x.dim(1)}, time, source))};
}

}  // namespace

Operators indexing_operators() {
  return {
      {"Gather", 2, gather, "axis"},
      {"GatherElements", 2, gather_elements, "axis"},
      {"GatherND", 2, gather_nd, "batch_dims"},
      {"ReverseSequence", 2, reverse_sequence, "batch_axis time_axis"},
      {"Scatter", 3, scatter_elements, "axis"},
      {"ScatterElements", 3, in_float32_if_accumulating<scatter_elements>, "axis reduction"},
      {"ScatterND", 3, in_float32_if_accumulating<scatter_nd>, "reduction"},
      {"TensorScatter", 3, scatter_tensor, "axis mode"},
  };
}

}  // namespace tinforge::importer
