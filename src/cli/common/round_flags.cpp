#include "cli/common/round_flags.hpp"

#include <cstdio>
#include <iostream>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/common/dialect.hpp"

namespace tinforge {
namespace {

bool ask_user(const std::string& artifact, std::FILE* stream) {
  for (std::string answer;;) {
    fmt::print(stream, "Did {} [p]ass or [f]ail? ",
               artifact.empty() ? "this round" : "'" + artifact + "'");
    std::fflush(stream);
    if (!std::getline(std::cin, answer)) fail("no answer came; give a command with --check");
    const std::string_view word = trimmed(answer);
    if (word == "p" || word == "P" || word == "pass") return true;
    if (word == "f" || word == "F" || word == "fail") return false;
  }
}

void add_codes(Command command, const std::string& names, const std::string& help,
               std::vector<int>& codes) {
  command.list(names, "N", help, [&](const Words& words) {
    for (const std::string& word : words) codes.push_back(parse_integer(word, -255, 255));
  });
}

}  // namespace

void RoundFlags::add_to(Command command, const std::string& artifact, bool has_replay) {
  dialect_ = &command.dialect();
  Command flags = command.group("ROUNDS");
  CheckCommand& check = options.check;
  flags.rest_of_line(
      "--check", "COMMAND...",
      "Fails if the round is bad. It takes the rest of the line; without it, you are asked",
      check.words);
  add_codes(flags, "--fail-code", "Only these exit codes are bad", check.fail_codes);
  add_codes(flags, "--ignore-fail-code", "These exit codes are good", check.ignored_codes);
  flags.list("--fail-regex", "REGEX", "Only output that matches one of these is bad",
             [&](const Words& patterns) {
               for (const std::string& pattern : patterns)
                 require_pattern(check.fail_patterns.emplace_back(pattern));
             });
  flags.flag("--show-output", shows_good_output_, "Show the check's output in good rounds too");
  flags.flag("--hide-fail-output", hides_bad_output_, "Hide it in bad rounds");
  flags.list("--artifacts", "ARTIFACT", "Files to move to good/ or bad/ after each round",
             [&](const Words& paths) {
               options.sorted_files.insert(options.sorted_files.end(), paths.begin(), paths.end());
             });
  flags.option("--art-dir", "DIR", "Where those are [polygraphy_artifacts]", options.sorted_folder);
  flags.output("--iter-info", "FILE", "JSON with the round's number, for the check",
               options.info_path);
  if (!artifact.empty()) {
    options.artifact = artifact;
    flags.output("--iter-artifact", "FILE", "What each round writes [" + artifact + "]",
                 options.artifact);
    flags.flag("--no-remove-intermediate", options.keeps_artifact, "Leave the last one there");
  }
  if (!has_replay) return;
  options.replay_to_save = "polygraphy_debug_replay.json";
  flags.output("--save-debug-replay", "FILE", "Each round's result [polygraphy_debug_replay.json]",
               options.replay_to_save, "--load-debug-replay");
  flags.option("--load-debug-replay", "FILE", "Skip the rounds that this file has",
               options.replay_to_load);
}

Rounds RoundFlags::start(const std::function<bool()>& judge) const {
  const CheckCommand& check = options.check;
  if (check.words.empty() &&
      check.fail_codes.size() + check.ignored_codes.size() + check.fail_patterns.size() > 0) {
    dialect_->defaults.meet_useless_flag("the flags about exit codes and output need --check");
  }
  RoundOptions all = options;
  all.ask = judge ? judge : [this] {
    return ask_user(options.artifact, dialect_->reporter->prompt_stream());
  };
  all.on_start = [](int number, const Round& round) {
    print_result(fmt::format("RUNNING | Iteration {}{}{}", number,
                             round.subject.empty() ? "" : " | ", round.subject),
                 Severity::start);
    std::fflush(stdout);
  };
  all.on_end = [this](int number, bool is_good, const std::optional<CheckResult>& result) {
    if (result && !result->output.empty() && (is_good ? shows_good_output_ : !hides_bad_output_)) {
      print_result(
          fmt::format("========== CAPTURED OUTPUT ==========\n{}", trimmed(result->output)));
    }
    if (!result) print_result("Loading iteration information from debug replay");
    print_result(fmt::format("{} | Iteration {}", is_good ? "PASSED" : "FAILED", number),
                 is_good ? Severity::finish : Severity::error);
  };
  return Rounds(std::move(all));
}

void print_tally(const Rounds& rounds) {
  print_result(fmt::format("Finished {0} iteration(s) | Passed: {1}/{0} | Pass Rate: {2:.1f}%",
                           rounds.played(), rounds.passed(),
                           100.0 * rounds.passed() / std::max(rounds.played(), 1)),
               Severity::finish);
}

}  // namespace tinforge
