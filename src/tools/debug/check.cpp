#include "tools/debug/check.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <regex>
#include <system_error>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/process.hpp"
#include "tools/external/scratch_folder.hpp"

namespace tinforge {
namespace {

std::regex compiled(const std::string& pattern) {
  try {
    // The usual matcher recurses once for each character, and so overflows on a long line.
    return std::regex(pattern, std::regex::ECMAScript | std::regex::multiline |
                                   std::regex_constants::__polynomial);
  } catch (const std::regex_error& error) {
    fail<InputError>("'{}' is not a regular expression: {}", pattern, error.what());
  }
}

int run_into(const std::vector<std::string>& words, const std::string& log) try {
  const Descriptor file(open(log.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  const std::optional<int> code = wait_for_process(
      start_process(words, {{file.get(), STDOUT_FILENO}, {file.get(), STDERR_FILENO}}));
  if (!code) fail("cannot wait for the check, as SIGCHLD is ignored");
  return *code;
} catch (const std::system_error& error) {
  fail("cannot start the check '{}': {}", words[0], error.code().message());
}

bool is_bad(const CheckCommand& check, int code, const std::string& output) {
  if (std::ranges::count(check.ignored_codes, code) > 0) return false;
  if (check.fail_codes.empty() && check.fail_patterns.empty()) return code != 0;
  if (!check.fail_codes.empty() && std::ranges::count(check.fail_codes, code) == 0) return false;
  return check.fail_patterns.empty() ||
         std::ranges::any_of(check.fail_patterns, [&](const std::string& pattern) {
           return std::regex_search(output, compiled(pattern));
         });
}

}  // namespace

void require_pattern(const std::string& pattern) { compiled(pattern); }

CheckResult run_check(const CheckCommand& check) {
  const ScratchFolder folder;
  const std::string log = folder.write("output", "");
  const int code = run_into(check.words, log);
  std::string output(bytes_of(map_file(log)));
  const bool is_good = !is_bad(check, code, output);
  return {is_good, code, std::move(output)};
}

}  // namespace tinforge
