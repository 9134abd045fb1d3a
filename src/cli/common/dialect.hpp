#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cli/common/command.hpp"
#include "cli/common/messages.hpp"
#include "tools/compare/check.hpp"
#include "tools/session/runners.hpp"

namespace tinforge {

/// What the verbs do where no flag says.
struct Defaults {
  /// Those of `run`.
  std::vector<RunnerKind> runners;
  CheckOptions checks;
  /// Completes what the flags of a model have given.
  std::function<void(SessionOptions&)> complete_session;
  /// A flag that the rest of the line makes useless is a usage error. Otherwise it is a warning.
  bool refuses_useless_flags = false;
  /// Saved results say if their outputs were all of the model's tensors.
  bool labels_all_tensors = false;
  /// `surgeon` shows the model before its edit too.
  bool shows_original_model = false;
  std::string version_flags;
  /// An unknown flag is a failure whose message starts with this. If empty, it is a usage error.
  std::string unknown_flags_failure;
};

/// Turns another tool's command line into the verbs' own. Each step leaves their own words alone.
struct Rewrite {
  /// All the words, before a verb is looked for.
  std::function<Words(Words)> verbs;
  /// A word that may be one of the verb's flags.
  std::function<std::string(const Command& verb, const std::string& word)> flag;
  /// A flag's value. `form` is as the help shows it, such as SHAPE.
  std::function<std::string(const std::string& flag, const std::string& form,
                            const std::string& value)>
      value;
  /// Adds hidden flags that are no mere alias, to a verb that has all of its own.
  std::function<void(Command verb)> add_flags;
  /// The same for generated inputs, which have settings that no flag of the verbs reaches.
  std::function<void(Command verb, SessionOptions& session)> add_data_flags;
};

/// One way to speak to the verbs. They read its fields, and never ask which one it is.
struct Dialect {
  Defaults defaults;
  std::shared_ptr<const Reporter> reporter;
  Rewrite rewrite;
};

}  // namespace tinforge
