#include "accuracy/generate.hpp"

#include <algorithm>
#include <array>
#include <random>

#include "base/convert.hpp"
#include "base/error.hpp"
#include "collectives/launch.hpp"

namespace tinforge {
namespace {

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

ShapeMap complete_shapes(const EngineCore& engine, ShapeMap shapes) {
  const Ports& inputs = engine.declared().inputs;
  for (const auto& [name, shape] : shapes) check_shape(inputs[index_of(inputs, name)], shape);
  const BuildSettings& settings = engine.settings();
  const int profile = choose_profile(settings, shapes, std::nullopt);
  const Plan* plan = engine.plan_of_profile(profile).get();
  if (plan == nullptr) {
    shapes.merge(typical_shapes(settings.profiles.empty() ? Profile() : settings.profiles[profile],
                                settings.input_shapes));
  }
  const auto declared = [&](std::size_t i) -> std::optional<Shape> {
    return plan != nullptr ? plan->graph.inputs[i].type.shape : inputs[i].shape;
  };
  Sizes sizes;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto given = shapes.find(inputs[i].name);
    if (given == shapes.end() || !declared(i) || declared(i)->size() != given->second.size())
      continue;
    bind_sizes(*declared(i), given->second, sizes);
  }
  if (plan != nullptr) sizes.insert(plan->typical.begin(), plan->typical.end());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (shapes.contains(inputs[i].name)) continue;
    if (!declared(i)) {
      fail<InputError>("input '{}' has no declared shape; give one with --input-shapes",
                       inputs[i].name);
    }
    SymbolSet symbols;
    collect_symbols(*declared(i), symbols);
    for (const std::string& name : symbols) sizes.try_emplace(name, 1);
    shapes[inputs[i].name] = evaluate(*declared(i), sizes);
  }
  return shapes;
}

// At fixed shapes, so that every table's size is known. Nothing if input values decide the graph.
std::optional<Graph> graph_at(const EngineCore& engine, const ShapeMap& shapes) {
  ImportOptions options;
  for (const auto& [name, shape] : shapes) options.input_shapes[name] = to_shape(shape);
  try {
    const AsOneRank alone;  // Indices are not followed through collectives.
    return import_source(engine.source(), options);
  } catch (const ModelError&) {
    return std::nullopt;
  }
}

}  // namespace

TensorMap generate_inputs(const EngineCore& engine, const ShapeMap& shapes, std::uint32_t seed) {
  const Ports& ports = engine.declared().inputs;
  const ShapeMap all = complete_shapes(engine, shapes);
  const bool has_integers =
      std::ranges::any_of(ports, [](const auto& port) { return is_integer(*port.dtype); });
  const std::optional<Graph> graph = has_integers ? graph_at(engine, all) : std::nullopt;
  Generator generator(seed);
  TensorMap inputs;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const DataType type = *ports[i].dtype;
    const Ints& shape = all.at(ports[i].name);
    IntegerRange range{0, 1};
    if (is_integer(type)) {
      range = range_for(type, graph ? find_uses(*graph, graph->inputs[i].value.node())
                                    : Uses{.decide_more = true});
    }
    inputs[ports[i].name] =
        is_float(type) ? generator.floats(type, shape) : generator.integers(type, shape, range);
  }
  return inputs;
}

}  // namespace tinforge
