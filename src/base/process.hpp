#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#pragma GCC visibility push(default)

namespace tinforge {

/// In the child, the descriptor `to` becomes what `from` is.
struct Redirection {
  int from;
  int to;
};

/// Starts a program, which is looked for on the PATH. Throws std::system_error.
pid_t start_process(std::vector<std::string> words, const std::vector<Redirection>& redirections);

/// Runs `work` in a copy of this process, which exits with what that returns, and dies with this
/// thread. Throws std::system_error.
pid_t fork_process(const std::function<int()>& work);

/// The child's exit code, or minus the signal that ended it. Nothing if SIGCHLD is ignored.
std::optional<int> wait_for_process(pid_t child);

}  // namespace tinforge

#pragma GCC visibility pop
