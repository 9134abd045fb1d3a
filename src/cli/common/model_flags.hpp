#pragma once

#include <array>
#include <string>

#include "base/targets.hpp"
#include "cli/common/command.hpp"
#include "cli/common/precision_flags.hpp"
#include "tools/session/session.hpp"

namespace tinforge {

/// The flags that every verb which opens a model shares.
class ModelFlags {
 public:
  void add_to(Command command);
  /// For a verb that takes its model in another way.
  void add_all_but_model(Command command);

  /// What the flags ask for, with progress shown on a terminal. Throws UsageError.
  SessionOptions options() const;
  Session open() const;
  const Dialect& dialect() const { return *dialect_; }
  const std::string& config_script() const { return config_script_; }

  SessionOptions session;
  bool prints_json = false;

 private:
  void add_build_flags(Command command);
  void add_input_flags(Command command);
  void add_cache_flags(Command command);

  const Dialect* dialect_ = nullptr;
  PrecisionFlags precision_;
  std::string config_script_;
  bool skips_cache_ = false;
  bool forces_rebuild_ = false;
  bool never_builds_ = false;
  std::array<std::size_t, 3> uses_of_range_flag_{};
};

/// --device, --threads and --optimization-level, which ModelFlags has too.
void add_device_flags(Command command, EngineOptions& engine);
/// --load-inputs, --data-loader-script, --seed and --val-range, which ModelFlags has too.
void add_data_flags(Command command, SessionOptions& session);
void add_iterations_flag(Command command, SessionOptions& session);
void add_plugins_flag(Command command, Words& paths);

}  // namespace tinforge
