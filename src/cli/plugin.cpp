#include "cli/plugin.hpp"

#include "base/log.hpp"
#include "engine/external_ops.hpp"

namespace tinforge {

void add_plugins_flag(Command command, Words& paths) {
  command.list("--plugins", "LIBRARY", "Plugin libraries whose ops the model uses",
               [&paths](const Words& words) {
                 for (const std::string& path : words) {
                   if (is_tensorrt_plugin_library(path)) {
                     log(LogLevel::notice,
                         "'{}' is not loaded: Tinforge has its operators built in", path);
                   } else {
                     paths.push_back(path);
                   }
                 }
               });
}

}  // namespace tinforge
