// The pattern rewriter: copies a graph in topological order, offers each node to one pattern, and
// drops dead code. It checks that a replacement keeps the type; values are the pattern's concern.

#include "passes/rewriter.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "ir/printer.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kMostNodesInPattern = 32;

}  // namespace

Rewriter::Rewriter(const Graph& old, const Capabilities& capabilities)
    : capabilities_(capabilities),
      uses_(count_uses(old)),
      users_(old.nodes.size()),
      new_values_(old.nodes.size()) {
  for (const auto& node : old.nodes) {
    if (uses_[node->id] == 0) continue;
    for (const Value& input : node->inputs) users_[input.node().id].push_back(node.get());
  }
}

Graph Rewriter::apply(const Graph& old, const Capabilities& capabilities, const Pattern& pattern) {
  Rewriter rewriter(old, capabilities);
  rewriter.graph().checks = old.checks;
  rewriter.graph().assumes_equal_sizes = old.assumes_equal_sizes;
  for (const Port& input : old.inputs) {
    rewriter.set_sources(input.value.node().sources);
    rewriter.new_values_[input.value.node().id] = {rewriter.input(input.name, input.value.type())};
  }
  // Constants go first, so that a pattern can use those of nodes that come later.
  for (const bool is_foldable : {true, false}) {
    for (const auto& node : old.nodes) {
      if (node->is_foldable != is_foldable || rewriter.uses_[node->id] == 0) continue;
      if (!is_any<op::Input>(node->op)) rewriter.copy(*node, is_foldable ? Pattern{} : pattern);
    }
  }
  for (const Port& output : old.outputs)
    rewriter.output(output.name, rewriter.mapped(output.value));
  return rewriter.finish();
}

Value Rewriter::mapped(Value old) {
  boundary_.push_back(&old.node());
  return new_values_[old.node().id].at(old.index());
}

Values Rewriter::mapped(const Values& old) {
  Values values;
  for (const Value& value : old) values.push_back(mapped(value));
  return values;
}

void Rewriter::copy(const Node& node, const Pattern& pattern) {
  set_sources(node.sources);
  boundary_.clear();
  const std::size_t first_new = graph().nodes.size();
  const std::optional<Value> replacement = pattern ? pattern(*this, node) : std::nullopt;
  if (!replacement) {
    new_values_[node.id] = emit_all(node.op, mapped(node.inputs));
    return;
  }
  if (replacement->type() != node.outputs[0]) {
    fail("internal error: a pass turned {} of {} into {}", to_string(node.outputs[0]),
         describe_sources(node.sources), to_string(replacement->type()));
  }
  new_values_[node.id] = {*replacement};
  Sources all = sources_behind(node);
  merge_sources(all, sources());
  for (const auto& added : std::span(graph().nodes).subspan(first_new)) added->sources = all;
}

Sources Rewriter::sources_behind(const Node& node) const {
  std::vector<const Node*> matched{&node};
  for (std::size_t next = 0; next < matched.size() && next < kMostNodesInPattern; ++next) {
    for (const Value& input : matched[next]->inputs) {
      const Node* source = &input.node();
      if (!source->is_foldable && std::ranges::count(boundary_, source) == 0 &&
          std::ranges::count(matched, source) == 0) {
        matched.push_back(source);
      }
    }
  }
  std::ranges::sort(matched, {}, &Node::id);
  Sources all;
  for (const Node* one : matched) merge_sources(all, one->sources);
  return all;
}

}  // namespace tinforge
