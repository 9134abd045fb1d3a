#include "tools/locate/locate.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "base/file_ledger.hpp"
#include "cli/common/model_flags.hpp"
#include "cli/common/terminal.hpp"
#include "cli/verbs/verbs.hpp"
#include "formats/json.hpp"
#include "frontend/onnx/edit/save.hpp"
#include "tools/report/page.hpp"
#include "tools/session/data_files.hpp"
#include "tools/session/runners.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kMostBadLayersShown = 10;

struct LocateFlags : ModelFlags {
  bool uses_onnx_runtime = false;
  bool uses_reference = false;
  Words providers;
  std::string golden;
  std::optional<double> limit;
  std::string output = "reproducer.onnx";
  std::string report;

  std::string beside_output(const std::string& extension) const {
    return std::filesystem::path(output).replace_extension(extension);
  }
  Words paths_written() const {
    return {output, beside_output(".inputs.json"), beside_output(".outputs.json")};
  }
};

struct Located {
  Case subject;
  std::size_t iteration = 0;
  Diagnosis diagnosis;
  std::optional<Reproducer> reproducer;
  std::optional<Remedy> remedy;
};

std::string shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) ||
           std::string_view("-_./:=").find(letter) != std::string_view::npos;
  };
  if (std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

std::string describe_remedy(const Located& found) {
  if (found.diagnosis.culprit->fault == Blame::not_finite)
    return "none: the model itself gives these values for these inputs";
  if (!found.remedy)
    return "no flag that was tried helps, so the model itself may differ from the reference";
  if (found.remedy->added.empty()) return "leave out " + found.remedy->dropped;
  Words words = found.remedy->added;
  std::ranges::transform(words, words.begin(), shell_word);
  return fmt::to_string(fmt::join(words, " "));
}

std::string describe_error(const Diagnosis& diagnosis) {
  const LayerError& layer = diagnosis.layers[diagnosis.culprit->layer];
  if (diagnosis.culprit->fault == Blame::not_finite) {
    return fmt::format("the first {} NaNs and {} infinities arise here, as in the reference",
                       layer.nans, layer.infinities);
  }
  std::set<int> feeders = layer.feeders;
  for (const int between : diagnosis.culprit->unmeasured)
    feeders.merge(std::set(diagnosis.layers[between].feeders));
  double inherited = 0;
  for (const int feeder : feeders) inherited = std::max(inherited, diagnosis.layers[feeder].total);
  return fmt::format(
      "{:.1e} of its own (limit {:.0e}); its inputs carry {:.1e}{}", layer.own, layer.limit,
      inherited,
      layer.nans + layer.infinities == 0
          ? ""
          : fmt::format("; it gives {} NaNs and {} infinities", layer.nans, layer.infinities));
}

Table describe_culprit(const LocateFlags& flags, const Located& found) {
  const std::vector<LayerError>& layers = found.diagnosis.layers;
  const auto measured = std::ranges::count_if(layers, &LayerError::is_measured);
  Table rows{
      {"Layers", fmt::format("{} of {} measured, {} over their limit", measured, layers.size(),
                             std::ranges::count_if(layers, &LayerError::is_bad))}};
  if (found.iteration > 0) rows.push_back({"Iteration", std::to_string(found.iteration)});
  if (const int count = found.diagnosis.random_layers; count > 0) {
    rows.push_back({"Not judged", fmt::format("{} layer(s) that follow random numbers", count)});
  }
  if (!found.diagnosis.culprit) {
    rows.push_back({"Result", "no layer is wrong"});
    return rows;
  }
  const Culprit& culprit = *found.diagnosis.culprit;
  const LayerError& layer = layers[culprit.layer];
  rows.push_back({culprit.fault == Blame::accumulated ? "Worst layer" : "First bad layer",
                  fmt::format("{}: {}", culprit.layer, layer.summary)});
  rows.push_back({"Nodes", fmt::to_string(fmt::join(layer.sources, ", "))});
  rows.push_back({"Tactic", fmt::format("{}, in {}", layer.tactic, layer.precision)});
  rows.push_back({"Error", describe_error(found.diagnosis)});
  if (!culprit.unmeasured.empty()) {
    rows.push_back(
        {"Includes",
         fmt::format("{} layer(s) before it, from {} on, whose values the reference lacks",
                     culprit.unmeasured.size(), culprit.unmeasured[0])});
  }
  rows.push_back(
      {"Reproducer",
       !found.reproducer
           ? "none: the reference lacks the layer's inputs; save it with `mark all`"
           : fmt::format("{} ({} nodes), {} and {}; alone it {}", flags.output,
                         found.reproducer->nodes, flags.paths_written()[1],
                         flags.paths_written()[2],
                         found.reproducer->reproduces ? "goes wrong too" : "does not go wrong")});
  rows.push_back({"Avoid it with", describe_remedy(found)});
  return rows;
}

void print_located(const LocateFlags& flags, const Located& found) {
  Table rows;
  for (const OutputVerdict& verdict : found.diagnosis.verdicts)
    rows.push_back({verdict.passed ? "PASSED" : "FAILED", verdict.output, verdict.detail});
  print_table(std::exchange(rows, {{"layer", "own error", "total error", "nodes"}}));
  print_table(describe_culprit(flags, found));
  for (std::size_t i = 0; i < found.diagnosis.layers.size() && rows.size() <= kMostBadLayersShown;
       ++i) {
    const LayerError& layer = found.diagnosis.layers[i];
    if (layer.is_bad()) {
      rows.push_back({std::to_string(i), fmt::format("{:.1e}", layer.own),
                      fmt::format("{:.1e}", layer.total),
                      fmt::to_string(fmt::join(layer.sources, ", "))});
    }
  }
  if (rows.size() <= 2) return;
  print_line("");
  print_table(rows, "rrr");
}

void print_located_json(const LocateFlags& flags, const Located& found) {
  const Diagnosis& diagnosis = found.diagnosis;
  Json summary = {{"passed", diagnosis.outputs_pass()},
                  {"iteration", found.iteration},
                  {"random_layers", diagnosis.random_layers},
                  {"layers", Json::array()},
                  {"culprit", nullptr},
                  {"reproducer", nullptr},
                  {"remedy", nullptr}};
  for (const LayerError& layer : diagnosis.layers) {
    Json& entry = summary["layers"].emplace_back(Json{{"summary", layer.summary},
                                                      {"sources", layer.sources},
                                                      {"tactic", layer.tactic},
                                                      {"precision", name_of(layer.precision)},
                                                      {"tensors", layer.tensors},
                                                      {"bad", layer.is_bad()}});
    if (layer.is_measured()) entry.update({{"own_error", layer.own}, {"total_error", layer.total}});
  }
  if (const std::optional<Culprit>& culprit = diagnosis.culprit) {
    summary["culprit"] = summary["layers"][culprit->layer];
    summary["culprit"].update(
        {{"layer", culprit->layer},
         {"unmeasured", culprit->unmeasured},
         {"fault",
          std::array{"own_error", "accumulated", "not_finite"}[static_cast<int>(culprit->fault)]}});
  }
  if (found.reproducer) {
    const Words paths = flags.paths_written();
    summary["reproducer"] = {{"model", paths[0]},
                             {"inputs", paths[1]},
                             {"outputs", paths[2]},
                             {"nodes", found.reproducer->nodes},
                             {"reproduces", found.reproducer->reproduces}};
  }
  if (found.remedy)
    summary["remedy"] = {{"add", found.remedy->added}, {"drop", found.remedy->dropped}};
  print_line(to_text(summary));
}

void save_report(const LocateFlags& flags, const Located& found) {
  const Diagnosis& diagnosis = found.diagnosis;
  ReportPage page("tinforge debug locate " + flags.session.path);
  page.add_engine(*found.subject.engine);
  for (const Words& row : describe_culprit(flags, found)) page.add_fact(row[0], row[1]);
  page.add_errors(diagnosis.layers,
                  diagnosis.culprit ? std::optional(diagnosis.culprit->layer) : std::nullopt);
  page.add_verdicts("engine vs. reference", diagnosis.verdicts, diagnosis.outputs.outputs,
                    found.subject.reference);
  if (!diagnosis.outputs.outputs.empty())
    page.measure_timing(found.subject.engine, found.subject.inputs);
  page.save(flags.report);
}

// Stops at the first set of inputs for which something is wrong.
Located examine(const LocateFlags& flags, const Session& session, int threads,
                const std::vector<Iteration>& golden) {
  Located found{{.engine = session.engine(),
                 .model = model_of(*session.engine()),
                 .threads = threads,
                 .progress = show_progress}};
  const std::vector<TensorMap> inputs = session.inputs();
  if (!flags.golden.empty() && golden.size() < inputs.size()) {
    fail<InputError>("'{}' has {} iterations, and the inputs {}", flags.golden, golden.size(),
                     inputs.size());
  }
  for (std::size_t i = 0; i < inputs.size() && !found.diagnosis.culprit; ++i) {
    found.iteration = i;
    found.subject.inputs = inputs[i];
    found.subject.reference =
        !golden.empty() ? golden[i].outputs
                        : reference_values(found.subject, flags.uses_onnx_runtime
                                                              ? std::optional(flags.providers)
                                                              : std::nullopt);
    found.diagnosis = diagnose(found.subject, flags.limit);
  }
  if (found.diagnosis.culprit) {
    found.reproducer = make_reproducer(found.subject, found.diagnosis);
    found.remedy = find_remedy(found.subject, found.diagnosis, found.reproducer);
  }
  return found;
}

int locate(LocateFlags& flags) {
  if (flags.uses_onnx_runtime + flags.uses_reference + !flags.golden.empty() > 1) {
    fail<UsageError>("--reference, --onnxrt and --load-outputs exclude each other");
  }
  if (!flags.providers.empty() && !flags.uses_onnx_runtime)
    fail<UsageError>("--providers needs --onnxrt");
  declare_output(flags.paths_written()[1], "the reproducer's inputs");
  declare_output(flags.paths_written()[2], "the reproducer's outputs");
  SessionOptions options = flags.options();
  std::vector<RunnerResults> golden(1);
  if (!flags.golden.empty()) golden = load_results(flags.golden);
  follow_saved_results(golden, options);
  const Session session(options);
  if (golden.empty()) fail<FileError>("'{}' holds no results", flags.golden);
  Located found;
  explain_generated(options, session.engine()->declared().inputs, [&] {
    found = examine(flags, session, options.engine.threads, golden.back().iterations);
  });
  if (found.reproducer) {
    save_onnx(found.reproducer->model, flags.output);
    save_inputs(flags.paths_written()[1], {found.reproducer->inputs});
    save_outputs(flags.paths_written()[2], {{"reference", {Iteration{found.reproducer->outputs}}}});
  }
  (flags.prints_json ? print_located_json : print_located)(flags, found);
  if (!flags.report.empty()) save_report(flags, found);
  return 0;
}

}  // namespace

void add_locate(Command root) {
  const auto flags = std::make_shared<LocateFlags>();
  Command command =
      debug_verbs(root).verb("locate", "Name the first layer of the engine that is wrong",
                             [flags] { return locate(*flags); });
  command.flag("--reference", flags->uses_reference,
               "Right values come from the reference back end (the default)");
  command.flag("--onnxrt", flags->uses_onnx_runtime, "Or from ONNX Runtime, which is faster");
  command.list("--providers", "NAME", "For ONNX Runtime [cpu]",
               [flags](const Words& names) { flags->providers = names; });
  command.option("--load-outputs,--golden", "FILE",
                 "Or from results that were saved with `mark all`", flags->golden);
  command.option("--max-layer-error", "E", "The relative L2 error that is wrong [by the precision]",
                 [flags](const std::string& text) { flags->limit = parse_amount(text); });
  command.output("-o,--output", "FILE",
                 "The small model to write, with its data beside it [reproducer.onnx]",
                 flags->output);
  command.output("--report", "FILE.html", "A page with errors, times and fusions by layer",
                 flags->report);
  add_iterations_flag(command, flags->session);
  flags->add_to(command);
}

}  // namespace tinforge
