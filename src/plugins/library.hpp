#pragma once

#include <span>
#include <string>

#include "plugins/bundle.hpp"
#include "tinforge/plugin.h"

namespace tinforge {

/// A plugin library, which stays loaded as long as the process lasts.
struct PluginLibrary {
  std::string digest;  ///< Of the bytes that were loaded.
  const TinforgePlugin* plugin;
  KernelBundle kernels;

  std::span<const TinforgeOp> ops() const { return {plugin->ops, std::size_t(plugin->op_count)}; }
};

/// Of a list that is separated by spaces, or null.
std::vector<std::string> words_in(const char* list);

/// Loads what the file holds now, even if an earlier content is loaded. Throws FileError.
const PluginLibrary& load_plugin_library(const std::string& path);

}  // namespace tinforge
