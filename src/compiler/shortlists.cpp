// Bounds the time that a model of many unlike layers takes to build, by giving most of the
// candidates to the layers that take most of its time.

#include "compiler/shortlists.hpp"

#include <algorithm>
#include <map>
#include <ranges>

#include "compiler/knobs.hpp"

namespace tinforge {

double rough_seconds(const Layer& layer, const Sizes& sizes) {
  constexpr double kLaunchSeconds = 1e-6;
  constexpr double kMultiplyAddsPerSecond = 2e14;
  constexpr double kBytesPerSecond = 2e12;
  const auto& output = layer.outputs[0];
  const auto stored = static_cast<double>(byte_count({output.dtype, output.shape}, sizes));
  return kLaunchSeconds + multiply_adds(layer, sizes) / kMultiplyAddsPerSecond +
         2 * stored / kBytesPerSecond;
}

void trim_shortlists(std::span<Shortlist> lists, std::size_t most) {
  struct Spare {
    double promise;
    Shortlist* list;
    TacticConfig config;
  };
  std::vector<Spare> spares;
  std::size_t needed = 0;
  for (Shortlist& list : lists) {
    std::map<std::string, int> ranks;
    for (TacticConfig& config : allowed_tactics({{"libraries", "avoid"}}, list.configs)) {
      const int rank = ranks[config.family]++;
      if (rank == 0) ++needed;
      if (rank > 0) spares.push_back({list.seconds / (rank * rank), &list, std::move(config)});
    }
  }
  std::ranges::stable_sort(spares, std::greater(), &Spare::promise);
  for (const Spare& spare : spares | std::views::drop(most - std::min(most, needed)))
    std::erase(spare.list->configs, spare.config);
}

}  // namespace tinforge
