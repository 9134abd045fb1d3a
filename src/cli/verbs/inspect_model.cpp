#include <fmt/ranges.h>

#include <filesystem>

#include "base/bytes.hpp"
#include "cli/common/choices.hpp"
#include "cli/common/dialect.hpp"
#include "cli/common/model_flags.hpp"
#include "cli/common/onnx_flags.hpp"
#include "cli/verbs/array_text.hpp"
#include "cli/verbs/model_text.hpp"
#include "cli/verbs/model_tools.hpp"
#include "cli/verbs/verbs.hpp"
#include "engine/engine_file.hpp"
#include "engine/open.hpp"
#include "formats/safetensors.hpp"
#include "frontend/external_ops.hpp"
#include "frontend/onnx/edit/bounds.hpp"
#include "frontend/onnx/edit/constants.hpp"
#include "frontend/onnx/edit/graph.hpp"
#include "jit/made_up.hpp"
#include "jit/signature.hpp"
#include "store/settings.hpp"

namespace tinforge {
namespace {

struct InspectFlags {
  std::string path;
  ModelRequest request;
  Shown shown;
  bool shows_as_engine = false;
  bool lists_unbounded_sizes = false;
  Words plugins;
  Words network_scripts;
};

std::string describe_ports(const std::vector<TensorSpec>& specs, std::string_view noun) {
  Words items;
  for (const auto& [name, type, shape] : specs) {
    items.push_back(describe_tensor(name, {type ? edit::code_of(*type) : edit::kUnknown, shape}));
  }
  return section(items.size(), noun, in_braces(items));
}

std::string metadata_section(const Source& source) {
  return source.kind == SourceKind::onnx ? describe_metadata(source.model.structure) : "";
}

std::string describe_profiles(const std::vector<Profile>& profiles) {
  Words items;
  for (std::size_t i = 0; i < profiles.size(); ++i) {
    items.push_back(fmt::format("- Profile: {}", i));
    for (const auto& [name, range] : profiles[i]) {
      items.push_back(fmt::format("    Tensor: {} | Shapes: min={}, opt={}, max={}", name,
                                  range.min, range.opt, range.max));
    }
  }
  return section(profiles.size(), "Profile", fmt::to_string(fmt::join(items, "\n")));
}

std::string describe_operands(const std::vector<Operand>& operands) {
  Words items;
  for (const Operand& operand : operands) {
    const std::string name =
        fmt::format("{}{}", operand.is_constant ? "weight" : "buffer", operand.buffer);
    items.push_back(
        describe_tensor(name, {edit::code_of(operand.dtype), dimensions_of(operand.shape)}));
  }
  return in_braces(items);
}

std::string describe_layers(const Plan& plan, const Shown& shown) {
  Words items;
  for (std::size_t i = 0; shown.layers && i < plan.graph.layers.size(); ++i) {
    const Layer& layer = plan.graph.layers[i];
    std::string text =
        describe_operands(layer.inputs) + "\n -> " + describe_operands(layer.outputs);
    if (shown.attributes && plan.steps[i].tactic) {
      text += "\n---- Attributes ----\nTactic = " + to_string(plan.steps[i].config);
    }
    items.push_back(fmt::format("Layer {:<4} | {} [Op: {}]\n{}", i, fmt::join(layer.sources, " + "),
                                summary_of(layer), indented(text)));
  }
  return section(plan.graph.layers.size(), "Layer", fmt::to_string(fmt::join(items, "\n\n")));
}

std::string describe_engine(const BuildSettings& settings, const Findings& findings,
                            const Signature& ports, const std::string& device) {
  const std::string quantization = settings.weight_bits != 0
                                       ? fmt::format(", {}-bit weights", settings.weight_bits)
                                   : settings.quantization == Quantization::none
                                       ? ""
                                       : fmt::format(", {}", name_of(settings.quantization));
  return fmt::format("==== Tinforge Engine ====\nDevice: {} | Precision: {}{}{}", device,
                     name_of(settings.precision), settings.tf32 ? ", tf32" : "", quantization) +
         (is_only_for_timing(settings, findings) ? "\nCalibrated on made-up inputs: only for timing"
                                                 : "") +
         describe_ports(ports.inputs, "Engine Input") +
         describe_ports(ports.outputs, "Engine Output") + describe_profiles(settings.profiles);
}

std::string describe_engine(const EngineCore& engine, const Shown& shown) {
  const EngineInfo info = engine.info();
  std::string text = describe_engine(engine.settings(), engine.findings(), engine.signature(),
                                     info.device_description);
  text += fmt::format("\n\n---- Memory ----\nWeights: {} | Activations: {}",
                      describe_bytes(info.weight_bytes), describe_bytes(info.activation_bytes));
  for (int profile = 0; profile < engine.profile_count(); ++profile) {
    const Plan* plan = engine.plan_of_profile(profile).get();
    if (engine.profile_count() > 1) text += fmt::format("\n\n- Profile: {}", profile);
    text += plan != nullptr ? describe_layers(*plan, shown)
                            : "\n\nIts layers depend on the inputs' values.";
  }
  text += metadata_section(engine.source());
  if (shown.weights && engine.source().kind == SourceKind::onnx) {
    text += "\n\n==== Its ONNX Model ====\n" +
            describe_model(edit::from_onnx(engine.source().model), {.weights = true});
  }
  return text;
}

// Layers exist only once an engine is open, and on another device that would build it again.
std::string describe_engine_file(const std::string& path, const Shown& shown,
                                 const Words& plugins) {
  EngineFile file = read_engine_file(map_file(path), fmt::format("cannot load engine '{}'", path));
  file.source = with_plugins(file.source, plugins);
  if (shown.layers || shown.weights) return describe_engine(*open_core(file, {}), shown);
  try {
    return describe_engine(*open_core(file, {.cache = {.mode = CacheMode::never_build}}), shown);
  } catch (const Error&) {
    const Signature ports =
        tinforge::describe_ports(signature_of(file.source), file.settings.profiles, {nullptr});
    std::string devices = file.target.device;
    for (const CompiledTarget& other : file.other_targets) devices += ", " + other.device;
    return describe_engine(file.settings, file.findings, ports, devices) +
           metadata_section(file.source) +
           "\n\nIt does not open here as it is, so its layers are not counted.";
  }
}

std::string describe_safetensors(const std::string& path, const Shown& shown) {
  const Safetensors file = load_safetensors({path});
  Words items;
  std::uint64_t bytes = 0;
  for (const auto& [name, tensor] : file.tensors) {
    bytes += tensor.bytes();
    items.push_back(describe_tensor(name, edit::type_of(tensor)));
    if (shown.weights) items.back() += " | Values:\n" + indented(array_text(tensor));
  }
  std::string text = "==== Safetensors ====\nSize: " + describe_bytes(bytes);
  for (const auto& [key, value] : file.metadata) text += fmt::format("\n{} = {}", key, value);
  return text + section(items.size(), "Tensor", fmt::to_string(fmt::join(items, "\n")));
}

void print_onnx(const InspectFlags& flags) {
  edit::Model model = load_model(flags.path, flags.request).model;
  print_result("==== ONNX Model ====\n" + describe_model(model, flags.shown) +
               (flags.shown.is_polygraphys ? "" : describe_metadata(model.rest)));
  if (!flags.network_scripts.empty())
    print_message("warning", "without --display-as, no postprocess script is run");
  if (!flags.lists_unbounded_sizes) return;
  edit::sort_nodes(model.graph);
  print_result(fmt::format("Found tensors with unbounded DDS: [{}]",
                           fmt::join(edit::unbounded_sizes(model.graph), ", ")));
}

std::string describe_as_engine(const InspectFlags& flags) {
  const EngineOptions untimed{
      .optimization_level = 0, .cache = {.mode = CacheMode::off}, .plugins = flags.plugins};
  const Source source = flags.network_scripts.empty()
                            ? load_source(flags.path, flags.request)
                            : source_after_scripts(load_model(flags.path, flags.request).model,
                                                   flags.network_scripts, {});
  return describe_engine(*open_core(source, flags.path, untimed), flags.shown);
}

void print_model(const InspectFlags& flags) {
  const ModelType type = type_of_model(flags.path, flags.request);
  const bool is_built = type == ModelType::engine || type == ModelType::safetensors;
  if (is_built && (changes_model(flags.path, flags.request) || !flags.network_scripts.empty()))
    fail<UsageError>("the flags that edit a model need an ONNX model");
  const bool is_onnx = !is_built && !flags.shows_as_engine && type != ModelType::network_script;
  // Scripts pass over this line.
  if (flags.shown.is_polygraphys) {
    print_result((is_built ? "Loading bytes from " : "Loading model: ") +
                 std::filesystem::absolute(flags.path).lexically_normal().string());
  }
  if (is_onnx) return print_onnx(flags);
  if (flags.lists_unbounded_sizes)
    print_message("warning", "--list-unbounded-dds is for a model that is shown as ONNX");
  print_result(type == ModelType::engine
                   ? describe_engine_file(flags.path, flags.shown, flags.plugins)
               : is_built ? describe_safetensors(flags.path, flags.shown)
                          : describe_as_engine(flags));
}

void show(const std::string& part, Shown& shown) {
  if (part != "layers" && part != "attrs" && part != "weights")
    fail("'{}' is not one of layers, attrs, weights", part);
  (part == "layers" ? shown.layers : part == "attrs" ? shown.attributes : shown.weights) = true;
}

}  // namespace

void add_inspect_model(Command inspect) {
  const auto flags = std::make_shared<InspectFlags>();
  Command command = inspect.verb("model", "Show an ONNX model, an engine or safetensors", [flags] {
    flags->shown.layers |= flags->shown.attributes && !flags->shown.is_polygraphys;
    print_model(*flags);
    return 0;
  });
  flags->shown.is_polygraphys = inspect.dialect().defaults.copies_lines;
  command.positional("MODEL", flags->path, "The file to show");
  command.list("--show", "layers|attrs|weights", "What to show beside the summary",
               [flags](const Words& parts) {
                 for (const std::string& part : parts) show(part, flags->shown);
               });
  add_choice<bool>(command, "--display-as", "Show the layers that a model compiles to",
                   {{"trt", true}}, flags->shows_as_engine);
  command.flag("--list-unbounded-dds", flags->lists_unbounded_sizes,
               "List the tensors that give sizes which depend on data");
  add_network_scripts_flag(command, flags->network_scripts);
  add_plugins_flag(command, flags->plugins);
  add_loading_flags(command, flags->request);
  add_shape_inference_flags(command, flags->request);
}

}  // namespace tinforge
