#pragma once

#include <map>
#include <string>
#include <vector>

#include "frontend/onnx/edit/model.hpp"

#pragma GCC visibility push(default)

/// Finding the parts of a model that plugins can stand for, and replacing them.
namespace tinforge {

/// The path of each `folder`/NAME/pattern.py, by NAME. Throws FileError if there is no such folder.
using Patterns = std::map<std::string, std::string>;
Patterns find_patterns(const std::string& folder);

struct PatternReport {
  std::map<std::string, std::size_t> counts;
  /// The text of config.yaml.
  std::string config;
};

/// Runs each pattern in the user's Python.
PatternReport match_patterns(const edit::Model& model, const Patterns& patterns);

struct Replacement {
  std::string name;
  std::size_t instances;
  std::size_t replaced;
};

/// Makes each instance in the file `config` one node, or lets its pattern's `replace_with_plugin`
/// do so. Throws FileError for a file that is bad or does not suit the model.
std::vector<Replacement> replace_matches(edit::Model& model, const std::string& config,
                                         const Patterns& patterns);

}  // namespace tinforge

#pragma GCC visibility pop
