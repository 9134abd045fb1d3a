// --gen-script.
#include <array>

#include "base/error.hpp"
#include "cli/common/python_text.hpp"
#include "cli/verbs/run.hpp"
#include "engine/open.hpp"
#include "engine/options.hpp"
#include "tools/external/python.hpp"
#include "tools/session/feed.hpp"

namespace tinforge {
namespace {

constexpr std::string_view kMarkOutputs = R"(

def with_outputs(names, excluded):
    """The model with other outputs. With no names, it keeps its own."""
    proto = onnx.load(model)
    if names == "all":
        values = onnx.shape_inference.infer_shapes(proto).graph.value_info
        lists = {value.name for value in values if not value.type.HasField("tensor_type")}
        nodes = [node for node in proto.graph.node if node.op_type != "Constant"]
        names = [name for node in nodes for name in node.output if name and name not in lists]
    names = names or [output.name for output in proto.graph.output]
    del proto.graph.output[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in excluded)
    return proto.SerializeToString()

)";

constexpr std::string_view kRefuseNans = R"(        for name, other, *_ in comparison.verdicts:
            if any(array.size and (array != array).all() for array in (a[name], b[other])):
                print(f"FAILED | Output: {name!r} | all its values are NaN, or all the reference's")
                passed = False
)";

constexpr std::string_view kRefuseLostOutputs =
    R"(        for name in b.keys() - {verdict.reference for verdict in comparison.verdicts}:
            print(f"FAILED | Output: {name!r} | only the reference has this output")
            passed = False
)";

constexpr std::string_view kValidate = R"(for runner, iterations in results:
    for outputs in iterations:
        for name, array in outputs.items():
            if not numpy.isfinite(array).all():
                print(f"FAILED | Output: {name!r} | {runner} gives NaNs or infinities")
                passed = False
)";

void refuse_inexpressible(const RunFlags& flags, const SessionOptions& session) {
  const RunnerOptions& runners = flags.runners;
  const auto refuse = [](bool is_given, std::string_view what) {
    if (is_given) fail<UsageError>("--gen-script cannot express {}", what);
  };
  refuse(runners.has(RunnerKind::tensorflow), "--tf");
  refuse(session.integer_range || session.float_range, "--int-min and its like; use --val-range");
  refuse(!runners.network_scripts.empty(), "--trt-network-postprocess-script");
  refuse(!flags.report_path.empty() || flags.prints_json, "--report or --json");
  refuse(!flags.onnx_path.empty() || flags.strips_engine, "--save-onnx or --strip-plan");
  if (session.path.empty()) return;
  ModelRequest unmarked = runners.model;
  unmarked.outputs = {};
  const ModelType type = type_of_model(session.path, unmarked);
  const bool needs_onnx = runners.has(RunnerKind::onnx_runtime) ||
                          !runners.engine_outputs.is_default() ||
                          !runners.model.outputs.is_default();
  refuse(changes_model(session.path, unmarked) ||
             (type != ModelType::onnx && (type != ModelType::engine || needs_onnx)),
         "a model that must be converted or edited first; `convert` it");
}

std::string model_with(const OutputChoice& outputs) {
  if (outputs.is_default()) return "model";
  return fmt::format("with_outputs({}, {})",
                     outputs.all ? "\"all\"" : python_literal(outputs.names),
                     python_literal(outputs.excluded));
}

Keywords with_plugins(Keywords keywords, const SessionOptions& session) {
  const Words& plugins = session.engine.plugins;
  if (!plugins.empty()) keywords.emplace_back("plugins", python_literal(plugins));
  return keywords;
}

std::string inputs_text(const RunFlags& flags, const SessionOptions& session) {
  Keywords keywords = with_plugins({}, session);
  ShapeMap shapes = session.input_shapes;
  const std::size_t profile = flags.runners.profile.value_or(0);
  if (profile < session.engine.profiles.size() && session.input_files.empty() &&
      session.data_loader_script.empty()) {
    shapes.merge(shapes_to_generate(
        session.engine.profiles[profile],
        session.generator == InputGenerator::random_state || session.has_ranges()));
  }
  if (!session.input_files.empty())
    keywords.emplace_back("files", python_literal(session.input_files));
  if (!session.data_loader_script.empty())
    keywords.emplace_back("script", python_literal(session.data_loader_script));
  if (!shapes.empty()) keywords.emplace_back("shapes", python_literal(shapes));
  if (!session.value_ranges.empty()) {
    keywords.emplace_back("ranges", python_dictionary(session.value_ranges, [](ValueRange range) {
                            return fmt::format("({}, {})", python_literal(range.least),
                                               python_literal(range.greatest));
                          }));
  }
  if (session.seed != 1) keywords.emplace_back("seed", std::to_string(session.seed));
  if (session.iterations != 1)
    keywords.emplace_back("iterations", std::to_string(session.iterations));
  if (session.generator == InputGenerator::random_state)
    keywords.emplace_back("like_polygraphy", "True");
  std::string text = session.data_loader_script.empty()
                         ? ""
                         : "os.environ.setdefault(\"TINFORGE_PYTHON\", sys.executable)\n";
  text += python_call("inputs = tools.make_inputs", {"model"}, keywords);
  if (!flags.inputs_path.empty())
    text += python_call("tools.save_inputs", {python_literal(flags.inputs_path), "inputs"}, {});
  return text;
}

std::string engine_text(const RunFlags& flags, const SessionOptions& session) {
  Keywords keywords = engine_keywords(session.engine);
  if (!is_engine_file(session.path))
    keywords.emplace_back("input_shapes",
                          "{name: array.shape for name, array in inputs[0].items()}");
  const bool has_samples = !session.input_files.empty() || !session.data_loader_script.empty();
  if (session.engine.quantization != Quantization::none && has_samples)
    keywords.emplace_back("calibration_data", "inputs");
  if (!session.guard_files.empty()) {
    keywords.emplace_back("guard_inputs", fmt::format("tools.make_inputs(model, files={})",
                                                      python_literal(session.guard_files)));
  }
  std::string text = python_call("engine = tinforge.open_engine",
                                 {model_with(flags.runners.engine_outputs)}, keywords);
  if (!flags.engine_path.empty())
    text += fmt::format("engine.save({})\n", python_literal(flags.engine_path));
  return text;
}

std::string onnx_runtime_text(const RunnerOptions& runners) {
  const Words providers = runners.providers.empty() ? Words{"cpu"} : runners.providers;
  return fmt::format(
             "available = onnxruntime.get_available_providers()\nproviders = [next(p for p in "
             "available if n.lower() in p.lower()) for n in {}]\n",
             python_literal(providers)) +
         python_call("session = onnxruntime.InferenceSession", {model_with(runners.model.outputs)},
                     {{"providers", "providers"}}) +
         "names = [output.name for output in session.get_outputs()]\n"
         "run = lambda feed: dict(zip(names, session.run(None, feed)))\n";
}

std::string runner_text(RunnerKind kind, const RunFlags& flags, const SessionOptions& session) {
  const RunnerOptions& runners = flags.runners;
  std::string text = "\n";
  if (kind == RunnerKind::onnx_runtime) {
    text += onnx_runtime_text(runners);
  } else if (kind == RunnerKind::engine) {
    text += engine_text(flags, session);
    text += runners.profile ? fmt::format("run = engine.create_context({}).run\n", *runners.profile)
                            : "run = engine.run\n";
  } else {
    text += python_call(
        "reference = tinforge.open_engine", {model_with(runners.reference_outputs())},
        with_plugins({{"device", "\"reference\""}, {"cache_mode", "\"off\""}}, session));
    text += "run = reference.run\n";
  }
  if (runners.warm_up > 0)
    text += fmt::format("for _ in range({}):\n    run(inputs[0])\n", runners.warm_up);
  return text +
         fmt::format("results.append((\"{}\", [run(feed) for feed in inputs]))\n", name_of(kind));
}

Keywords rule_keywords(const CompareOptions& rules) {
  Keywords keywords;
  const auto add = [&](const char* name, const auto& settings, const auto& text_of) {
    if (settings.empty()) return;
    const bool is_for_all = settings.size() == 1 && settings.contains("");
    keywords.emplace_back(
        name, is_for_all ? text_of(settings.at("")) : python_dictionary(settings, text_of));
  };
  const auto plain = [](auto value) { return python_literal(value); };
  const std::array kRules{"simple", "indices", "relative_l2", "distance", "quality"};
  if (rules.rule != CompareRule::simple)
    keywords.emplace_back("rule", python_literal(kRules[static_cast<int>(rules.rule)]));
  if (rules.rule == CompareRule::relative_l2)
    keywords.emplace_back("max_error", python_literal(rules.max_error));
  add("atol", rules.atol, plain);
  add("rtol", rules.rtol, plain);
  add("statistic", rules.statistic, [](ErrorStatistic one) {
    return python_literal(
        std::array{"elemwise", "max", "mean", "median", "quantile"}[static_cast<int>(one)]);
  });
  add("quantile", rules.quantile, plain);
  add("index_tolerance", rules.index_tolerance, plain);
  add("top", rules.top,
      [](TopIndices top) { return fmt::format("({}, {})", top.count, top.axis); });
  if (!rules.checks_shapes) keywords.emplace_back("check_shapes", "False");
  if (rules.infinities_equal) keywords.emplace_back("infinities_equal", "True");
  return keywords;
}

std::string checks_text(const CheckOptions& options, bool compares) {
  std::string text = "\npassed = True\n";
  std::string judge =
      python_call("        comparison = tools.compare", {"a", "b"}, rule_keywords(options.compare));
  std::string verdict = "bool(comparison)";
  if (!options.compare_script.empty()) {
    if (!options.compare.top.empty())
      fail<UsageError>("--gen-script cannot express --postprocess beside --compare-func-script");
    const PythonHook hook = parse_hook(options.compare_script, "compare_outputs");
    text += fmt::format("judge = runpy.run_path({})[{}]\n", python_literal(hook.path),
                        python_literal(hook.function));
    judge = "        comparison = judge(a, b)\n";
    verdict = "all(comparison.values())";
  }
  if (compares) {
    std::string after;
    if (!options.allows_empty_checks && options.compare_script.empty()) {
      after = kRefuseNans;
      if (!options.allows_other_outputs) after += kRefuseLostOutputs;
    }
    text +=
        fmt::format(R"(for (first, candidates), (second, references) in zip(results, results[1:]):
    print(f"{{first}} vs. {{second}}")
    for a, b in zip(candidates, references, strict={}):
{}        print(comparison)
        passed &= {}
{})",
                    options.allows_unpaired_iterations ? "False" : "True", judge, verdict, after);
    if (options.fails_fast) text += "        if not passed:\n            sys.exit(1)\n";
  }
  if (options.validates) text += kValidate;
  return text + "print(\"PASSED\" if passed else \"FAILED\")\nsys.exit(0 if passed else 1)\n";
}

}  // namespace

std::string script_for(const RunFlags& flags, const SessionOptions& session) {
  refuse_inexpressible(flags, session);
  const RunnerOptions& runners = flags.runners;
  const bool marks = !runners.engine_outputs.is_default() || !runners.model.outputs.is_default();
  CheckOptions checks = flags.comparing.options(error_limit(overridden({}, session.engine), true));
  checks.allows_other_outputs |= flags.allows_other_outputs;
  std::string text =
      "#!/usr/bin/env python3\n# Written by `tinforge run --gen-script`. Paths are relative to the "
      "folder that it ran in.\n";
  const auto import = [&](bool is_needed, const char* module) {
    if (is_needed) text += fmt::format("import {}\n", module);
  };
  import(!session.data_loader_script.empty(), "os");
  import(!checks.compare_script.empty(), "runpy");
  text += "import sys\n\n";
  import(checks.validates, "numpy");
  import(marks, "onnx");
  import(runners.has(RunnerKind::onnx_runtime), "onnxruntime");
  import(runners.has(RunnerKind::engine) || runners.has(RunnerKind::reference), "tinforge");
  text += "from tinforge import tools\n\n";
  if (!runners.kinds.empty()) {
    text += fmt::format("model = {}\n{}{}", python_literal(session.path), marks ? kMarkOutputs : "",
                        marks ? "\n" : "") +
            inputs_text(flags, session);
  }
  text += "results = []\n";
  for (const RunnerKind kind : runners.kinds) text += runner_text(kind, flags, session);
  if (!flags.outputs_path.empty())
    text += fmt::format("tools.save_outputs({}, results)\n", python_literal(flags.outputs_path));
  for (const std::string& path : flags.result_files)
    text += fmt::format("results += tools.load_outputs({})\n", python_literal(path));
  return text + checks_text(checks, runners.kinds.size() > 1 || !flags.result_files.empty());
}

}  // namespace tinforge
