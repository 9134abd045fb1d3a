#pragma once

#include "ir/external.hpp"
#include "onnx/import/call.hpp"

namespace tinforge::importer {

/// Imports a node whose op `ops` has.
Items import_external(const ExternalOps& ops, const syntax::Node& node, Call& call);

}  // namespace tinforge::importer
