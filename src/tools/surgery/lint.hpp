#pragma once

#include <string>
#include <vector>

#include "tools/session/model_file.hpp"
#include "tools/session/session.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

struct LintEntry {
  bool is_exception;  ///< Otherwise a warning.
  /// Polygraphy's name for the stage that found it, or "tinforge".
  std::string source;
  std::string message;
  edit::Names nodes;
};

/// A node that depends on a failing one is in neither list.
struct LintReport {
  edit::Names passing;
  edit::Names failing;
  std::vector<LintEntry> entries;

  bool passed() const;
};

/// Checks the model against the standard, and runs it. If that fails, it tries each node alone.
LintReport lint_model(const std::string& path, const ModelRequest& request,
                      const SessionOptions& data);

/// In Polygraphy's format.
std::string to_json(const LintReport& report);

}  // namespace tinforge

#pragma GCC visibility pop
