#include "tools/debug/check.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <regex>

#include "base/bytes.hpp"
#include "base/error.hpp"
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

int run_into(std::vector<std::string> words, const std::string& log) {
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY | O_APPEND, 0);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int reason =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (reason != 0) fail("cannot start the check '{}': {}", words[0], std::strerror(reason));
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) fail("cannot wait for the check: {}", std::strerror(errno));
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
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
