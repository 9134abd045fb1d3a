// Polygraphy's other names for verbs, flags and values.
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/data_type.hpp"
#include "base/error.hpp"
#include "cli/common/shapes.hpp"
#include "cli/polygraphy/parts.hpp"
#include "cli/polygraphy/polygraphy.hpp"

namespace tinforge::polygraphy {
namespace {

struct Alias {
  const char* name;
  const char* flag;

  // In `surgeon extract`, for one, --inputs is a flag of its own.
  bool holds_in(const Command& verb) const { return verb.has_flag(flag) && !verb.has_flag(name); }
};

constexpr auto kAliases = std::to_array<Alias>({
    {"--abs-tol", "--atol"},
    {"--artifacts-dir", "--art-dir"},
    {"--builder-optimization-level", "--optimization-level"},
    {"--calib-base-cls", "--calibration-method"},
    {"--calibration-base-class", "--calibration-method"},
    {"--calibration-base-cls", "--calibration-method"},
    {"--check-inference", "--check"},
    {"--compare-func", "--compare"},
    {"--convert-to", "--display-as"},
    {"--direction", "--dir"},
    {"--do-shape-inference", "--shape-inference"},
    {"--execution-providers", "--providers"},
    {"--ext", "--external-data-dir"},
    {"--external-data-path", "--save-external-data"},
    {"--fail-returncode", "--fail-code"},
    {"--gen", "--gen-script"},
    {"--ignore-fail-returncode", "--ignore-fail-code"},
    {"--inputs", "--input-shapes"},
    {"--intermediate-artifact", "--iter-artifact"},
    {"--iteration-info", "--iter-info"},
    {"--iters", "--iterations"},
    {"--load-external-data", "--external-data-dir"},
    {"--load-input-data", "--load-inputs"},
    {"--load-results", "--load-outputs"},
    {"--load-tactic-replay", "--load-tactics"},
    {"--memory-pool-limit", "--pool-limit"},
    {"--minimal-good", "--min-good"},
    {"--model-inputs", "--model-input-shapes"},
    {"--num-const-fold-passes", "--num-passes"},
    {"--override-inputs", "--override-input-shapes"},
    {"--pluginref", "--reference"},
    {"--postprocess-func", "--postprocess"},
    {"--reduce-op", "--scatter-op"},
    {"--rel-tol", "--rtol"},
    {"--save-input-data", "--save-inputs"},
    {"--save-results", "--save-outputs"},
    {"--save-tactic-replay", "--save-tactics"},
    {"--strip-plan", "--strip-weights"},
    {"--tensor-datatypes", "--tensor-dtypes"},
    {"--trt-cpps", "--trt-config-postprocess-script"},
    {"--trt-max-shapes", "--max-shapes"},
    {"--trt-min-shapes", "--min-shapes"},
    {"--trt-npps", "--trt-network-postprocess-script"},
    {"--trt-opt-shapes", "--opt-shapes"},
    {"--use-tftrt", "--tftrt"},
});

// Tinforge's own flags that Polygraphy's could be mistaken for when they are cut short.
constexpr auto kNotPolygraphys = std::to_array<std::string_view>({"--cache-dir",
                                                                  "--calibration-method",
                                                                  "--calibration-percentile",
                                                                  "--device",
                                                                  "--force-rebuild",
                                                                  "--fp32",
                                                                  "--guard-inputs",
                                                                  "--json",
                                                                  "--knobs",
                                                                  "--max-error",
                                                                  "--max-shapes",
                                                                  "--min-shapes",
                                                                  "--never-build",
                                                                  "--no-cache",
                                                                  "--no-guard",
                                                                  "--opt-shapes",
                                                                  "--optimization-level",
                                                                  "--reference",
                                                                  "--refit-from",
                                                                  "--report",
                                                                  "--strip-weights",
                                                                  "--threads",
                                                                  "--top-k",
                                                                  "--workspace",
                                                                  "--workspace-limit"});

std::string flag_in(const std::string& word) { return word.substr(0, word.find('=')); }

// `precision SEARCH --mode DIRECTION` is `debug precision --mode SEARCH --dir DIRECTION`.
Words with_own_verbs(Words words) {
  if (words.empty() || words[0] != "precision") return words;
  if (words.size() > 1 && !words[1].starts_with('-')) {
    const auto end = std::ranges::find_if(words, [](const std::string& word) {
      return word == "--check" || word == "--check-inference";
    });
    const auto mode = std::ranges::find(words.begin(), end, "--mode", flag_in);
    if (mode != end) {
      mode->replace(0, flag_in(*mode).size(), "--dir");
    } else if (words[1] != "worst-first") {
      words.insert(words.begin() + 2, "--dir=reverse");
    }
    words[1].insert(0, "--mode=");
  }
  words.insert(words.begin(), "debug");
  return words;
}

std::optional<ShapeMap> shapes_in(const std::string& word) {
  try {
    return parse_shapes({word}, true);
  } catch (const UsageError&) {
    return std::nullopt;
  }
}

// x,1x3 is x:1x3. In x:1,3 the brackets were forgotten.
std::string with_own_shape(const std::string& word) {
  const std::size_t comma = word.find(',');
  if (comma == std::string::npos || comma + 1 == word.size() || shapes_in(word)) return word;
  const std::string name = word.substr(0, comma);
  std::string own = name + ":" + word.substr(comma + 1);
  const ShapeMap shapes = shapes_in(own).value_or(ShapeMap());
  if (!shapes.contains(name)) return word;
  return shapes.at(name).size() == 1 && word.find(':') < comma ? word : own;
}

// NAME,VALUE is NAME:VALUE. Commas inside a range or a function's arguments are the value's own.
std::string with_own_separator(std::string word) {
  const std::size_t colon = word.rfind(':');
  const std::size_t start = colon == std::string::npos ? 0 : colon + 1;
  const std::size_t comma = word.find(',', start);
  if (comma < word.find_first_of("[(", start) && word.find('=', start) == std::string::npos) {
    word[comma] = ':';
  }
  return word;
}

// NAME,TYPE and NAME,SHAPE,TYPE are the same with colons.
std::string with_own_declaration(std::string word, bool has_shape) {
  const std::size_t last = word.rfind(',');
  if (last == 0 || last == std::string::npos) return word;
  const std::string type = word.substr(last + 1);
  if (type != "auto" && !parse_data_type(type)) return word;
  const std::size_t shape = word[last - 1] == ']' ? word.rfind('[') : last - 1;
  const std::size_t first = has_shape ? word.rfind(',', shape) : last;
  if (first != std::string::npos) word[first] = word[last] = ':';
  return word;
}

std::string own_value(const std::string& flag, const std::string& form, const std::string& value) {
  static const std::map<std::string, std::string> calibrators{
      {"IInt8MinMaxCalibrator", "min-max"},
      {"IInt8EntropyCalibrator", "entropy"},
      {"IInt8EntropyCalibrator2", "entropy"},
      {"IInt8LegacyCalibrator", "percentile"}};
  if (flag == "--calibration-method" && calibrators.contains(value)) return calibrators.at(value);
  if (form == "SHAPE") return with_own_shape(value);
  if (form == "NAME:TYPE") return with_own_declaration(value, false);
  if (form == "NAME:SHAPE:TYPE") return with_own_declaration(value, true);
  return form.starts_with("[NAME:]") ? with_own_separator(value) : value;
}

}  // namespace

std::string own_name(const Command& verb, const std::string& name) {
  for (const Alias& alias : kAliases) {
    if (name == alias.name && alias.holds_in(verb)) return alias.flag;
  }
  return name;
}

std::string whole_name(const Command& verb, const std::string& start) {
  Words names = verb.flag_names();
  for (const Alias& alias : kAliases) {
    if (alias.holds_in(verb)) names.emplace_back(alias.name);
  }
  if (std::ranges::count(names, start) > 0) return start;
  std::erase_if(names, [&](const std::string& name) { return !name.starts_with(start); });
  const auto is_own = [](const std::string& name) {
    return std::ranges::count(kNotPolygraphys, name) > 0;
  };
  if (!std::ranges::all_of(names, is_own)) std::erase_if(names, is_own);
  for (const std::string& name : names) {
    if (own_name(verb, name) != own_name(verb, names[0]))
      fail<UsageError>("{} could be {} or {}", start, names[0], name);
  }
  return names.empty() ? start : names[0];
}

bool adds_up(const std::string& flag) {
  return flag == "--min-shapes" || flag == "--opt-shapes" || flag == "--max-shapes" ||
         flag == "--guard-inputs" || flag == "--knobs" || flag == "--refit-from";
}

std::string describe_aliases(const Command& verb) {
  std::string lines;
  for (const Alias& alias : kAliases) {
    if (alias.holds_in(verb)) lines += fmt::format("\n{} is {}", alias.name, alias.flag);
  }
  return lines.empty() ? "" : "OTHER SPELLINGS:" + lines;
}

Rewrite spellings() {
  return {with_own_verbs, with_own_names, own_value, add_flags, add_range_flags};
}

}  // namespace tinforge::polygraphy
