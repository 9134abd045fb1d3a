#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "cli/trtexec/options.hpp"

namespace tinforge::trtexec {

enum class Support : std::uint8_t {
  works,
  repeats,  ///< It works, and may be given more than once.
  hint,     ///< It has no meaning here. Its help is the notice that says so.
  refused,  ///< Its help is the reason.
};

struct Flag {
  /// As the help shows it, such as "infStreams,streams=N". With "[=N]" the value is optional.
  std::string_view form;
  std::string_view help;
  /// Without one, `Options::has` is all that the flag changes.
  void (*take)(Options& options, std::string_view value) = nullptr;
  Support support = Support::works;
};

struct FlagGroup {
  std::string_view title;
  /// Whether its flags act only on a build, and so not with `--loadEngine`.
  bool is_for_builds;
  std::vector<Flag> flags;
};

/// The table of all flags, in two halves.
std::vector<FlagGroup> build_flags();
std::vector<FlagGroup> run_flags();

std::string help_text();

}  // namespace tinforge::trtexec
