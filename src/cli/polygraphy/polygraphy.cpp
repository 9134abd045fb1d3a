#include "cli/polygraphy/polygraphy.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/stopwatch.hpp"
#include "cli/common/messages.hpp"
#include "store/settings.hpp"

namespace tinforge {
namespace {

// Polygraphy also takes 1e9.
std::uint64_t parse_size(const std::string& text) {
  if (text.find_first_of("eE") == std::string::npos) return parse_byte_count(text);
  return static_cast<std::uint64_t>(std::min(parse_amount(text), 1e18));
}

void add_memory_flags(Command command, EngineOptions& engine) {
  command.option("--workspace", "SIZE", "",
                 [&](const std::string& text) { engine.workspace_limit = parse_size(text); });
  command.list("--pool-limit,--memory-pool-limit", "POOL:SIZE", "", [&](const Words& words) {
    for (std::string word : words) {
      const std::size_t colon = word.rfind(':');
      std::string pool = word.substr(0, colon);
      for (char& letter : pool) letter = std::tolower(static_cast<unsigned char>(letter));
      if (pool != "workspace" || colon == std::string::npos)
        fail("the only pool is workspace:SIZE, not '{}'", word);
      engine.workspace_limit = parse_size(word.substr(colon + 1));
    }
  });
}

}  // namespace

int run_with_summary(const Words& verbs, const Command::Action& action) {
  if (verbs.at(0) == "inspect" && verbs.back() != "sparsity") return action();
  const std::string& command = polygraphy_command_line();
  print_result("RUNNING | Command: " + command, Severity::start);
  const Stopwatch clock;
  const auto finish = [&](int code) {
    print_result(fmt::format("{} | Runtime: {:.3f}s | Command: {}", code == 0 ? "PASSED" : "FAILED",
                             clock.seconds(), command),
                 code == 0 ? Severity::finish : Severity::error);
    return code;
  };
  try {
    return finish(action());
  } catch (...) {
    finish(1);
    throw;
  }
}

void add_needless_flag(Command command, const std::string& names, const std::string& reason,
                       bool has_values) {
  const auto say = [name = names.substr(0, names.find(',')), reason] {
    log(LogLevel::notice, "{} has no effect: {}", name, reason);
  };
  if (has_values) {
    command.unread(names, [say](const std::string& /*name*/) { say(); });
  } else {
    command.group("").flag(names, say, "");
  }
}

void add_polygraphy_build_flags(Command command, EngineOptions& engine) {
  add_memory_flags(command.group(""), engine);
  const auto needless = [&](const Words& flags, const std::string& reason, bool has_values) {
    for (const std::string& names : flags) add_needless_flag(command, names, reason, has_values);
  };
  needless({"--strongly-typed"}, "tensors keep the model's types unless a precision is permitted",
           false);
  needless({"--refittable"}, "every engine can be refitted", false);
  needless({"--weight-streaming"}, "every engine can stream its weights", false);
  needless({"--version-compatible", "--exclude-lean-runtime"},
           "every later release opens an engine", false);
  needless({"--hardware-compatibility-level"}, "an engine is tuned again on another device", true);
  needless({"--sparse-weights"}, "sparse weights are multiplied as dense ones", false);
  needless({"--plugin-instancenorm", "--allow-gpu-fallback"}, "it is TensorRT's own", false);
  needless({"--tactic-sources", "--preview-features", "--max-aux-streams", "--onnx-flags",
            "--tiling-optimization-level", "--quantization-flags", "--profiling-verbosity"},
           "it is TensorRT's own", true);
  command.refuse("--load-runtime", "Tinforge cannot load TensorRT's libraries");
  command.refuse("--use-dla,--trt-safety-restricted,--runtime-platform",
                 "Tinforge has no such target");
  command.refuse("--tensor-dtypes,--tensor-datatypes,--tensor-formats,--direct-io",
                 "inputs and outputs keep the model's types and layout");
  command.refuse("--mark-debug,--mark-unfused-tensors-as-debug-tensors",
                 "use --trt-outputs, or `debug locate`");
  command.refuse("--quantile,--regression-cutoff", "use --calibration-percentile");
  command.refuse("--disable-compilation-cache", "use --no-cache");
  command.refuse("--trt-config-postprocess-script,--trt-cpps", "use --trt-config-script");
  command.refuse("--trt-config-func-name,--trt-network-func-name",
                 "name the function as FILE.py:FUNCTION");
}

}  // namespace tinforge
