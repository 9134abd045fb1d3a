#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/tensor_files.hpp"
#include "toolkit/compare.hpp"
#include "toolkit/session.hpp"

namespace tinforge {

struct RunOptions {
  /// The runners: the engine, and the model on the reference back end in full precision.
  bool uses_engine = true;
  bool uses_reference = false;
  /// By default the relative L2 error decides, with a limit that suits the precision.
  std::optional<Tolerance> elementwise;
};

struct OutputVerdict {
  int iteration;
  std::string output;
  Verdict verdict;
};

struct RunReport {
  std::vector<RunnerResults> results;
  /// The first runner against the second, if there are two.
  std::vector<OutputVerdict> verdicts;

  bool passed() const;
};

RunReport run_and_compare(const Session& session, const RunOptions& options);

}  // namespace tinforge
