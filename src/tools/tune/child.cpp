#include "tools/tune/child.hpp"

#include <fcntl.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <optional>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/process.hpp"
#include "base/stopwatch.hpp"

namespace tinforge {
namespace {

// The reply's last byte.
constexpr char kReturned = 'R';
constexpr char kThrew = 'T';

int act_as_child(const std::function<std::string()>& work, int pipe) {
  std::string reply;
  try {
    reply = work() + kReturned;
  } catch (const std::exception& error) {
    reply = std::string(error.what()) + kThrew;
  }
  for (std::string_view rest = reply; !rest.empty();) {
    const ssize_t written = write(pipe, rest.data(), rest.size());
    if (written < 0 && errno != EINTR) return 1;
    rest.remove_prefix(std::max<ssize_t>(written, 0));
  }
  return 0;
}

// Nothing if the time runs out first.
std::optional<std::string> read_to_end(int pipe, double limit_seconds) {
  const Stopwatch clock;
  std::string reply;
  std::array<char, 1 << 16> piece{};
  while (clock.seconds() < limit_seconds) {
    pollfd wanted{pipe, POLLIN};
    const double wait = std::min(limit_seconds - clock.seconds(), 1.0);
    if (poll(&wanted, 1, static_cast<int>(std::max(wait, 0.0) * 1e3) + 1) <= 0) continue;
    const ssize_t count = read(pipe, piece.data(), piece.size());
    if (count == 0) return reply;
    if (count > 0) reply.append(piece.data(), count);
  }
  return std::nullopt;
}

}  // namespace

std::string run_in_child(const std::function<std::string()>& work, double limit_seconds) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail("cannot make a pipe: {}", std::strerror(errno));
  const Descriptor reading(ends[0]);
  Descriptor writing(ends[1]);
  const pid_t child = fork_process([&] { return act_as_child(work, writing.get()); });
  writing = Descriptor();

  std::optional<std::string> reply = read_to_end(reading.get(), limit_seconds);
  if (!reply) kill(child, SIGKILL);
  const int code = wait_for_process(child).value_or(0);
  if (!reply) fail<ChildDied>("it was stopped at the time limit of {} s", limit_seconds);
  if (code < 0) fail<ChildDied>("it died of signal {} ({})", -code, strsignal(-code));
  if (code != 0 || reply->empty()) fail<ChildDied>("it exited with code {} and no result", code);
  const bool has_returned = reply->back() == kReturned;
  reply->pop_back();
  if (!has_returned) throw Error(*reply);
  return std::move(*reply);
}

}  // namespace tinforge
