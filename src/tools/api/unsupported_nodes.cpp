#include <fmt/format.h>

#include "engine/onnx_in_memory.hpp"
#include "tools/surgery/capability.hpp"

namespace tinforge {
namespace {

std::vector<UnsupportedNode> unsupported_in(const OnnxModel& onnx, const EngineOptions& options) {
  const edit::Model model = edit::from_onnx(onnx);
  const std::vector<edit::Node>& nodes = model.graph.nodes;
  const auto at = [&](std::size_t index, std::string_view reason) {
    return UnsupportedNode{index, nodes[index].label(), nodes[index].full_op(),
                           std::string(reason)};
  };
  std::vector<UnsupportedNode> found;
  try {
    for (const auto& [node, reason] : find_refusals(model, options.plugins))
      found.push_back(node ? at(*node, reason) : UnsupportedNode{.reason = reason});
  } catch (const ModelError& error) {
    // The importer stops at the first invalid node, and starts the message with it.
    const std::string_view message = error.what();
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      const std::string start =
          fmt::format("node '{}' ({}): ", nodes[i].label(), nodes[i].full_op());
      if (message.starts_with(start)) return {at(i, message.substr(start.size()))};
    }
    throw;
  }
  return found;
}

}  // namespace

std::vector<UnsupportedNode> find_unsupported_nodes(const std::string& path,
                                                    const EngineOptions& options) {
  return unsupported_in(load_onnx(path), options);
}

std::vector<UnsupportedNode> find_unsupported_nodes(const OnnxInMemory& model,
                                                    const EngineOptions& options) {
  return unsupported_in(parse_onnx_in_memory(model), options);
}

}  // namespace tinforge
