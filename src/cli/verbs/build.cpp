#include <chrono>

#include "backends/gpu.hpp"
#include "base/file_ledger.hpp"
#include "base/text.hpp"
#include "cli/common/model_flags.hpp"
#include "cli/common/terminal.hpp"
#include "cli/verbs/verbs.hpp"
#include "engine/open.hpp"
#include "formats/json.hpp"
#include "jit/context_core.hpp"
#include "jit/signature.hpp"

namespace tinforge {
namespace {

struct BuildFlags : ModelFlags {
  std::string output;
  bool strips_weights = false;
};

Json to_json(const std::vector<TensorSpec>& specs) {
  Json all = Json::array();
  for (const TensorSpec& spec : specs) {
    Json shape = spec.shape ? Json::array() : Json();
    for (const Dimension& size : spec.shape.value_or(std::vector<Dimension>())) {
      shape.push_back(size.size >= 0 ? Json(size.size) : Json(size.name));
    }
    all.push_back({{"name", spec.name},
                   {"type", spec.type ? Json(name_of(*spec.type)) : Json()},
                   {"shape", shape}});
  }
  return all;
}

// The engines of a build for GPUs that are elsewhere; none for another.
std::vector<std::shared_ptr<EngineCore>> targets_in(const std::shared_ptr<EngineCore>& core) {
  if (core->backend().info().is_present) return {};
  std::vector<std::shared_ptr<EngineCore>> targets = core->other_targets;
  targets.insert(targets.begin(), core);
  return targets;
}

void print_json(const std::shared_ptr<EngineCore>& core, const std::string& output,
                double seconds) {
  const Engine engine(core);
  Json targets = Json::array();
  for (const auto& target : targets_in(core))
    targets.push_back(target->backend().info().description);
  const EngineInfo info = engine.info();
  const std::optional<double>& max_error = info.accuracy.max_error;
  const Json summary = {{"cache", format_as(engine.cache_report().status)},
                        {"cache_reason", engine.cache_report().reason},
                        {"device", info.device},
                        {"device_description", info.device_description},
                        {"targets", targets},
                        {"precision", name_of(info.precision)},
                        {"tf32", info.tf32},
                        {"quantization", name_of(info.accuracy.quantization)},
                        {"errors", info.accuracy.errors},
                        {"max_error", max_error ? Json(*max_error) : Json()},
                        {"only_for_timing", info.accuracy.only_for_timing},
                        {"widened", info.accuracy.widened},
                        {"share_in_16_bits", info.accuracy.share_in_16_bits},
                        {"share_in_8_bits", info.accuracy.share_in_8_bits},
                        {"unabsorbed_pairs", info.accuracy.unabsorbed_pairs},
                        {"nodes", info.nodes},
                        {"layers", info.layers},
                        {"timed_layers", info.timed_layers},
                        {"host_layers", info.host_layers},
                        {"weight_bytes", info.weight_bytes},
                        {"activation_bytes", info.activation_bytes},
                        {"inputs", to_json(engine.signature().inputs)},
                        {"outputs", to_json(engine.signature().outputs)},
                        {"file", output.empty() ? Json() : Json(output)},
                        {"seconds", seconds}};
  fmt::println("{}", to_text(summary));
}

void add_precision_rows(const EngineInfo& info, Table& rows) {
  const PrecisionReport& accuracy = info.accuracy;
  std::string types(name_of(info.precision));
  if (accuracy.quantization != Quantization::none)
    types += fmt::format(", {}", name_of(accuracy.quantization));
  rows.push_back({"precision", types + (info.tf32 ? ", tf32" : "")});
  if (accuracy.share_in_16_bits + accuracy.share_in_8_bits > 0) {
    rows.push_back({"multiplied",
                    fmt::format("{:.0f}% in 16 bits, {:.0f}% in 8 bits",
                                100 * accuracy.share_in_16_bits, 100 * accuracy.share_in_8_bits)});
  }
  if (accuracy.unabsorbed_pairs > 0) {
    rows.push_back(
        {"Q/DQ pairs", fmt::format("{} that no 8-bit kernel absorbs", accuracy.unabsorbed_pairs)});
  }
  if (accuracy.only_for_timing) rows.push_back({"calibration", "made up: only for timing"});
  if (accuracy.max_error) rows.push_back({"max error", fmt::format("{:g}", *accuracy.max_error)});
  for (const auto& [name, error] : accuracy.errors) {
    rows.push_back({"error", fmt::format("{}: {:.2g} against float32", name, error)});
  }
  for (const std::string& node : accuracy.widened) rows.push_back({"widened", node});
}

void print_summary(const std::shared_ptr<EngineCore>& core, const std::string& output,
                   double seconds) {
  const Engine engine(core);
  const EngineInfo info = engine.info();
  const bool has_plan = core->plan_of_profile(0) || info.layers > 0;
  const auto targets = targets_in(core);
  const CacheReport& cache = engine.cache_report();
  Table rows;
  for (const TensorSpec& spec : engine.signature().inputs) {
    rows.push_back({"input", fmt::format("{}: {}", spec.name, describe(spec))});
  }
  for (const TensorSpec& spec : engine.signature().outputs) {
    rows.push_back({"output", fmt::format("{}: {}", spec.name, describe(spec))});
  }
  if (targets.empty())
    rows.push_back({"device", fmt::format("{} ({})", info.device, info.device_description)});
  for (const auto& target : targets) {
    const DeviceInfo& gpu = target->backend().info();
    rows.push_back({"target", gpu.name == gpu.description
                                  ? gpu.name
                                  : fmt::format("{} ({})", gpu.description, gpu.name)});
  }
  add_precision_rows(info, rows);
  if (!targets.empty() && core->findings().bound)
    rows.push_back({"guard", "runs when the file is first opened on its GPU"});
  rows.push_back({"graph", has_plan ? fmt::format("{} nodes in, {} layers out, {} timed",
                                                  info.nodes, info.layers, info.timed_layers)
                                    : fmt::format("{} nodes in, compiled at the first run: their "
                                                  "structure depends on the inputs",
                                                  info.nodes)});
  for (const std::string& layer : info.host_layers) rows.push_back({"on the host", layer});
  rows.push_back(
      {"memory", fmt::format("{} of weights, {} of activations", describe_bytes(info.weight_bytes),
                             describe_bytes(info.activation_bytes))});
  rows.push_back({"cache", fmt::format("{}{}{}", cache.status, cache.reason.empty() ? "" : ": ",
                                       cache.reason)});
  if (!output.empty()) rows.push_back({"saved", output});
  rows.push_back({"time", describe_seconds(seconds)});
  print_table(rows);
}

// Compiles what only the inputs' values can decide.
void specialise(const std::shared_ptr<EngineCore>& core, const std::vector<TensorMap>& samples) {
  if (core->backend().info().is_present) {
    ContextCore context(core, std::nullopt);
    for (const TensorMap& inputs : samples) context.executor_for(inputs);
  }
  for (const auto& target : targets_in(core)) {
    for (const TensorMap& inputs : samples) {
      PlanRequest request;
      for (const auto& [name, tensor] : inputs) request.shapes[name] = tensor.shape();
      const std::vector<Tensor> ordered = order_inputs(target->inputs_for(request.shapes), inputs);
      request.profile = choose_profile(target->settings(), request.shapes, std::nullopt);
      request.value_of = [&](int input) { return ordered[input]; };
      target->plan_for(request);
    }
  }
}

int build(BuildFlags& flags) {
  const auto start = std::chrono::steady_clock::now();
  if (flags.strips_weights && flags.output.empty()) fail<UsageError>("--strip-weights needs -o");
  // An engine holds its whole source, so replacing it with itself loses nothing.
  if (!is_engine_file(flags.session.path) || flags.strips_weights)
    declare_input(flags.session.path);
  flags.session.engine.input_shapes = flags.session.input_shapes;
  flags.session.engine.tactics.retunes = true;
  const Session session = flags.open();
  if (session.has_loaded_inputs()) specialise(session.engine(), session.inputs());
  if (!flags.output.empty())
    Engine(session.engine()).save(flags.output, {.strips_weights = flags.strips_weights});
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  if (flags.prints_json) {
    print_json(session.engine(), flags.output, elapsed.count());
  } else {
    print_summary(session.engine(), flags.output, elapsed.count());
  }
  return 0;
}

}  // namespace

void add_build(Command root) {
  const auto flags = std::make_shared<BuildFlags>();
  Command command = root.verb("build", "Compile a model through the cache, and say what was built",
                              [flags] { return build(*flags); });
  command.output("-o,--output", "FILE", "Also save an engine file, with the weights", flags->output,
                 "MODEL");
  command.flag("--strip-weights", flags->strips_weights, "Save it without them");
  command.list("--target", "GPU",
               "Build for GPUs that are elsewhere, such as sm_86, t4, l4 or h100",
               [flags](const Words& words) {
                 for (const std::string& word : words) {
                   for (const std::string_view name : split(word, ','))
                     flags->session.engine.targets.push_back(describe_gpu(name).name);
                 }
               });
  flags->add_to(command);
}

}  // namespace tinforge
