#pragma once

#include <string>
#include <vector>

#pragma GCC visibility push(default)

namespace tinforge {

/// A command that tells good from bad. By default any exit code but 0 is bad.
struct CheckCommand {
  std::vector<std::string> words;
  /// If either is given, it is bad only with one of the codes, and a match in its output.
  std::vector<int> fail_codes;
  std::vector<std::string> fail_patterns;
  std::vector<int> ignored_codes;
};

struct CheckResult {
  bool is_good = false;
  /// Minus the signal, if one ended it.
  int code = 0;
  /// Its stdout and stderr.
  std::string output;
};

/// Throws InputError unless `pattern` is a regular expression.
void require_pattern(const std::string& pattern);
/// Throws Error if the command cannot be started.
CheckResult run_check(const CheckCommand& check);

}  // namespace tinforge

#pragma GCC visibility pop
