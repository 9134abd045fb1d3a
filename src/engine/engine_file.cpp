// The sections are "source" (JSON), "structure", a "weight" for each, and for each target a
// "target" (JSON), "choices" and "compiled". Readers skip sections and JSON members that they do
// not know.
#include "engine/engine_file.hpp"

#include <algorithm>
#include <array>
#include <list>
#include <span>

#include "base/bytes.hpp"
#include "base/file_changes.hpp"
#include "engine/options.hpp"

namespace tinforge {
namespace {

constexpr int kSourceVersion = 1;
constexpr std::array<std::string_view, 2> kKindNames{"onnx", "calls"};

Json describe_source(const EngineFile& engine) {
  const Source& source = engine.source;
  Json weights = Json::array();
  for (const OnnxModel::Weight& weight : source.model.weights) weights.push_back(weight.name);
  Json description = describe_settings(engine.settings);
  description["findings"] = describe_findings(engine.findings);
  description["version"] = kSourceVersion;
  description["kind"] = kKindNames.at(static_cast<std::size_t>(source.kind));
  description["weights"] = weights;
  if (!source.plugin_names.empty()) description["plugins"] = source.plugin_names;
  return description;
}

std::string_view section_named(std::span<const Section> sections, std::string_view name) {
  const auto found = std::ranges::find(sections, name, &Section::name);
  if (found == sections.end()) fail<FileError>("it has no {} section", name);
  return bytes_of(found->bytes);
}

Source parse_source(const Json& description, const std::vector<Section>& sections) {
  const auto* kind = std::ranges::find(kKindNames, description.at("kind").get<std::string>());
  if (description.at("version") != kSourceVersion || kind == kKindNames.end()) {
    fail<FileError>("it needs a later release of Tinforge");
  }
  Source source{static_cast<SourceKind>(kind - kKindNames.begin()),
                {std::string(section_named(sections, "structure"))}};
  source.plugin_names = description.value("plugins", std::vector<std::string>());
  std::vector<OnnxModel::Weight>& weights = source.model.weights;
  for (const Section& section : sections) {
    if (section.name != "weight") continue;
    weights.push_back({description.at("weights").at(weights.size()), section.bytes});
  }
  if (weights.size() != description.at("weights").size()) fail<FileError>("it lacks some weights");
  return source;
}

std::string_view take_field(std::string_view& bytes) {
  constexpr std::size_t kPrefix = sizeof(std::uint64_t);
  if (bytes.size() < kPrefix || record_at<std::uint64_t>(bytes) > bytes.size() - kPrefix) {
    fail<FileError>("its tactic choices are damaged");
  }
  const std::string_view field = bytes.substr(kPrefix, record_at<std::uint64_t>(bytes));
  bytes.remove_prefix(kPrefix + field.size());
  return field;
}

std::string describe_target(const CompiledTarget& target) {
  Json description = {{"device", target.device},
                      {"fingerprint", target.fingerprint},
                      {"compatibility", target.compatibility},
                      {"build", target.build}};
  if (target.ranks > 0) description["ranks"] = target.ranks;
  if (target.described) description["described"] = parse_json(serialize_gpu(*target.described));
  return to_text(description);
}

// From the first section of each name.
CompiledTarget parse_target(std::span<const Section> sections) {
  const Json description = parse_json(section_named(sections, "target"));
  CompiledTarget target{description.at("device"),
                        description.at("fingerprint"),
                        description.value("compatibility", ""),
                        description.at("build"),
                        description.value("ranks", 0),
                        parse_choices(section_named(sections, "choices"))};
  const auto compiled = std::ranges::find(sections, "compiled", &Section::name);
  if (compiled != sections.end()) target.compiled = bytes_of(compiled->bytes);
  if (description.contains("described"))
    target.described = parse_gpu(to_text(description.at("described")));
  return target;
}

EngineFile parse_engine_file(const Tensor& file) {
  const std::vector<Section> sections = read_sections(file);
  const Json source = parse_json(section_named(sections, "source"));
  EngineFile engine{parse_source(source, sections), parse_settings(source)};
  if (source.contains("findings")) engine.findings = parse_findings(source.at("findings"));
  engine.target = parse_target(sections);
  const auto first = std::ranges::find(sections, "target", &Section::name);
  for (auto section = first + 1; section != sections.end(); ++section) {
    if (section->name == "target")
      engine.other_targets.push_back(parse_target({section, sections.end()}));
  }
  return engine;
}

}  // namespace

void write_engine_file(const EngineFile& engine, const ByteSink& sink) {
  const std::string source = to_text(describe_source(engine));
  std::vector<Section> sections{{"source", byte_tensor(source, {})},
                                {"structure", byte_tensor(engine.source.model.structure, {})}};
  std::list<std::string> texts;
  const auto add = [&](const CompiledTarget& target) {
    sections.push_back({"target", byte_tensor(texts.emplace_back(describe_target(target)), {})});
    sections.push_back(
        {"choices", byte_tensor(texts.emplace_back(serialize_choices(target.choices)), {})});
    sections.push_back({"compiled", byte_tensor(target.compiled, {})});
  };
  add(engine.target);
  std::ranges::for_each(engine.other_targets, add);
  for (const OnnxModel::Weight& weight : engine.source.model.weights) {
    sections.push_back({"weight", weight.bytes});
  }
  while_unchanged(files_of(engine.source), [&] { write_sections(sections, sink); });
}

EngineFile read_engine_file(const Tensor& file, std::string_view subject) {
  const MappedFile* mapped = find_mapped_file(file.data(), file.bytes());
  return while_unchanged(mapped == nullptr ? MappedFiles() : MappedFiles{mapped}, [&] {
    return while_reading(subject, [&] { return parse_engine_file(file); });
  });
}

std::string engine_file_bytes(const EngineFile& engine) {
  std::string content;
  write_engine_file(engine, [&](std::string_view bytes) { content += bytes; });
  return content;
}

std::string serialize_gpu(const GpuDescription& gpu) {
  return to_text({{"name", gpu.name},
                  {"architecture", gpu.architecture},
                  {"multiprocessors", gpu.multiprocessors},
                  {"fewest_multiprocessors", gpu.fewest_multiprocessors},
                  {"fingerprint", gpu.fingerprint}});
}

GpuDescription parse_gpu(std::string_view text) {
  constexpr std::int64_t kMostMultiprocessors = 1 << 16;
  return while_reading("the description of a GPU is damaged", [&] {
    const Json json = parse_json(text);
    const GpuDescription gpu{json.at("name"), json.at("architecture"), json.at("multiprocessors"),
                             json.at("fewest_multiprocessors"), json.at("fingerprint")};
    if (gpu.fewest_multiprocessors < 1 || gpu.multiprocessors < gpu.fewest_multiprocessors ||
        gpu.multiprocessors > kMostMultiprocessors) {
      fail<FileError>("its multiprocessors are out of range");
    }
    return gpu;
  });
}

std::string serialize_choices(const TuningEntries& choices) {
  std::string bytes;
  for (const auto& [key, value] : choices) {
    bytes.append(bytes_of(std::uint64_t{key.size()})).append(key);
    bytes.append(bytes_of(std::uint64_t{value.size()})).append(value);
  }
  return bytes;
}

TuningEntries parse_choices(std::string_view bytes) {
  TuningEntries choices;
  while (!bytes.empty()) {
    const std::string key(take_field(bytes));
    choices[key] = take_field(bytes);
  }
  return choices;
}

}  // namespace tinforge
