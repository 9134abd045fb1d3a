#pragma once

#include <memory>
#include <string>
#include <vector>

#include "collectives/ops.hpp"
#include "frontend/source.hpp"
#include "ir/external.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// Whether it names TensorRT's own library of plugins, as scripts for TensorRT often do.
bool is_tensorrt_plugin_library(const std::string& path);

/// Null for no paths.
std::shared_ptr<const Plugins> load_plugins(const std::vector<std::string>& paths);
/// The source with these libraries' ops in place of any that it has. With no paths, it is
/// unchanged.
Source with_plugins(Source source, const std::vector<std::string>& paths);
/// For a cache's key. Empty if there are none.
std::string digest_of(const Plugins* plugins);

/// All ops from outside that a source may use.
class SourceOps final : public ExternalOps {
 public:
  explicit SourceOps(std::shared_ptr<const Plugins> plugins) : plugins_(std::move(plugins)) {}

  bool has(std::string_view op) const override;
  Values add(Builder& builder, std::string_view op, const Values& inputs,
             const ExternalAttributes& attributes) const override;

 private:
  std::shared_ptr<const Plugins> plugins_;
  CollectiveOps collectives_;
};

}  // namespace tinforge

#pragma GCC visibility pop
