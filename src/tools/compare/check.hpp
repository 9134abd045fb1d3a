#pragma once

#include <string>
#include <vector>

#include "formats/tensor_files.hpp"

namespace tinforge {

struct CheckOptions {
  CompareOptions compare;
  /// A hook that judges in place of the rule.
  std::string compare_script;
  /// Whether a NaN or an infinity in any output is a failure.
  bool validates = false;
  /// Passes what Polygraphy does: a lost output, iterations with no partner, NaNs behind indices.
  bool follows_polygraphy = false;
  /// The runners were asked for unlike outputs, so one that only the reference has is not lost.
  bool allows_other_outputs = false;
  bool fails_fast = false;
};

/// One runner against the next.
struct Comparison {
  std::size_t first;
  /// For each iteration that was compared.
  std::vector<std::vector<OutputVerdict>> verdicts;

  int passed_iterations() const;
};

struct InvalidOutput {
  std::size_t runner;
  int iteration;
  std::string output;
  std::int64_t nans;
  std::int64_t infinities;
};

struct CheckReport {
  std::vector<Comparison> comparisons;
  std::vector<InvalidOutput> invalid;

  bool passed() const;
};

CheckReport check_results(const std::vector<RunnerResults>& results, const CheckOptions& options);

}  // namespace tinforge
