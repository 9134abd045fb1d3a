#pragma once

#include <string>
#include <string_view>

#include "collectives/exchange.hpp"
#include "collectives/job.hpp"
#include "ir/external.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

inline constexpr std::string_view kCollectiveOp = "DistCollective";
inline constexpr int kMostRanks = 1 << 16;

/// What the attributes of a DistCollective node say.
struct Collective {
  CollectiveKind kind;
  Reduction reduction = Reduction::sum;
  /// The sum is divided by the size of the group.
  bool averages = false;
  int root = 0;
  /// The order in which ranks form groups. If empty, their own.
  std::vector<int> listed_ranks;
  /// 0 for all ranks.
  int group_size = 0;
  /// The model's input that it only means to split, so that all ranks should have it alike.
  std::string split_input;

  bool reduces() const {
    return kind == CollectiveKind::reduce_scatter || kind == CollectiveKind::all_reduce;
  }
  /// Throws DeviceError if the launcher's ranks do not form its groups.
  Grouping grouping() const;
  /// The ranks in each group. With a `group_size` of its own, a model builds without a launcher.
  int ranks_per_group() const;
};

/// Throws ModelError.
Collective parse_collective(const ExternalAttributes& attributes);
std::string_view name_of(CollectiveKind kind);
/// Equal only for collectives that do the same.
std::string to_string(const Collective& collective);

}  // namespace tinforge

#pragma GCC visibility pop
