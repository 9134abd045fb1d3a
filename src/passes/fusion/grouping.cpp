// Greedy producer-consumer fusion. It works back from the outputs: each stored value takes into its
// program the nodes that nothing else needs. Within a program, 16-bit floats are held as float32
// (see step_list.cpp); it assumes nothing else of values.

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "base/error.hpp"
#include "ir/printer.hpp"
#include "passes/canonical.hpp"
#include "passes/fusion/anchor_operands.hpp"
#include "passes/fusion/fusion.hpp"
#include "passes/fusion/interpreted.hpp"
#include "passes/fusion/mask_program.hpp"
#include "passes/fusion/program_writer.hpp"
#include "passes/layer_table.hpp"
#include "passes/view.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kMostNodesInGroup = 96;
constexpr int kLongestViewChain = 12;

// A broadcast of a constant stays a view, unless an anchor needs it whole.
bool is_constant(const Node& node) { return node.is_foldable && !is_any<op::Broadcast>(node.op); }

Value without_reshapes(Value value) {
  while (value.as<op::Reshape>() && !value.node().is_foldable) value = value.input(0);
  return value;
}

// Readers widen a 16-bit value as they load it.
bool only_widens(const Node& node) {
  return is_any<op::Pointwise>(node.op) && is_pointwise(node.output(), Opcode::cast) &&
         is_half(node.inputs[0].dtype()) && node.outputs[0].dtype == DataType::float32;
}

bool may_be_epilogue(Value value, int deepest) {
  for (int depth = 0; depth < deepest; ++depth) {
    if (is_matmul_or_conv(value.node().op)) return true;
    if (!is_any<op::Pointwise, op::Reshape>(value.node().op)) return false;
    value = *std::ranges::max_element(value.node().inputs, {},
                                      [](Value input) { return input.node().id; });
  }
  return false;
}

class Grouper {
 public:
  Grouper(const Graph& graph, const PassOptions& options)
      : graph_(graph),
        table_(graph, options),
        uses_(count_uses(graph)),
        users_(graph.nodes.size()),
        is_stored_(graph.nodes.size()),
        is_wanted_(graph.nodes.size()),
        is_recomputed_(graph.nodes.size()),
        capabilities_(options.capabilities),
        options_(options),
        stores_scaled_accumulators_(options.capabilities.gains_from_half),
        is_interpreted_(options.capabilities.interprets_programs) {}

  LayerGraph run() {
    pin();
    std::vector<Layer> backwards;
    for (const auto& node : std::views::reverse(graph_.nodes)) {
      if (!is_wanted_[node->id] || node->is_foldable || is_any<op::Input>(node->op)) continue;
      if (is_fusible(node->op)) {
        std::vector<Layer> pieces = programs_for(*node);
        std::ranges::move(std::views::reverse(pieces), std::back_inserter(backwards));
      } else {
        backwards.push_back(anchor_for(*node));
      }
    }
    std::vector<Layer>& layers = table_.result.layers;
    std::ranges::move(std::views::reverse(backwards), std::back_inserter(layers));
    for (int port = 0; port < std::ssize(graph_.outputs); ++port) {
      auto copy = table_.publish(port, source_of_output(graph_.outputs[port].value));
      if (copy) layers.push_back(std::move(*copy));
    }
    return std::move(table_.result);
  }

 private:
  void store(Value value) { is_stored_[value.node().id] = is_wanted_[value.node().id] = true; }

  // What is written straight into an output. The output's sizes must be known by then.
  Value source_of_output(Value output) const {
    const Value base = without_reshapes(output);
    for (int id = base.node().id + 1; id < output.node().id; ++id) {
      if (is_host_step(graph_.nodes[id]->op) && !is_static(output.shape())) return output;
    }
    return base;
  }

  // Marks what must be stored whatever the groups are.
  void pin() {
    std::vector<int> chain(graph_.nodes.size());
    for (const auto& node : graph_.nodes) {
      if (uses_[node->id] == 0) continue;
      for (const Value& input : node->inputs) users_[input.node().id].push_back(node.get());
      if (is_view(node->op)) chain[node->id] = chain[node->inputs[0].node().id] + 1;
      if (chain[node->id] > kLongestViewChain) chain[node->id] = 0;
      is_stored_[node->id] = !is_fusible(node->op) || is_constant(*node) ||
                             (is_view(node->op) && chain[node->id] == 0);
      if (is_fusible(node->op)) continue;
      // Only a host step can be needed for its sizes alone.
      is_wanted_[node->id] = is_host_step(node->op);
      for (std::size_t i = 0; i < node->inputs.size(); ++i) {
        if (i == operand::kMask && may_compute_mask(*node)) continue;
        is_stored_[operand_view(*node, i).base.node().id] = true;
      }
    }
    for (const Port& output : graph_.outputs) store(source_of_output(output.value));
    const std::vector<Placement> placements = is_interpreted_
                                                  ? place_for_interpreter(graph_, users_)
                                                  : std::vector<Placement>(users_.size());
    for (const auto& node : graph_.nodes) {
      if (placements[node->id] == Placement::stored) is_stored_[node->id] = true;
      is_recomputed_[node->id] =
          is_interpreted_ ? placements[node->id] == Placement::recomputed : only_widens(*node);
      if (!is_interpreted_ && spreads_a_parameter(*node)) is_stored_[node->id] = true;
      if (stores_scaled_accumulators_ && is_any<op::MatMul, op::Conv>(node->op) &&
          is_8_bit_quantized(node->inputs[0].dtype())) {
        matmul_of_scaled_[last_scaling(*node).id] = node->id;
      }
    }
  }

  bool may_compute_mask(const Node& node) const {
    const auto* attention = std::get_if<op::Attention>(&node.op);
    return capabilities_.computes_masks && attention != nullptr && attention->has_mask &&
           node.inputs[operand::kMask].dim(2) != 1 && node.inputs[operand::kMask].dim(3) != 1;
  }

  // Whether it repeats each group's value for the group's channels, and many pixels then read it.
  // As a view it would cut their vectors to a group's width.
  bool spreads_a_parameter(const Node& node) const {
    const auto is_larger = [&](const Node* user) {
      return is_any<op::Pointwise>(user->op) && user->outputs[0].shape != node.outputs[0].shape;
    };
    return is_any<op::Reshape>(node.op) && node.inputs[0].as<op::Broadcast>() &&
           !users_[node.id].empty() && !view_of(node.output()).strides() &&
           std::ranges::all_of(users_[node.id], is_larger);
  }

  // The end of the arithmetic with constants that follows a node.
  const Node& last_scaling(const Node& start) const {
    const Node* last = &start;
    for (const Node* node = last; users_[node->id].size() == 1;) {
      node = users_[node->id][0];
      if (is_any<op::Reshape>(node->op)) continue;
      const auto varies = [](Value input) { return !input.node().is_foldable; };
      if (!is_any<op::Pointwise>(node->op) || std::ranges::count_if(node->inputs, varies) > 1)
        break;
      last = node;
    }
    return *last;
  }

  // An 8-bit matmul's accumulators need 32 bits until they are scaled. A group is the epilogue of
  // one matmul at most, so the others store their scaled results, which may take 16 bits.
  void store_scaled_accumulators(const Node& root) {
    if (matmul_of_scaled_.empty() || is_any<op::Concat>(root.op)) return;
    std::map<int, int> scaled_by_matmul;
    bool is_epilogue = true;
    for (const int id : group_of(root)) {
      is_epilogue &= !is_any<op::Reduce, op::Pad, op::Gather>(graph_.nodes[id]->op);
      if (matmul_of_scaled_.contains(id)) scaled_by_matmul[matmul_of_scaled_.at(id)] = id;
    }
    if (is_epilogue && !scaled_by_matmul.empty())
      scaled_by_matmul.erase(std::prev(scaled_by_matmul.end()));
    for (const int id : std::views::values(scaled_by_matmul)) is_stored_[id] = true;
  }

  View operand_view(const Node& anchor, std::size_t input) const {
    const Value x = anchor.inputs[input];
    View view = view_of(x, [&](const Node& node) {
      return node.is_foldable ? is_any<op::Transpose, op::Broadcast>(node.op)
                              : !is_stored_[node.id];
    });
    const std::optional<Shape> strides = view.strides();
    if (strides && !may_walk_backwards(x, view) &&
        takes_strides(anchor, input, *strides, capabilities_) &&
        !(input == 0 && strides->back() != 1 && wants_whole_rows(anchor, view.base, options_)))
      return view;
    return {.base = without_reshapes(x)};
  }

  Layer anchor_for(const Node& node) {
    std::optional<WrittenMask> mask;
    if (may_compute_mask(node))
      mask = write_mask(node, [&](const Node& part) {
        return !is_stored_[part.id] && !is_small_lookup(part, options_);
      });
    std::vector<Operand> inputs;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (mask && i == operand::kMask) continue;
      const View view = operand_view(node, i);
      store(view.base);
      Operand& operand = inputs.emplace_back(table_.operand_of(view.base));
      operand.shape = node.inputs[i].shape();
      operand.strides = dense_strides(operand.shape);
      operand.offset = view.offset;
      for (std::size_t axis = 0; axis < view.axes.size(); ++axis) {
        if (!view.axes[axis].empty()) operand.strides[axis] = view.axes[axis][0].stride;
      }
      if (is_matmul(node.op) && i < 2) settle_unit_axes(operand);
    }
    Layer layer = table_.layer_of(node, std::move(inputs));
    if (mask) attach_mask(layer, std::move(*mask));
    return layer;
  }

  void attach_mask(Layer& layer, WrittenMask written) {
    std::get<op::Attention>(*layer.anchor).has_mask = false;
    for (Instruction& step : written.mask.program.steps) {
      if (step.kind == Instruction::Kind::load) step.input += static_cast<int>(layer.inputs.size());
    }
    for (const Value& input : written.inputs) {
      store(input);
      layer.inputs.push_back(table_.operand_of(input));
    }
    for (const Node* node : written.nodes) is_recomputed_[node->id] = true;
    layer.anchor_inputs = static_cast<int>(layer.inputs.size());
    layer.mask = std::move(written.mask);
  }

  bool is_free(const Node& node) const {
    return !is_stored_[node.id] &&
           (is_view(node.op) || node.inputs.empty() || is_recomputed_[node.id]);
  }

  bool is_used_only_by(const Node& node, const std::set<int>& group) const {
    return std::ranges::all_of(users_[node.id], [&](const Node* user) {
      return is_free(*user) ? is_used_only_by(*user, group) : group.contains(user->id);
    });
  }

  std::set<int> group_of(const Node& root) const {
    std::set<int> group{root.id};
    std::set<int> waiting;
    for (const Node* next = &root; next != nullptr;) {
      for (const Value& input : next->inputs) waiting.insert(input.node().id);
      for (next = nullptr;
           next == nullptr && !waiting.empty() && group.size() < kMostNodesInGroup;) {
        const Node& node = *graph_.nodes[waiting.extract(std::prev(waiting.end())).value()];
        if (is_stored_[node.id] || (!is_free(node) && !is_used_only_by(node, group))) continue;
        if (!is_free(node)) group.insert(node.id);
        next = &node;
      }
    }
    return group;
  }

  // Where a group would be cut off at its limit, many values would have to be stored. So this first
  // stores single values that large parts of it lead to.
  void divide_large_group(const Node& root) {
    for (std::set<int> group = group_of(root); group.size() >= kMostNodesInGroup;
         group = group_of(root)) {
      std::pair<std::size_t, int> largest{kMostNodesInGroup / 4, -1};
      for (const int id : group) {
        const std::size_t size = id == root.id ? 0 : group_of(*graph_.nodes[id]).size();
        if (size >= largest.first && size < kMostNodesInGroup) largest = {size, id};
      }
      if (largest.second < 0) return;
      is_stored_[largest.second] = true;
    }
  }

  // Whether a reduction lies just behind the value, and would have to be stored apart from it.
  bool ends_norm(Value value, int depth = 0) const {
    constexpr int kDeepest = 7;
    const Node& node = value.node();
    if (is_interpreted_ || depth == kDeepest || is_stored_[node.id] || uses_[node.id] > 1)
      return false;
    if (is_any<op::Reduce>(node.op)) return depth > 2;
    return is_any<op::Pointwise, op::Transpose>(node.op) &&
           std::ranges::any_of(node.inputs,
                               [&](Value input) { return ends_norm(input, depth + 1); });
  }

  // A concatenation is written part by part if it has many, or if a part may become an epilogue or
  // ends a norm.
  std::vector<std::pair<Value, Destination>> pieces_of(const Node& root) const {
    // An interpreter gains from each part apart, and a launch costs it little.
    const auto is_apart = [&](Value part) {
      return may_be_epilogue(part, is_interpreted_ ? 48 : 8) || ends_norm(part);
    };
    const Shape strides = dense_strides(root.outputs[0].shape);
    const auto* concat = std::get_if<op::Concat>(&root.op);
    if (concat == nullptr ||
        (root.inputs.size() <= kMostInlinedParts && std::ranges::none_of(root.inputs, is_apart))) {
      return {{root.output(), {0, strides}}};
    }
    std::vector<std::pair<Value, Destination>> pieces;
    Dim start;
    for (const Value& part : root.inputs) {
      pieces.push_back({part, {start * strides[concat->axis], strides}});
      start = start + part.dim(concat->axis);
    }
    return pieces;
  }

  std::vector<Layer> programs_for(const Node& root) {
    divide_large_group(root);
    store_scaled_accumulators(root);
    std::set<int> group = group_of(root);
    const std::function<bool(const Node&)> is_inside = [&](const Node& node) {
      return group.contains(node.id) || is_free(node);
    };
    std::vector<Layer> layers;
    for (const auto& [value, destination] : pieces_of(root)) {
      auto written = write_program(value, destination, is_inside);
      while (const auto* refused = std::get_if<const Node*>(&written)) {
        is_stored_[*refused == &root ? blamed_for(root, is_inside).id : cut_for(**refused, group)] =
            true;
        group = group_of(root);
        written = write_program(value, destination, is_inside);
      }
      if (const Node* norm = transposed_norm(root, std::get<WrittenProgram>(written).program)) {
        is_stored_[norm->id] = true;
        return programs_for(root);
      }
      layers.push_back(layer_for(root, std::get<WrittenProgram>(written)));
    }
    return layers;
  }

  // A GPU's threads share a row, and would scatter it element by element. A copy goes in tiles.
  const Node* transposed_norm(const Node& root, const Program& program) const {
    const auto reads_rows = [&](const Instruction& step) {
      return step.kind == Instruction::Kind::load && step.affine.strides.back() == 1 &&
             step.affine.strides[0] != 0;
    };
    if (is_interpreted_ || program.row_axes != 1 || program.stores_per_row ||
        program.store.strides.back() == 1 || std::ranges::none_of(program.steps, reads_rows))
      return nullptr;
    const Node* node = &root;
    while (is_any<op::Reshape, op::Transpose>(node->op)) node = &node->inputs[0].node();
    return is_stored_[node->id] ? nullptr : node;
  }

  bool is_read_in_parts(const Node& node) const {
    return std::ranges::any_of(users_[node.id], [&](const Node* user) {
      return is_any<op::Concat, op::Pad, op::Gather>(user->op) ||
             (is_free(*user) && is_read_in_parts(*user));
    });
  }

  // The node to store when `refused` cannot be inlined. No reduction can run under a pad, a
  // concatenation, a gather or another reduction. Storing the end of its arithmetic, and not the
  // reduction itself, keeps a norm in one layer.
  int cut_for(const Node& refused, const std::set<int>& group) const {
    const auto* reduce = std::get_if<op::Reduce>(&refused.op);
    if (reduce == nullptr) return refused.id;
    std::set<int> reached{refused.id};
    int reductions = 0;
    for (const int id : reached) {
      reductions += is_any<op::Reduce>(graph_.nodes[id]->op) ? 1 : 0;
      for (const Node* user : users_[id]) {
        if (!group.contains(user->id)) continue;
        const auto* later = std::get_if<op::Reduce>(&user->op);
        if (later != nullptr ? later->axes == reduce->axes : is_any<op::Pointwise>(user->op))
          reached.insert(user->id);
      }
    }
    const Node& last = *graph_.nodes[*reached.rbegin()];
    const bool is_inner = !is_stored_[last.id] && last.id != *group.rbegin();
    const bool has_rival = std::ranges::any_of(
        group, [&](int id) { return is_any<op::Reduce>(graph_.nodes[id]->op) && id > last.id; });
    if (is_inner && (is_read_in_parts(last) || (has_rival && reductions > 1))) return last.id;
    // Otherwise only each row's own arithmetic, such as the division of a mean, goes with it.
    const Node* end = &refused;
    while (users_[end->id].size() == 1) {
      const Node* next = users_[end->id][0];
      if (!is_any<op::Pointwise>(next->op) || next->outputs[0].shape != refused.outputs[0].shape ||
          is_stored_[next->id] || !group.contains(next->id)) {
        break;
      }
      end = next;
    }
    return end->id;
  }

  // The root is stored already. It is refused only if an inlined input has fixed the loops in a way
  // that does not suit it, so that input is stored.
  static const Node& blamed_for(const Node& root,
                                const std::function<bool(const Node&)>& is_inside) {
    for (const Value& input : root.inputs) {
      if (is_inside(input.node())) return input.node();
    }
    fail("internal error: no program computes {} of {}", name_of(root.op),
         describe_sources(root.sources));
  }

  Layer layer_for(const Node& root, WrittenProgram& written) {
    Layer layer{.program = std::move(written.program),
                .outputs = {table_.operand_of(root.output())}};
    for (const Value& input : written.inputs) {
      store(input);
      layer.inputs.push_back(table_.operand_of(input));
    }
    for (const Node* node : written.nodes) merge_sources(layer.sources, node->sources);
    merge_sources(layer.sources, root.sources);
    return layer;
  }

  const Graph& graph_;
  LayerTable table_;
  std::vector<int> uses_;
  std::vector<std::vector<const Node*>> users_;
  /// Whether programs load the node's value, and whether any layer so far does.
  std::vector<bool> is_stored_;
  std::vector<bool> is_wanted_;
  /// Whether each reader computes it for itself: a widening, or part of a mask that is not stored.
  std::vector<bool> is_recomputed_;
  const Capabilities& capabilities_;
  const PassOptions& options_;
  bool stores_scaled_accumulators_;
  bool is_interpreted_;
  /// Each 8-bit matmul, by the last node that scales its accumulators.
  std::map<int, int> matmul_of_scaled_;
};

}  // namespace

LayerGraph fuse(const Graph& graph, const PassOptions& options) {
  return Grouper(graph, options).run();
}

}  // namespace tinforge
