#include "ir/printer.hpp"

#include <fmt/ranges.h>

#include "base/convert.hpp"

namespace tinforge {
namespace {

constexpr std::int64_t kMostElementsShown = 8;

std::string field_text(const Tensor& tensor) {
  if (tensor.size() > kMostElementsShown) return "...";
  if (!is_float(tensor.type())) return to_string(to_vector<std::int64_t>(tensor));
  return fmt::format("[{:.7g}]", fmt::join(to_vector<double>(tensor), ","));
}

std::string field_text(const Window& window) {
  return fmt::format("(kernel={} strides={} dilations={} pads={})", to_string(window.kernel),
                     to_string(window.strides), to_string(window.dilations),
                     to_string(window.pads_before));
}

template <class Element>
std::string field_text(const std::vector<Element>& elements) {
  return fmt::format("[{}]", fmt::join(elements, ","));
}

template <class Field>
std::string field_text(const Field& field) {
  return fmt::format("{}", field);
}

}  // namespace

std::string_view name_of(const Op& operation) {
  if (const auto* pointwise = std::get_if<op::Pointwise>(&operation)) {
    return format_as(pointwise->opcode);
  }
  return std::visit([]<class Kind>(const Kind&) { return Kind::kName; }, operation);
}

std::string to_string(const TensorType& type) {
  return fmt::format("{}{}", type.dtype, to_string(type.shape));
}

std::string to_string(const Op& operation) {
  std::vector<std::string> fields;
  const auto add_field = [&](std::string_view name, const auto& value) {
    fields.push_back(fmt::format("{}={}", name, field_text(value)));
  };
  std::visit([&](const auto& kind) { kind.fields(add_field); }, operation);
  if (fields.empty()) return std::string(name_of(operation));
  return fmt::format("{}<{}>", name_of(operation), fmt::join(fields, " "));
}

std::string to_string(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  std::vector<int> numbers(graph.nodes.size());
  const auto label = [&](Value value) {
    const int number = numbers[value.node().id];
    return value.index() == 0 ? fmt::format("%{}", number)
                              : fmt::format("%{}.{}", number, value.index());
  };
  std::string text;
  int next_number = 0;
  for (const auto& node : graph.nodes) {
    if (uses[node->id] == 0) continue;
    numbers[node->id] = next_number++;
    std::vector<std::string> inputs;
    for (const Value& input : node->inputs) inputs.push_back(label(input));
    text += fmt::format("%{} = {}", numbers[node->id], to_string(node->op));
    if (!inputs.empty()) text += fmt::format("({})", fmt::join(inputs, ", "));
    for (const TensorType& type : node->outputs) text += " : " + to_string(type);
    text += '\n';
  }
  for (const Port& output : graph.outputs) {
    text += fmt::format("output {} = {}\n", output.name, label(output.value));
  }
  return text;
}

std::string describe_sources(const Sources& sources) {
  constexpr std::size_t kMostShown = 4;
  if (sources.empty()) return "an unnamed node";
  const std::size_t shown = std::min(sources.size(), kMostShown);
  return fmt::format(
      "node{} '{}'{}", sources.size() > 1 ? "s" : "",
      fmt::join(sources.begin(), sources.begin() + std::ptrdiff_t(shown), "', '"),
      sources.size() > shown ? fmt::format(" and {} more", sources.size() - shown) : "");
}

}  // namespace tinforge
