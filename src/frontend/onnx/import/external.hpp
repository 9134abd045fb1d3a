#pragma once

#include "frontend/onnx/import/call.hpp"
#include "ir/external.hpp"

namespace tinforge::importer {

/// Imports a node whose op `ops` has.
Items import_external(const ExternalOps& ops, const edit::Node& node, Call& call);

}  // namespace tinforge::importer
