#pragma once

#include <string>
#include <vector>

#include "frontend/onnx/edit/model.hpp"

namespace tinforge {

/// One document of Polygraphy's config.yaml.
struct PluginMatches {
  std::string name;
  /// The nodes that are to replace parts of the model.
  std::vector<edit::Node> instances;
};

/// Throws FileError, with the line.
std::vector<PluginMatches> parse_plugin_config(const std::string& text);

}  // namespace tinforge
