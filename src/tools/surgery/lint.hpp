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
  std::string op;
};

/// A node that depends on a failing one is in neither list, and nor is an unused one of a model
/// that runs.
struct LintReport {
  edit::Names passing;
  edit::Names failing;
  std::vector<LintEntry> entries;

  bool passed() const;
};

/// Checks the model against the standard, and runs it. If that fails, it tries each node alone.
/// With `guesses_results`, ones stand for the results of an unknown op, and its readers are tried
/// too.
LintReport lint_model(const std::string& path, const ModelRequest& request,
                      const SessionOptions& data, bool guesses_results);

/// In Polygraphy's format.
std::string to_json(const LintReport& report);

}  // namespace tinforge

#pragma GCC visibility pop
