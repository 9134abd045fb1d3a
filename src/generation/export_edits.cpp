#include "generation/export_edits.hpp"

#include <algorithm>
#include <set>

#include "base/convert.hpp"
#include "frontend/onnx/edit/constants.hpp"
#include "frontend/onnx/edit/graph.hpp"

namespace tinforge::generation {
namespace {

constexpr std::int64_t kTokenAxis = 2;

// Appends nodes with new names, which `sort_nodes` later puts in their places.
class Additions {
 public:
  Additions(edit::Graph& graph, edit::NameSource& names) : graph_(graph), names_(names) {}

  std::string integer(std::int64_t value) {
    const std::string name = names_.fresh("tinforge/number");
    graph_.initializers.push_back(
        edit::make_constant(name, integer_tensor(DataType::int64, {1}, {value})));
    return name;
  }

  std::string node(const std::string& op, edit::Names inputs) {
    const std::string name = names_.fresh("tinforge/" + op);
    graph_.nodes.push_back({.op = op, .inputs = std::move(inputs), .outputs = {name}});
    return name;
  }

  std::string first_tokens(const std::string& cache, const std::string& count) {
    return node("Slice", {cache, integer(0), count, integer(kTokenAxis)});
  }

 private:
  edit::Graph& graph_;
  edit::NameSource& names_;
};

// Whether a tensor only reaches GroupQueryAttention, as its inputs from `first` to `last`. The sum
// of a mask counts its tokens, but its shape may only stand for the total length, input 6.
bool only_feeds_attention(const edit::Graph& graph, const std::string& name, int first, int last,
                          int depth = 0) {
  constexpr int kLongestChain = 8;
  static const std::set<std::string> kCounting{"Cast",    "Gather", "ReduceMax", "ReduceSum",
                                               "Reshape", "Shape",  "Squeeze",   "Sub"};
  return std::ranges::all_of(graph.nodes, [&](const edit::Node& node) {
    const auto place = std::ranges::find(node.inputs, name) - node.inputs.begin();
    if (place == std::ssize(node.inputs)) return true;
    if (node.op == "GroupQueryAttention") return place >= first && place <= last;
    return last == 6 && depth < kLongestChain && kCounting.contains(node.op) &&
           node.outputs.size() == 1 &&
           only_feeds_attention(graph, node.outputs[0], node.is("Shape") ? 6 : first, 6, depth + 1);
  });
}

void give_capacity(edit::Graph& graph, const Carried& carried) {
  for (edit::Declaration& input : graph.inputs) {
    if (carried.contains(input.name)) input.type.shape.value().at(kTokenAxis) = "capacity";
  }
}

// transformers' cache joins each past to an empty tensor, which leaves a Concat of one input.
void bypass_copies(edit::Graph& graph, const Carried& carried) {
  edit::Renaming pasts;
  for (edit::Node& node : graph.nodes) {
    edit::rename_reads(node, pasts);
    if ((node.is("Concat") || node.is("Identity")) && node.inputs.size() == 1 &&
        node.outputs.size() == 1 && carried.contains(node.inputs[0])) {
      pasts[node.outputs[0]] = node.inputs[0];
    }
  }
}

// Whether each row of the node's result comes from that row of its first input alone.
bool works_by_row(const edit::Node& node, const edit::NameSet& constants) {
  static const std::set<std::string> kPointwise{"Add", "Cast", "Div", "Identity", "Mul", "Tanh"};
  if (node.is("MatMul") || node.full_op() == "com.microsoft.MatMulNBits") return true;
  return node.is_standard() && kPointwise.contains(node.op) && !node.inputs.empty() &&
         std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                     [&](const std::string& input) { return constants.contains(input); });
}

void keep_last_row(edit::Graph& graph, std::size_t output, edit::NameSource& names,
                   edit::NameSet constants) {
  constants.merge(edit::constant_names(graph));
  const auto producers = edit::producers_in(graph);
  const auto readers_of = [&](const std::string& name) {
    return std::ranges::count(graph.outputs, name, &edit::Declaration::name) +
           std::ranges::count_if(graph.nodes, [&](const edit::Node& node) {
             return std::ranges::count(edit::names_read(node), name) > 0;
           });
  };
  graph.outputs[output].type.shape.reset();
  std::optional<std::size_t> first;
  for (std::string name = graph.outputs[output].name;
       producers.contains(name) && readers_of(name) == 1;) {
    edit::Node& node = graph.nodes[producers.at(name)];
    if (node.is("If") && !first) {
      const std::size_t place = std::ranges::find(node.outputs, name) - node.outputs.begin();
      for (edit::Attribute& branch : node.attributes) {
        for (edit::Graph& inner : branch.graphs) {
          if (place < inner.outputs.size()) keep_last_row(inner, place, names, constants);
        }
      }
    }
    if (!works_by_row(node, constants) || node.inputs.empty()) break;
    first = producers.at(name);
    name = node.inputs[0];
    if (node.op.starts_with("MatMul")) break;
  }
  if (!first) return;
  Additions add(graph, names);
  const std::string last = add.node("Slice", {graph.nodes[*first].inputs[0], add.integer(-1),
                                              add.integer(kMaxElements), add.integer(-2)});
  graph.nodes[*first].inputs[0] = last;
  edit::sort_nodes(graph);
}

}  // namespace

void keep_outputs(edit::Graph& graph, const IsKept& is_kept) {
  std::erase_if(graph.outputs, [&](const edit::Declaration& one) { return !is_kept(one.name); });
}

bool take_branch(edit::Graph& graph, bool condition, const IsKept& is_kept) {
  if (graph.nodes.size() != 1 || !graph.nodes[0].is("If")) return false;
  const edit::Node choice = graph.nodes[0];
  const edit::Attribute* branch = choice.find(condition ? "then_branch" : "else_branch");
  if (branch == nullptr || branch->graphs.size() != 1 ||
      branch->graphs[0].outputs.size() != choice.outputs.size()) {
    return false;
  }
  const edit::Graph& inner = branch->graphs[0];
  graph.nodes = inner.nodes;
  std::ranges::copy(inner.initializers, std::back_inserter(graph.initializers));
  for (std::size_t i = 0; i < choice.outputs.size(); ++i) {
    if (inner.outputs[i].name == choice.outputs[i]) continue;
    graph.nodes.push_back(
        {.op = "Identity", .inputs = {inner.outputs[i].name}, .outputs = {choice.outputs[i]}});
  }
  keep_outputs(graph, is_kept);
  edit::remove_unused(graph);
  edit::NameSet read;
  for (const edit::Node& node : graph.nodes) {
    for (const std::string& name : edit::names_read(node)) read.insert(name);
  }
  std::erase_if(graph.inputs,
                [&](const edit::Declaration& one) { return !read.contains(one.name); });
  return true;
}

bool share_buffers(edit::Graph& graph, const std::string& mask, const Carried& carried) {
  const auto has_subgraph = [](const edit::Node& node) {
    return std::ranges::any_of(node.attributes,
                               [](const auto& one) { return !one.graphs.empty(); });
  };
  const auto declared = std::ranges::find(graph.inputs, mask, &edit::Declaration::name);
  if (declared == graph.inputs.end() || !declared->type.shape ||
      declared->type.shape->size() != 2 || std::ranges::any_of(graph.nodes, has_subgraph) ||
      !only_feeds_attention(graph, mask, 5, 6) ||
      !std::ranges::all_of(carried, [&](const auto& pair) {
        return only_feeds_attention(graph, pair.first, 3, 4);
      })) {
    return false;
  }
  declared->type.shape->at(1) = "capacity";
  give_capacity(graph, carried);
  return true;
}

bool append_in_place(edit::Graph& graph, const Carried& carried) {
  bypass_copies(graph, carried);
  const auto producers = edit::producers_in(graph);
  for (const auto& [past, present] : carried) {
    if (!producers.contains(present)) return false;
    const edit::Node& node = graph.nodes[producers.at(present)];
    const std::int64_t axis = node.integer("axis", 0);
    if (!node.is("Concat") || node.inputs.size() != 2 || node.inputs[0] != past ||
        (axis != kTokenAxis && axis != -2)) {
      return false;
    }
  }
  edit::NameSource names(graph);
  Additions add(graph, names);
  const std::size_t own_nodes = graph.nodes.size();
  const std::string length = add.node("Shape", {kPastMarker});
  edit::Renaming views;
  for (const auto& [past, present] : carried) {
    edit::Node& append = graph.nodes[producers.at(present)];
    const std::string tokens = append.inputs[1];
    append = {.name = append.name,
              .op = "TensorScatter",
              .inputs = {past, tokens, length},
              .outputs = {present}};
    const std::string count =
        add.node("Gather", {add.node("Shape", {tokens}), add.integer(kTokenAxis)});
    views[past] = add.first_tokens(past, length);
    views[present] = add.first_tokens(present, add.node("Add", {length, count}));
    const auto output = std::ranges::find(graph.outputs, present, &edit::Declaration::name);
    if (output != graph.outputs.end()) output->type.shape.reset();
  }
  for (edit::Node& node : std::span(graph.nodes).first(own_nodes)) {
    const bool appends = node.is("TensorScatter") && node.inputs.back() == length;
    if (!appends) edit::rename_reads(node, views);
  }
  give_capacity(graph, carried);
  graph.inputs.push_back(
      {kPastMarker, {edit::code_of(DataType::uint8), edit::Dimensions{kPastMarker}}});
  edit::sort_nodes(graph);
  return true;
}

void keep_last_logits(edit::Graph& graph, const std::string& logits) {
  const auto output = std::ranges::find(graph.outputs, logits, &edit::Declaration::name);
  if (output == graph.outputs.end()) return;
  const edit::Type declared = output->type;
  edit::NameSource names(graph);
  keep_last_row(graph, output - graph.outputs.begin(), names, {});
  // The last size is the vocabulary's.
  if (declared.shape && declared.shape->size() == 3) {
    output->type = declared;
    output->type.shape.value()[1] = "rows";
  }
}

}  // namespace tinforge::generation
