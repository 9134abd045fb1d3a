#pragma once

#include <functional>
#include <map>
#include <string>

#include "frontend/onnx/edit/model.hpp"

/// Edits that make an exported decoder quick to run token by token. `carried` names, for each cache
/// among the inputs, the output that replaces it.
namespace tinforge::generation {

using Carried = std::map<std::string, std::string>;
using IsKept = std::function<bool(const std::string& output)>;

/// The uint8 input that `append_in_place` adds. Only its length counts: that of the past.
inline constexpr const char* kPastMarker = "tinforge/past";

/// Some exports also give attention's weights, which keeps it from being fused.
void keep_outputs(edit::Graph& graph, const IsKept& is_kept);

/// Makes the graph one branch of the If that is its only node, as optimum merges two exports, with
/// those of its outputs that `is_kept`, and the inputs that they need. False for any other graph.
bool take_branch(edit::Graph& graph, bool condition, const IsKept& is_kept);

/// Gives the mask the caches' length, by which the importer knows that GroupQueryAttention has a
/// shared buffer. False, with no change, if anything else reads their shapes.
bool share_buffers(edit::Graph& graph, const std::string& mask, const Carried& carried);

/// Caches that grow by a Concat get a fixed capacity, and are written in place. False, with no
/// change to the results, unless all do.
bool append_in_place(edit::Graph& graph, const Carried& carried);

/// That output becomes its last token's row, and the layer that makes it computes no other.
void keep_last_logits(edit::Graph& graph, const std::string& logits);

}  // namespace tinforge::generation
