#pragma once

#include <string>
#include <vector>

#include "frontend/onnx/import.hpp"
#include "frontend/region.hpp"

namespace tinforge {

/// A fixed size, or that of an axis of an earlier call's result, which then holds at any shapes.
struct SizeRef {
  std::int64_t size_or_axis;
  int call = -1;
};

/// One step of a graph that was built in code. Engine files store these, so an op's name and the
/// meaning of its arguments never change.
struct GraphCall {
  std::string op;
  std::vector<int> inputs;  ///< Earlier calls.
  Ints integers;
  std::vector<SizeRef> sizes;
  std::vector<std::string> texts;
  double number = 0;
};

/// Carries calls out on a Builder: as the user makes them, and again for each compile.
class CallPlayer {
 public:
  CallPlayer(const std::vector<OnnxModel::Weight>& weights, const ImportOptions& options)
      : weights_(weights),
        options_(options),
        region_({.exact_broadcasts = options.exact_broadcasts}) {}

  /// Throws ModelError, naming the op.
  void play(const GraphCall& call);
  const importer::Expr& result(int call) const { return results_.at(call); }
  Graph finish() { return region_.finish(); }

 private:
  importer::Expr evaluate_call(const GraphCall& call);
  importer::Expr add_input(const GraphCall& call);
  importer::Expr add_constant(const GraphCall& call);
  importer::Expr add_plugin(const GraphCall& call);

  const std::vector<OnnxModel::Weight>& weights_;
  ImportOptions options_;
  importer::Region region_;
  importer::Exprs results_;
};

std::string serialize_calls(const std::vector<GraphCall>& calls);
std::vector<GraphCall> parse_calls(const std::string& structure);

/// For a model whose structure is serialised calls. They throw as their ONNX counterparts do.
Graph import_calls(const OnnxModel& model, const ImportOptions& options);
OnnxSignature signature_of_calls(const OnnxModel& model, const ImportOptions& options);

}  // namespace tinforge
