#include "cli/verbs/model_text.hpp"

#include <fmt/ranges.h>

#include "base/error.hpp"
#include "base/mapped_file.hpp"
#include "cli/verbs/array_text.hpp"
#include "frontend/onnx/edit/constants.hpp"
#include "frontend/onnx/edit/graph.hpp"
#include "frontend/onnx/edit/messages.hpp"

namespace tinforge {
namespace {

using edit::Names;

std::string lines(const Names& parts, std::string_view separator = "\n") {
  return fmt::to_string(fmt::join(parts, separator));
}

std::string type_text(int code, const Shown& shown) {
  std::string name = edit::type_name(code);
  if (shown.is_polygraphys) std::erase(name, '_');
  return name;
}

std::string describe_values(const edit::Constant& constant, const Shown& shown) {
  const std::string head = fmt::format("[dtype={}, shape={}] | Values:\n",
                                       type_text(constant.code, shown), constant.shape);
  try {
    const Tensor value = edit::value_of(constant);
    const std::string text = array_text(value);
    release_mapped_pages(value.data(), value.bytes());
    return head + indented(text);
  } catch (const Error& error) {
    return head + indented(fmt::format("<not shown: {}>", error.what()));
  }
}

class GraphText {
 public:
  GraphText(const edit::Graph& graph, const Shown& shown, const GraphText* outer = nullptr)
      : graph_(graph), shown_(shown), known_(graph), outer_(outer) {
    for (const edit::Constant& constant : graph.initializers) initialized_.insert(constant.name);
  }

  std::string text(const std::string& kind) const {
    const Names inputs = edit::names_of(edit::true_inputs(graph_));
    const Names outputs = edit::names_of(graph_.outputs);
    const std::string doc = shown_.attributes ? edit::doc_string_in(graph_.rest) : "";
    return (doc.empty() ? "" : "\n\n---- Docstring ----\n" + doc) +
           section(inputs.size(), kind + " Input", tensors(inputs)) +
           section(outputs.size(), kind + " Output", tensors(outputs)) +
           section(graph_.initializers.size(), "Initializer", initializers()) +
           section(graph_.nodes.size(), "Node", shown_.layers ? nodes() : "");
  }

 private:
  edit::Type type_of(const std::string& name) const {
    edit::Type type = known_[name].type;
    if (type == edit::Type() && outer_ != nullptr) return outer_->type_of(name);
    if (shown_.is_polygraphys && type.code != edit::kUnknown && !type.shape) type.shape.emplace();
    return type;
  }

  int depth() const { return outer_ == nullptr ? 0 : outer_->depth() + 1; }

  std::string tensors(const Names& names) const {
    Names items;
    for (const std::string& name : names) {
      items.push_back((initialized_.contains(name) ? "Initializer | " : "") +
                      describe_tensor(name, type_of(name), shown_));
    }
    return in_braces(items);
  }

  std::string initializers() const {
    Names items;
    if (!shown_.weights && !shown_.layers) return "";
    for (const edit::Constant& constant : graph_.initializers) {
      items.push_back(
          shown_.weights
              ? fmt::format("Initializer | {} {}", constant.name, describe_values(constant, shown_))
              : describe_tensor(constant.name, edit::type_of(constant), shown_));
    }
    return shown_.weights && !items.empty() ? lines(items, "\n\n") : in_braces(items);
  }

  std::string nodes() const {
    Names items;
    for (const edit::Node& node : graph_.nodes) {
      const bool has_both = !node.inputs.empty() && !node.outputs.empty();
      std::string text = tensors(node.inputs) + (has_both ? "\n -> " : " -> ") +
                         indented(tensors(node.outputs), has_both ? 4 : 0).substr(has_both ? 4 : 0);
      if (shown_.attributes && !node.attributes.empty()) text += "\n---- Attributes ----";
      for (const edit::Attribute& attribute : node.attributes) {
        if (!shown_.attributes) break;
        text += fmt::format("\n{}{}{} = {}", node.name, node.name.empty() ? "" : ".",
                            attribute.name, value_of(attribute));
      }
      items.push_back(fmt::format("Node {:<4} | {} [Op: {}]\n{}", items.size(), node.name, node.op,
                                  indented(text)));
    }
    return lines(items, "\n\n");
  }

  std::string value_of(const edit::Attribute& attribute) const {
    Names items;
    for (const std::int64_t value : attribute.integers) items.push_back(std::to_string(value));
    for (const double value : attribute.floats) {
      std::string& text = items.emplace_back(fmt::to_string(value));
      if (text.find_first_of(".en") == std::string::npos) text += ".0";
    }
    for (const std::string& value : attribute.strings)
      items.push_back(attribute.is_list ? "'" + value + "'" : value);
    for (const edit::Constant& value : attribute.tensors) {
      const std::string text =
          shown_.weights
              ? describe_values(value, shown_)
              : fmt::format("[dtype={}, shape={}]", type_text(value.code, shown_), value.shape);
      items.push_back("Tensor: " + text);
    }
    for (const edit::Graph& graph : attribute.graphs) {
      items.push_back("\n" + indented(GraphText(graph, shown_, this).text("Subgraph").substr(2) +
                                          (graph.nodes.empty() ? "" : "\n"),
                                      8 * (depth() + 1)));
    }
    if (attribute.is_list) return "[" + lines(items, ", ") + "]";
    return items.empty() ? "<not shown>" : items[0];
  }

  const edit::Graph& graph_;
  const Shown& shown_;
  edit::Declarations known_;
  const GraphText* outer_;
  edit::NameSet initialized_;
};

}  // namespace

std::string describe_model(const edit::Model& model, const Shown& shown) {
  std::string standard = "Unknown";
  Names others;
  for (const auto& [domain, version] : model.opsets) {
    if (domain.empty() || domain == "ai.onnx") {
      standard = std::to_string(version);
    } else {
      others.push_back(fmt::format("'{}': {}", domain, version));
    }
  }
  std::string text = fmt::format("Name: {} | ONNX Opset: {}", model.graph.name, standard);
  if (!others.empty()) text += " | Other Opsets: {" + lines(others, ", ") + "}";
  text += GraphText(model.graph, shown).text("Graph");
  text.erase(text.find_last_not_of(" \n") + 1);
  if (shown.is_polygraphys) return text;
  Names functions;
  for (const edit::Function& function : model.functions) {
    functions.push_back(fmt::format("{}.{} [{} node(s)]", function.domain, function.name,
                                    function.body.nodes.size()));
  }
  if (!functions.empty())
    text += section(functions.size(), "Function", shown.layers ? in_braces(functions) : "");
  return text;
}

std::string describe_metadata(std::string_view model) {
  Names items;
  for (const auto& [key, value] : edit::metadata_in(model))
    items.push_back(fmt::format("{} = {}", key, indented(value).substr(4)));
  return items.empty() ? "" : "\n\n---- Metadata ----\n" + lines(items);
}

std::string describe_tensor(const std::string& name, const edit::Type& type, const Shown& shown) {
  Names facts;
  if (type.code != edit::kUnknown) facts.push_back("dtype=" + type_text(type.code, shown));
  if (type.shape) {
    Names sizes;
    for (const Dimension& size : *type.shape) {
      sizes.push_back(size.name.empty() ? std::to_string(size.size) : "'" + size.name + "'");
    }
    facts.push_back("shape=(" + lines(sizes, ", ") + (sizes.size() == 1 ? ",)" : ")"));
  }
  return facts.empty() ? name : name + " [" + lines(facts, ", ") + "]";
}

std::string in_braces(const Names& items) { return "{" + lines(items, ",\n ") + "}"; }

std::string section(std::size_t count, std::string_view noun, const std::string& body) {
  return fmt::format("\n\n---- {} {}(s) ----{}{}", count, noun, body.empty() ? "" : "\n", body);
}

std::string indented(const std::string& text, int spaces) {
  const std::string margin(spaces, ' ');
  std::string result = margin;
  for (const char letter : text) {
    result += letter;
    if (letter == '\n') result += margin;
  }
  return result;
}

}  // namespace tinforge
