#include "collectives/collective.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <numeric>

#include "base/error.hpp"
#include "collectives/launch.hpp"

namespace tinforge {
namespace {

// Both follow their enumerations.
constexpr auto kKinds =
    std::to_array<std::string_view>({"all_gather", "reduce_scatter", "all_reduce", "broadcast"});
constexpr auto kReductions = std::to_array<std::string_view>({"sum", "prod", "max", "min", "avg"});
constexpr auto kAttributes = std::to_array<std::string_view>(
    {"collective_operation", "reduce_op", "root", "groups", "group_size", "nb_rank"});

std::size_t choice_in(const ExternalAttributes& attributes, const std::string& name,
                      std::span<const std::string_view> choices) {
  const auto given = attributes.find(name);
  const auto* texts =
      given == attributes.end() ? nullptr : std::get_if<std::vector<std::string>>(&given->second);
  if (texts == nullptr || texts->size() != 1) {
    fail<ModelError>("it needs the attribute '{}': one of {}", name, fmt::join(choices, ", "));
  }
  std::string word = texts->front();
  for (char& letter : word) letter = std::tolower(static_cast<unsigned char>(letter));
  const auto found = std::ranges::find(choices, word);
  if (found == choices.end()) {
    fail<UnsupportedError>("its {} is '{}', not one of {}", name, word, fmt::join(choices, ", "));
  }
  return found - choices.begin();
}

std::vector<int> integers_in(const ExternalAttributes& attributes, const std::string& name) {
  const auto given = attributes.find(name);
  if (given == attributes.end()) return {};
  if (std::visit([](const auto& list) { return list.empty(); }, given->second)) return {};
  const auto* integers = std::get_if<Ints>(&given->second);
  if (integers == nullptr) fail<ModelError>("its attribute '{}' must hold integers", name);
  for (const std::int64_t value : *integers) {
    if (value < -1 || value > kMostRanks) {
      fail<ModelError>("its attribute '{}' cannot be {}; the most ranks are {}", name, value,
                       kMostRanks);
    }
  }
  return {integers->begin(), integers->end()};
}

int integer_in(const ExternalAttributes& attributes, const std::string& name) {
  const std::vector<int> integers = integers_in(attributes, name);
  if (integers.size() > 1) fail<ModelError>("its attribute '{}' must be one integer", name);
  return integers.empty() ? 0 : integers[0];
}

std::vector<int> ranks_below(std::size_t count) {
  std::vector<int> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

void read_groups(const ExternalAttributes& attributes, Collective& collective) {
  int& size = collective.group_size = integer_in(attributes, "group_size");
  if (size < 0) fail<ModelError>("its group_size cannot be negative");
  // Later releases of Polygraphy write this too, as 1 unless they are told the number.
  if (const int stated = integer_in(attributes, "nb_rank"); stated > 1) {
    if (size != 0 && size != stated) {
      fail<ModelError>("its nb_rank is {}, but its group_size is {}", stated, size);
    }
    size = stated;
  }
  const std::vector<int>& listed = collective.listed_ranks = integers_in(attributes, "groups");
  if (listed.empty()) return;
  std::vector<int> sorted = listed;
  std::ranges::sort(sorted);
  if (sorted != ranks_below(listed.size())) {
    fail<ModelError>("its groups must list each rank from 0 up once, not {}", listed);
  }
  if (size == 0) size = static_cast<int>(listed.size());
  if (listed.size() % size != 0) {
    fail<ModelError>("the {} ranks in its groups do not form groups of {}", listed.size(), size);
  }
}

}  // namespace

int Collective::ranks_per_group() const {
  return group_size > 0 ? group_size : launched_ranks().value_or(1);
}

Grouping Collective::grouping() const {
  const int launched = launched_ranks().value_or(1);
  const int size = ranks_per_group();
  const int needed = listed_ranks.empty() ? size : static_cast<int>(listed_ranks.size());
  if (listed_ranks.empty() ? launched % size != 0 : launched != needed) {
    fail<DeviceError>("the model needs {} ranks, but has {}: start it with `mpirun -n {}`", needed,
                      launched, needed);
  }
  return {listed_ranks.empty() ? ranks_below(launched) : listed_ranks, size};
}

Collective parse_collective(const ExternalAttributes& attributes) {
  for (const auto& [name, value] : attributes) {
    if (std::ranges::count(kAttributes, name) == 0) {
      fail<UnsupportedError>("attribute '{}' is not supported", name);
    }
  }
  Collective collective{
      static_cast<CollectiveKind>(choice_in(attributes, "collective_operation", kKinds))};
  read_groups(attributes, collective);
  // Polygraphy writes a reduce_op and a root on every node, whether it uses them or not.
  if (collective.reduces()) {
    const std::size_t chosen = choice_in(attributes, "reduce_op", kReductions);
    collective.averages = kReductions.at(chosen) == "avg";
    if (!collective.averages) collective.reduction = static_cast<Reduction>(chosen);
  }
  if (collective.kind == CollectiveKind::broadcast) {
    collective.root = integer_in(attributes, "root");
    if (collective.root < 0) fail<ModelError>("a broadcast needs a root from 0 up");
  }
  return collective;
}

std::string_view name_of(CollectiveKind kind) { return kKinds.at(static_cast<std::size_t>(kind)); }

std::string to_string(const Collective& collective) {
  return fmt::format("{} {} {} {} {} {}", name_of(collective.kind),
                     static_cast<int>(collective.reduction), collective.averages, collective.root,
                     collective.ranks_per_group(), collective.listed_ranks);
}

}  // namespace tinforge
