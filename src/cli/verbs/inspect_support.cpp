// `inspect capability` and `inspect sparsity`.
#include <filesystem>

#include "base/error.hpp"
#include "base/file_ledger.hpp"
#include "base/log.hpp"
#include "base/targets.hpp"
#include "cli/common/messages.hpp"
#include "cli/common/model_flags.hpp"
#include "cli/common/onnx_flags.hpp"
#include "cli/verbs/model_tools.hpp"
#include "frontend/onnx/edit/standard.hpp"
#include "frontend/onnx/edit/weights.hpp"
#include "tools/surgery/capability.hpp"

namespace tinforge {
namespace {

namespace fs = std::filesystem;

struct SupportFlags {
  std::string path;
  ModelRequest request;
  std::string folder = "polygraphy_capability_dumps";
  bool partitions = false;
  OnnxSaveOptions saving;
  Words plugins;
};

std::string summarize(const edit::Graph& graph, const std::vector<Refusal>& refusals) {
  const auto row = [](std::string_view op, std::string_view node, std::string_view reason) {
    return fmt::format("\n{:<20} | {:<24} | {}", op, node, reason);
  };
  std::string text = "===== Summary =====" + row("Operator", "Node", "Reason");
  for (const auto& [node, reason] : refusals) {
    text +=
        node ? row(graph.nodes[*node].op, graph.nodes[*node].label(), reason) : row("", "", reason);
  }
  return text;
}

int inspect_capability(const SupportFlags& flags) {
  if (!flags.partitions && !flags.saving.is_default()) {
    print_message("warning",
                  "without --with-partitioning no model is saved, nor any external data");
  }
  LoadedModel loaded = load_model(flags.path, flags.request);
  edit::sort_nodes(loaded.model.graph);
  const std::vector<Refusal> refusals = find_refusals(loaded.model, flags.plugins);
  if (refusals.empty()) {
    print_result("Graph is fully supported by Tinforge; Will not report errors.");
    return 0;
  }
  const std::string summary = summarize(loaded.model.graph, refusals);
  print_result(summary);
  fs::create_directories(flags.folder);
  const auto output_named = [&](const std::string& name) {
    const std::string path = fs::path(flags.folder) / name;
    declare_output(path, "--output");
    return path;
  };
  write_file(output_named("results.txt"), printable(summary) + "\n");
  if (!flags.partitions) return 0;
  edit::infer_shapes(loaded.model);
  OnnxSaveOptions saving = flags.saving;
  if (!saving.external_data.value_or("").empty()) {
    print_message("notice", "each model's external data is named after it");
    saving.external_data = "";
  }
  for (auto& [first, last, is_supported, model] : partition_model(loaded.model, refusals)) {
    const std::string name =
        fmt::format("{}supported_subgraph-nodes-{}-{}.onnx", is_supported ? "" : "un", first, last);
    save_model({std::move(model), loaded.weights_read}, output_named(name), saving);
  }
  return 0;
}

int inspect_sparsity(const SupportFlags& flags) {
  edit::Model model = load_model(flags.path, flags.request).model;
  edit::sort_nodes(model.graph);
  const auto findings = edit::check_sparsity(model);
  print_result(fmt::format("Found: {} weight tensor(s) eligible for pruning.", findings.size()));
  for (const auto& [weight, is_sparse] : findings) {
    print_result(fmt::format("Found {}sparse tensor: {}", is_sparse ? "" : "non-", weight),
                 is_sparse ? Severity::info : Severity::warning);
  }
  print_result(fmt::format("Finished checking {} tensors.", findings.size()));
  return 0;
}

}  // namespace

void add_inspect_support(Command inspect) {
  const auto flags = std::make_shared<SupportFlags>();
  Command capability = inspect.verb("capability", "List the nodes that Tinforge cannot compile",
                                    [flags] { return inspect_capability(*flags); });
  Command sparsity = inspect.verb("sparsity", "Check whether weights have the 2:4 pattern",
                                  [flags] { return inspect_sparsity(*flags); });
  for (Command command : {capability, sparsity}) {
    command.positional("MODEL", flags->path, "An ONNX model");
    add_loading_flags(command, flags->request);
    add_shape_inference_flags(command, flags->request);
  }
  add_plugins_flag(capability, flags->plugins);
  capability.flag("--with-partitioning", flags->partitions,
                  "Also save each run of supported or unsupported nodes as a model");
  capability.option("-o,--output", "DIR", "For the results [polygraphy_capability_dumps]",
                    flags->folder);
  add_saving_flags(capability, flags->saving);
}

}  // namespace tinforge
