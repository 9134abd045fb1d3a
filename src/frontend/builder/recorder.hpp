#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "frontend/builder/calls.hpp"
#include "frontend/external_ops.hpp"
#include "frontend/source.hpp"
#include "tinforge/graph.hpp"

namespace tinforge {

/// Writes down a GraphBuilder's calls, and plays each at once so that a wrong one fails in place.
class GraphRecorder : public std::enable_shared_from_this<GraphRecorder> {
 public:
  explicit GraphRecorder(const EngineOptions& options)
      : declared_files_(options.weights),
        is_versioned_(!options.graph_version.empty()),
        external_ops_(load_plugins(options.plugins)) {}

  static GraphRecorder& of(const GraphValue& value) { return *value.graph_; }

  /// `call` gets its inputs and sizes from the other arguments.
  GraphValue add(GraphCall call, const std::vector<GraphValue>& inputs = {},
                 const std::vector<Dimension>& sizes = {});
  /// A weight from a file has a name, and any other constant has none.
  GraphValue add_constant(const std::string& name, const Tensor& value);
  void claim_port_name(const std::string& name);
  Value value_of(const GraphValue& value) const { return player_.result(value.id_); }
  /// The files that `GraphBuilder::weights(paths)` stands for.
  std::vector<std::string> weight_files(const std::vector<std::string>& paths);

  /// Later calls throw.
  Source finish();

 private:
  std::vector<std::string> declared_files_;
  std::vector<std::string> unread_files_ = declared_files_;
  bool is_versioned_;
  SourceOps external_ops_;
  std::vector<GraphCall> calls_;
  std::vector<OnnxModel::Weight> weights_;
  CallPlayer player_{weights_, {.external_ops = &external_ops_}};
  std::map<std::string, SizeRef> size_by_name_;
  std::map<std::pair<std::string, const void*>, int> call_by_weight_;
  std::set<std::string> port_names_;
  bool is_finished_ = false;
};

}  // namespace tinforge
