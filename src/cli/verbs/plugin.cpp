#include "cli/verbs/plugin.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "base/file_ledger.hpp"
#include "base/targets.hpp"
#include "base/text.hpp"
#include "cli/common/onnx_flags.hpp"
#include "cli/common/terminal.hpp"
#include "formats/json.hpp"
#include "tools/plugins/bundles.hpp"
#include "tools/plugins/patterns.hpp"

namespace tinforge {
namespace {

struct BundleFlags {
  BundleRequest request;
  std::string path;
  std::string expected;
  bool prints_json = false;
};

struct PatternFlags {
  std::string path;
  ModelRequest request;
  std::string folder;
  Words included;
  Words excluded;
  std::string config;
  std::string output;
  OnnxSaveOptions saving;

  std::string or_beside_model(const std::string& given, const char* name) const {
    return given.empty() ? std::filesystem::path(path).replace_filename(name).string() : given;
  }
};

void print_bundles(const std::vector<FoundBundle>& found, bool prints_json) {
  Json manifests = Json::object();
  for (const auto& [place, bundle, is_embedded] : found) {
    manifests[place] = parse_json(bundle.manifest);
    if (prints_json || !is_shown(Severity::info)) continue;
    print_result(
        fmt::format("{}: {} cubin(s), SHA-256 {}", place, bundle.variants.size(), bundle.digest));
    Table rows{{"kernel", "for", "signature", "threads", "bytes", "compiler"}};
    for (const KernelVariant& one : bundle.variants) {
      rows.push_back({one.name, fmt::format("sm_{}", one.architecture), signature_of(one),
                      std::to_string(one.threads), std::to_string(one.cubin.size()), one.producer});
    }
    print_table(rows, "lllrr");
  }
  if (prints_json) print_line(to_text({{"bundles", manifests}}));
}

int compile(BundleFlags flags) {
  BundleRequest& request = flags.request;
  if (request.folder.empty()) fail<UsageError>("give the folder to write with -o");
  if (request.architectures.empty()) request.architectures = {80, 86, 89, 90, 120};
  print_bundles({{request.folder, compile_bundle(request)}}, flags.prints_json);
  return 0;
}

int inspect(const BundleFlags& flags) {
  const std::vector<FoundBundle> found = inspect_bundles(flags.path);
  if (!flags.expected.empty()) {
    const std::string digest = inspect_bundles(flags.expected)[0].bundle.digest;
    if (std::ranges::none_of(found, [&](const auto& one) { return one.bundle.digest == digest; })) {
      fail<FileError>("'{}' holds other kernels than '{}'", flags.path, flags.expected);
    }
  }
  print_bundles(found, flags.prints_json);
  return 0;
}

Patterns chosen_patterns(const PatternFlags& flags) {
  if (flags.folder.empty()) fail<UsageError>("give the folder of patterns with --plugin-dir");
  if (!flags.included.empty() && !flags.excluded.empty()) {
    fail<UsageError>("--include excludes --exclude");
  }
  Patterns patterns = find_patterns(flags.folder);
  if (patterns.empty())
    print_message("warning", fmt::format("'{}' holds no NAME/pattern.py", flags.folder));
  const Words& named = flags.included.empty() ? flags.excluded : flags.included;
  for (const std::string& name : named) {
    if (patterns.contains(name)) continue;
    print_message("warning", fmt::format("'{}' has no plugin '{}'", flags.folder, name));
  }
  std::erase_if(patterns, [&](const auto& pattern) {
    return (std::ranges::count(named, pattern.first) > 0) == flags.included.empty();
  });
  return patterns;
}

int match(const PatternFlags& flags, bool saves) {
  const Patterns patterns = chosen_patterns(flags);
  const LoadedModel loaded = load_model(flags.path, flags.request);
  const std::string output = flags.or_beside_model(flags.output, "config.yaml");
  if (saves) declare_output(output, "--output");
  const PatternReport report = match_patterns(loaded.model, patterns);
  Words counts;
  for (const auto& [name, count] : report.counts) {
    counts.push_back(fmt::format("'{}': {}", name, count));
  }
  print_result("the following plugins matched:");
  print_result(fmt::format("{{{}}}", fmt::join(counts, ", ")));
  if (!saves) return 0;
  write_file(output, report.config);
  print_result("Matching subgraphs saved to " + output);
  return 0;
}

int replace(const PatternFlags& flags) {
  const std::string config = flags.or_beside_model(flags.config, "config.yaml");
  const std::string output = flags.or_beside_model(flags.output, "replaced.onnx");
  const Patterns patterns = flags.folder.empty() ? Patterns() : find_patterns(flags.folder);
  declare_input(config);
  declare_output(output, "--output");
  LoadedModel loaded = load_model(flags.path, flags.request);
  for (const auto& [name, instances, replaced] : replace_matches(loaded.model, config, patterns)) {
    print_result(fmt::format("replaced {} instances of {} plugin", replaced, name));
    if (replaced == instances) continue;
    print_message("warning", fmt::format("not all instances of {} were replaced", name));
  }
  save_model(loaded, output, flags.saving);
  return 0;
}

auto append_to(Words& all) {
  return [&all](const Words& words) { all.insert(all.end(), words.begin(), words.end()); };
}

void add_bundle_verbs(Command plugin) {
  const auto flags = std::make_shared<BundleFlags>();
  BundleRequest& request = flags->request;
  Command compiling = plugin.verb("compile", "Compile CUDA C++ and Triton kernels, with no GPU",
                                  [flags] { return compile(*flags); });
  compiling.positionals("KERNELS", request.lists, "JSON files that list the kernels");
  compiling.option("-o,--output", "DIR", "The folder of the bundle", request.folder);
  compiling.list("--architectures", "SM", "Such as 90 or sm_90 [80 86 89 90 120]",
                 [&request](const Words& words) {
                   for (const std::string& word : words) {
                     for (std::string_view one : split(word, ',')) {
                       if (one.starts_with("sm_")) one.remove_prefix(3);
                       request.architectures.push_back(parse_integer(std::string(one), 75, 255));
                     }
                   }
                 });
  compiling.list("--include-dirs", "DIR", "Where CUDA C++ finds headers, beside its own folder",
                 append_to(request.include_folders));
  Command inspecting =
      plugin.verb("inspect", "Verify the kernels in a bundle, a library or a wheel",
                  [flags] { return inspect(*flags); });
  inspecting.positional("PATH", flags->path, "What to verify; none of it is run");
  inspecting.option("--bundle", "DIR", "It must hold the kernels of this bundle", flags->expected);
  for (Command command : {compiling, inspecting}) {
    command.flag("--json", flags->prints_json, "Print one JSON object");
  }
}

void add_pattern_verbs(Command plugin) {
  const auto flags = std::make_shared<PatternFlags>();
  Command listing = plugin.verb("list", "Count the parts of a model that plugins can stand for",
                                [flags] { return match(*flags, false); });
  Command matching = plugin.verb("match", "Also write those parts to config.yaml",
                                 [flags] { return match(*flags, true); });
  Command replacing = plugin.verb("replace", "Make each part in config.yaml a plugin's node",
                                  [flags] { return replace(*flags); });
  for (Command command : {listing, matching, replacing}) {
    command.positional("MODEL", flags->path, "An ONNX model");
    command.option("--plugin-dir", "DIR", "It holds NAME/pattern.py for each plugin",
                   flags->folder);
    add_loading_flags(command.group("LOADING"), flags->request);
    add_shape_inference_flags(command.group("LOADING"), flags->request);
    add_output_flags(command.group("LOADING"), "onnx-", flags->request.outputs);
  }
  for (Command command : {listing, matching}) {
    command.list("--include", "NAME", "Only these plugins", append_to(flags->included));
    command.list("--exclude", "NAME", "All plugins but these", append_to(flags->excluded));
  }
  matching.output("-o,--output", "FILE", "[config.yaml beside the model]", flags->output);
  replacing.option("--config", "FILE", "[config.yaml beside the model]", flags->config);
  replacing.output("-o,--output", "FILE", "[replaced.onnx beside the model]", flags->output,
                   "MODEL");
  add_saving_flags(replacing, flags->saving);
}

}  // namespace

void add_plugin(Command root) {
  const Command plugin =
      root.verb("plugin", "Compile a plugin's kernels, or put its ops in a model");
  add_bundle_verbs(plugin);
  add_pattern_verbs(plugin);
}

}  // namespace tinforge
