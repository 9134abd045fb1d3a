#include "frontend/external_ops.hpp"

#include <filesystem>

#include "plugins/plugins.hpp"

namespace tinforge {

bool is_tensorrt_plugin_library(const std::string& path) {
  return std::filesystem::path(path).filename().string().find("nvinfer_plugin") !=
         std::string::npos;
}

std::shared_ptr<const Plugins> load_plugins(const std::vector<std::string>& paths) {
  return paths.empty() ? nullptr : std::make_shared<Plugins>(paths);
}

Source with_plugins(Source source, const std::vector<std::string>& paths) {
  if (paths.empty()) return source;
  source.plugins = load_plugins(paths);
  source.plugin_names = source.plugins->file_names();
  return source;
}

std::string digest_of(const Plugins* plugins) { return plugins ? plugins->digest() : ""; }

bool SourceOps::has(std::string_view op) const {
  return collectives_.has(op) || (plugins_ && plugins_->has(op));
}

Values SourceOps::add(Builder& builder, std::string_view op, const Values& inputs,
                      const ExternalAttributes& attributes) const {
  if (collectives_.has(op)) return collectives_.add(builder, op, inputs, attributes);
  return plugins_->add(builder, op, inputs, attributes);
}

}  // namespace tinforge
