#pragma once

#include <memory>
#include <string>

#include "cli/common/dialect.hpp"

/// What the files of this folder give each other.
namespace tinforge::polygraphy {

/// Lines with tags such as "[I]", between a RUNNING line and a PASSED or FAILED one.
std::shared_ptr<const Reporter> tagged_reporter(std::string command_line);

/// The words with aliases replaced, and with no flag before the last verb.
Words with_own_names(const Command& root, const Words& words);
/// The same, and by argparse's rules: a name may be cut short, a list ends at a flag, and a flag's
/// last use counts. Throws Error for flags that the verb lacks.
Words as_argparse_reads(const Command& root, const Words& words);

/// The flag that an alias stands for. Any other word stays as it is.
std::string own_name(const Command& verb, const std::string& name);
/// The one flag or alias whose name has this start, if there is one. Throws UsageError for several.
std::string whole_name(const Command& verb, const std::string& start);
/// Whether each use of a flag with values counts.
bool adds_up(const std::string& flag);
/// The aliases that the verb takes, for its help.
std::string describe_aliases(const Command& verb);

/// The flags that set one of the verb's own in another form, and those of `add_unread_flags`.
void add_flags(Command verb);
/// The flags that have no effect, or are refused.
void add_unread_flags(Command verb);
/// A notice, once the verb runs.
void say_needless(const Command& verb, const std::string& flag, std::string_view reason);
/// --int-min and its like.
void add_range_flags(Command verb, SessionOptions& session);

}  // namespace tinforge::polygraphy
