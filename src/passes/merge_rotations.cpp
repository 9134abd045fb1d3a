// Horizontal fusion of rotary embeddings, however they are written: formulas are compared, and none
// is known. Each element goes through the same steps as before, so it assumes nothing of values.

#include "passes/merge_rotations.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "base/convert.hpp"
#include "ir/printer.hpp"
#include "passes/rewriter.hpp"
#include "passes/view.hpp"

namespace tinforge {
namespace {

constexpr int kHeadAxis = 2;
constexpr int kDeepestRotation = 8;
constexpr int kDeepestTable = 12;
constexpr std::int64_t kSmallestProjectedWidth = 8;

bool is_projection(const Node& node) {
  return is_matmul(node.op) && !node.is_foldable && node.inputs[1].node().is_foldable &&
         node.inputs[1].rank() == 2 && node.inputs[1].dim(0).value() >= kSmallestProjectedWidth;
}

// Some heads of a matmul's result, as [batch, tokens, heads, size].
struct Heads {
  Shape shape;
  const Node* matmul = nullptr;
  std::int64_t first = 0;

  std::int64_t count() const { return shape[kHeadAxis].value(); }
  std::int64_t size() const { return shape[3].value(); }
  bool leads(Value x) const {
    return x.rank() >= 4 && std::equal(shape.begin(), shape.begin() + 3, x.shape().begin());
  }
};

// The columns of each head that a view reads. With a `step` of 0, it reads them all in order.
struct Columns {
  std::int64_t start;
  std::int64_t step;
};

// It also finds the matmul and the first head, if they are not known yet.
std::optional<Columns> as_columns(Value x, Heads& heads) {
  if (!is_view(x.node().op) || !heads.leads(x)) return std::nullopt;
  const View view = view_of(x);
  const std::optional<Shape> strides = view.strides();
  if (!is_projection(view.base.node()) || !strides || !view.offset.is_constant())
    return std::nullopt;
  const Dim& width = view.base.dim(1);
  const std::int64_t size = heads.size();
  const Shape inner(x.shape().begin() + 3, x.shape().end());
  Shape wanted{width * x.dim(1), width, size};
  std::ranges::copy(dense_strides(inner), std::back_inserter(wanted));
  const auto matches = [&](int axis) {
    return x.dim(axis) == 1 || (*strides)[axis] == wanted[axis];
  };
  const std::int64_t first = view.offset.value() / size;
  if (!std::ranges::all_of(std::views::iota(0, 3), matches) || !width.is_multiple_of(size) ||
      x.dim(0) * x.dim(1) != view.base.dim(0) || (first + heads.count()) * size > width.value() ||
      (heads.matmul != nullptr && (heads.matmul != &view.base.node() || heads.first != first))) {
    return std::nullopt;
  }
  Columns columns{view.offset.value() % size, 0};
  if (columns.start != 0 || product(inner) != size ||
      !std::ranges::all_of(std::views::iota(3, x.rank()), matches)) {
    if (x.rank() != 4 || !is_static({x.dim(3), strides->back()}) || strides->back() == 0)
      return std::nullopt;
    columns.step = strides->back().value();
    const std::int64_t last = columns.start + (x.dim(3).value() - 1) * columns.step;
    if (last < 0 || last >= size) return std::nullopt;
  }
  heads.matmul = &view.base.node();
  heads.first = first;
  return columns;
}

// Whether it reads a projection as elementwise arithmetic would.
bool is_projected(Value x, int depth = 0) {
  const Node& node = x.node();
  if (is_projection(node)) return true;
  const auto is_below = [&](Value input) { return is_projected(input, depth + 1); };
  return depth < kDeepestRotation &&
         (is_view(node.op) || is_any<op::Pointwise, op::Concat>(node.op)) &&
         std::ranges::any_of(node.inputs, is_below);
}

bool is_table(Value x) { return x.rank() >= 4 && x.dim(kHeadAxis) == 1 && !is_projected(x); }

// A text that is equal for equal formulas, whatever heads they read.
class Formula {
 public:
  explicit Formula(Value root) : heads{root.shape()}, root_(root) { text = describe(root, 0); }

  bool is_rotation() const {
    return text && mixes_ && heads.matmul->outputs[0].dtype == root_.dtype();
  }
  Value root() const { return root_; }

  Heads heads;
  Values tables;
  std::optional<std::string> text;

 private:
  std::optional<std::string> describe(Value x, int depth) {
    const std::string inner =
        x.rank() < 4 ? "" : to_string(Shape(x.shape().begin() + 3, x.shape().end()));
    if (const auto columns = as_columns(x, heads)) {
      mixes_ |= columns->step != 0;
      return fmt::format("[{} {} {}]", columns->start, columns->step, inner);
    }
    if (depth > 0 && is_table(x)) {
      tables.push_back(x);
      return fmt::format("%{}.{}", x.node().id, x.index());
    }
    const Op& operation = x.node().op;
    if (depth == kDeepestRotation || !heads.leads(x) ||
        !is_any<op::Pointwise, op::Concat, op::Slice, op::Reshape>(operation) ||
        (!is_any<op::Pointwise>(operation) && !heads.leads(x.input(0)))) {
      return std::nullopt;
    }
    const auto* slice = x.as<op::Slice>();
    if (slice != nullptr && slice->steps[kHeadAxis] != 1) return std::nullopt;
    mixes_ |= slice != nullptr;
    std::vector<std::string> operands;
    for (const Value& input : x.node().inputs) {
      std::optional<std::string> operand = describe(input, depth + 1);
      if (!operand) return std::nullopt;
      operands.push_back(std::move(*operand));
    }
    return fmt::format("{}({}){}{}", to_string(operation), fmt::join(operands, ","), x.dtype(),
                       inner);
  }

  Value root_;
  bool mixes_ = false;
};

// Whether the value can be computed as soon as the matmul has been.
bool can_precede(Value x, const Node& matmul, int depth = 0) {
  const Node& node = x.node();
  if (node.id <= matmul.id) return node.id < matmul.id;
  return depth < kDeepestTable && node.outputs.size() == 1 &&
         !is_any<op::Input, op::External>(node.op) &&
         std::ranges::all_of(
             node.inputs, [&](Value input) { return can_precede(input, matmul, depth + 1); });
}

class RotationMerger {
 public:
  explicit RotationMerger(const Graph& graph) {
    const std::vector<int> uses = count_uses(graph);
    std::vector<int> host_steps_before;
    for (int count = 0; const auto& node : graph.nodes)
      host_steps_before.push_back(count += is_host_step(node->op));
    for (const auto& node : std::views::reverse(graph.nodes)) {
      if (uses[node->id] == 0 || !may_end_rotation(*node)) continue;
      const Formula formula(node->output());
      if (formula.is_rotation() &&
          host_steps_before[node->id] == host_steps_before[formula.heads.matmul->id])
        add(formula);
    }
    for (const auto& node : graph.nodes) {
      if (uses[node->id] == 0 || !is_view(node->op)) continue;
      const View view = view_of(node->output());
      const auto group = groups_.find(&view.base.node());
      if (group != groups_.end() && reads_no_rotated_head(view, group->second))
        groups_by_view_.emplace(node->id, &group->second);
    }
  }

  bool has_work() const { return !groups_.empty(); }

  std::optional<Value> operator()(Rewriter& r, const Node& node) {
    // The matmul is then read once, so that the rotation can be its epilogue.
    if (const auto view = groups_by_view_.find(node.id); view != groups_by_view_.end())
      return same_view(r, node.output(), merged(r, *view->second, node.id));
    const auto found = heads_by_node_.find(node.id);
    if (found == heads_by_node_.end()) return std::nullopt;
    const Heads& heads = found->second;
    return r.slice(merged(r, groups_.at(heads.matmul), node.id), kHeadAxis, heads.first,
                   heads.count());
  }

 private:
  struct Group {
    Formula formula;
    std::vector<Heads> rotated;
    Value merged;
  };

  static bool has_fixed_heads(Value x) {
    return x.rank() == 4 && is_static({x.dim(2), x.dim(3)}) && x.dim(2) * x.dim(3) != 0;
  }

  static bool may_end_rotation(const Node& node) {
    if (!is_any<op::Pointwise, op::Concat, op::Reshape>(node.op) || !has_fixed_heads(node.output()))
      return false;
    // A scale that only the queries get stays outside.
    return !is_pointwise(node.output(), Opcode::mul) && !is_pointwise(node.output(), Opcode::div);
  }

  static bool is_free(const Group& group, const Heads& heads) {
    return std::ranges::all_of(group.rotated, [&](const Heads& other) {
      return heads.size() == other.size() && heads.shape[1] == other.shape[1] &&
             (heads.first >= other.first + other.count() ||
              other.first >= heads.first + heads.count());
    });
  }

  static bool reads_no_rotated_head(const View& view, const Group& group) {
    const Dim& width = view.base.dim(1);
    Dim last = view.offset;
    for (const View::Factor& factor : std::views::join(view.axes)) {
      if (factor.stride.lower_bound() < 0) return false;
      if (!factor.stride.is_multiple_of(width.value()))
        last = last + (factor.size - 1) * factor.stride;
    }
    const auto is_apart = [&](const Heads& heads) {
      return last.upper_bound() < heads.first * heads.size() ||
             view.offset.lower_bound() >= (heads.first + heads.count()) * heads.size();
    };
    return last.upper_bound() < width.value() && std::ranges::all_of(group.rotated, is_apart);
  }

  static Value same_view(Rewriter& r, Value old, Value base) {
    return is_view(old.node().op) ? r.emit(old.node().op, {same_view(r, old.input(0), base)})
                                  : r.reshape(base, old.shape());
  }

  void add(const Formula& formula) {
    const Heads& heads = formula.heads;
    const auto is_early = [&](Value table) { return can_precede(table, *heads.matmul); };
    if (!std::ranges::all_of(formula.tables, is_early)) return;
    Group& group = groups_.try_emplace(heads.matmul, Group{formula}).first->second;
    if (group.formula.text != formula.text || !is_free(group, heads)) return;
    group.rotated.push_back(heads);
    heads_by_node_.emplace(formula.root().node().id, heads);
  }

  // The old graph may compute a table only after the node that is being replaced.
  static Value early(Rewriter& r, Value old, int next_id) {
    if (old.node().id < next_id) return r.mapped(old);
    Values operands;
    for (const Value& input : old.node().inputs) operands.push_back(early(r, input, next_id));
    return r.emit(old.node().op, operands);
  }

  static Value over_all_heads(Rewriter& r, Value old, Heads heads, Value all, int next_id) {
    Shape shape = old.shape();
    shape[kHeadAxis] = all.dim(kHeadAxis);
    if (const auto columns = as_columns(old, heads))
      return columns->step == 0 ? r.reshape(all, shape)
                                : r.slice(all, 3, columns->start, shape[3], columns->step);
    if (is_table(old)) return early(r, old, next_id);
    Values operands;
    for (const Value& input : old.node().inputs)
      operands.push_back(over_all_heads(r, input, heads, all, next_id));
    Op operation = old.node().op;
    if (auto* slice = std::get_if<op::Slice>(&operation)) slice->shape = shape;
    if (auto* reshape = std::get_if<op::Reshape>(&operation)) reshape->shape = shape;
    if (is_any<op::Concat>(operation)) {
      for (Value& part : operands) {
        Shape whole = part.shape();
        whole[kHeadAxis] = shape[kHeadAxis];
        part = r.broadcast_to(part, whole);
      }
    }
    return r.emit(operation, operands);
  }

  static Value merged(Rewriter& r, Group& group, int next_id) {
    if (group.merged) return group.merged;
    const Heads& heads = group.formula.heads;
    const Value matrix = r.mapped(heads.matmul->output());
    const Dim count = floor_div(matrix.dim(1), heads.size());
    const Value all = r.reshape(matrix, {heads.shape[0], heads.shape[1], count, heads.size()});
    const Value turned = over_all_heads(r, group.formula.root(), heads, all, next_id);
    Ints is_turned(count.value());
    for (const Heads& some : group.rotated)
      std::fill_n(is_turned.begin() + some.first, some.count(), 1);
    return group.merged = r.select(
               r.constant(integer_tensor(DataType::boolean, {1, 1, count.value(), 1}, is_turned)),
               turned, all);
  }

  std::map<const Node*, Group> groups_;
  std::map<int, Heads> heads_by_node_;
  std::map<int, Group*> groups_by_view_;
};

}  // namespace

Graph merge_rotations(Graph graph, const Capabilities& capabilities) {
  if (!capabilities.pairs_columns) return graph;
  RotationMerger merger(graph);
  return merger.has_work() ? Rewriter::apply(graph, capabilities, std::ref(merger))
                           : std::move(graph);
}

}  // namespace tinforge
