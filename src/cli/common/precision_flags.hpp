#pragma once

#include "cli/common/dialect.hpp"
#include "tools/session/session.hpp"

namespace tinforge {

/// The flags for reduced precision: what is permitted, calibration and the guard.
class PrecisionFlags {
 public:
  /// `session` gets the values, and must outlive the command.
  void add_to(Command command, SessionOptions& session);
  /// Completes a copy of that session once all flags are read.
  void apply(SessionOptions& session, const Defaults& defaults) const;

 private:
  void add_calibration_flags(Command command, Calibration& calibration);
  void add_guard_flags(Command command, SessionOptions& session);

  bool is_fp32_ = false;
  bool is_fp16_ = false;
  bool is_bf16_ = false;
  bool is_int8_ = false;
  bool is_fp8_ = false;
  bool is_tf32_ = false;
  bool has_no_guard_ = false;
  bool ignores_layer_precisions_ = false;
};

/// "PATTERN:TYPE", split at the last colon. The type may be spelt fp16 or float16.
LayerPrecision parse_layer_precision(const std::string& text);
int parse_weight_bits(const std::string& text);

}  // namespace tinforge
