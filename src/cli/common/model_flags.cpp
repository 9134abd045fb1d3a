#include "cli/common/model_flags.hpp"

#include <limits>

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/common/control_flags.hpp"
#include "cli/common/dialect.hpp"
#include "cli/common/named_values.hpp"
#include "cli/common/shapes.hpp"
#include "cli/common/terminal.hpp"
#include "frontend/external_ops.hpp"
#include "tools/external/hooks.hpp"

namespace tinforge {
namespace {

constexpr int kMostThreads = 4096;

void check_device_name(const std::string& name) {
  if (name.starts_with("cuda:")) {
    parse_integer(name.substr(5), 0);
  } else if (name != "auto" && name != "cpu" && name != "cuda" && name != "reference") {
    fail("'{}' is not one of auto, cpu, cuda, cuda:N, reference", name);
  }
}

ValueRange parse_range(const std::string& text) {
  const std::size_t comma = text.find(',');
  if (text.find_first_of("[(") != 0 || text.find_first_of("])") != text.size() - 1 ||
      comma == std::string::npos) {
    fail("'{}' is not a range such as [0,1]", text);
  }
  const auto parse_end = [](const std::string& end) {
    return end == "nan" ? std::numeric_limits<double>::quiet_NaN() : parse_number(end);
  };
  const ValueRange range{parse_end(text.substr(1, comma - 1)),
                         parse_end(text.substr(comma + 1, text.size() - comma - 2))};
  if (range.least > range.greatest) fail("the range {} is empty", text);
  return range;
}

}  // namespace

void ModelFlags::add_to(Command command) {
  command.positional("MODEL", session.path, "An ONNX model or an engine file");
  add_all_but_model(command);
}

void ModelFlags::add_all_but_model(Command command) {
  dialect_ = &command.dialect();
  command.flag("--json", prints_json, "Print one JSON object in place of the table");
  add_build_flags(command.group("BUILD"));
  precision_.add_to(command.group("PRECISION"), session);
  command.mark_update("--calibration-cache");
  add_input_flags(command.group("INPUTS (a shape is x:[1,3,224,224] or x:1x3x224x224)"));
  add_cache_flags(command.group("CACHE"));
  add_control_flags(command.group("TACTICS AND WEIGHTS"), session);
}

void add_device_flags(Command command, EngineOptions& engine) {
  command.option("--device", "NAME", "auto, cpu, cuda, cuda:N or reference [TINFORGE_DEVICE, auto]",
                 [&](const std::string& name) {
                   check_device_name(name);
                   engine.device = name;
                 });
  command.option("--threads", "N", "CPU threads [the usable cores]", [&](const std::string& text) {
    engine.threads = parse_integer(text, 0, kMostThreads);
  });
  command.option(
      "--optimization-level", "N", "0 times nothing, 5 tries the most tactics [3]",
      [&](const std::string& text) { engine.optimization_level = parse_integer(text, 0, 5); });
}

void ModelFlags::add_build_flags(Command command) {
  EngineOptions& engine = session.engine;
  add_device_flags(command, engine);
  command.option("--workspace-limit", "SIZE",
                 "The most scratch memory for one layer, such as 64MiB",
                 [&](const std::string& text) { engine.workspace_limit = parse_byte_count(text); });
  command.flag(
      "--skip-padding", [&] { engine.skip_padding = true; },
      "Give zeros for the tokens that attention's masks hide");
  add_plugins_flag(command, engine.plugins);
  command.option("--trt-config-script", "FILE.py[:FUNCTION]",
                 "A function, load_config, that edits a dictionary of build options",
                 config_script_);
}

void ModelFlags::add_input_flags(Command command) {
  add_shapes_flag(command, "--input-shapes",
                  "Shapes to generate inputs of, and to tune a model for", session.input_shapes);
  const auto add_range_flag = [&](int index, std::string_view name, Ints ShapeRange::* member,
                                  const std::string& help) {
    command.list(fmt::format("--{}-shapes", name), "SHAPE", help,
                 [this, index, member](const Words& words) {
                   std::vector<Profile>& profiles = session.engine.profiles;
                   const std::size_t profile = uses_of_range_flag_[index]++;
                   if (profile == profiles.size()) profiles.emplace_back();
                   for (const auto& [input, shape] :
                        parse_shapes(words, dialect().defaults.forgives_inputs)) {
                     profiles[profile][input].*member = shape;
                   }
                 });
  };
  add_range_flag(0, "min", &ShapeRange::min, "The smallest shapes; the nth use is for profile n");
  add_range_flag(1, "opt", &ShapeRange::opt, "The shapes to tune that profile for");
  add_range_flag(2, "max", &ShapeRange::max, "Its largest shapes");
  add_data_flags(command, session);
}

void add_data_flags(Command command, SessionOptions& session) {
  session.forgives_inputs = command.dialect().defaults.forgives_inputs;
  command.list("--load-inputs", "FILE",
               ".npz, .npy, .safetensors, .pb, Polygraphy's JSON or a folder",
               [&](const Words& paths) {
                 session.input_files.insert(session.input_files.end(), paths.begin(), paths.end());
               });
  command.option("--seed", "N", "For generated inputs [1]",
                 [&](const std::string& text) { session.seed = parse_integer(text, 0); });
  add_named_values(command, "--val-range", "[LOW,HIGH]", "The values of generated inputs",
                   session.value_ranges, parse_range);
  command.option("--data-loader-script", "FILE.py[:FUNCTION]",
                 "Inputs from a function, load_data, that yields dictionaries of arrays",
                 session.data_loader_script);
  command.dialect().rewrite.add_data_flags(command, session);
}

void add_iterations_flag(Command command, SessionOptions& session) {
  const int least = command.dialect().defaults.checks.allows_empty_checks ? 0 : 1;
  command.option("--iterations", "N", "How many sets of inputs to generate [1]",
                 [&session, least](const std::string& text) {
                   session.iterations = parse_integer(text, least);
                 });
}

void add_plugins_flag(Command command, Words& paths) {
  command.list("--plugins", "LIBRARY", "Plugin libraries whose ops the model uses",
               [&paths](const Words& words) {
                 for (const std::string& path : words) {
                   if (is_tensorrt_plugin_library(path)) {
                     log(LogLevel::notice,
                         "'{}' is not loaded: Tinforge has its operators built in", path);
                   } else {
                     paths.push_back(path);
                   }
                 }
               });
}

void ModelFlags::add_cache_flags(Command command) {
  command.option("--cache-dir", "DIR", "[TINFORGE_CACHE_DIR, ~/.cache/tinforge]",
                 session.engine.cache.directory);
  command.flag("--no-cache", skips_cache_, "Neither read nor write the cache");
  command.flag("--force-rebuild", forces_rebuild_, "Time and compile everything again");
  command.flag("--never-build", never_builds_, "Fail rather than time or compile anything");
}

SessionOptions ModelFlags::options() const {
  SessionOptions options = session;
  dialect().defaults.complete_session(options);
  const bool generates = options.has_ranges() || options.iterations > 1;
  if (generates + !options.input_files.empty() + !options.data_loader_script.empty() > 1) {
    fail<UsageError>(
        "inputs come from one of --load-inputs, --data-loader-script and the generator "
        "(--val-range, --iterations)");
  }
  precision_.apply(options, dialect().defaults);
  if (skips_cache_ + forces_rebuild_ + never_builds_ > 1) {
    fail<UsageError>("--no-cache, --force-rebuild and --never-build exclude each other");
  }
  if (skips_cache_) options.engine.cache.mode = CacheMode::off;
  if (forces_rebuild_) options.engine.cache.mode = CacheMode::force_rebuild;
  if (never_builds_) options.engine.cache.mode = CacheMode::never_build;
  if (!config_script_.empty()) configure_by_script(config_script_, options);
  options.engine.progress = show_progress;
  return options;
}

Session ModelFlags::open() const {
  Session opened(options());
  clear_progress();
  return opened;
}

}  // namespace tinforge
