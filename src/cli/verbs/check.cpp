#include <fmt/ranges.h>

#include "cli/common/dialect.hpp"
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

int lint(const LintFlags& flags, const Defaults& defaults) {
  const LintReport report =
      lint_model(flags.path, flags.request, flags.data, defaults.lints_past_unknown_ops);
  for (const auto& [is_exception, source, message, nodes, op] : report.entries) {
    const std::string place = nodes.empty() ? ""
                                            : fmt::format("Name: {}{}{} | ", fmt::join(nodes, ", "),
                                                          op.empty() ? "" : ", Op: ", op);
    // A dialect with no tags shows the level in words.
    const std::string_view level = defaults.copies_lines ? ""
                                   : is_exception        ? "exception | "
                                                         : "warning | ";
    print_result(fmt::format("LINT | {}{}{}", level, place, message),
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
                              [flags, root] { return lint(*flags, root.dialect().defaults); });
  command.positional("MODEL", flags->path, "An ONNX model");
  command.output("-o,--output", "FILE", "Also write the findings as JSON", flags->output);
  add_loading_flags(command.group("LOADING"), flags->request);
  add_plugins_flag(command.group("LOADING"), flags->data.engine.plugins);
  Command inputs = command.group("INPUTS");
  add_shapes_flag(inputs, "--input-shapes", "Shapes to generate inputs of",
                  flags->data.input_shapes);
  add_data_flags(inputs, flags->data);
}

}  // namespace tinforge
