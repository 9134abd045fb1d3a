#pragma once

#include <optional>

#include "cli/common/command.hpp"
#include "tools/compare/check.hpp"

namespace tinforge {

/// --atol, --rtol and the other flags that say when outputs agree.
class CompareFlags {
 public:
  void add_to(Command command);

  /// Whether any of them needs two results.
  bool are_given() const;
  /// `error_limit` is for the rule relative-l2.
  CheckOptions options(double error_limit) const;
  const std::string& script() const { return options_.compare_script; }

 private:
  bool tunes_simple_rule() const;

  CheckOptions options_;
  std::optional<CompareRule> rule_;
};

}  // namespace tinforge
