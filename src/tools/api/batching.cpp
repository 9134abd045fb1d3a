// Follows the batch through the graph, and gives up at the first op that it cannot prove to keep
// rows apart. A tensor either has no size or value that depends on the batch, or has one axis of
// size outer * batch * inner, where the middle index names the one row that an element depends on.
#include "tinforge/batching.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "jit/engine_core.hpp"

namespace tinforge {
namespace {

// No model can declare this name.
constexpr const char* kBatchSymbol = "#batch";

struct BatchAxis {
  int axis;
  Dim outer;
};

bool depends_on_batch(const Shape& sizes) {
  SymbolSet symbols;
  collect_symbols(sizes, symbols);
  return symbols.contains(kBatchSymbol);
}

// The only axis that depends on the batch, if its size is a plain multiple.
std::optional<int> batch_axis_of(const Shape& shape) {
  const auto is_batched = [](const Dim& size) { return depends_on_batch({size}); };
  if (std::ranges::count_if(shape, is_batched) != 1) return std::nullopt;
  const auto size = std::ranges::find_if(shape, is_batched);
  const std::optional<Dim> factor = exact_div(*size, Dim::symbol(kBatchSymbol));
  return factor && !is_batched(*factor) ? std::optional(size - shape.begin()) : std::nullopt;
}

/// Each rule gives the result's `outer`, or nothing if the op may mix rows.
class RowRules {
 public:
  using Outer = std::optional<Dim>;

  RowRules(const Node& node, int axis, std::vector<std::optional<BatchAxis>> inputs)
      : node_(node), shape_(node.outputs[0].shape), axis_(axis), inputs_(std::move(inputs)) {}

  Outer operator()(const auto& /*other*/) const { return std::nullopt; }
  Outer operator()(const op::Input& /*op*/) const { return 1; }
  Outer operator()(const op::Pointwise& /*op*/) const { return along_the_same_axis(); }
  Outer operator()(const op::Reduce& op) const { return unless_among(op.axes); }
  Outer operator()(const op::Normalize& op) const { return unless_among(op.axes); }
  Outer operator()(const op::Cumulative& op) const { return unless_among({op.axis}); }
  Outer operator()(const op::Softmax& op) const { return unless_among({op.axis}); }
  Outer operator()(const op::Concat& op) const { return unless_among({op.axis}); }
  Outer operator()(const op::TopK& /*op*/) const { return unless_among({last_axis()}); }
  Outer operator()(const op::Conv& op) const { return of_images(op.window); }
  Outer operator()(const op::Pool& op) const { return of_images(op.window); }
  Outer operator()(const op::Transpose& /*op*/) const { return of_only(0); }

  Outer operator()(const op::Attention& /*op*/) const {
    return axis_ == 0 ? along_the_same_axis() : std::nullopt;
  }
  Outer operator()(const op::Broadcast& /*op*/) const {
    if (inputs_[0]) return along_the_same_axis();
    return node_.inputs[0].dim(axis_) == 1 ? Outer(1) : std::nullopt;
  }
  Outer operator()(const op::Slice& op) const {
    const bool takes_all = op.starts[axis_] == 0 && op.steps[axis_] == 1;
    return takes_all && !depends_on_batch(op.starts) ? along_the_same_axis() : std::nullopt;
  }
  Outer operator()(const op::Assign& op) const {
    return has_the_axis(1) && !depends_on_batch(op.starts) ? along_the_same_axis() : std::nullopt;
  }
  Outer operator()(const op::Pad& op) const {
    const bool adds_none = op.before[axis_] == 0 && has_the_axis(0);
    return adds_none && !depends_on_batch(op.before) ? of_only(0) : std::nullopt;
  }
  Outer operator()(const op::Gather& op) const {
    if (!inputs_[0]) return of_only(1);
    return inputs_[0]->axis != op.axis ? of_only(0) : std::nullopt;
  }
  Outer operator()(const op::MatMul& /*op*/) const {
    if (axis_ < last_axis() - 1) return along_the_same_axis();
    const int operand = axis_ == last_axis() ? 1 : 0;
    return has_the_axis(operand) ? of_only(operand) : std::nullopt;
  }
  Outer operator()(const op::Reshape& /*op*/) const {
    if (!inputs_[0]) return std::nullopt;
    const auto before = [](const Shape& shape, int axis) {
      return product({shape.begin(), shape.begin() + axis});
    };
    const Dim all_outer = before(node_.inputs[0].shape(), inputs_[0]->axis) * inputs_[0]->outer;
    const Outer outer = exact_div(all_outer, before(shape_, axis_));
    const bool fits = outer && exact_div(shape_[axis_], *outer * Dim::symbol(kBatchSymbol));
    return fits ? outer : std::nullopt;
  }

 private:
  int last_axis() const { return static_cast<int>(shape_.size()) - 1; }

  // Axes are matched from the last.
  bool has_the_axis(int operand) const {
    const Value input = node_.inputs[operand];
    return inputs_[operand] && inputs_[operand]->axis - input.rank() == axis_ - last_axis() - 1 &&
           input.dim(inputs_[operand]->axis) == shape_[axis_];
  }

  Outer of_only(int operand) const {
    const auto batched = std::ranges::count(inputs_, true, &std::optional<BatchAxis>::has_value);
    return batched == 1 && inputs_[operand] ? Outer(inputs_[operand]->outer) : std::nullopt;
  }

  Outer along_the_same_axis() const {
    Outer outer;
    for (int i = 0; i < std::ssize(inputs_); ++i) {
      const int from_end = axis_ - last_axis() - 1;
      if (!inputs_[i]) {
        if (node_.inputs[i].rank() >= -from_end && node_.inputs[i].dim(from_end) != 1) return {};
        continue;
      }
      if (!has_the_axis(i) || outer.value_or(inputs_[i]->outer) != inputs_[i]->outer) return {};
      outer = inputs_[i]->outer;
    }
    return outer;
  }

  Outer unless_among(const Axes& mixed) const {
    return std::ranges::count(mixed, axis_) == 0 ? along_the_same_axis() : std::nullopt;
  }

  Outer of_images(const Window& window) const {
    const bool is_apart = axis_ == 0 && has_the_axis(0) && !depends_on_batch(window.pads_before);
    return is_apart ? of_only(0) : std::nullopt;
  }

  const Node& node_;
  const Shape& shape_;
  int axis_;
  std::vector<std::optional<BatchAxis>> inputs_;
};

// The ops that can see the batch's size, or vary from run to run, with no operand to show it.
bool has_hidden_inputs(const Op& operation) {
  const auto* sizes = std::get_if<op::SizeValues>(&operation);
  const auto* slice = std::get_if<op::Slice>(&operation);
  const auto* pad = std::get_if<op::Pad>(&operation);
  if (sizes != nullptr) return depends_on_batch(sizes->values);
  if (slice != nullptr) return depends_on_batch(slice->starts);
  if (pad != nullptr) return depends_on_batch(pad->before);
  return is_host_step(operation) || is_any<op::External>(operation);
}

// Where a check fails the engine may compile another graph, of which nothing was proved. So it must
// decide alike for a batch as for one row.
bool is_alike_for_any_batch(const Check& check) {
  if (!depends_on_batch({check.left, check.right})) return true;
  // That a Reshape's size is above 0. It is in the result's shape, so it is a multiple of the
  // batch.
  if (check.right == 0 && check.left.upper_bound() <= 1) return true;
  if (!batch_axis_of({check.right})) return false;
  if (check.relation == Relation::at_most && (check.left == 0 || check.left == 1)) return true;
  return check.relation != Relation::broadcasts_to && batch_axis_of({check.left});
}

std::optional<std::string> find_mixing(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  std::vector<std::optional<BatchAxis>> batched(graph.nodes.size());
  for (const auto& node : graph.nodes) {
    if (uses[node->id] == 0) continue;
    std::vector<std::optional<BatchAxis>> inputs;
    for (const Value input : node->inputs) inputs.push_back(batched[input.node().id]);
    if (!has_hidden_inputs(node->op) && node->outputs.size() == 1) {
      const Shape& shape = node->outputs[0].shape;
      if (!depends_on_batch(shape) && !is_any<op::Input>(node->op) &&
          std::ranges::none_of(inputs, &std::optional<BatchAxis>::has_value))
        continue;
      if (const std::optional<int> axis = batch_axis_of(shape)) {
        if (const auto outer = std::visit(RowRules(*node, *axis, inputs), node->op)) {
          batched[node->id] = {*axis, *outer};
          continue;
        }
      }
    }
    if (const auto* input = std::get_if<op::Input>(&node->op))
      return fmt::format("the first axis of input '{}' is tied to another size", input->name);
    return fmt::format("node '{}' may mix rows", node->sources.empty() ? "" : node->sources[0]);
  }
  for (const Check& check : graph.checks) {
    if (graph.assumes_equal_sizes && !is_alike_for_any_batch(check))
      return fmt::format("the batch's size matters to a check: {}", check.what);
  }
  for (const auto& [name, value] : graph.outputs) {
    if (value.rank() == 0 || value.dim(0) != Dim::symbol(kBatchSymbol))
      return fmt::format("the first axis of output '{}' is not the batch", name);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> find_batching_obstacle(const Engine& engine) {
  const std::shared_ptr<EngineCore> core = core_of(engine);
  const Ports& inputs = core->declared().inputs;
  for (const TensorSpec& input : engine.signature().inputs) {
    if (!input.shape || input.shape->empty() || input.shape->front().size >= 0)
      return fmt::format("input '{}' has no free first axis", input.name);
  }
  ImportOptions options;
  for (const OnnxSignature::Port& input : inputs) {
    if (!input.shape) return fmt::format("input '{}' declares no rank", input.name);
    Shape& shape = options.input_shapes[input.name] = *input.shape;
    const auto leads_an_input = [&](const Dim& size) {
      return std::ranges::any_of(
          inputs, [&](const auto& one) { return one.shape && one.shape->front() == size; });
    };
    std::ranges::replace_if(shape, leads_an_input, Dim::symbol(kBatchSymbol));
  }
  try {
    return find_mixing(import_source(core->source(), options));
  } catch (const ModelError& error) {
    return error.what();
  }
}

}  // namespace tinforge
