#include "tools/sharding/shard.hpp"

#include <fmt/ranges.h>

#include <ranges>

#include "base/targets.hpp"
#include "cli/common/choices.hpp"
#include "cli/common/messages.hpp"
#include "cli/common/model_flags.hpp"
#include "cli/common/onnx_flags.hpp"
#include "cli/verbs/model_tools.hpp"
#include "collectives/collective.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kMostNodesNamed = 5;

struct ShardFlags {
  std::string path;
  std::string output;
  ModelRequest request;
  Words plugins;

  HintOptions suggestions;
  HintsLayout layout = HintsLayout::of_0_49_27;

  std::string hints_path;
  OnnxSaveOptions saving;

  void add_to(Command command, const std::string& output_help,
              const std::string& may_replace = "") {
    command.positional("MODEL", path, "An ONNX model");
    command.output("-o,--output", "FILE", output_help, output, may_replace);
    add_plugins_flag(command, plugins);
    add_loading_flags(command.group("LOADING"), request);
    add_shape_inference_flags(command.group("LOADING"), request);
  }

  LoadedModel load() const {
    if (output.empty()) fail<UsageError>("give the file to write with -o");
    return load_model(path, request);
  }
};

int write_hints(const ShardFlags& flags) {
  const ShardHints hints = suggest_hints(flags.load().model, flags.suggestions, flags.plugins);
  if (hints.layers.empty()) print_message("warning", "the model has no attention layer");
  write_file(flags.output, to_json(hints, flags.layout));
  print_result(fmt::format("Found {} attention layers; saved the hints to: {}", hints.layers.size(),
                           flags.output));
  return 0;
}

int shard(const ShardFlags& flags) {
  if (flags.hints_path.empty()) fail<UsageError>("give the hints file with -s");
  LoadedModel loaded = flags.load();
  const ShardReport report =
      shard_model(loaded.model, read_shard_hints(flags.hints_path), flags.plugins);
  print_result(
      fmt::format("Added {} reduce-scatters and {} all-gathers", report.scatters, report.gathers));
  if (const Words& nodes = report.unsplit_nodes; !nodes.empty()) {
    print_result(fmt::format("Nodes that every rank runs on the whole sequence ({}): '{}'{}",
                             nodes.size(),
                             fmt::join(nodes | std::views::take(kMostNodesNamed), "', '"),
                             nodes.size() > kMostNodesNamed ? ", ..." : ""));
  }
  save_model(loaded, flags.output, flags.saving);
  return 0;
}

void add_rank_flags(Command command, ShardHints& hints) {
  command.option(
      "--gpus", "N", "The ranks in a group [0: all that are started]",
      [&](const std::string& text) { hints.group_size = parse_integer(text, 0, kMostRanks); });
  command.option("--root", "RANK", "The collectives' root [0]", [&](const std::string& text) {
    hints.root = parse_integer(text, -1, kMostRanks);
  });
  command.list("--groups", "RANK", "All ranks, in the order in which they form groups",
               [&](const Words& words) {
                 for (const std::string& word : words) {
                   hints.groups.push_back(parse_integer(word, 0, kMostRanks));
                 }
               });
  add_choice<std::string>(
      command, "--scatter-op", "How the ranks' inputs are combined [max]",
      {{"sum", "sum"}, {"prod", "prod"}, {"min", "min"}, {"max", "max"}, {"avg", "avg"}},
      hints.scatter_op);
}

void add_axis_flags(Command command, HintOptions& options) {
  const auto add = [&](const std::string& name, const std::string& help,
                       std::optional<int>& value) {
    command.option(name, "N", help,
                   [&value](const std::string& text) { value = parse_integer(text, 0, kMaxRank); });
  };
  add("--i-idx", "The sequence's axis in inputs", options.input_axis);
  add("--o-idx", "The sequence's axis in outputs", options.output_axis);
  add("--k-idx", "The sequence's axis in keys", options.key_axis);
  add("--v-idx", "The sequence's axis in values", options.value_axis);
  add("--i-rank", "The axes of inputs that declare no shape", options.input_rank);
  add("--o-rank", "The axes of outputs that declare no shape", options.output_rank);
  add("--kv-rank", "The axes of keys and values, if they are not found", options.key_rank);
}

}  // namespace

void add_sharding(Command root) {
  const auto flags = std::make_shared<ShardFlags>();
  HintOptions& options = flags->suggestions;
  Command hints = template_verbs(root).verb("shard-hints", "The hints for `multi-device shard`",
                                            [flags] { return write_hints(*flags); });
  flags->add_to(hints, "The JSON file to write");
  add_rank_flags(hints, options.hints);
  add_choice<bool>(hints, "--cp-type", "Only native, which gathers keys and values, can run here",
                   {{"native", true}, {"ring_attention", false}, {"fused", false}},
                   options.gathers_keys);
  hints.option("--parallelism", "CP", "Along the sequence", [](const std::string& kind) {
    if (kind != "CP") fail("only CP is supported");
  });
  hints.flag(
      "--no-suggest-io", [&options] { options.lists_ports = false; }, "List no inputs or outputs");
  add_choice<HintsLayout>(hints, "--polygraphy-version", "The release that is to read it [0.49.27]",
                          {{"0.49.26", HintsLayout::of_0_49_26},
                           {"0.49.27", HintsLayout::of_0_49_27},
                           {"0.50", HintsLayout::of_0_50}},
                          flags->layout);
  add_axis_flags(hints.group("AXES, FOUND IN THE MODEL BY DEFAULT"), options);

  Command sharding = root.family("multi-device", "Spread a model over several devices")
                         .verb("shard", "Split a model's work along its sequence",
                               [flags] { return shard(*flags); });
  flags->add_to(sharding, "The model to write", "MODEL");
  sharding.option("-s,--hint", "FILE", "The hints, from `template shard-hints`", flags->hints_path);
  add_saving_flags(sharding.group("SAVING"), flags->saving);
}

}  // namespace tinforge
