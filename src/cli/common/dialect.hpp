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
  /// A mistake that a parser of flags could not see, such as a bad shape, is a failure and not a
  /// usage error.
  bool fails_after_parsing = false;
  /// Sizes may be -1, and the session passes over what suits no input.
  bool forgives_inputs = false;
  /// `check lint` also tries the nodes that follow an unknown op.
  bool lints_past_unknown_ops = false;
  /// `inspect model` and `check lint` print the lines that Polygraphy does, and no others.
  bool copies_lines = false;
  /// Saved results say if their outputs were all of the model's tensors.
  bool labels_all_tensors = false;
  /// `surgeon extract` without --inputs keeps even those that nothing reads.
  bool keeps_unused_inputs = false;
  /// `surgeon` shows the model before its edit too.
  bool shows_original_model = false;
  std::string version_flags;
  /// An unknown flag is a failure whose message starts with this. If empty, it is a usage error.
  std::string unknown_flags_failure;

  /// Throws UsageError, or warns that the flag is left out.
  void meet_useless_flag(std::string_view why) const;
};

/// Turns another tool's command line into the verbs' own. Each step leaves their own words alone.
struct Rewrite {
  /// All the words, before a verb is looked for.
  std::function<Words(Words)> verbs;
  /// All of them again, once the verbs have their flags.
  std::function<Words(const Command& root, const Words& words)> arrange;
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
