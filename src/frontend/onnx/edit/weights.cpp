#include "frontend/onnx/edit/weights.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "base/bytes.hpp"
#include "base/convert.hpp"
#include "base/error.hpp"
#include "base/mapped_file.hpp"
#include "frontend/onnx/edit/constants.hpp"
#include "frontend/onnx/edit/standard.hpp"

namespace tinforge::edit {
namespace {

constexpr std::string_view kStrippedMark = "TRT_WEIGHTLESS/";
constexpr std::string_view kSparseMark = "TRT_WEIGHTLESS/SPARSE_2_4";
constexpr std::int64_t kSmallestTable = 1024;

// An initializer that reaches a node, perhaps through casts, quantisation and transposes.
struct WeightUse {
  Constant* weight;
  const Node* node;
  std::size_t operand;
  Ints axes;  ///< For each axis of the operand, the weight's.
};

// Whether the node's result is still the weight. If so, `axes` follow it.
bool follow(const Node& node, Ints& axes) {
  if (!node.is("Transpose")) {
    return node.is("Identity") || node.is("Cast") || node.op.ends_with("uantizeLinear");
  }
  Ints identity(axes.size());
  std::iota(identity.begin(), identity.end(), 0);
  const Attribute* given = node.find("perm");
  Ints order = given != nullptr ? given->integers : Ints(identity.rbegin(), identity.rend());
  if (!std::ranges::is_permutation(order, identity)) return false;
  for (std::int64_t& axis : order) axis = axes[axis];
  axes = order;
  return true;
}

std::vector<WeightUse> find_uses(Graph& main) {
  struct Route {
    Constant* weight;
    Ints axes;
  };
  std::vector<WeightUse> uses;
  const auto visit = [&](const auto& self, Graph& graph,
                         std::unordered_map<std::string, Route> routes) -> void {
    for (const std::string& name : names_defined(graph)) routes.erase(name);
    for (Constant& constant : graph.initializers) {
      Ints axes(constant.shape.size());
      std::iota(axes.begin(), axes.end(), 0);
      if (!constant.is_sparse) routes[constant.name] = {&constant, axes};
    }
    for (Node& node : graph.nodes) {
      for (Attribute& attribute : node.attributes) {
        for (Graph& inner : attribute.graphs) self(self, inner, routes);
      }
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (!routes.contains(node.inputs[i])) continue;
        Route route = routes.at(node.inputs[i]);
        uses.push_back({route.weight, &node, i, route.axes});
        if (i == 0 && !node.outputs.empty() && follow(node, route.axes))
          routes[node.outputs[0]] = route;
      }
    }
  };
  visit(visit, main, {});
  return uses;
}

std::optional<std::int64_t> summed_axis(const WeightUse& use) {
  const Node& node = *use.node;
  const std::int64_t rank = std::ssize(use.axes);
  if (node.is("Conv") && use.operand == 1 && rank > 2) return use.axes[1];
  if (node.is("MatMul") && rank > 0)
    return use.axes[std::max<std::int64_t>(rank - 1 - use.operand % 2, 0)];
  if (!node.is("Gemm") || rank != 2 || use.operand > 1) return std::nullopt;
  const bool is_transposed = node.integer(use.operand == 0 ? "transA" : "transB", 0) != 0;
  return use.axes[(use.operand == 0) != is_transposed ? 1 : 0];
}

struct Prunable {
  Constant* weight;
  std::int64_t axis;
};

// A weight that is summed along several axes counts with the first.
std::vector<Prunable> find_prunable(Graph& graph) {
  std::vector<Prunable> found;
  std::unordered_set<const Constant*> seen;
  for (const WeightUse& use : find_uses(graph)) {
    const std::optional<std::int64_t> axis = summed_axis(use);
    const std::optional<DataType> type = data_type_of(use.weight->code);
    if (!axis || !type || is_opaque(*type) || use.weight->shape[*axis] % 4 != 0) continue;
    if (seen.insert(use.weight).second) found.push_back({use.weight, *axis});
  }
  return found;
}

// Calls `visit` with the places of each four and their magnitudes, as long as it returns true.
bool for_each_four(const Tensor& weight, std::int64_t axis, const auto& visit) {
  const std::int64_t stride = dense_strides(weight.shape())[axis];
  const auto* data = static_cast<const std::byte*>(weight.data());
  // Whole blocks of fours, enough of them to be worth a call.
  const std::int64_t step = round_up(4096, 4 * std::max<std::int64_t>(stride, 1));
  std::vector<double> values(step);
  for (std::int64_t start = 0; start < weight.size(); start += step) {
    const std::int64_t count = std::min(step, weight.size() - start);
    load_elements(weight.type(), data + start * width_of(weight.type()), count, values.data());
    for (std::int64_t block = 0; block < count; block += 4 * stride) {
      for (std::int64_t first = block; first < block + stride; ++first) {
        std::array<double, 4> sizes{};
        for (int i = 0; i < 4; ++i) sizes[i] = std::abs(values[first + i * stride]);
        if (!visit(start + first, stride, sizes)) return false;
      }
    }
  }
  return true;
}

bool is_sparse(const Prunable& one) {
  const Tensor value = value_of(*one.weight);
  const bool result = for_each_four(value, one.axis, [](auto, auto, const auto& sizes) {
    return std::ranges::count(sizes, 0.0) >= 2;
  });
  release_mapped_pages(value.data(), value.bytes());
  return result;
}

void prune(const Prunable& one) {
  const Tensor value = value_of(*one.weight);
  Tensor pruned = copy_of(value);
  release_mapped_pages(value.data(), value.bytes());
  const std::int64_t width = width_of(pruned.type());
  for_each_four(pruned, one.axis, [&](std::int64_t first, std::int64_t stride, const auto& sizes) {
    for (int i = 0; i < 4; ++i) {
      int larger = 0;
      for (int j = 0; j < 4; ++j) larger += sizes[j] > sizes[i] || (sizes[j] == sizes[i] && j > i);
      if (larger >= 2)
        std::memset(static_cast<char*>(pruned.data()) + (first + i * stride) * width, 0, width);
    }
    return true;
  });
  assign(*one.weight, pruned);
}

bool is_strippable(const Model& model, const WeightUse& use) {
  const Node& node = *use.node;
  if (node.is("Conv") || node.is("ConvTranspose") || node.is("Gemm") || node.is("MatMul"))
    return true;
  // Random numbers could not stand in for indices or sizes.
  const DataType type = data_type_of(use.weight->code).value_or(DataType::int64);
  if (type == DataType::int64) return false;
  if (!node.is("Gather") && !node.is("Slice")) {
    return !is_defined(model, node) && !node.op.ends_with("uantizeLinear");
  }
  return use.operand == 0 && element_count(use.weight->shape) >= kSmallestTable;
}

Tensor random_weight(const Constant& constant, std::mt19937& random) {
  const std::optional<DataType> type = data_type_of(constant.code);
  if (!type)
    fail<UnsupportedError>("weight '{}' is of a type that cannot be filled", constant.name);
  Tensor weight = uninitialised_tensor(*type, constant.shape);
  std::normal_distribution<double> normal;
  std::array<double, 1024> block{};
  for (std::int64_t done = 0; done < weight.size(); done += std::ssize(block)) {
    const std::int64_t count = std::min<std::int64_t>(block.size(), weight.size() - done);
    // In each low-precision format, the bit patterns below 64 are finite.
    std::ranges::generate(block, [&] { return is_opaque(*type) ? random() % 64 : normal(random); });
    store_elements(block.data(), count, is_opaque(*type) ? DataType::uint8 : *type,
                   static_cast<std::byte*>(weight.data()) + done * width_of(*type));
  }
  return weight;
}

bool is_stripped(const Constant& constant) { return constant.doc.starts_with(kStrippedMark); }

}  // namespace

std::vector<SparsityFinding> check_sparsity(const Model& model) {
  Graph graph = model.graph;
  std::vector<SparsityFinding> findings;
  for (const Prunable& one : find_prunable(graph)) {
    findings.push_back({one.weight->name, is_stripped(*one.weight) ? one.weight->doc == kSparseMark
                                                                   : is_sparse(one)});
  }
  return findings;
}

Names prune_weights(Model& model) {
  Names names;
  for (const Prunable& one : find_prunable(model.graph)) {
    prune(one);
    names.push_back(one.weight->name);
  }
  return names;
}

Names strip_weights(Model& model, const NameSet& excluded) {
  std::unordered_set<const Constant*> sparse;
  for (const Prunable& one : find_prunable(model.graph)) {
    if (!is_stripped(*one.weight) && is_sparse(one)) sparse.insert(one.weight);
  }
  Names names;
  for (const WeightUse& use : find_uses(model.graph)) {
    Constant& weight = *use.weight;
    if (is_stripped(weight) || excluded.contains(weight.name) || !is_strippable(model, use))
      continue;
    weight.doc = sparse.contains(&weight) ? kSparseMark : kStrippedMark;
    weight.bytes = Tensor(DataType::uint8, {0});
    names.push_back(weight.name);
  }
  return names;
}

Names reconstruct_weights(Model& model) {
  std::mt19937 random;
  std::unordered_set<const Constant*> sparse;
  Names names;
  for_each_graph(model.graph, [&](Graph& graph) {
    for (Constant& weight : graph.initializers) {
      if (!is_stripped(weight)) continue;
      if (std::exchange(weight.doc, "") == kSparseMark) sparse.insert(&weight);
      assign(weight, random_weight(weight, random));
      names.push_back(weight.name);
    }
  });
  for (const Prunable& one : find_prunable(model.graph)) {
    if (sparse.contains(one.weight)) prune(one);
  }
  return names;
}

}  // namespace tinforge::edit
