#pragma once

#include "formats/json.hpp"
#include "frontend/source.hpp"
#include "jit/settings.hpp"

namespace tinforge {

/// These are part of the engine file's source, so a member that is added needs a default.
Json describe_settings(const BuildSettings& settings);
BuildSettings parse_settings(const Json& description);

Json describe_findings(const Findings& findings);
Findings parse_findings(const Json& description);

}  // namespace tinforge
