#include "accuracy/generate.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <random>
#include <ranges>

#include "accuracy/generate_shapes.hpp"
#include "base/convert.hpp"
#include "base/error.hpp"
#include "collectives/launch.hpp"
#include "ir/folding.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kMostInputsNamed = 4;

struct IntegerRange {
  std::int64_t least;
  std::int64_t greatest;
};

// What becomes of an integer input's values.
struct Uses {
  std::optional<std::int64_t> smallest_table;  ///< That they index as they are.
  bool decide_more = false;  ///< Sizes, control flow, or indices by way of arithmetic.
  bool act_as_mask = false;
  bool divide = false;
  std::optional<std::int64_t> compared_with;  ///< The first constant that they may equal.
};

bool is_opcode(const Node& node, Opcode opcode) {
  const auto* pointwise = std::get_if<op::Pointwise>(&node.op);
  return pointwise != nullptr && pointwise->opcode == opcode;
}

std::optional<std::int64_t> extent_of(Value extent) {
  while (is_view(extent.node().op)) extent = extent.input(0);
  if (const auto* constant = extent.as<op::Constant>(); constant && constant->value.size() > 0) {
    return std::ranges::min(to_vector<std::int64_t>(constant->value));
  }
  const auto* sizes = extent.as<op::SizeValues>();
  if (sizes == nullptr || sizes->values.empty() || !is_static(sizes->values)) return std::nullopt;
  return std::ranges::min(evaluate(sizes->values));
}

Uses find_uses(const Graph& graph, const Node& input) {
  enum class Flow : std::uint8_t { none, moved, computed };
  std::vector<Flow> flows(graph.nodes.size(), Flow::none);
  flows[input.id] = Flow::moved;
  Uses uses;
  for (const auto& node : graph.nodes) {
    Flow flow = Flow::none;
    for (const Value& operand : node->inputs) flow = std::max(flow, flows[operand.node().id]);
    if (flow == Flow::none) continue;
    uses.divide |= is_opcode(*node, Opcode::checked_divisor);
    if (is_opcode(*node, Opcode::checked_index)) {
      const std::optional<std::int64_t> extent = extent_of(node->inputs[1]);
      if (extent) uses.smallest_table = std::min(*extent, uses.smallest_table.value_or(*extent));
      uses.decide_more |= flow == Flow::computed || !extent;
    } else if (is_host_step(node->op)) {
      uses.decide_more = true;
    } else if (!is_integer(node->outputs[0].dtype)) {
      uses.act_as_mask = true;
      if (!is_opcode(*node, Opcode::equal) || flow != Flow::moved || uses.compared_with) continue;
      uses.compared_with = extent_of(node->inputs[flows[node->inputs[0].node().id] == flow]);
    } else {
      const bool moves = is_view(node->op) || is_any<op::Concat, op::Pad, op::Gather>(node->op) ||
                         is_opcode(*node, Opcode::cast);
      flows[node->id] = moves ? flow : Flow::computed;
    }
  }
  return uses;
}

IntegerRange range_for(DataType type, const Uses& uses) {
  const std::int64_t greatest =
      type == DataType::uint8 ? 255
                              : (std::int64_t{1} << (8 * std::min(width_of(type), 4L) - 1)) - 1;
  const std::int64_t last =
      std::clamp<std::int64_t>(uses.smallest_table.value_or(2) - 1, 0, greatest);
  if (uses.decide_more) return {std::min<std::int64_t>(1, last), std::min<std::int64_t>(1, last)};
  const std::int64_t first = uses.divide ? 1 : 0;
  if (uses.smallest_table) return {std::min(first, last), last};
  if (size_of(type) == 1) return {first, greatest};  // Pixels, or quantised values.
  return uses.act_as_mask ? IntegerRange{1, 1} : IntegerRange{1, 9};
}

class Generator {
 public:
  explicit Generator(std::uint32_t seed) : random_(seed) {}

  // The same numbers as NumPy's RandomState(seed).random_sample.
  Tensor floats(DataType type, const Ints& shape) {
    Tensor tensor = uninitialised_tensor(type, shape);
    fill<double>(tensor, type, [&] {
      const double high = static_cast<double>(random_() >> 5);
      return (high * 0x1p26 + static_cast<double>(random_() >> 6)) * 0x1p-53;
    });
    return tensor;
  }

  Tensor integers(DataType type, const Ints& shape, IntegerRange range) {
    Tensor tensor = uninitialised_tensor(type, shape);
    fill<std::int64_t>(tensor, is_opaque(type) ? DataType::uint8 : type, [&] {
      return range.least +
             static_cast<std::int64_t>(random_() % (range.greatest - range.least + 1));
    });
    return tensor;
  }

 private:
  template <class Wide>
  static void fill(Tensor& tensor, DataType type, const auto& next) {
    std::array<Wide, 1024> block{};
    for (std::int64_t done = 0; done < tensor.size(); done += std::ssize(block)) {
      const std::int64_t count = std::min<std::int64_t>(block.size(), tensor.size() - done);
      std::generate_n(block.begin(), count, next);
      store_elements(block.data(), count, type,
                     static_cast<char*>(tensor.data()) + done * width_of(type));
    }
  }

  std::mt19937 random_;
};

// At fixed shapes, so that every table's size is known. Throws ModelError.
Graph graph_at(const EngineCore& engine, const ShapeMap& shapes, TensorMap values = {}) {
  ImportOptions options{.input_values = std::move(values)};
  for (const auto& [name, shape] : shapes) options.input_shapes[name] = to_shape(shape);
  const AsOneRank alone;  // Indices are not followed through collectives.
  return import_source(engine.source(), options);
}

// For each input. If there is no graph without their values, they decide it. Nothing if the model,
// or only one of its branches, refuses these shapes.
std::optional<std::vector<Uses>> uses_at(const EngineCore& engine, const ShapeMap& shapes) {
  const Ports& ports = engine.declared().inputs;
  std::vector<Uses> uses(ports.size(), {.decide_more = true});
  if (std::ranges::none_of(ports, [](const auto& port) { return is_integer(*port.dtype); }))
    return uses;
  try {
    const Graph graph = graph_at(engine, shapes);
    for (std::size_t i = 0; i < ports.size(); ++i) {
      if (is_integer(*ports[i].dtype)) uses[i] = find_uses(graph, graph.inputs[i].value.node());
    }
  } catch (const NeedsInputs&) {
    return uses;
  } catch (const ModelError&) {
    return std::nullopt;
  }
  return uses;
}

// Each row counts on from `first`, as far as the table reaches.
Tensor positions_from(std::int64_t first, const Tensor& like, std::int64_t table) {
  const std::int64_t row = like.shape().empty() ? 1 : like.shape().back();
  Ints values(like.size());
  for (std::int64_t i = 0; i < like.size(); ++i) values[i] = std::min(first + i % row, table - 1);
  return integer_tensor(like.type(), like.shape(), values);
}

struct Sample {
  TensorMap inputs;
  /// Those whose values may be wrong for the model, though they are not floats.
  TensorMap deciding;
  bool has_clipped_positions = false;
  bool suits_all_branches = true;
};

Sample sample_at(const EngineCore& engine, const ShapeMap& shapes, std::uint32_t seed) {
  const Ports& ports = engine.declared().inputs;
  const auto found = uses_at(engine, shapes);
  const auto uses = found.value_or(std::vector<Uses>(ports.size(), {.decide_more = true}));
  const DecoderInputs decoder(ports);
  Generator generator(seed);
  Sample sample{.suits_all_branches = found.has_value()};
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const std::string& name = ports[i].name;
    const DataType type = *ports[i].dtype;
    const Ints& shape = shapes.at(name);
    Tensor& tensor = sample.inputs[name];
    if (is_float(type)) {
      tensor = generator.floats(type, shape);
      continue;
    }
    const bool is_single = element_count(shape) == 1;
    const std::optional<std::int64_t>& table = uses[i].smallest_table;
    IntegerRange range = is_integer(type) ? range_for(type, uses[i]) : IntegerRange{0, 1};
    // A decoder's only switch says whether to read the cache.
    if (type == DataType::boolean && decoder.cache && (is_single || decoder.mask == i))
      range = {1, 1};
    // A setting, such as a sample rate.
    if (const auto value = uses[i].compared_with; value && is_single && shape.size() < 2 && !table)
      range = {*value, *value};
    tensor = generator.integers(type, shape, range);
    if (is_integer(type) && name.find("position") != std::string::npos) {
      const std::int64_t past = decoder.past(ports, shapes);
      tensor = positions_from(past, tensor, table.value_or(INT64_MAX));
      sample.has_clipped_positions |= table && !shape.empty() && past + shape.back() > *table;
    }
    if ((!table || uses[i].decide_more) && !is_opaque(type)) sample.deciding[name] = tensor;
  }
  return sample;
}

// Whether the sizes hold, and the indices that follow from them and from the deciding inputs.
// Nothing is computed from floats, which would be to run the model.
bool is_accepted(const EngineCore& engine, const ShapeMap& shapes, const Sample& sample) try {
  if (sample.has_clipped_positions) return false;
  const Graph graph = graph_at(engine, shapes, sample.deciding);
  const std::vector<int> reads = count_uses(graph);
  std::vector<bool> has_floats(graph.nodes.size());
  for (const auto& node : graph.nodes) {
    has_floats[node->id] =
        (!node->outputs.empty() && is_float(node->outputs[0].dtype)) ||
        std::ranges::any_of(node->inputs, [&](Value x) { return has_floats[x.node().id]; });
    if (reads[node->id] > 0 && !has_floats[node->id] && is_opcode(*node, Opcode::checked_index))
      constant_value(node->output());
  }
  return true;
} catch (const NeedsInputs&) {
  return true;
} catch (const Error&) {
  return false;
}

// Otherwise a plan's own checks on sizes say all that an import could.
bool may_refuse_more(const EngineCore& engine) {
  const Plan* plan = engine.plan_of_profile(0).get();
  return plan == nullptr ||
         std::ranges::any_of(plan->steps, [](const Step& one) { return !one.subplans.empty(); }) ||
         std::ranges::any_of(engine.declared().inputs,
                             [](const auto& port) { return !is_float(*port.dtype); });
}

}  // namespace

TensorMap generate_inputs(const EngineCore& engine, const ShapeMap& shapes, std::uint32_t seed) {
  const std::vector<ShapeMap> tries = shapes_to_try(engine, shapes);
  std::optional<TensorMap> first;
  if (tries.size() > 1 && may_refuse_more(engine)) {
    for (const ShapeMap& one : tries) {
      Sample sample = sample_at(engine, one, seed);
      if ((first && !sample.suits_all_branches) || !is_accepted(engine, one, sample)) continue;
      first = std::move(sample.inputs);
      if (sample.suits_all_branches) break;
    }
  }
  return first ? *first : sample_at(engine, tries[0], seed).inputs;
}

std::string advice_on_generated(const Ports& inputs, std::string_view shapes_flag,
                                std::string_view values_flag) {
  std::vector<std::string> open;
  std::vector<std::string> whole;
  std::vector<std::string> all;
  for (const auto& [name, type, shape] : inputs) {
    all.push_back(name);
    if (!shape || !is_static(*shape)) open.push_back(name);
    if (!is_float(*type)) whole.push_back(name);
  }
  const auto listed = [](const std::vector<std::string>& names) {
    return fmt::format("'{}'{}", fmt::join(names | std::views::take(kMostInputsNamed), "', '"),
                       names.size() > kMostInputsNamed ? ", ..." : "");
  };
  return fmt::format(
      "The inputs were generated: give {}values for {} with {}",
      open.empty() ? "" : fmt::format("shapes for {} with {}, or ", listed(open), shapes_flag),
      listed(whole.empty() ? all : whole), values_flag);
}

}  // namespace tinforge
