#include "cli/polygraphy/polygraphy.hpp"

#include <algorithm>
#include <map>

#include "base/log.hpp"
#include "cli/polygraphy/parts.hpp"

namespace tinforge::polygraphy {
namespace {

// A shape that is left out is the one before it: input, min, opt, max, next min.
void carry_shapes_over(ShapeMap last, std::vector<Profile>& profiles) {
  for (Profile& profile : profiles) {
    for (const auto member : {&ShapeRange::min, &ShapeRange::opt, &ShapeRange::max}) {
      for (const auto& [name, range] : profile) {
        if (!(range.*member).empty()) last[name] = range.*member;
      }
      for (const auto& [name, shape] : last) profile[name].*member = shape;
    }
  }
}

void complete_session(SessionOptions& options) {
  options.generator = InputGenerator::random_state;
  options.coerces_inputs = true;
  options.caches_made_up_ranges = true;
  carry_shapes_over(options.input_shapes, options.engine.profiles);
  const bool generates = options.has_ranges() || options.iterations != 1;
  if (!generates || options.input_files.empty() == options.data_loader_script.empty()) return;
  log(LogLevel::warning, "the inputs are given, so the flags that generate some have no effect");
  options.value_ranges.clear();
  options.integer_range.reset();
  options.float_range.reset();
  options.iterations = 1;
}

// The verbs would ask for these themselves, but only once the line has been parsed.
void require_flags(Command verb) {
  static const std::map<std::string, Words> required{
      {"--output",
       {"convert", "extract", "insert", "onnx-gs", "prune", "sanitize", "shard", "to-input",
        "trt-config", "trt-network", "weight-reconstruct", "weight-strip"}},
      {"--inputs", {"insert"}},
      {"--outputs", {"insert"}},
      {"--op", {"insert"}},
      {"--until", {"build", "repeat"}},
      {"--plugin-dir", {"list", "match"}},
      {"--hint", {"shard"}}};
  for (const auto& [flag, verbs] : required) {
    if (verb.has_flag(flag) && std::ranges::count(verbs, verb.name()) > 0) verb.require(flag);
  }
}

}  // namespace

Dialect dialect(std::string command_line) {
  const Defaults defaults{.checks = {.compare = {.rule = CompareRule::simple},
                                     .validates_after_postprocess = true,
                                     .allows_empty_checks = true,
                                     .allows_unpaired_iterations = true,
                                     .allows_other_outputs = true},
                          .complete_session = complete_session,
                          .fails_after_parsing = true,
                          .forgives_inputs = true,
                          .copies_lines = true,
                          .keeps_unused_inputs = true,
                          .shows_original_model = true,
                          .version_flags = "-v,--version",
                          .unknown_flags_failure = "Unrecognized Options"};
  Rewrite rewrite = spellings();
  rewrite.arrange = as_argparse_reads;
  rewrite.add_flags = [](Command verb) {
    verb.footer(describe_aliases(verb));
    add_flags(verb);
    require_flags(verb);
  };
  return {defaults, tagged_reporter(std::move(command_line)), std::move(rewrite)};
}

}  // namespace tinforge::polygraphy
