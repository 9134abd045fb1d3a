#include <fmt/ranges.h>

#include "cli/common/messages.hpp"
#include "cli/common/model_flags.hpp"
#include "cli/common/onnx_flags.hpp"
#include "cli/common/shapes.hpp"
#include "cli/verbs/model_tools.hpp"
#include "tools/surgery/lint.hpp"

namespace tinforge {
namespace {

struct LintFlags {
  std::string path;
  std::string output;
  ModelRequest request;
  SessionOptions data;
};

int lint(const LintFlags& flags) {
  const LintReport report = lint_model(flags.path, flags.request, flags.data);
  for (const auto& [is_exception, source, message, nodes] : report.entries) {
    const std::string place =
        nodes.empty() ? "" : fmt::format("Node: '{}' | ", fmt::join(nodes, "', '"));
    print_result(
        fmt::format("LINT | {} | {}{}", is_exception ? "exception" : "warning", place, message),
        is_exception ? Severity::error : Severity::warning);
  }
  print_result(
      fmt::format("LINT | {} node(s) pass, {} fail", report.passing.size(), report.failing.size()));
  if (!flags.output.empty()) write_file(flags.output, to_json(report));
  return report.passed() ? 0 : 1;
}

}  // namespace

void add_check(Command root) {
  const auto flags = std::make_shared<LintFlags>();
  Command command = root.verb("check", "Check a model")
                        .verb("lint", "Find every faulty or unused node of an ONNX model",
                              [flags] { return lint(*flags); });
  command.positional("MODEL", flags->path, "An ONNX model");
  command.output("-o,--output", "FILE", "Also write the findings as JSON", flags->output);
  add_loading_flags(command.group("LOADING"), flags->request);
  add_plugins_flag(command.group("LOADING"), flags->data.engine.plugins);
  Command inputs = command.group("INPUTS");
  inputs.list("--input-shapes", "SHAPE", "Shapes to generate inputs of",
              [flags](const Words& words) { flags->data.input_shapes.merge(parse_shapes(words)); });
  add_data_flags(inputs, flags->data);
}

}  // namespace tinforge
