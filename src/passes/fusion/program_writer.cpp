// Loop fusion by inlining: evaluates a group of nodes at a symbolic element, so that views, pads,
// gathers and concatenations become index arithmetic and guards. It refuses a node that would need
// other loops or repeat costly work.

#include "passes/fusion/program_writer.hpp"

#include <algorithm>
#include <map>

#include "base/convert.hpp"
#include "base/error.hpp"
#include "ir/affine_indices.hpp"
#include "ir/builder.hpp"
#include "ir/printer.hpp"
#include "passes/fusion/step_list.hpp"
#include "passes/view.hpp"

namespace tinforge {
namespace {

using Kind = Instruction::Kind;
constexpr int kNone = Instruction::kNone;
constexpr int kMostEvaluationsOfANode = 4;
constexpr int kDeepestEvaluation = 300;

// Exceptions that abandon an evaluation; write_program catches both.
struct Refusal {
  const Node* node;
};
struct LoopsChanged {};

// The element of a value that is wanted, and the step that says whether it exists.
struct Request {
  IndexMap at;
  int guard = kNone;
};

class Writer {
 public:
  Writer(LoopNest& loops, const std::function<bool(const Node&)>& is_inside)
      : loops_(loops), is_inside_(is_inside) {}

  WrittenProgram write(Value result, const Destination& destination) {
    const IndexMap element = loops_.stored_element();
    int last = evaluate(result, {element});
    // The store rounds, so a cast to the stored type need not.
    while (is_half(result.dtype()) && is_cast(last) && is_cast(steps_[last].operands[0]) &&
           steps_[steps_[last].operands[0]].type == result.dtype()) {
      const int wide = steps_[steps_[last].operands[0]].operands[0];
      if (steps_[wide].type != DataType::float32) break;
      last = wide;
    }
    WrittenProgram written{{loops_.extents(), 0, steps_.needed_for(last)}};
    Program& program = written.program;
    program.store = loops_.constant(destination.offset).affine;
    for (std::size_t axis = 0; axis < element.size(); ++axis) {
      program.store = program.store + element[axis].affine * destination.strides[axis];
    }
    program.stores_per_row = loops_.stores_per_row();
    Axes order = identity_order(loops_.rank());
    const auto rows =
        std::ranges::stable_partition(order, [&](int loop) { return !loops_.is_row(loop); });
    permute_axes(program, order);
    program.row_axes = merge_axes(program, static_cast<int>(rows.size()));
    for (Instruction& step : program.steps) {
      if (step.kind == Kind::load) step.input = position_in(written.inputs, loaded_[step.input]);
    }
    for (const auto& [id, visits] : visits_) written.nodes.push_back(visits.node);
    return written;
  }

 private:
  struct Visits {
    const Node* node = nullptr;
    int count = 0;
  };

  static int position_in(Values& values, Value value) {
    if (std::ranges::count(values, value) == 0) values.push_back(value);
    return static_cast<int>(std::ranges::find(values, value) - values.begin());
  }

  bool is_cast(int step) const {
    return steps_[step].kind == Kind::compute && steps_[step].opcode == Opcode::cast;
  }

  Index flatten(std::span<const Index> at, std::span<const Dim> sizes) {
    return steps_.flatten(at, sizes, loops_.constant(0));
  }

  Index position_of(const Affine& place, std::span<const Index> at) {
    Index position = loops_.constant(place.offset);
    for (std::size_t axis = 0; axis < at.size(); ++axis)
      position = steps_.sum(position, steps_.scaled(at[axis], place.strides[axis]));
    return position;
  }

  int load(Value value, const Index& flat, int guard) {
    const auto* constant = value.as<op::Constant>();
    if (constant != nullptr && constant->value.size() == 1) return steps_.constant(constant->value);
    return steps_.add({.kind = Kind::load,
                       .type = compute_type(value.dtype()),
                       .affine = flat.affine,
                       .input = position_in(loaded_, value),
                       .offset = flat.dynamic,
                       .guard = guard});
  }

  int evaluate(Value value, Request request) {
    const Node& node = value.node();
    std::string key = fmt::format("{} {} {}", node.id, value.index(), request.guard);
    for (int axis = 0; axis < value.rank(); ++axis) {
      if (value.dim(axis) == 1) request.at[axis] = loops_.constant(0);
      key += fmt::format(" {};", request.at[axis].dynamic);
      append_key(key, request.at[axis].affine);
    }
    if (const auto known = step_by_request_.find(key); known != step_by_request_.end())
      return known->second;
    if (!is_inside_(node)) return load(value, flatten(request.at, value.shape()), request.guard);

    Visits& visits = visits_.try_emplace(node.id, Visits{&node}).first->second;
    const bool is_free = is_view(node.op) || node.inputs.empty();
    if (!is_free && ++visits.count > kMostEvaluationsOfANode) throw Refusal{&node};
    if (++k_size_ > kDeepestEvaluation && !node.inputs.empty()) throw Refusal{&node};
    const int step =
        std::visit([&](const auto& kind) { return compute(kind, node, request); }, node.op);
    --k_size_;
    return step_by_request_[key] = step;
  }

  int compute(const auto& /*other*/, const Node& node, const Request& /*request*/) {
    fail("internal error: {} cannot be fused", name_of(node.op));
  }

  int compute(const op::Iota& /*iota*/, const Node& /*node*/, const Request& request) {
    return steps_.value_of(request.at[0]);
  }

  int compute(const op::SizeValues& sizes, const Node& /*node*/, const Request& request) {
    const Index flat = flatten(request.at, sizes.type.shape);
    int chosen = steps_.value_of(loops_.constant(sizes.values.at(0)));
    for (std::int64_t i = 1; i < std::ssize(sizes.values); ++i) {
      const int is_it = steps_.is_in_range(steps_.sum(flat, loops_.constant(-i)), 1);
      const int value = steps_.value_of(loops_.constant(sizes.values[i]));
      chosen = steps_.compute(Opcode::select, DataType::int64, {is_it, value, chosen});
    }
    return steps_.cast(chosen, sizes.type.dtype);
  }

  // Work that does not change along a row, or at all, is done once by every back end.
  bool is_repeated(const IndexMap& at) const {
    const Axes unused = loops_.loops_unused_by(at);
    const auto is_dynamic = [](const Index& index) { return index.dynamic != kNone; };
    if (std::ranges::any_of(at, is_dynamic) || std::ssize(unused) == loops_.rank() - 1)
      return false;
    return std::ranges::any_of(unused, [&](int loop) { return !loops_.is_row(loop); });
  }

  int compute(const op::Pointwise& pointwise, const Node& node, const Request& request) {
    if (pointwise.opcode == Opcode::checked_index && request.guard != kNone) throw Refusal{&node};
    std::vector<int> operands;
    operands.reserve(node.inputs.size());
    for (const Value& input : node.inputs) operands.push_back(evaluate(input, request));
    // Asked last, as a reduction among the operands may turn the unused loops into rows.
    if (is_expensive(pointwise.opcode) && is_repeated(request.at)) throw Refusal{&node};
    const DataType type = node.inputs.back().dtype();
    // What is computed for an element that does not exist must not fail the run.
    if (fault_of(pointwise.opcode) && request.guard != kNone) {
      operands[0] =
          select(node, request.guard, operands[0], steps_.constant(integer_tensor(type, {}, {1})));
    }
    return steps_.pointwise(pointwise, type, std::move(operands));
  }

  int compute(const op::Reduce& reduce, const Node& node, const Request& request) {
    const Value x = node.inputs[0];
    Axes axes = reduce.axes;
    std::erase_if(axes, [&](int axis) { return x.dim(axis) == 1; });
    Shape sizes;
    for (const int axis : axes) sizes.push_back(x.dim(axis));
    const auto is_dynamic = [](const Index& index) { return index.dynamic != kNone; };
    if (request.guard != kNone || std::ranges::any_of(request.at, is_dynamic)) throw Refusal{&node};
    const Axes unused = loops_.loops_unused_by(request.at);
    if (!loops_.has_rows()) {
      if (unused.empty()) loops_.add_rows(sizes);
      loops_.mark_rows(unused);
      if (!loops_.share_rows(sizes)) throw Refusal{&node};
      throw LoopsChanged{};
    }
    const auto shares = loops_.share_rows(sizes);
    Axes rows = identity_order(loops_.rank());
    std::erase_if(rows, [&](int loop) { return !loops_.is_row(loop); });
    if (!shares || unused != rows) throw Refusal{&node};
    Request along = request;
    for (std::size_t i = 0; i < axes.size(); ++i) along.at[axes[i]] = loops_.counter((*shares)[i]);
    return steps_.add({.kind = Kind::reduce,
                       .type = compute_type(x.dtype()),
                       .operands = {steps_.rounded_if_sum(evaluate(x, along), x.dtype())},
                       .reduction = reduce.kind});
  }

  int compute(const op::Reshape& reshape, const Node& node, const Request& request) {
    const Value x = node.inputs[0];
    const Shape& to = reshape.shape;
    if (!is_inside_(x.node())) return load(x, flatten(request.at, to), request.guard);
    if (x.as<op::Pointwise>() && x.node().inputs.size() == 1 && !is_inside_(x.input(0).node()) &&
        !is_expensive(x.as<op::Pointwise>()->opcode)) {
      visits_.try_emplace(x.node().id, Visits{&x.node()});
      const int operand = load(x.input(0), flatten(request.at, to), request.guard);
      return steps_.pointwise(*x.as<op::Pointwise>(), x.input(0).dtype(), {operand});
    }
    if (const std::optional<int> skewed = load_skewed(node.output(), request)) return *skewed;
    Request inner{IndexMap(x.rank(), loops_.constant(0)), request.guard};
    // Each round takes the fewest axes on both sides that hold the same elements.
    for (std::size_t first = 0, first_new = 0; first < x.rank();) {
      const auto [end, end_new] = end_of_group(x.shape(), first, to, first_new);
      const std::size_t count = end_new - first_new;
      const Index flat = flatten(std::span(request.at).subspan(first_new, count),
                                 std::span(to).subspan(first_new, count));
      Axes axes;
      Shape sizes;
      for (; first < end; ++first) {
        if (x.shape()[first] == 1) continue;
        axes.push_back(static_cast<int>(first));
        sizes.push_back(x.shape()[first]);
      }
      const IndexMap parts = sizes.size() < 2 ? IndexMap{flat} : unflatten(flat, sizes, x);
      for (std::size_t i = 0; i < axes.size(); ++i) inner.at[axes[i]] = parts[i];
      first_new = end_new;
    }
    return evaluate(x, std::move(inner));
  }

  // Rows that are reshaped, sliced and reshaped back, as relative positions are shifted, are
  // strides over what lies under all three. No loops could follow them one by one.
  std::optional<int> load_skewed(Value value, const Request& request) {
    const Value part = value.input(0);
    if (!part.as<op::Slice>() || !part.input(0).as<op::Reshape>() || value.rank() == 0 ||
        part.rank() == 0)
      return std::nullopt;
    const View view = view_of(value, is_inside_);
    const std::optional<Shape> strides = view.strides();
    if (!strides || view.depth < 3 || exact_div(value.dim(-1), part.dim(-1)) ||
        exact_div(part.dim(-1), value.dim(-1))) {
      return std::nullopt;
    }
    if (is_inside_(view.base.node())) throw Refusal{&view.base.node()};
    return load(view.base, position_of({view.offset, *strides}, request.at), request.guard);
  }

  static std::pair<std::size_t, std::size_t> end_of_group(const Shape& from, std::size_t first,
                                                          const Shape& to, std::size_t first_new) {
    Dim count = 1;
    for (std::size_t end = first + 1; end < from.size(); ++end) {
      count = count * from[end - 1];
      Dim count_new = 1;
      for (std::size_t end_new = first_new; end_new <= to.size(); ++end_new) {
        if (count_new == count) return {end, end_new};
        if (end_new < to.size()) count_new = count_new * to[end_new];
      }
    }
    return {from.size(), to.size()};
  }

  IndexMap unflatten(const Index& flat, const Shape& sizes, Value x) {
    if (flat.dynamic != kNone) throw Refusal{&x.node()};
    if (auto parts = loops_.unflatten(flat.affine, sizes)) return std::move(*parts);
    if (loops_.rank() < 2 * kMaxRank && loops_.split_for(flat.affine, sizes)) throw LoopsChanged{};
    throw Refusal{&x.node()};
  }

  int compute(const op::Transpose& transpose, const Node& node, const Request& request) {
    Request inner = request;
    for (std::size_t axis = 0; axis < inner.at.size(); ++axis)
      inner.at[transpose.order[axis]] = request.at[axis];
    return evaluate(node.inputs[0], std::move(inner));
  }

  int compute(const op::Broadcast& broadcast, const Node& node, Request request) {
    const Value x = node.inputs[0];
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.dim(axis) == broadcast.shape[axis]) continue;
      request.at[axis] = steps_.scaled(request.at[axis], Dim(1) - is_equal(x.dim(axis), 1));
    }
    return evaluate(x, std::move(request));
  }

  int compute(const op::Slice& slice, const Node& node, Request request) {
    for (std::size_t axis = 0; axis < request.at.size(); ++axis) {
      request.at[axis] = steps_.sum(steps_.scaled(request.at[axis], slice.steps[axis]),
                                    loops_.constant(slice.starts[axis]));
    }
    return evaluate(node.inputs[0], std::move(request));
  }

  // Moves the request to a part that starts at `start`, and returns whether it lies in that part.
  int enter_part(Request& request, int axis, const Dim& start, const Dim& size) {
    request.at[axis] = steps_.sum(request.at[axis], loops_.constant(-start));
    const int is_within = steps_.is_in_range(request.at[axis], size);
    if (steps_.truth_of(is_within) != true) request.guard = steps_.both(request.guard, is_within);
    return is_within;
  }

  int select(const Node& node, int condition, int if_true, int if_false) {
    if (const auto truth = steps_.truth_of(condition)) return *truth ? if_true : if_false;
    return steps_.compute(Opcode::select, compute_type(node.outputs[0].dtype),
                          {condition, if_true, if_false});
  }

  int compute(const op::Pad& pad, const Node& node, Request request) {
    const Value x = node.inputs[0];
    int is_within = kNone;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (pad.before[axis] == 0 && pad.shape[axis] == x.dim(axis)) continue;
      is_within = steps_.both(is_within, enter_part(request, axis, pad.before[axis], x.dim(axis)));
    }
    const int inside = evaluate(x, std::move(request));
    return is_within == kNone ? inside
                              : select(node, is_within, inside, evaluate(node.inputs[1], {}));
  }

  int compute(const op::Concat& concat, const Node& node, const Request& request) {
    if (node.inputs.size() > kMostInlinedParts) throw Refusal{&node};
    int chosen = kNone;
    Dim start;
    for (const Value& part : node.inputs) {
      Request inner = request;
      const int is_within = enter_part(inner, concat.axis, start, part.dim(concat.axis));
      start = start + part.dim(concat.axis);
      if (steps_.truth_of(is_within) == false && (chosen != kNone || &part != &node.inputs.back()))
        continue;
      const int value = evaluate(part, std::move(inner));
      chosen = chosen == kNone ? value : select(node, is_within, value, chosen);
    }
    return chosen;
  }

  int compute(const op::Gather& gather, const Node& node, Request request) {
    const auto first = request.at.begin() + gather.axis;
    const auto last = first + node.inputs[1].rank();
    // Sliding windows are strides, with no index to read.
    const std::optional<Affine> window = affine_of(node.inputs[1]);
    Index row = window ? position_of(*window, {first, last}) : loops_.constant(0);
    if (!window) row.dynamic = evaluate(node.inputs[1], {{first, last}, request.guard});
    request.at.insert(request.at.erase(first, last), row);
    const int element = evaluate(node.inputs[0], std::move(request));
    if (window || steps_.depends_on(element, row.dynamic) || node.inputs[1].node().is_foldable)
      return element;
    // All rows are alike, as on an axis of size 1, but a bad index must still fail the run.
    const int reads_index =
        steps_.compute(Opcode::equal, DataType::boolean, {row.dynamic, row.dynamic});
    return select(node, reads_index, element, element);
  }

  LoopNest& loops_;
  const std::function<bool(const Node&)>& is_inside_;
  StepList steps_;
  Values loaded_;
  std::unordered_map<std::string, int> step_by_request_;
  std::map<int, Visits> visits_;
  int k_size_ = 0;
};

}  // namespace

std::variant<WrittenProgram, const Node*> write_program(
    Value result, const Destination& destination,
    const std::function<bool(const Node&)>& is_inside) {
  for (LoopNest loops(result.shape());;) {
    try {
      return Writer(loops, is_inside).write(result, destination);
    } catch (const LoopsChanged&) {
      continue;
    } catch (const Refusal& refusal) {
      return refusal.node;
    }
  }
}

}  // namespace tinforge
