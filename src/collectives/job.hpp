#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "collectives/mpi.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// What a rank tells all others before each joint step. So ranks that are out of step get an error,
/// where a transport would hang or mix their data.
struct Intent {
  Intent() = default;
  /// `identity` must be the same on all ranks. The description is for errors.
  Intent(std::string_view identity, std::string_view description);

  std::uint64_t step = 0;
  std::array<std::uint64_t, 3> values{};
  std::array<char, 224> text{};
};

/// All ranks, in groups of one size. A collective stays inside each group.
struct Grouping {
  std::vector<int> ranks;
  int size = 1;

  auto operator<=>(const Grouping&) const = default;
  int position_of(int rank) const;
  std::span<const int> group_of(int rank) const;
};

/// This process among the ranks that mpirun has started. Every rank must make the same calls, in
/// the same order. Failures are DeviceErrors.
class Job {
 public:
  /// The first call waits for all ranks.
  static Job& join();
  /// Null until then.
  static Job* joined();
  /// Has `join` call `act` if a lower rank has the same command line in the same folder.
  static void when_command_repeats(std::function<void()> act);

  int rank() const { return rank_; }
  /// Its number among the ranks on this machine.
  int local_rank() const { return local_rank_; }
  /// How many ranks, with this one, run on the same set of cores.
  int core_sharers() const { return core_sharers_; }

  /// Waits for all ranks, and returns their intents, which last until the next call.
  std::span<const Intent> meet(const Intent& intent);
  /// Whether it holds on all ranks.
  bool agree(bool condition, std::string_view description);
  /// On host memory.
  void run(const Grouping& grouping, const Exchange& exchange, const void* input, void* output);

 private:
  Job();
  void introduce();
  bool gather(const Intent& intent, double most_seconds);
  static void leave();
  static void end_process(int status, void* /*unused*/);

  OpenMpi mpi_;
  double timeout_;
  OpenMpi::Communicator all_ = nullptr;
  int rank_ = 0;
  int local_rank_ = 0;
  int core_sharers_ = 0;
  Intent own_;
  std::vector<Intent> intents_;
  std::map<Grouping, OpenMpi::Communicator> groups_;
  /// Why no further step can be taken.
  std::string breakdown_;
  bool has_timed_out_ = false;
};

/// For loops that watch a clock: `condition`, or in a job whether it holds on all ranks.
bool holds_on_all_ranks(bool condition);

}  // namespace tinforge

#pragma GCC visibility pop
