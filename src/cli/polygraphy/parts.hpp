#pragma once

#include <memory>
#include <string>

#include "cli/common/dialect.hpp"

/// What the files of this folder give each other.
namespace tinforge::polygraphy {

/// Lines with tags such as "[I]", between a RUNNING line and a PASSED or FAILED one.
std::shared_ptr<const Reporter> tagged_reporter(std::string command_line);

/// `word` with the whole name of the one flag or alias that it is the start of, as argparse does.
std::string with_whole_name(const Command& verb, const std::string& word);
/// The aliases that the verb takes, for its help.
std::string describe_aliases(const Command& verb);

/// The flags that set one of the verb's own in another form, have no effect, or are refused.
void add_flags(Command verb);
/// --int-min and its like.
void add_range_flags(Command verb, SessionOptions& session);

}  // namespace tinforge::polygraphy
