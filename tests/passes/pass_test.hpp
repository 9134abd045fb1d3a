#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <ranges>

#include "base/convert.hpp"
#include "ir/folding.hpp"
#include "ir/printer.hpp"
#include "passes/fusion/fusion.hpp"
#include "passes/pipeline.hpp"
#include "passes/rewriter.hpp"
#include "support/cases.hpp"

namespace tinforge::test {

using Lines = std::vector<std::string>;

/// Each op that runs, with its result's type: "add : float32[n,8]".
inline Lines ops_of(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  Lines ops;
  for (const auto& node : graph.nodes) {
    if (uses[node->id] == 0 || node->is_foldable || is_any<op::Input>(node->op)) continue;
    ops.push_back(to_string(node->op) + " : " + to_string(node->outputs.at(0)));
  }
  return ops;
}

/// The same ops by name alone: "matmul add max".
inline std::string names_of(const Graph& graph) {
  std::string names;
  for (const std::string& op : ops_of(graph))
    names += (names.empty() ? "" : " ") + op.substr(0, op.find_first_of("< "));
  return names;
}

/// The last op of this kind that is needed. Throws if there is none.
template <class Kind>
const Node& find_op(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  for (const auto& node : std::views::reverse(graph.nodes)) {
    if (uses[node->id] > 0 && is_any<Kind>(node->op)) return *node;
  }
  throw std::runtime_error("no " + std::string(Kind::kName) + " in\n" + to_string(graph));
}

/// What each layer does, and the types that it stores: "matmul+max : float16".
inline Lines summaries_of(const LayerGraph& graph) {
  Lines summaries;
  for (const Layer& layer : graph.layers) {
    std::string& summary = summaries.emplace_back(summary_of(layer));
    for (const Operand& output : layer.outputs)
      summary += " : " + std::string(name_of(output.dtype));
  }
  return summaries;
}

inline std::vector<double> values_of(Value constant) {
  return to_vector<double>(evaluate_constants(constant));
}

/// A test builds its graph in `b`. The first call that runs a pass finishes it.
class PassTest : public testing::Test {
 protected:
  const Graph& source() {
    if (!source_) source_ = b.done().graph;
    return *source_;
  }

  /// The graph in the canonical form that every pass expects.
  Graph before() { return Rewriter::apply(source(), capabilities); }
  /// That graph after one pattern, and no other pass.
  Graph after(const Pattern& pattern) { return Rewriter::apply(before(), capabilities, pattern); }
  bool fires(const Pattern& pattern) { return to_string(after(pattern)) != to_string(after({})); }
  /// That graph after fusion alone, with no epilogues.
  LayerGraph fused() { return fuse(before(), {capabilities, policy}); }

  /// After the whole pipeline.
  Graph simplified() { return simplify(source(), {capabilities, policy}); }
  LayerGraph lowered() { return to_layers(source(), {capabilities, policy}); }

  Value filled(const Ints& shape, double value, DataType type = DataType::float32) {
    return b.constant(float_tensor(type, shape, std::vector(element_count(shape), value)));
  }

  Value linear(Value x, std::int64_t columns) {
    return b.add(b.matmul(x, b.weights({x.dim(-1).value(), columns})), b.weights({columns}));
  }

  /// Channels first, as importers write it.
  Value convolution(Value x, std::int64_t channels, const WindowSpec& spec) {
    x = b.transpose(x, {0, 2, 3, 1});
    const Value weights = b.weights({channels, spec.kernel[0], spec.kernel[1], x.dim(3).value()});
    return b.transpose(b.emit(op::Conv{spec.over(x), 1}, {x, weights}), {0, 3, 1, 2});
  }

  CaseBuilder b{DataType::float32, 1};
  const Dim n = Dim::symbol("n");
  Capabilities capabilities{.max_head_size = 64, .gains_from_half = true};
  PrecisionPolicy policy;

 private:
  std::optional<Graph> source_;
};

}  // namespace tinforge::test
