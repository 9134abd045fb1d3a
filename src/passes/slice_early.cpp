// Demand analysis: it works back from each slice through the ops that keep rows apart, for as long
// as all readers of a value want the same rows. It assumes nothing of values.

#include "passes/slice_early.hpp"

#include <algorithm>
#include <ranges>

#include "passes/rewriter.hpp"

namespace tinforge {
namespace {

// Of a tensor that is seen as [any, extent, inner], which no reshape changes.
struct WantedRows {
  Dim extent;
  Dim inner;
  Dim start;
  Dim count;

  bool operator==(const WantedRows&) const = default;
};

// The axis that holds those rows, as [before, extent, after].
struct RowAxis {
  int axis;
  Dim before;
  Dim after;
};

Dim elements_after(const Shape& shape, int axis) {
  return product({shape.begin() + axis + 1, shape.end()});
}

std::optional<RowAxis> axis_of_rows(const Shape& shape, const WantedRows& rows) {
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const std::optional<Dim> after = exact_div(rows.inner, elements_after(shape, axis));
    const auto before = after ? exact_div(shape[axis], rows.extent * *after) : std::nullopt;
    if (before) return RowAxis{axis, *before, *after};
  }
  return std::nullopt;
}

// The axis along which a slice takes a few rows, at a place that its input's size tells.
std::optional<int> narrow_axis(const Node& node) {
  const auto* slice = std::get_if<op::Slice>(&node.op);
  for (int axis = 0; slice != nullptr && axis < std::ssize(slice->shape); ++axis) {
    const Dim& extent = node.inputs[0].dim(axis);
    const Dim& count = slice->shape[axis];
    SymbolSet known;
    extent.collect_symbols(known);
    SymbolSet needed;
    slice->starts[axis].collect_symbols(needed);
    if (slice->steps[axis] == 1 && count.is_constant() && count != 0 &&
        2 * count.value() <= extent.upper_bound() && std::ranges::includes(known, needed)) {
      return axis;
    }
  }
  return std::nullopt;
}

class RowDemands {
 public:
  explicit RowDemands(const Graph& graph) : facts_(graph.nodes.size()) {
    const std::vector<int> uses = count_uses(graph);
    for (const auto& node : graph.nodes) {
      const bool keeps_rows_apart =
          is_any<op::Pointwise, op::Reduce, op::Reshape, op::Transpose>(node->op);
      facts_[node->id].follows_matmul =
          is_matmul(node->op) || (keeps_rows_apart && any_input(*node, &Facts::follows_matmul));
    }
    for (const auto& node : std::views::reverse(graph.nodes)) {
      if (uses[node->id] > 0 && !node->is_foldable) pass_on(*node, uses[node->id]);
    }
    for (const auto& node : graph.nodes) {
      Facts& own = facts_[node->id];
      own.is_narrowed = own.place && (is_matmul(node->op) || any_input(*node, &Facts::is_narrowed));
    }
  }

  bool has_work() const { return std::ranges::any_of(facts_, &Facts::is_narrowed); }

  // A narrowed node's whole form is left with no reader.
  std::optional<Value> operator()(Rewriter& r, const Node& node) {
    Facts& own = facts_[node.id];
    if (own.is_narrowed) own.narrowed = narrowed(r, node, own.rows.value(), own.place.value());
    const std::optional<int> axis = narrow_axis(node);
    if (!axis || !facts_[node.inputs[0].node().id].is_narrowed) return std::nullopt;
    r.mapped(node.inputs[0]);
    op::Slice rest = std::get<op::Slice>(node.op);
    rest.starts[*axis] = 0;
    Shape shape = node.inputs[0].shape();
    shape[*axis] = rest.shape[*axis];
    return r.emit(rest, {r.reshape(facts_[node.inputs[0].node().id].narrowed, shape)});
  }

 private:
  struct Facts {
    bool follows_matmul = false;
    std::optional<WantedRows> rows;
    int readers_of_rows = 0;
    /// Set if the node could compute only those rows.
    std::optional<RowAxis> place;
    bool is_narrowed = false;
    Value narrowed;
  };

  bool any_input(const Node& node, bool Facts::* fact) const {
    return std::ranges::any_of(node.inputs, [&](Value x) { return facts_[x.node().id].*fact; });
  }

  // The axis of an input that the rows come from, unless each row needs all of it.
  static std::optional<int> source_axis(const Node& node, std::size_t input, int axis) {
    if (const auto* transpose = std::get_if<op::Transpose>(&node.op)) return transpose->order[axis];
    const bool is_batch = axis + 2 < node.output().rank();
    if (is_matmul(node.op) && input > (is_batch ? 1 : 0)) return std::nullopt;
    return node.inputs[input].dim(axis) == 1 ? std::nullopt : std::optional(axis);
  }

  void want(Value x, const WantedRows& rows) {
    Facts& facts = facts_[x.node().id];
    if (!facts.rows) facts.rows = rows;
    if (facts.rows == rows) ++facts.readers_of_rows;
  }

  void pass_on(const Node& node, int uses) {
    if (node.outputs.size() != 1 || std::ranges::count(node.outputs[0].shape, Dim(0)) > 0) return;
    if (const std::optional<int> axis = narrow_axis(node);
        axis && any_input(node, &Facts::follows_matmul)) {
      const Value x = node.inputs[0];
      return want(x, {x.dim(*axis), elements_after(x.shape(), *axis),
                      std::get<op::Slice>(node.op).starts[*axis], node.output().dim(*axis)});
    }
    Facts& own = facts_[node.id];
    if (!own.follows_matmul || !own.rows || own.readers_of_rows != uses) return;
    const std::optional<RowAxis> place = axis_of_rows(node.outputs[0].shape, *own.rows);
    if (!place || (is_matmul(node.op) && place->axis + 1 == node.output().rank())) return;
    own.place = place;
    if (is_any<op::Reshape>(node.op)) return want(node.inputs[0], *own.rows);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const std::optional<int> axis = source_axis(node, i, place->axis);
      if (!axis || !facts_[node.inputs[i].node().id].follows_matmul) continue;
      WantedRows rows = *own.rows;
      rows.inner = place->after * elements_after(node.inputs[i].shape(), *axis);
      want(node.inputs[i], rows);
    }
  }

  // Those rows of an old value, which lie in that axis.
  Value rows_of(Rewriter& r, Value old, const WantedRows& rows, const RowAxis& place) const {
    Shape shape = old.shape();
    shape[place.axis] = place.before * rows.count * place.after;
    if (const Facts& facts = facts_[old.node().id]; facts.is_narrowed)
      return r.reshape(facts.narrowed, shape);
    Shape split = old.shape();
    split[place.axis] = place.before;
    split.insert(split.begin() + place.axis + 1, {rows.extent, place.after});
    return r.reshape(
        r.slice(r.reshape(r.mapped(old), split), place.axis + 1, rows.start, rows.count), shape);
  }

  Value narrowed(Rewriter& r, const Node& node, const WantedRows& rows, RowAxis place) const {
    if (is_any<op::Reshape>(node.op)) return facts_[node.inputs[0].node().id].narrowed;
    Values operands;
    for (const Value& input : node.inputs) {
      const std::optional<int> axis = source_axis(node, operands.size(), place.axis);
      operands.push_back(axis ? rows_of(r, input, rows, {*axis, place.before, place.after})
                              : r.mapped(input));
    }
    return r.emit(node.op, operands);
  }

  std::vector<Facts> facts_;
};

}  // namespace

Graph slice_early(Graph graph, const Capabilities& capabilities) {
  RowDemands demands(graph);
  if (!demands.has_work()) return graph;
  return Rewriter::apply(graph, capabilities, std::ref(demands));
}

}  // namespace tinforge
