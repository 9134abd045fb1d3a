#include "collectives/job.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <future>
#include <sstream>
#include <thread>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "base/stopwatch.hpp"
#include "collectives/launch.hpp"

namespace tinforge {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr double kUsualTimeout = 600;
constexpr double kLongestTimeout = 1e8;
// A rank that waits for longer sleeps, and leaves its core to one that builds.
constexpr double kSpinSeconds = 0.002;
constexpr double kSleepShare = 0.02;
constexpr double kLongestSleep = 0.005;
constexpr std::string_view kLeaving = "leaving";

std::atomic<Job*> the_job = nullptr;
const pid_t kLoadingProcess = getpid();

std::function<void()>& repeat_action() {
  static std::function<void()> action;
  return action;
}

double read_timeout() {
  const char* text = std::getenv("TINFORGE_RANK_TIMEOUT");
  if (text == nullptr || *text == '\0') return kUsualTimeout;
  char* end = nullptr;
  const double seconds = std::strtod(text, &end);
  if (*end != '\0' || !(seconds > 0)) {
    fail<InputError>("TINFORGE_RANK_TIMEOUT must be a number of seconds above 0, not '{}'", text);
  }
  return std::min(seconds, kLongestTimeout);
}

// MPI_Init cannot be interrupted, and waits for ever for a rank that has ended without calling it.
void run_or_exit(double seconds, const std::function<void()>& work) {
  std::jthread watchdog;
  std::promise<void> lives_until_done;
  watchdog = std::jthread([seconds, done = lives_until_done.get_future()] {
    if (done.wait_for(Seconds(seconds)) != std::future_status::timeout) return;
    log(LogLevel::warning,
        "ending the job: not all ranks have opened the engine after {:g} s (TINFORGE_RANK_TIMEOUT)",
        seconds);
    std::_Exit(1);
  });
  work();
}

// Two threads would take their steps in another order on each rank.
void claim_for_this_thread() {
  static std::atomic<bool> is_claimed = false;
  struct Claim {
    Claim() {
      if (!is_claimed.exchange(true)) return;
      fail<InputError>("a model with collectives must be run from one thread of each rank");
    }
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() { is_claimed = false; }
  };
  thread_local const Claim claim;
}

Intent introduction() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof cores, &cores);
  std::error_code gone;
  std::ostringstream command;
  command << std::filesystem::current_path(gone) << std::ifstream("/proc/self/cmdline").rdbuf();
  Intent intent("joining", "opening the engine");
  const std::uint64_t machine = hash64(host.data());
  intent.values = {machine, hash64(&cores, sizeof cores, machine), hash64(command.str())};
  return intent;
}

}  // namespace

Intent::Intent(std::string_view identity, std::string_view description) : step(hash64(identity)) {
  description.copy(text.data(), text.size() - 1);
}

int Grouping::position_of(int rank) const {
  return static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin()) % size;
}

std::span<const int> Grouping::group_of(int rank) const {
  return {std::ranges::find(ranks, rank) - position_of(rank), static_cast<std::size_t>(size)};
}

Job& Job::join() {
  if (getpid() != kLoadingProcess) {
    fail<DeviceError>(
        "a forked process, such as a trial of `tune`, cannot take part in collectives");
  }
  // It is never destroyed, as MPI calls back while the process ends.
  static Job* const job = new Job();
  return *job;
}

Job* Job::joined() { return the_job; }

void Job::when_command_repeats(std::function<void()> act) { repeat_action() = std::move(act); }

Job::Job() : timeout_(read_timeout()), intents_(launched_ranks().value_or(1)) {
  run_or_exit(timeout_, [&] {
    all_ = mpi_.start(leave);
    rank_ = mpi_.rank_in(all_);
    gather(introduction(), HUGE_VAL);
  });
  introduce();
  the_job = this;
  on_exit(end_process, nullptr);
}

void Job::introduce() {
  const auto count_alike = [&](std::size_t value, std::size_t among) {
    return static_cast<int>(
        std::ranges::count(std::span(intents_).first(among), own_.values.at(value),
                           [&](const Intent& other) { return other.values.at(value); }));
  };
  local_rank_ = count_alike(0, rank_);
  core_sharers_ = count_alike(1, intents_.size());
  if (count_alike(2, rank_) > 0 && repeat_action()) repeat_action()();
}

bool Job::gather(const Intent& intent, double most_seconds) {
  own_ = intent;
  const Stopwatch clock;
  return mpi_.gather_patiently(all_, &own_, intents_.data(), sizeof own_, [&] {
    const double waited = clock.seconds();
    if (waited < kSpinSeconds) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(Seconds(std::min(waited * kSleepShare, kLongestSleep)));
    }
    return waited < most_seconds;
  });
}

std::span<const Intent> Job::meet(const Intent& intent) {
  claim_for_this_thread();
  if (!breakdown_.empty()) throw DeviceError(breakdown_);
  if (!gather(intent, timeout_)) {
    has_timed_out_ = true;
    breakdown_ =
        fmt::format("rank {} has waited {:g} s for the others at {} (TINFORGE_RANK_TIMEOUT)", rank_,
                    timeout_, intent.text.data());
  }
  for (std::size_t other = 0; other < intents_.size() && breakdown_.empty(); ++other) {
    const Intent& theirs = intents_[other];
    if (theirs.step == intent.step) continue;
    breakdown_ = theirs.step == hash64(kLeaving)
                     ? fmt::format("rank {} has ended, but rank {} needs it for {}", other, rank_,
                                   intent.text.data())
                     : fmt::format("the ranks are out of step: rank {} is at {}, and rank {} at {}",
                                   rank_, intent.text.data(), other, theirs.text.data());
  }
  if (!breakdown_.empty()) throw DeviceError(breakdown_);
  return intents_;
}

bool Job::agree(bool condition, std::string_view description) {
  Intent intent(description, description);
  intent.values[0] = condition ? 1 : 0;
  return std::ranges::all_of(meet(intent), [](const Intent& one) { return one.values[0] == 1; });
}

void Job::run(const Grouping& grouping, const Exchange& exchange, const void* input, void* output) {
  OpenMpi::Communicator& group = groups_[grouping];
  if (group == nullptr) {
    group = mpi_.split(all_, grouping.group_of(rank_)[0], grouping.position_of(rank_));
  }
  mpi_.run(group, exchange, input, output);
}

// Ranks that wait for this one learn that it will not come. Others may work on for any time.
void Job::leave() {
  Job* job = the_job;
  if (job == nullptr || !job->breakdown_.empty()) return;
  job->gather(Intent(kLeaving, kLeaving), HUGE_VAL);
  job->breakdown_ = "the program has finalised MPI already";
}

// mpirun ends all ranks as soon as one exits without having finalised MPI.
void Job::end_process(int status, void* /*unused*/) {
  const Job& job = *the_job;
  if (status == 0 && !job.has_timed_out_ && getpid() == kLoadingProcess) job.mpi_.finish();
}

bool holds_on_all_ranks(bool condition) {
  Job* job = Job::joined();
  return job == nullptr ? condition : job->agree(condition, "the end of a timed run");
}

}  // namespace tinforge
