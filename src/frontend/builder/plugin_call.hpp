#pragma once

#include <map>
#include <string>

#include "frontend/builder/calls.hpp"
#include "ir/external.hpp"
#include "tinforge/graph.hpp"

namespace tinforge {

/// The texts are the op, then for each attribute its name, its kind and any text. The integers
/// are, for each list of numbers, its length and its elements, with reals as their bits.
GraphCall plugin_call(const std::string& op, const std::map<std::string, PluginAttribute>& given);
ExternalAttributes attributes_of(const GraphCall& call);

}  // namespace tinforge
