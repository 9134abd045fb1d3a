#pragma once

#include <string>
#include <vector>

#include "formats/tensor_files.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

struct CheckOptions {
  CompareOptions compare;
  /// A hook that judges in place of the rule.
  std::string compare_script;
  /// Whether a NaN or an infinity in any output is a failure.
  bool validates = false;
  /// A NaN or an infinity passes, with a warning, in an output of which only indices are compared.
  bool validates_after_postprocess = false;
  /// Passes an output that is all NaN, or that an index tolerance leaves nothing of, and runners
  /// with no iteration.
  bool allows_empty_checks = false;
  /// Compares only the iterations that both runners have.
  bool allows_unpaired_iterations = false;
  /// An output that only the reference has is not lost, as when the runners were asked for others.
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

#pragma GCC visibility pop
