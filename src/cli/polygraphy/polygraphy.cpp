#include "cli/polygraphy/polygraphy.hpp"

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
  carry_shapes_over(options.input_shapes, options.engine.profiles);
  const bool generates = options.has_ranges() || options.iterations > 1;
  if (!generates || options.input_files.empty() == options.data_loader_script.empty()) return;
  log(LogLevel::warning, "the inputs are given, so the flags that generate some have no effect");
  options.value_ranges.clear();
  options.integer_range.reset();
  options.float_range.reset();
  options.iterations = 1;
}

}  // namespace

Dialect dialect(std::string command_line) {
  const Defaults defaults{.checks = {.compare = {.rule = CompareRule::simple},
                                     .validates_after_postprocess = true,
                                     .allows_empty_checks = true,
                                     .allows_unpaired_iterations = true,
                                     .allows_other_outputs = true},
                          .complete_session = complete_session,
                          .shows_original_model = true,
                          .version_flags = "-v,--version",
                          .unknown_flags_failure = "Unrecognized Options"};
  Rewrite rewrite = spellings();
  rewrite.flag = [unaliased = rewrite.flag](const Command& verb, const std::string& word) {
    return unaliased(verb, with_whole_name(verb, word));
  };
  rewrite.add_flags = [](Command verb) {
    verb.footer(describe_aliases(verb));
    add_flags(verb);
  };
  return {defaults, tagged_reporter(std::move(command_line)), std::move(rewrite)};
}

}  // namespace tinforge::polygraphy
