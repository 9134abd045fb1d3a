#include <fmt/ranges.h>

#include <filesystem>

#include "cli/common/messages.hpp"
#include "cli/verbs/model_tools.hpp"
#include "tools/debug/tactic_diff.hpp"

namespace tinforge {
namespace {

struct TacticFlags {
  std::string path;
  std::string good;
  std::string bad;
};

std::string as_tuple(const Words& items) {
  return fmt::format("({}{})", fmt::join(items, ", "), items.size() == 1 ? "," : "");
}

std::string describe(const std::vector<TacticRecord::Operand>& operands) {
  Words items;
  for (const auto& [type, strides, axis, components] : operands) {
    Words sizes;
    for (const std::int64_t stride : strides) sizes.push_back(std::to_string(stride));
    items.push_back(
        fmt::format("TensorInfo({}, {}, {}, {})", type, as_tuple(sizes), axis, components));
  }
  return as_tuple(items);
}

std::string describe(const TacticRecord& record) {
  return fmt::format("(Implementation: {}, Tactic: {}) | Inputs: {} | Outputs: {}",
                     record.implementation, record.tactic, describe(record.inputs),
                     describe(record.outputs));
}

int inspect_tactics(const TacticFlags& flags) {
  Words items;
  for (const auto& [layer, record] : load_tactics(flags.path)) {
    items.push_back(fmt::format("Layer: {}\n    Algorithm: {}", layer, describe(record)));
  }
  print_result(items.empty() ? "The replay has no layers."
                             : fmt::to_string(fmt::join(items, "\n")));
  return 0;
}

TacticsSeen gather(const std::string& named, const std::string& folder, const std::string& kind) {
  const std::filesystem::path parent = folder;
  // If all rounds ended alike, only one of the two folders was made.
  const bool was_not_made = named.empty() && !exists(parent / kind) &&
                            (exists(parent / "good") || exists(parent / "bad"));
  const TacticsSeen seen = was_not_made
                               ? TacticsSeen()
                               : gather_tactics(named.empty() ? (parent / kind).string() : named);
  print_result(fmt::format("Loaded {} {} tactic replays.", seen.replays, kind));
  return seen;
}

int diff_tactics(const TacticFlags& flags) {
  const TacticsSeen good = gather(flags.good, flags.path, "good");
  const TacticsSeen suspects = only_in_bad(good, gather(flags.bad, flags.path, "bad"));
  print_result(suspects.by_layer.empty() ? "Could not determine potentially bad tactics. Try "
                                           "providing more tactic replay files if possible."
                                         : "Found potentially bad tactics:");
  for (const auto& [layer, records] : suspects.by_layer) {
    Words items;
    for (const TacticRecord& record : records) items.push_back("'" + describe(record) + "'");
    print_result(fmt::format("Layer: {}\n    Algorithms: [{}]", layer, fmt::join(items, ", ")));
  }
  return 0;
}

}  // namespace

void add_inspect_tactics(Command inspect) {
  const auto flags = std::make_shared<TacticFlags>();
  inspect.verb("tactics", "Show a tactic replay", [flags] { return inspect_tactics(*flags); })
      .positional("REPLAY", flags->path, "A file from --save-tactics");
  Command diff = inspect.verb("diff-tactics", "List the tactics that only bad replays have",
                              [flags] { return diff_tactics(*flags); });
  diff.option("--dir", "DIR", "A folder with good/ and bad/ in it [.]", flags->path);
  diff.option("--good", "PATH", "A good replay, or a folder of them", flags->good);
  diff.option("--bad", "PATH", "A bad replay, or a folder of them", flags->bad);
}

}  // namespace tinforge
