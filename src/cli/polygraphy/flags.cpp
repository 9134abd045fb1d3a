// Polygraphy's flags that set one of Tinforge's in another form, or whose value decides. A verb
// gets each group if it has the flag that the group goes with.
#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.hpp"
#include "cli/common/named_values.hpp"
#include "cli/polygraphy/parts.hpp"
#include "store/settings.hpp"

namespace tinforge::polygraphy {
namespace {

std::string lower_case(std::string text) {
  for (char& letter : text) letter = std::tolower(static_cast<unsigned char>(letter));
  return text;
}

// A flag that is taken only with the value that asks for what is done anyway.
void add_fixed(Command verb, const std::string& flag, const std::string& only,
               const std::string& reason) {
  verb.option(flag, "NAME", "", [only, reason](const std::string& value) {
    if (lower_case(value) != only) fail("{} is not supported: {}", value, reason);
  });
}

Severity severity_named(const std::string& name) {
  constexpr std::array<std::string_view, 7> kNames = {"verbose", "info",  "start",   "finish",
                                                      "warning", "error", "critical"};
  if (name.ends_with("_verbose")) return Severity::verbose;
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) fail("'{}' is not a level, such as verbose, info or warning", name);
  return static_cast<Severity>(found - kNames.begin());
}

void add_log_flags(Command verb) {
  verb.list("--verbosity", "LEVEL", "", [verb](const Words& words) {
    for (const std::string& word : words) {
      const auto [path, level] = split_named(word);
      const Severity severity = severity_named(lower_case(level));
      if (path.empty()) {
        log_settings().threshold = severity;
      } else {
        say_needless(verb, "--verbosity " + word, "Tinforge has one level for all of its parts");
      }
    }
  });
  verb.list("--log-format", "FORMAT", "", [verb](const Words& formats) {
    for (const std::string& format : formats) {
      if (format != "timestamp" && format != "no-colors" && format != "line-info")
        fail("'{}' is not one of timestamp, line-info, no-colors", format);
      log_settings().shows_time |= format == "timestamp";
      if (format == "line-info")
        say_needless(verb, "--log-format line-info", "the log names no lines of code");
    }
  });
}

void add_memory_flags(Command verb) {
  // A size may also be 1e9.
  const auto limit = [verb](const std::string& size) {
    const bool has_exponent = size.find_first_of("eE") != std::string::npos;
    verb.give("--workspace-limit",
              {has_exponent
                   ? std::to_string(static_cast<std::uint64_t>(std::min(parse_amount(size), 1e18)))
                   : size});
  };
  verb.option("--workspace", "SIZE", "", limit);
  verb.list("--pool-limit", "POOL:SIZE", "", [verb, limit](const Words& words) {
    for (const std::string& word : words) {
      const auto [pool, size] = split_named(word);
      const std::string name = lower_case(pool);
      if (name == "workspace") {
        limit(size);
      } else if (name.starts_with("dla_") || name.starts_with("tactic_")) {
        say_needless(verb, "--pool-limit " + word, "the only pool is workspace");
      } else {
        fail("'{}' is not a pool and a size, such as workspace:1G", word);
      }
    }
  });
}

void add_build_flags(Command verb) {
  add_memory_flags(verb);
  add_fixed(verb, "--runtime-platform", "same_as_build", "Tinforge has no such target");
  verb.option("--quantile", "Q", "", [verb](const std::string& text) {
    const double share = parse_amount(text);
    if (verb.given("--calibration-method") != Words{"IInt8LegacyCalibrator"})
      return say_needless(verb, "--quantile", "it is for IInt8LegacyCalibrator");
    verb.give("--calibration-percentile", {fmt::to_string(100 * share)});
  });
}

void add_convert_flags(Command verb) {
  add_fixed(verb, "--engine-capability", "standard", "Tinforge has no such target");
  verb.list("--tensor-formats", "NAME:[FORMAT]", "", [](const Words& words) {
    for (const std::string& word : words) {
      const std::string formats = lower_case(split_named(word).second);
      if (formats != "linear" && formats.find("[linear") == std::string::npos &&
          formats.find(",linear") == std::string::npos)
        fail<UsageError>("'{}' is not supported: inputs and outputs are linear", word);
    }
  });
}

void add_compare_flags(Command verb) {
  verb.list("--top-k", "[NAME:]K", "", [verb](const Words& words) {
    for (const std::string& word : words) {
      const auto [name, count] = split_named(word);
      verb.give("--postprocess", {fmt::format("{}:top-{}", name, count)});
    }
  });
}

void add_inspect_model_flags(Command verb) {
  verb.option("--mode", "MODE", "", [verb](const std::string& mode) {
    // Each shows one more part.
    const Words modes{"none", "basic", "attrs", "full"};
    const auto found = std::ranges::find(modes, mode);
    if (found == modes.end()) fail("'{}' is not one of none|basic|attrs|full", mode);
    Words parts{"layers", "attrs", "weights"};
    parts.resize(found - modes.begin());
    verb.give("--show", parts);
  });
}

void add_sanitize_flags(Command verb) {
  // Each node is always folded by itself.
  verb.option("--partitioning", "KIND", "", [](const std::string& text) {
    if (text != "basic" && text != "recursive") fail("'{}' is not basic or recursive", text);
  });
}

// An end that is left out is that of `usual`.
void add_range_ends(Command command, const std::string& kind, std::optional<ValueRange>& range,
                    ValueRange usual) {
  for (const auto end : {&ValueRange::least, &ValueRange::greatest}) {
    command.option(fmt::format("--{}-{}", kind, end == &ValueRange::least ? "min" : "max"), "X", "",
                   [&range, usual, end](const std::string& text) {
                     range.emplace(range.value_or(usual)).*end = parse_number(text);
                   });
  }
}

}  // namespace

void add_flags(Command verb) {
  verb = verb.group("");
  if (verb.has_flag("--log-file")) add_log_flags(verb);
  if (verb.has_flag("--optimization-level")) add_build_flags(verb);
  if (verb.has_flag("--strip-weights") && verb.name() == "convert") add_convert_flags(verb);
  if (verb.has_flag("--data-loader-script")) {
    add_fixed(verb, "--data-loader-backend-module", "numpy", "generated inputs are NumPy's");
  }
  if (verb.has_flag("--postprocess")) add_compare_flags(verb);
  if (verb.has_flag("--display-as")) add_inspect_model_flags(verb);
  if (verb.has_flag("--fold-constants")) add_sanitize_flags(verb);
  // Every verb that the line names has this one.
  if (verb.has_flag("--log-file")) add_unread_flags(verb);
}

void add_range_flags(Command verb, SessionOptions& session) {
  add_range_ends(verb.group(""), "int", session.integer_range, {1, 25});
  add_range_ends(verb.group(""), "float", session.float_range, {-1, 1});
}

}  // namespace tinforge::polygraphy
