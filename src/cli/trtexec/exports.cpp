// The JSON files. They are written as text, which keeps trtexec's order of keys.
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "base/targets.hpp"
#include "cli/trtexec/console.hpp"
#include "cli/trtexec/report.hpp"
#include "cli/trtexec/values.hpp"
#include "formats/json.hpp"
#include "tools/bench/trace.hpp"

namespace tinforge::trtexec {
namespace {

using Lines = std::vector<std::string>;

std::string json_list(const Lines& items) {
  return fmt::format("[\n  {}\n]", fmt::join(items, ",\n  "));
}

std::string upper_name(DataType type) {
  std::string name = type_name(type);
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::toupper(c); });
  return name;
}

std::string name_of_buffer(const LayerGraph& graph, int buffer) {
  for (const auto* ports : {&graph.inputs, &graph.outputs}) {
    const auto port = std::ranges::find(*ports, buffer, &BufferPort::buffer);
    if (port != ports->end()) return port->name;
  }
  return fmt::format("__tensor_{}", buffer);
}

std::string describe_tensors(const LayerGraph& graph, const std::vector<Operand>& operands) {
  Lines tensors;
  for (const Operand& operand : operands) {
    if (operand.is_constant) continue;
    Ints sizes;
    for (const Dim& size : operand.shape) sizes.push_back(size.is_constant() ? size.value() : -1);
    tensors.push_back(
        fmt::format(R"({{"Name": {}, "Dimensions": {}, "Format/Datatype": "Row major linear {}"}})",
                    json_string(name_of_buffer(graph, operand.buffer)), to_string(sizes),
                    upper_name(operand.dtype)));
  }
  return fmt::format("[{}]", fmt::join(tensors, ", "));
}

std::string describe_layer(const Plan& plan, std::size_t index) {
  const Layer& layer = plan.graph.layers[index];
  const Step& step = plan.steps[index];
  Lines sources;
  for (const std::string& node : layer.sources) sources.push_back("[ONNX Layer: " + node + "]");
  return fmt::format(
      R"({{"Name": {}, "LayerType": {}, "Inputs": {}, "Outputs": {}, "Precision": "{}", )"
      R"("TacticName": {}, "StreamId": 0, "Metadata": {}}})",
      json_string(step.name), json_string(summary_of(layer)),
      describe_tensors(plan.graph, layer.inputs), describe_tensors(plan.graph, layer.outputs),
      upper_name(precision_of(layer)), json_string(to_string(step.config)),
      json_string(fmt::to_string(fmt::join(sources, "\x1f"))));
}

void add_layers(const Plan& plan, bool is_detailed, Lines& layers) {
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    layers.push_back(is_detailed ? describe_layer(plan, i) : json_string(plan.steps[i].name));
    for (const auto& subplan : plan.steps[i].subplans) add_layers(*subplan, is_detailed, layers);
  }
}

std::string describe_times(const BenchResult& result) {
  Lines runs;
  for (const Query& run : result.queries) {
    runs.push_back(fmt::format(
        R"({{"startEnqMs": {0:.6f}, "endEnqMs": {1:.6f}, "startH2dMs": {2:.6f}, "endH2dMs": {3:.6f}, )"
        R"("startComputeMs": {3:.6f}, "endComputeMs": {4:.6f}, "startD2hMs": {4:.6f}, )"
        R"("endD2hMs": {5:.6f}, "h2dMs": {6:g}, "computeMs": {7:g}, "d2hMs": {8:g}, "latencyMs": {9:g}}})",
        1e3 * run.enqueue_start, 1e3 * run.enqueue_end, 1e3 * run.start, 1e3 * run.compute_start,
        1e3 * run.compute_end, 1e3 * run.end, 1e3 * run.upload(), 1e3 * run.compute(),
        1e3 * run.download(), 1e3 * run.latency()));
  }
  return json_list(runs);
}

std::string describe_profile(const BenchResult& result) {
  double total = 0;
  for (const LayerTime& layer : result.layers) total += layer.mean_seconds;
  Lines rows{fmt::format(R"({{"count": {}}})", result.profiled_runs)};
  for (const LayerTime& layer : result.layers) {
    rows.push_back(fmt::format(
        R"({{"name": {}, "timeMs": {:g}, "averageMs": {:g}, "medianMs": {:g}, "percentage": {:g}}})",
        json_string(layer.name), 1e3 * layer.mean_seconds * result.profiled_runs,
        1e3 * layer.mean_seconds, 1e3 * layer.seconds, 100 * layer.mean_seconds / total));
  }
  return json_list(rows);
}

}  // namespace

std::string json_string(const std::string& text) { return to_text(text); }

void report_layers(const Options& options, const Plan& plan) {
  Lines layers;
  if (options.verbosity != "none") add_layers(plan, options.verbosity == "detailed", layers);
  Lines bindings;
  for (const auto* ports : {&plan.graph.inputs, &plan.graph.outputs}) {
    for (const BufferPort& port : *ports) bindings.push_back(json_string(port.name));
  }
  if (options.has("dumpLayerInfo")) {
    info("Layer Information:\nLayers:\n{}\n\nBindings:\n{}", fmt::join(layers, "\n"),
         fmt::join(bindings, "\n"));
  }
  if (options.export_layer_info.empty()) return;
  write_file(options.export_layer_info, fmt::format("{{\"Layers\": {},\n\"Bindings\": {}}}\n",
                                                    json_list(layers), json_list(bindings)));
}

void export_timings(const Options& options, const BenchResult& result) {
  if (!options.export_times.empty())
    write_file(options.export_times, describe_times(result) + "\n");
  if (!options.export_profile.empty()) {
    write_file(options.export_profile, describe_profile(result) + "\n");
  }
  if (!options.export_trace.empty()) save_trace(options.export_trace, result);
}

void export_result(const std::string& path, const BenchResult& result, const Losses& losses,
                   bool is_accurate) {
  Lines members;
  for (const auto& [name, loss] : losses) {
    members.push_back(fmt::format("{}: {}", json_string(name), storable(loss)));
  }
  write_file(
      path,
      fmt::format("{{\"gpu_time_ms\": {:g}, \"accuracy_failed\": {}, \"accuracy_loss\": {{{}}}}}\n",
                  result.compute_milliseconds(), !is_accurate, fmt::join(members, ", ")));
}

std::string describe_knobs(const std::string& name) {
  if (!name.empty()) knob_named(name);
  Lines entries;
  for (const Knob& knob : all_knobs()) {
    if (!name.empty() && knob.name != name) continue;
    const std::string values =
        knob.values.empty() ? "N" : fmt::format("[{}]", fmt::join(knob.values, "|"));
    entries.push_back(fmt::format(
        R"({{"option": "-{0}", "allowed_values": "-{0}={1}", "default_value": "{2}", "help": {3}}})",
        knob.name, values, knob.default_value, json_string(knob.help)));
  }
  return fmt::format("{{\"tuner_version\": \"{}\", \"tuner_options\": {}}}\n", kTunerVersion,
                     json_list(entries));
}

}  // namespace tinforge::trtexec
