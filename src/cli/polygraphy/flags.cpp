// Polygraphy's flags that are no alias. A verb gets each group if it has the flag that the group
// goes with.
#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "cli/common/named_values.hpp"
#include "cli/polygraphy/parts.hpp"
#include "store/settings.hpp"

namespace tinforge::polygraphy {
namespace {

void say_needless(std::string_view name, const std::string& reason) {
  log(LogLevel::notice, "{} has no effect: {}", name, reason);
}

void needless(Command verb, const std::string& names, const std::string& reason) {
  for (const std::string_view part : split(names, ',')) {
    const std::string name(part);
    verb.flag(name, [name, reason] { say_needless(name, reason); }, "");
  }
}

void needless_values(Command verb, const std::string& names, const std::string& reason) {
  verb.unread(names, [reason](const std::string& name) { say_needless(name, reason); });
}

void refuse(Command verb, const std::string& names, const std::string& reason) {
  verb.unread(names, [reason](const std::string& name) {
    fail<UsageError>("{} is not supported: {}", name, reason);
  });
}

Severity severity_named(std::string name) {
  constexpr std::array<std::string_view, 7> kNames = {"verbose", "info",  "start",   "finish",
                                                      "warning", "error", "critical"};
  for (char& letter : name) letter = std::tolower(static_cast<unsigned char>(letter));
  if (name.find(':') != std::string::npos) fail("Tinforge has one level for all of its parts");
  if (name.ends_with("_verbose")) return Severity::verbose;
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) fail("'{}' is not a level, such as verbose, info or warning", name);
  return static_cast<Severity>(found - kNames.begin());
}

void add_log_flags(Command verb) {
  verb.list("--verbosity", "LEVEL", "", [](const Words& levels) {
    for (const std::string& level : levels) log_settings().threshold = severity_named(level);
  });
  verb.list("--log-format", "FORMAT", "", [](const Words& formats) {
    for (const std::string& format : formats) {
      if (format != "timestamp" && format != "no-colors") fail("'{}' is not supported", format);
      log_settings().shows_time |= format == "timestamp";
    }
  });
}

void add_memory_flags(Command verb) {
  // A size may also be 1e9.
  const auto limit = [verb](const std::string& size) {
    const bool has_exponent = size.find_first_of("eE") != std::string::npos;
    verb.give("--workspace-limit",
              {has_exponent
                   ? std::to_string(static_cast<std::uint64_t>(std::min(parse_amount(size), 1e18)))
                   : size});
  };
  verb.option("--workspace", "SIZE", "", limit);
  verb.list("--pool-limit", "POOL:SIZE", "", [limit](const Words& words) {
    for (const std::string& word : words) {
      auto [pool, size] = split_named(word);
      for (char& letter : pool) letter = std::tolower(static_cast<unsigned char>(letter));
      if (pool != "workspace") fail("the only pool is workspace:SIZE, not '{}'", word);
      limit(size);
    }
  });
}

void add_build_flags(Command verb) {
  add_memory_flags(verb);
  needless(verb, "--strongly-typed",
           "tensors keep the model's types unless a precision is permitted");
  needless(verb, "--refittable", "every engine can be refitted");
  needless(verb, "--weight-streaming", "every engine can stream its weights");
  needless(verb, "--version-compatible,--exclude-lean-runtime",
           "every later release opens an engine");
  needless_values(verb, "--hardware-compatibility-level",
                  "an engine is tuned again on another device");
  needless(verb, "--sparse-weights", "sparse weights are multiplied as dense ones");
  needless(verb, "--plugin-instancenorm,--allow-gpu-fallback", "it is TensorRT's own");
  needless_values(verb,
                  "--tactic-sources,--preview-features,--max-aux-streams,--onnx-flags,"
                  "--tiling-optimization-level,--quantization-flags,--profiling-verbosity",
                  "it is TensorRT's own");
  refuse(verb, "--load-runtime", "Tinforge cannot load TensorRT's libraries");
  refuse(verb, "--use-dla,--trt-safety-restricted,--runtime-platform",
         "Tinforge has no such target");
  refuse(verb, "--tensor-dtypes,--tensor-datatypes,--tensor-formats,--direct-io",
         "inputs and outputs keep the model's types and layout");
  refuse(verb, "--mark-debug,--mark-unfused-tensors-as-debug-tensors",
         "use --trt-outputs, or `debug locate`");
  refuse(verb, "--quantile,--regression-cutoff", "use --calibration-percentile");
  refuse(verb, "--disable-compilation-cache", "use --no-cache");
  refuse(verb, "--trt-config-postprocess-script,--trt-cpps", "use --trt-config-script");
  refuse(verb, "--trt-config-func-name,--trt-network-func-name",
         "name the function as FILE.py:FUNCTION");
}

void add_input_flags(Command verb) {
  refuse(verb, "--data-loader-backend-module", "generated inputs are always NumPy's");
  refuse(verb, "--data-loader-func-name", "name the function as FILE.py:FUNCTION");
  // The verbs that build no engine run the model once.
  if (!verb.has_flag("--optimization-level")) {
    needless_values(verb, "--iterations", "only the first set of inputs is used");
  }
}

void add_compare_flags(Command verb) {
  verb.list("--top-k", "[NAME:]K", "", [verb](const Words& words) {
    for (const std::string& word : words) {
      const auto [name, count] = split_named(word);
      verb.give("--postprocess", {fmt::format("{}:top-{}", name, count)});
    }
  });
  refuse(verb,
         "--save-heatmaps,--show-heatmaps,--save-error-metrics-plot,--show-error-metrics-plot",
         "use --report");
}

void add_runner_flags(Command verb) {
  needless(verb, "--use-subprocess", "other runtimes always run in one");
  needless_values(verb, "--allocation-strategy", "memory is planned for the shapes of each run");
  refuse(verb, "--tftrt,--use-tftrt,--minimum-segment-size,--dynamic-op", "use --trt");
}

void add_inspect_model_flags(Command verb) {
  verb.option("--mode", "MODE", "", [verb](const std::string& mode) {
    // Each shows one more part.
    const Words modes{"none", "basic", "attrs", "full"};
    const auto found = std::ranges::find(modes, mode);
    if (found == modes.end()) fail("'{}' is not one of none|basic|attrs|full", mode);
    Words parts{"layers", "attrs", "weights"};
    parts.resize(found - modes.begin());
    verb.give("--show", parts);
  });
  refuse(verb, "--list-unbounded-dds", "sizes that depend on data need no bound here");
  needless(verb, "--strongly-typed,--plugin-instancenorm", "it is TensorRT's own");
  needless_values(verb, "--onnx-flags", "it is TensorRT's own");
}

void add_sanitize_flags(Command verb) {
  // Each node is always folded by itself.
  verb.option("--partitioning", "KIND", "", [](const std::string& text) {
    if (text != "basic" && text != "recursive") fail("'{}' is not basic or recursive", text);
  });
  refuse(verb, "--set-unbounded-dds-upper-bound", "sizes that depend on data need no bound here");
}

void add_lint_flags(Command verb) {
  verb.list("--providers", "NAME", "", [](const Words& names) {
    if (names != Words{"cpu"}) fail("only cpu is supported");
  });
}

// An end that is left out is that of `usual`.
void add_range_ends(Command command, const std::string& kind, std::optional<ValueRange>& range,
                    ValueRange usual) {
  for (const auto end : {&ValueRange::least, &ValueRange::greatest}) {
    command.option(fmt::format("--{}-{}", kind, end == &ValueRange::least ? "min" : "max"), "X", "",
                   [&range, usual, end](const std::string& text) {
                     range.emplace(range.value_or(usual)).*end = parse_number(text);
                   });
  }
}

}  // namespace

void add_flags(Command verb) {
  verb = verb.group("");
  if (verb.has_flag("--log-file")) add_log_flags(verb);
  if (verb.has_flag("--optimization-level")) add_build_flags(verb);
  if (verb.has_flag("--data-loader-script")) add_input_flags(verb);
  if (verb.has_flag("--postprocess")) add_compare_flags(verb);
  if (verb.has_flag("--tf")) add_runner_flags(verb);
  if (verb.has_flag("--display-as")) add_inspect_model_flags(verb);
  if (verb.has_flag("--fold-constants")) add_sanitize_flags(verb);
  if (verb.name() == "lint") add_lint_flags(verb);
  if (verb.has_flag("--histogram"))
    needless_values(verb, "--line-width", "each row of values is one line");
  // These ask for what is always done.
  if (verb.has_flag("--tf-outputs")) verb.flag("--freeze-graph", [] {}, "");
  if (verb.has_flag("--shape-inference") || verb.has_flag("--no-shape-inference")) {
    verb.flag("--no-onnxruntime-shape-inference", [] {}, "");
  }
}

void add_range_flags(Command verb, SessionOptions& session) {
  add_range_ends(verb.group(""), "int", session.integer_range, {1, 25});
  add_range_ends(verb.group(""), "float", session.float_range, {-1, 1});
}

}  // namespace tinforge::polygraphy
