#pragma once

#include <map>
#include <string>

#include "frontend/onnx/edit/graph.hpp"
#include "tools/sharding/hints.hpp"

namespace tinforge {

/// Appends the nodes of a sharded model to a graph, in forms that every opset from 7 has.
class ShardWriter {
 public:
  /// New names differ from all in `original`.
  ShardWriter(const edit::Graph& original, const ShardHints& hints);

  /// A new name that ends in "_md".
  std::string fresh(const std::string& stem);
  void add(edit::Node node) { nodes_.push_back(std::move(node)); }

  /// This rank's part of the reduction of all ranks' tensors.
  std::string scatter(const std::string& tensor, int axis, int rank, const std::string& reduction);
  void gather(const std::string& part, int axis, int rank, const std::string& result);

  // Sizes, as int64 vectors.
  std::string number(std::int64_t value);
  std::string element(const std::string& vector, int index);
  std::string size(const std::string& tensor, int axis);
  std::string times_ranks(const std::string& size);
  /// With no name for the result, it makes one.
  std::string join(const edit::Names& sizes, std::string result = "");

  /// Puts its nodes in place of the graph's, less those that are not needed.
  void finish(edit::Graph& graph);

 private:
  std::string emit(const std::string& op, edit::Names inputs,
                   std::vector<edit::Attribute> attributes = {}, std::string result = "");
  std::string shared(const std::string& op, const edit::Names& inputs);
  std::string collective(const std::string& operation, const std::string& reduction,
                         const std::string& tensor, int axis, int rank, const std::string& result);

  const ShardHints& hints_;
  edit::NameSource names_;
  std::map<std::string, int> uses_of_stem_;
  std::vector<edit::Node> nodes_;
  std::vector<edit::Constant> constants_;
  std::map<std::int64_t, std::string> numbers_;
  std::map<std::pair<std::string, edit::Names>, std::string> shared_;
  std::string ranks_;
};

}  // namespace tinforge
