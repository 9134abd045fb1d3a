#pragma once

#include <string>
#include <vector>

#include "ir/external.hpp"
#include "tinforge/plugin.h"

namespace tinforge {

/// Both throw UnsupportedError for a type that the plugin interface does not have.
std::int32_t element_code(DataType type);
DataType element_type(std::int32_t code);

/// Attributes in the form of the plugin interface.
class PluginAttributes {
 public:
  explicit PluginAttributes(ExternalAttributes attributes);
  PluginAttributes(const PluginAttributes&) = delete;
  PluginAttributes& operator=(const PluginAttributes&) = delete;

  std::int32_t count() const { return static_cast<std::int32_t>(views_.size()); }
  const TinforgeAttribute* data() const { return views_.data(); }
  /// Differs for any others.
  const std::string& text() const { return text_; }

 private:
  ExternalAttributes attributes_;
  std::vector<std::vector<const char*>> texts_;
  std::vector<TinforgeAttribute> views_;
  std::string text_;
};

}  // namespace tinforge
