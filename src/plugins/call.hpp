#pragma once

#include <memory>

#include "backends/external.hpp"
#include "plugins/library.hpp"
#include "plugins/marshal.hpp"

namespace tinforge {

/// Makes each of the op's implementations a tactic.
std::shared_ptr<const ExternalCall> make_plugin_call(
    const PluginLibrary& library, const TinforgeOp& op,
    std::shared_ptr<const PluginAttributes> attributes);

}  // namespace tinforge
