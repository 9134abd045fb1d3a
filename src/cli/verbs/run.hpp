#pragma once

#include <string>
#include <vector>

#include "cli/common/compare_flags.hpp"
#include "cli/common/model_flags.hpp"
#include "frontend/onnx/edit/save.hpp"
#include "tools/session/runners.hpp"

/// The parts of the verb `run`.
namespace tinforge {

struct RunFlags : ModelFlags {
  RunnerOptions runners;
  CompareFlags comparing;
  Words result_files;
  /// Whether the reference was asked for outputs that the others need not have.
  bool allows_other_outputs = false;
  std::string inputs_path;
  std::string outputs_path;
  std::string engine_path;
  bool strips_engine = false;
  std::string onnx_path;
  OnnxSaveOptions onnx_saving;
  std::string report_path;
  std::string script_path;
};

struct RunOutcome {
  /// Those that ran, then those that were loaded.
  std::vector<RunnerResults> results;
  CheckOptions options;
  CheckReport report;
};

void print_tables(const RunOutcome& outcome);
void print_json(const RunOutcome& outcome, const EngineCore* engine);

/// A Python script that does what the flags ask. Throws UsageError for one that it cannot express.
std::string script_for(const RunFlags& flags, const SessionOptions& session);

}  // namespace tinforge
