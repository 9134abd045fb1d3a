#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "ir/printer.hpp"
#include "passes/pipeline.hpp"
#include "support/cases.hpp"

namespace tinforge::test {

class PassTest : public testing::Test {
 protected:
  /// The simplified graph as text, without its constants' values or the numbers of its nodes.
  std::vector<std::string> ops_after(std::optional<DataType> storage_type = {}) {
    const Graph graph = simplify(b.done().graph, {capabilities, {storage_type}});
    const std::vector<int> uses = count_uses(graph);
    std::vector<std::string> ops;
    for (const auto& node : graph.nodes) {
      if (uses[node->id] == 0 || node->is_foldable || is_any<op::Input>(node->op)) continue;
      ops.push_back(to_string(node->op) + " : " + to_string(node->outputs.at(0)));
    }
    return ops;
  }

  LayerGraph layers_after(std::optional<DataType> storage_type = {}) {
    return to_layers(b.done().graph, {capabilities, {storage_type}});
  }

  /// What each layer does, and the type that it stores.
  std::vector<std::string> summaries_after(std::optional<DataType> storage_type = {}) {
    std::vector<std::string> summaries;
    for (const Layer& layer : layers_after(storage_type).layers) {
      summaries.push_back(summary_of(layer) + " : " +
                          std::string(name_of(layer.outputs.at(0).dtype)));
    }
    return summaries;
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
};

}  // namespace tinforge::test
