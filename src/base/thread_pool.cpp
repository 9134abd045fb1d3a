// A fork-join pool with a mailbox for each worker. It has no barrier: a caller never waits for a
// worker that has not started, so one that the system keeps off its core costs nothing.
#include "base/thread_pool.hpp"

#include <immintrin.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>

#include "base/cores.hpp"
#include "base/error.hpp"
#include "base/float_mode.hpp"

namespace tinforge {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::microseconds;

// An idle worker keeps its core for the gap between two layers, then gives it to any thread that
// wants it, and then sleeps.
constexpr microseconds kKeepsCore{30};
constexpr microseconds kStaysAwake{1000};
// A caller that has waited this long for a worker sleeps too.
constexpr microseconds kCallerSpins{300};

struct alignas(64) Job {
  const std::function<void(int)>& work;
  std::atomic<bool> has_failed = false;
  std::exception_ptr failure;

  void run(int seat) noexcept {
    try {
      work(seat);
    } catch (...) {
      if (!has_failed.exchange(true)) failure = std::current_exception();
    }
  }
};

// A mailbox is one word, so that one exchange hands a job over: a seat above the 48 bits of a Job's
// address, and these flags in its lowest bits.
using Mail = std::uint64_t;
constexpr Mail kIdle = 0;
constexpr Mail kTaken = 1;
constexpr Mail kHasSleeper = 2;  // The worker if there is no job, and otherwise the caller.
constexpr int kSeatShift = 48;

Mail offer_of(Job& job, int seat) {
  return reinterpret_cast<Mail>(&job) | static_cast<Mail>(seat) << kSeatShift;
}

Job* job_of(Mail mail) {
  return reinterpret_cast<Job*>(mail & ((Mail{1} << kSeatShift) - alignof(Job)));
}

class alignas(64) Mailbox {
 public:
  void prefetch() const { __builtin_prefetch(&mail_, 1); }

  /// False if the worker has another caller's job.
  bool offer(Mail offered) {
    Mail seen = kIdle;
    if (mail_.compare_exchange_strong(seen, offered)) return true;
    if (seen != kHasSleeper || !mail_.compare_exchange_strong(seen, offered)) return false;
    wake();
    return true;
  }

  void withdraw_or_await(const Job& job) {
    for (Clock::time_point start;;) {
      Mail seen = mail_.load();
      if (job_of(seen) != &job) return;
      if ((seen & kTaken) == 0) {
        mail_.compare_exchange_strong(seen, kIdle);
        continue;
      }
      if (start == Clock::time_point()) start = Clock::now();
      if (Clock::now() - start < kCallerSpins) {
        spin_while(seen);
      } else {
        sleep_while(seen);
      }
    }
  }

  [[noreturn]] void serve() {
    const StandardFloatMode mode;
    while (true) {
      Mail mail = await_offer();
      if (!mail_.compare_exchange_strong(mail, mail | kTaken)) continue;
      job_of(mail)->run(static_cast<int>(mail >> kSeatShift));
      if ((mail_.exchange(kIdle) & kHasSleeper) != 0) wake();
    }
  }

 private:
  Mail await_offer() {
    for (Clock::time_point start = Clock::now();;) {
      spin_while(kIdle);
      if (const Mail mail = mail_.load(); job_of(mail) != nullptr) return mail;
      const Clock::duration idle = Clock::now() - start;
      if (idle > kStaysAwake) {
        sleep_while(kIdle);
        start = Clock::now();
      } else if (idle > kKeepsCore) {
        std::this_thread::yield();
      }
    }
  }

  // For a few microseconds at most.
  void spin_while(Mail value) const {
    for (int turn = 0; turn < 64 && mail_.load(std::memory_order_relaxed) == value; ++turn)
      _mm_pause();
  }

  // The futex is the word's lower half, in which every change shows. std::atomic's own wait shares
  // a few futexes among all addresses, so each job would pay for waking unrelated sleepers.
  void sleep_while(Mail value) {
    const Mail asleep = value | kHasSleeper;
    if (!mail_.compare_exchange_strong(value, asleep)) return;
    while (mail_.load() == asleep)
      syscall(SYS_futex, &mail_, FUTEX_WAIT_PRIVATE, static_cast<std::uint32_t>(asleep), nullptr);
  }

  void wake() { syscall(SYS_futex, &mail_, FUTEX_WAKE_PRIVATE, kMostThreads); }

  std::atomic<Mail> mail_ = kIdle;
};

class Pool {
 public:
  /// It is never destroyed, as its workers never end. A forked child has none of them.
  static Pool& instance() {
    static Pool* const pool = [] {
      pthread_atfork(nullptr, nullptr, [] { std::construct_at(pool); });
      return new Pool;
    }();
    return *pool;
  }

  void run(int seats, Job& job) {
    int asked = 0;
    for (int i = 0; i < seats - 1; ++i) mailboxes_[i].prefetch();
    // A lone caller gives each seat to the same worker every time, whose cache holds its data.
    for (int seat = 1; seat < seats && (asked < workers_ || may_add_worker(seats)); ++asked) {
      if (mailboxes_[asked].offer(offer_of(job, seat))) ++seat;
    }
    job.run(0);
    for (int i = 0; i < asked; ++i) mailboxes_[i].prefetch();
    for (int i = 0; i < asked; ++i) mailboxes_[i].withdraw_or_await(job);
  }

  /// Returns the system's reason if it refuses.
  std::error_code grow_to(int workers) {
    const std::scoped_lock lock(growing_);
    for (; workers_ < workers; ++workers_) {
      try {
        std::thread thread(&Mailbox::serve, &mailboxes_[workers_]);
        pthread_setname_np(thread.native_handle(), "tinforge");
        thread.detach();
      } catch (const std::system_error& error) {
        was_refused_ = true;
        return error.code();
      }
    }
    return {};
  }

 private:
  // Callers that run at once share a worker for each core.
  bool may_add_worker(int seats) {
    const int workers = workers_;
    return !was_refused_ && workers + 1 < std::max(seats, cores_) && !grow_to(workers + 1);
  }

  std::array<Mailbox, kMostThreads - 1> mailboxes_;
  std::atomic<int> workers_ = 0;
  std::atomic<bool> was_refused_ = false;
  int cores_ = std::min(available_cores(), kMostThreads);
  std::mutex growing_;
};

}  // namespace

void run_in_pool(int seats, const std::function<void(int seat)>& work) {
  Job job{work};
  Pool::instance().run(std::min(seats, kMostThreads), job);
  if (job.failure) std::rethrow_exception(job.failure);
}

void reserve_workers(int seats) {
  if (const std::error_code refusal = Pool::instance().grow_to(seats - 1)) {
    fail<DeviceError>("cannot start {} threads: {}; ask for fewer with --threads (threads)", seats,
                      refusal.message());
  }
}

}  // namespace tinforge
