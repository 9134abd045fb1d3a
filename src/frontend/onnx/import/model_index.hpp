#pragma once

#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "frontend/onnx/edit/model.hpp"

namespace tinforge::importer {

/// The version of a domain, of which "" is the standard one. Nothing if it is not listed.
std::optional<std::int64_t> version_of(const std::vector<edit::Opset>& opsets,
                                       std::string_view domain);

/// What the importer looks up in a model again and again, as it unrolls loops and inlines
/// functions.
class ModelIndex {
 public:
  /// The model must outlive it, unchanged.
  explicit ModelIndex(const edit::Model& model);

  const edit::Model& model() const { return model_; }
  /// The function that the node calls, or null.
  const edit::Function* callee(const edit::Node& node) const;
  /// Leaves out those that have an initializer.
  const std::vector<edit::Declaration>& inputs(const edit::Graph& graph);
  /// Null if the graph has no such initializer. A tensor is checked and decoded at its first use.
  const Tensor* initializer(const edit::Graph& graph, std::string_view name);
  const Tensor& tensor(const edit::Attribute& attribute);

  /// Every name that a node reads, through its subgraphs too.
  const edit::Names& names_read(const edit::Node& node);
  /// The nodes that the outputs need, each after its inputs, and otherwise in the file's order.
  std::vector<const edit::Node*> schedule(const edit::Graph& graph);
  /// The number of nodes once every function call is replaced by its body. Throws if a function
  /// calls itself, or if nesting or that number is past its limit.
  std::int64_t expanded_size() const;

 private:
  struct Definitions {
    std::vector<edit::Declaration> inputs;
    std::unordered_map<std::string_view, const edit::Constant*> initializers;
  };
  const Definitions& definitions_in(const edit::Graph& graph);
  const Tensor& decoded(const auto& part);

  const edit::Model& model_;
  std::map<std::pair<std::string, std::string>, const edit::Function*> functions_;
  std::unordered_map<const edit::Graph*, Definitions> definitions_;
  std::unordered_map<const edit::Node*, edit::Names> names_read_;
  std::unordered_map<const void*, Tensor> tensors_;
};

}  // namespace tinforge::importer
