#include "accuracy/probe.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "accuracy/selections.hpp"
#include "ir/builder.hpp"

namespace tinforge {
namespace {

using enum DataType;

std::string name_after(const Node& node) {
  return (node.sources.empty() ? "" : node.sources.back()) + kBeforeSelection;
}

// What all graphs of one probe share.
struct Probe {
  TapeMode mode;
  int symbols = 0;

  Dim fresh_size() { return Dim::symbol(fmt::format("#tape{}", symbols++)); }
};

// Copies a graph with its selections recorded or replayed. Three values are threaded through
// control flow: the tape, the position in it, and the floats that selections read in there.
class Copier final : public Builder {
 public:
  Copier(const Graph& old, Selections selections, Probe& probe, bool is_main)
      : old_(old),
        selections_(std::move(selections)),
        probe_(probe),
        is_main_(is_main),
        values_(old.nodes.size()) {
    graph().assumes_equal_sizes = old.assumes_equal_sizes;
  }

  // Moves `judged` to the copy, and adds the floats that selections read.
  Graph copy_main(std::vector<Port>& judged) {
    add_inputs(0, old_.inputs.size());
    // It starts with an unused element, so that it is never empty.
    tape_ = {probe_.mode == TapeMode::replay ? input(kTapeName, {int64, {probe_.fresh_size()}})
                                             : constant(Tensor(int64, {1}))};
    position_ = integer(int64, 1);
    add_nodes();
    add_outputs(0, old_.outputs.size());
    for (Port& port : judged) port.value = mapped(port.value);
    judged.insert(judged.end(), judged_.begin(), judged_.end());
    if (probe_.mode == TapeMode::record) output(kTapeName, joined(tape_));
    return finish();
  }

 private:
  static constexpr int kThreaded = 3;

  // The threaded values come before the input and the output at `place`, or last.
  std::shared_ptr<const Graph> copy_subgraph(std::size_t input_place, std::size_t output_place) {
    add_inputs(0, input_place);
    const std::vector<TensorType> types = threaded_types();
    tape_ = {input("tape", types[0])};
    position_ = input("position", types[1]);
    floats_ = {input("floats", types[2])};
    add_inputs(input_place, old_.inputs.size());
    add_nodes();
    add_outputs(0, output_place);
    output("tape", joined(tape_));
    output("position", position_);
    output("floats", joined(floats_));
    add_outputs(output_place, old_.outputs.size());
    return std::make_shared<const Graph>(finish());
  }

  std::vector<TensorType> threaded_types() {
    return {{int64, {probe_.fresh_size()}}, {int64, {}}, {float32, {probe_.fresh_size()}}};
  }

  void add_inputs(std::size_t first, std::size_t last) {
    for (const Port& port : std::span(old_.inputs).subspan(first, last - first)) {
      set_sources(port.value.node().sources);
      values_[port.value.node().id] = {input(port.name, port.value.type())};
    }
  }

  void add_outputs(std::size_t first, std::size_t last) {
    for (const Port& port : std::span(old_.outputs).subspan(first, last - first)) {
      output(port.name, mapped(port.value));
    }
  }

  void add_nodes() {
    graph().checks = old_.checks;
    const std::vector<int> uses = count_uses(old_);
    for (const auto& node : old_.nodes) {
      if (uses[node->id] == 0 || is_any<op::Input>(node->op)) continue;
      set_sources(node->sources);
      Values operands;
      for (const Value& operand : node->inputs) operands.push_back(mapped(operand));
      Values& results = values_[node->id];
      results = selections_.has_some_inside(*node) ? thread_through(*node, std::move(operands))
                                                   : emit_all(node->op, std::move(operands));
      if (!selections_.is_selection(*node)) continue;
      for (const Value& x : selections_.floats_read_by(*node)) judge(mapped(x), x.node());
      for (Value& result : results) {
        if (probe_.mode == TapeMode::record) {
          tape_.push_back(flat(to_bits(result)));
        } else {
          result = from_bits(next_on_tape(result.shape()), result.dtype());
        }
      }
    }
  }

  Values thread_through(const Node& node, Values operands) {
    const auto copy = [&](const Graph& subgraph, std::size_t input, std::size_t output) {
      return Copier(subgraph, selections_.inside(node, subgraph), probe_, false)
          .copy_subgraph(input, output);
    };
    Op operation = node.op;
    std::size_t operand_place = operands.size();
    std::size_t result_place = node.outputs.size();
    const std::vector<TensorType> types = threaded_types();
    if (auto* loop = std::get_if<op::Loop>(&operation)) {
      result_place = loop->carried;
      operand_place = result_place + 2;
      loop->body = copy(*loop->body, result_place + 1, result_place + 1);
      loop->carried += kThreaded;
      loop->results.insert(loop->results.begin() + result_place, types.begin(), types.end());
    } else {
      auto& branch = std::get<op::If>(operation);
      branch.then_branch = copy(*branch.then_branch, operand_place - 1, result_place);
      branch.else_branch = copy(*branch.else_branch, operand_place - 1, result_place);
      branch.results.insert(branch.results.end(), types.begin(), types.end());
    }
    if (is_main_) floats_ = {constant(Tensor(float32, {1}))};
    operands.insert(operands.begin() + operand_place, {joined(tape_), position_, joined(floats_)});
    Values results = emit_all(std::move(operation), std::move(operands));
    const auto threaded = results.begin() + result_place;
    tape_ = {threaded[0]};
    position_ = threaded[1];
    floats_ = {threaded[2]};
    if (is_main_) judge(threaded[2], node);
    results.erase(threaded, threaded + kThreaded);
    return results;
  }

  void judge(Value x, const Node& maker) {
    if (!is_main_) return floats_.push_back(flat(cast(x, float32)));
    judged_.push_back({name_after(maker), x});
  }

  Value next_on_tape(const Shape& shape) {
    const Dim count = product(shape);
    const Value places = checked_indices(add(iota(count), position_), tape_[0].dim(0));
    position_ = add(position_, size_value(count));
    return reshape(gather(tape_[0], places, 0), shape);
  }

  Value to_bits(Value x) {
    if (is_float(x.dtype())) x = cast(x, float64);
    return size_of(x.dtype()) == size_of(int64) ? bitcast(x, int64) : cast(x, int64);
  }

  Value from_bits(Value bits, DataType type) {
    if (is_float(type)) return cast(bitcast(bits, float64), type);
    return size_of(type) == size_of(int64) ? bitcast(bits, type) : cast(bits, type);
  }

  Value flat(Value x) { return reshape(x, {product(x.shape())}); }
  Value joined(const Values& parts) { return parts.size() == 1 ? parts[0] : concat(parts, 0); }
  Value mapped(Value old) const { return values_[old.node().id].at(old.index()); }

  const Graph& old_;
  Selections selections_;
  Probe& probe_;
  bool is_main_;
  std::vector<Values> values_;
  /// These two are the concatenations of their parts.
  Values tape_;
  Values floats_;
  Value position_;
  std::vector<Port> judged_;
};

// Whether the output is an input with some rows replaced, which attention then reads.
bool is_attended_cache(const Graph& graph, Value output) {
  const auto viewed = [](Value x) {
    while (is_view(x.node().op)) x = x.input(0);
    return x;
  };
  const Value cache = viewed(output);
  if (!cache.as<op::Scatter>() || !viewed(cache.input(0)).as<op::Input>()) return false;
  return std::ranges::any_of(graph.nodes, [&](const auto& node) {
    return is_any<op::Attention>(node->op) && std::ranges::count(node->inputs, cache, viewed) > 0;
  });
}

}  // namespace

std::set<std::string> make_probe(Graph& graph, TapeMode mode) {
  const Selections selections(graph);
  std::vector<Port> judged;
  for (const Port& output : graph.outputs) {
    for (const Value& x : selections.floats_behind(output.value)) {
      judged.push_back({name_after(x.node()), x});
    }
  }
  if (selections.has_any()) {
    Probe probe{mode};
    graph = Copier(graph, selections, probe, true).copy_main(judged);
  }
  std::set<std::string> names;
  for (const Port& output : graph.outputs) {
    // A cache's error counts by what attention makes of it.
    if (is_float(output.value.dtype()) && !is_attended_cache(graph, output.value))
      names.insert(output.name);
  }
  for (auto& [name, x] : judged) {
    if (std::ranges::count(graph.outputs, x, &Port::value) > 0) continue;
    while (!names.insert(name).second) name += "'";
    graph.outputs.push_back({name, x});
  }
  return names;
}

}  // namespace tinforge
