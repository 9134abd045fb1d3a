// Writes scripts to start from. Each runs as it is.
#include <algorithm>
#include <array>
#include <filesystem>

#include "base/error.hpp"
#include "cli/common/control_flags.hpp"
#include "cli/common/dialect.hpp"
#include "cli/common/model_flags.hpp"
#include "cli/common/onnx_flags.hpp"
#include "cli/common/python_text.hpp"
#include "cli/verbs/model_tools.hpp"

namespace tinforge {
namespace {

constexpr std::string_view kOpenNetwork = R"(

if __name__ == "__main__":
    import tinforge

    print(tinforge.open_engine({}).signature)
)";

constexpr std::string_view kNetworkInCode =
    R"("""A model in code. Give this file to `tinforge run` or `tinforge convert` as the model."""


def load_network(g):
    """Builds the graph with `g`, a tinforge.GraphBuilder."""
    x = g.input("x", "float32", ("batch", 4))
    g.output("y", g.relu(x))
)";

constexpr std::string_view kNetworkFromFile =
    R"("""An edited model. Give this file to `tinforge run` or `tinforge convert` as the model."""

import onnx


def load_network():
{}    # Edit model.graph here.
    return model
)";

constexpr std::string_view kConfig =
    R"("""Build options. Give this file to a command as --trt-config-script."""


def load_config(config):
    """Edits and returns keyword arguments of tinforge.open_engine."""
{}    return config


if __name__ == "__main__":
    print(load_config({{}}))
)";

constexpr std::string_view kEditor =
    R"("""Edits an ONNX model, saves it, and checks that Tinforge compiles it."""

import sys

import onnx
import tinforge


def edit(graph):
    """Changes `graph`, an onnx.GraphProto, in place."""
    for node in graph.node:
        print(node.op_type, ascii(node.name))


if __name__ == "__main__":
    target = sys.argv[1] if len(sys.argv) > 1 else {}
{}    edit(model.graph)
    onnx.save(model, target)
    print(tinforge.open_engine(target).signature)
)";

constexpr std::string_view kOutputs =
    R"(    known = {{value.name: value for value in [*model.graph.value_info, *model.graph.output]}}
    outputs = [known.get(name, onnx.ValueInfoProto(name=name)) for name in [{}]]
    model.graph.ClearField("output")
    model.graph.output.extend(outputs)
)";

// Those that a script of --trt-config-script can set.
constexpr auto kConfigOptions = std::to_array<std::string_view>(
    {"device", "precision", "quantization", "tf32", "threads", "optimization_level", "input_shapes",
     "profiles", "workspace_limit", "layer_precisions", "knobs"});

struct TemplateFlags : ModelFlags {
  std::string output;
  ModelRequest request;
  OutputChoice engine_outputs;
};

std::string path_literal(const std::filesystem::path& path) {
  return python_literal(std::filesystem::absolute(path).lexically_normal().string());
}

// The lines that give `model` as the flags ask.
std::string loading_lines(const TemplateFlags& flags) {
  ModelRequest request = flags.request;
  request.type = ModelType::onnx;
  if (!flags.engine_outputs.is_default()) request.outputs = flags.engine_outputs;
  const edit::Model model = load_model(flags.session.path, request).model;
  const std::string& folder = request.load.external_data_folder;
  const bool reads_beside = folder.empty() && !request.load.ignores_external_data;
  std::string lines = fmt::format("    model = onnx.load({}{})\n", path_literal(flags.session.path),
                                  reads_beside ? "" : ", load_external_data=False");
  if (!folder.empty() && !request.load.ignores_external_data)
    lines +=
        fmt::format("    onnx.load_external_data_for_model(model, {})\n", path_literal(folder));
  if (request.infers_shapes) lines += "    model = onnx.shape_inference.infer_shapes(model)\n";
  if (request.outputs.is_default()) return lines;
  Words names;
  for (const edit::Declaration& output : model.graph.outputs)
    names.push_back(python_literal(output.name));
  return lines + fmt::format(kOutputs, fmt::join(names, ", "));
}

std::string network_script(const TemplateFlags& flags) {
  const std::string& path = flags.session.path;
  if (path.empty()) return std::string(kNetworkInCode) + fmt::format(kOpenNetwork, "load_network");
  return fmt::format(kNetworkFromFile, loading_lines(flags)) +
         fmt::format(kOpenNetwork, "load_network().SerializeToString()");
}

// As plain tuples, so that the script needs no Python package.
std::string ranges_text(const std::vector<Profile>& profiles) {
  Words parts;
  for (const Profile& profile : profiles) {
    parts.push_back(python_dictionary(profile, [](const ShapeRange& range) {
      return fmt::format("({}, {}, {})", range.min, range.opt, range.max);
    }));
  }
  return fmt::format("[{}]", fmt::join(parts, ", "));
}

std::string config_script(const TemplateFlags& flags) {
  SessionOptions options = flags.options();
  if (flags.prints_json || !options.input_files.empty() || !options.data_loader_script.empty() ||
      options.has_ranges()) {
    flags.dialect().defaults.meet_useless_flag(
        "a configuration holds no inputs; give them to the command that uses it");
  }
  if (const std::string flag = flag_that_needs_an_engine(options); !flag.empty()) {
    fail<UsageError>("a configuration cannot set {}; give it to the command that uses it", flag);
  }
  options.engine.input_shapes = options.input_shapes;
  std::string lines;
  for (const auto& [name, source] : engine_keywords(options.engine)) {
    if (std::ranges::count(kConfigOptions, name) == 0) {
      fail<UsageError>("a configuration cannot set {}; give that flag to the command that uses it",
                       name);
    }
    lines += fmt::format("    config[\"{}\"] = {}\n", name,
                         name == "profiles" ? ranges_text(options.engine.profiles) : source);
  }
  return fmt::format(kConfig, lines.empty() ? "    # config[\"precision\"] = \"fp16\"\n" : lines);
}

std::string editor_script(const TemplateFlags& flags) {
  std::filesystem::path target = flags.session.path;
  target.replace_filename(target.stem().string() + "_updated" + target.extension().string());
  return fmt::format(kEditor, path_literal(target), loading_lines(flags));
}

}  // namespace

void add_template(Command root) {
  Command templates = template_verbs(root);
  const auto flags = std::make_shared<TemplateFlags>();
  const auto add = [&](const std::string& name, const std::string& help,
                       std::string (*script_for)(const TemplateFlags&)) {
    Command command = templates.verb(name, help, [flags, script_for] {
      if (flags->output.empty()) fail<UsageError>("give the script to write with -o");
      write_file(flags->output, script_for(*flags));
      return 0;
    });
    command.output("-o,--output", "FILE", "The script to write", flags->output);
    return command;
  };
  std::string& model = flags->session.path;
  Command network = add("trt-network", "A model in code, or an ONNX model to edit as it is loaded",
                        network_script);
  network.optional_positional("MODEL", model, "An ONNX model");
  Command config = add("trt-config", "Build options, filled in from the flags", config_script);
  config.optional_positional("MODEL", model, "Not needed");
  flags->add_all_but_model(config);
  Command editor = add("onnx-gs", "A script that edits an ONNX model", editor_script);
  editor.positional("MODEL", model, "An ONNX model");
  for (const Command& command : {network, editor}) {
    add_external_data_flags(command, flags->request.load);
    add_output_flags(command, "onnx-", flags->request.outputs);
  }
  add_output_flags(network, "trt-", flags->engine_outputs);
  add_shape_inference_flags(editor, flags->request);
}

}  // namespace tinforge
