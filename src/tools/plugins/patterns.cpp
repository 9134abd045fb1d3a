#include "tools/plugins/patterns.hpp"

#include <algorithm>
#include <filesystem>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/file_ledger.hpp"
#include "base/text.hpp"
#include "frontend/onnx/edit/extract.hpp"
#include "frontend/onnx/edit/save.hpp"
#include "tools/external/python.hpp"
#include "tools/external/scratch_folder.hpp"
#include "tools/plugins/config.hpp"
#include "tools/session/model_file.hpp"

namespace tinforge {
namespace {

namespace fs = std::filesystem;

// A process each, as two patterns may have modules of one name beside them.
std::string run_pattern(const std::vector<std::string>& arguments, const std::string& text = "") {
  return PythonProcess(fmt::format("'{}'", arguments.at(1)), "plugin_patterns", arguments)
      .ask({text})
      .text;
}

std::string saved(const edit::Model& model, const ScratchFolder& folder) {
  const std::string path = folder.path_of("model.onnx");
  save_onnx(edit::to_onnx(model), path);
  return path;
}

void check_instances(const edit::Graph& graph, const PluginMatches& plugin) {
  const edit::NameSet defined = edit::names_defined(graph);
  const auto producers = edit::producers_in(graph);
  edit::NameSet taken;
  for (const edit::Node& instance : plugin.instances) {
    for (const std::string& name : edit::names_read(instance)) edit::require_tensor(defined, name);
    for (const std::string& name : instance.outputs) {
      edit::require_tensor(defined, name);
      if (!producers.contains(name)) fail("no node computes its output '{}'", name);
      if (std::ranges::count(instance.inputs, name) > 0) {
        fail("'{}' is both an input and an output of it", name);
      }
      if (!taken.insert(name).second) fail("'{}' is an output twice", name);
    }
  }
}

// The nodes that it stands for stay, unused, as other instances may overlap them.
void add_instances(edit::Graph& graph, const PluginMatches& plugin) {
  const auto producers = edit::producers_in(graph);
  edit::NameSource names(graph);
  for (edit::Node node : plugin.instances) {
    for (const std::string& name : node.outputs) {
      edit::Names& outputs = graph.nodes[producers.at(name)].outputs;
      std::ranges::replace(outputs, name, names.fresh(name + "_unused"));
    }
    node.name = names.fresh(node.op);
    graph.nodes.push_back(std::move(node));
  }
  edit::sort_nodes(graph);
}

// Nothing if the pattern has no way of its own.
std::optional<std::size_t> replace_by_pattern(edit::Model& model, const std::string& pattern,
                                              const std::string& config, std::size_t position) {
  const ScratchFolder folder;
  const std::string target = folder.path_of("replaced.onnx");
  const std::string count = run_pattern(
      {"replace", pattern, saved(model, folder), std::to_string(position), target}, config);
  if (count.empty()) return std::nullopt;
  model = load_model(target, {}).model;
  return std::stoull(count);
}

}  // namespace

Patterns find_patterns(const std::string& folder) {
  Patterns patterns;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const fs::path path = entry.path() / "pattern.py";
    const std::string name = entry.path().filename();
    if (std::error_code missing; !name.starts_with('.') && fs::is_regular_file(path, missing)) {
      declare_input(patterns[name] = path);
    }
  }
  if (error) fail<FileError>("cannot read the folder '{}': {}", folder, error.message());
  return patterns;
}

PatternReport match_patterns(const edit::Model& model, const Patterns& patterns) {
  const ScratchFolder folder;
  const std::string path = saved(model, folder);
  PatternReport report;
  for (const auto& [name, pattern] : patterns) {
    const std::string document = run_pattern({"match", pattern, path});
    std::size_t& count = report.counts[name];
    if (document.empty()) continue;
    try {
      count = parse_plugin_config(document).at(0).instances.size();
    } catch (const FileError& error) {
      fail<FileError>("'{}' gives instances that config.yaml cannot hold: {}", pattern,
                      error.what());
    }
    report.config += (report.config.empty() ? "" : "---\n") + document;
  }
  return report;
}

std::vector<Replacement> replace_matches(edit::Model& model, const std::string& config,
                                         const Patterns& patterns) {
  const std::string text = decoded_text(bytes_of(map_file(config)));
  std::vector<PluginMatches> plugins;
  try {
    plugins = parse_plugin_config(text);
  } catch (const FileError& error) {
    fail<FileError>("cannot read '{}': {}", config, error.what());
  }
  std::vector<Replacement> done;
  for (const PluginMatches& plugin : plugins) {
    try {
      check_instances(model.graph, plugin);
      std::optional<std::size_t> count;
      if (patterns.contains(plugin.name)) {
        count = replace_by_pattern(model, patterns.at(plugin.name), text, done.size());
      }
      if (!count) add_instances(model.graph, plugin);
      done.push_back(
          {plugin.name, plugin.instances.size(), count.value_or(plugin.instances.size())});
    } catch (const Error& error) {
      fail<FileError>("cannot replace an instance of '{}' in '{}': {}", plugin.name, config,
                      error.what());
    }
  }
  edit::remove_unused(model.graph);
  return done;
}

}  // namespace tinforge
