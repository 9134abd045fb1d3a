#include "cli/verbs/tune.hpp"

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "base/file_ledger.hpp"
#include "cli/common/model_flags.hpp"
#include "cli/common/terminal.hpp"
#include "engine/open.hpp"
#include "formats/json.hpp"
#include "formats/tensor_files.hpp"
#include "tools/compare/rules.hpp"
#include "tools/tune/sweep.hpp"

namespace tinforge {
namespace {

struct TuneFlags : ModelFlags {
  SweepOptions sweep{.stores_winner = true};
  BenchOptions bench{.warm_up_seconds = 0.1, .seconds = 1};
  std::string route_file;
  std::string reference_file;
  AccuracyRule accuracy{LossKind::relative, 1e-4};
  bool has_accuracy_rule = false;
  bool is_dry_run = false;
  bool lists_knobs = false;
};

void print_knobs() {
  Table rows{{"knob", "default", "values", "what it does"}};
  for (const Knob& knob : all_knobs()) {
    std::string values;
    for (const std::string& value : knob.values) values += (values.empty() ? "" : "|") + value;
    rows.push_back({knob.name, knob.default_value, values.empty() ? "N" : values, knob.help});
  }
  print_table(rows);
}

std::string changes_of(const std::string& route) {
  const Knobs knobs = without_defaults(knobs_of(parse_route(route)));
  return knobs.empty() ? "the defaults" : to_string(Route(knobs.begin(), knobs.end()));
}

std::string outcome_of(const TrialRecord& trial) {
  if (!trial.has_succeeded()) return "failed: " + trial.error;
  if (trial.same_as) return fmt::format("the engine of trial {}", *trial.same_as);
  return describe_seconds(*trial.milliseconds / 1e3);
}

std::vector<TestCase> cases_of(const Session& session, const std::string& reference_file) {
  std::vector<TestCase> cases;
  for (const TensorMap& inputs : session.inputs()) cases.push_back({inputs});
  if (reference_file.empty()) return cases;
  const std::vector<TensorMap> references = load_inputs(reference_file);
  if (references.size() != cases.size()) {
    fail<InputError>("'{}' holds {} sets of outputs for {} of inputs", reference_file,
                     references.size(), cases.size());
  }
  for (std::size_t i = 0; i < cases.size(); ++i) {
    if (references[i].empty()) fail<InputError>("'{}' holds no outputs", reference_file);
    for (const auto& [name, tensor] : references[i]) {
      index_of(session.engine()->declared().outputs, name, "output");
      if (is_all_nan(tensor)) {
        fail<InputError>("'{}' of '{}' is all NaN, so it checks nothing", name, reference_file);
      }
    }
    cases[i].references = references[i];
  }
  return cases;
}

TuneSubject subject_of(const TuneFlags& flags) {
  SessionOptions session = flags.options();
  session.engine.progress = {};
  session.engine.input_shapes = session.input_shapes;
  TuneSubject subject{session.path, session.input_files, session.engine};
  subject.open = [session, &flags](const Knobs& knobs, const TacticOptions& tactics) {
    SessionOptions own = session;
    own.engine.knobs = knobs;
    own.engine.tactics = tactics;
    const Session opened(own);
    return Contender{opened.engine(), cases_of(opened, flags.reference_file)};
  };
  subject.bench = flags.bench;
  subject.data_files.insert(subject.data_files.end(), session.guard_files.begin(),
                            session.guard_files.end());
  if (!flags.reference_file.empty()) {
    subject.accuracy = flags.accuracy;
    subject.data_files.push_back(flags.reference_file);
  }
  return subject;
}

void print_sweep_json(const SweepResult& result, const SweepOptions& options) {
  Json trials = Json::array();
  for (const TrialRecord& trial : result.trials) trials.push_back(parse_json(to_line(trial)));
  const Json summary = {
      {"knobs", without_defaults(knobs_of(parse_route(result.best->route)))},
      {"trial", result.best->number},
      {"latency_ms", *result.best->milliseconds},
      {"ratio_to_default", result.ratio_to_default ? Json(*result.ratio_to_default) : Json()},
      {"complete", result.is_complete},
      {"stored", result.is_stored},
      {"journal", options.journal},
      {"trials", trials}};
  fmt::println("{}", to_text(summary));
}

void print_sweep(const SweepResult& result, const SweepOptions& options) {
  Table rows{{"winner", changes_of(result.best->route)},
             {"latency", describe_seconds(*result.best->milliseconds / 1e3)}};
  if (result.is_default) {
    rows.push_back({"gain", "none: no route is faster beyond the noise"});
  } else if (result.ratio_to_default) {
    rows.push_back({"gain", fmt::format("{:.1f}% less time than the default, timed in turns",
                                        100 * (1 - *result.ratio_to_default))});
  }
  rows.push_back(
      {"trials", fmt::format("{} of {} succeeded{}",
                             std::ranges::count_if(result.trials, &TrialRecord::has_succeeded),
                             result.trials.size(),
                             result.is_complete ? "" : "; add --continue for the rest")});
  rows.push_back({"journal", options.journal});
  rows.push_back({"cache", result.is_stored ? "later builds with these options use the winner"
                                            : "the winner is not stored; give it with --knobs"});
  if (!options.engine_path.empty()) rows.push_back({"saved", options.engine_path});
  print_table(rows);
}

void check(const TuneFlags& flags) {
  if (flags.session.path.empty()) fail<UsageError>("MODEL is required");
  if (!flags.route_file.empty() && !flags.sweep.expression.empty()) {
    fail<UsageError>("--routes and --route-file exclude each other");
  }
  if (flags.has_accuracy_rule && flags.reference_file.empty()) {
    fail<UsageError>("--accuracy-algorithm and --accuracy-threshold need --load-outputs");
  }
  if (is_engine_file(flags.session.path)) {
    fail<InputError>("'{}' is an engine file; tune the ONNX model", flags.session.path);
  }
}

int tune(const TuneFlags& flags) {
  if (flags.lists_knobs) {
    print_knobs();
    return 0;
  }
  check(flags);
  const TuneSubject subject = subject_of(flags);
  SweepOptions options = flags.sweep;
  if (!flags.route_file.empty()) {
    options.expression = read_route_file(flags.route_file);
  } else if (options.expression.empty()) {
    options.expression = expression_of_all_knobs(subject.engine.knobs);
  }
  if (flags.is_dry_run) {
    list_routes(options,
                [](const Route& route) { return std::puts(to_string(route).c_str()) >= 0; });
    return 0;
  }
  if (options.journal.empty()) {
    options.journal = std::filesystem::path(subject.model).stem().string() + ".tuning.jsonl";
    declare_update(options.journal, "--journal");
  }
  double expected = 0;
  options.on_start = [&](int number, const std::string& /*route*/, double count) {
    expected = count;
    show_progress("tuning", number, static_cast<int>(std::min(count, 1e9)));
  };
  options.on_finish = [&](const TrialRecord& trial) {
    print_message(fmt::format("trial {} ({} of {:g})", trial.number, trial.number + 1, expected),
                  fmt::format("{}: {}", changes_of(trial.route), outcome_of(trial)));
  };
  const SweepResult result = sweep(subject, options);
  if (!result.best) fail("no trial succeeded");
  (flags.prints_json ? print_sweep_json : print_sweep)(result, options);
  return 0;
}

void add_search_flags(Command command, TuneFlags& flags) {
  SweepOptions& sweep = flags.sweep;
  command.option("--routes", "EXPRESSION", "Such as \"a=[x|y] b=z\" [every knob]",
                 sweep.expression);
  command.option("--route-file", "FILE", "The same from the lines of a file", flags.route_file);
  command.option("--search", "NAME", "fast, full or mixed [fast]",
                 [&](const std::string& name) { sweep.search = parse_search(name); });
  command.flag("--dry-run", flags.is_dry_run, "List the routes, and build nothing");
  command.flag("--list-knobs", flags.lists_knobs, "Print the knobs");
  command.option("--journal", "FILE", "Where trials are noted [MODEL.tuning.jsonl]", sweep.journal);
  command.mark_update("--journal");
  command.flag("--continue", sweep.continues, "Go on from the journal of the same command");
  command.option("--time-limit", "SECONDS", "Start no trial after this",
                 [&](const std::string& text) { sweep.limit_seconds = parse_amount(text); });
  command.option("--trial-time-limit", "SECONDS", "Stop a trial this long past its duration [600]",
                 [&](const std::string& text) { sweep.trial_limit_seconds = parse_amount(text); });
  command.option("--duration", "SECONDS", "How long each trial measures [1]",
                 [&](const std::string& text) {
                   flags.bench.seconds = parse_amount(text);
                   flags.bench.warm_up_seconds = flags.bench.seconds / 10;
                 });
}

void add_accuracy_flags(Command command, TuneFlags& flags) {
  command.option("--load-outputs", "FILE", "The outputs that every trial must give [the default's]",
                 flags.reference_file);
  command.option("--accuracy-algorithm", "NAME", "relative, l0, l1, l2, lInf or cos [relative]",
                 [&](const std::string& name) {
                   flags.accuracy.kind = parse_loss_kind(name);
                   flags.has_accuracy_rule = true;
                 });
  command.option("--accuracy-threshold", "LOSS", "A trial with this loss or more fails [1e-4]",
                 [&](const std::string& text) {
                   flags.accuracy.threshold = parse_amount(text);
                   flags.has_accuracy_rule = true;
                 });
}

}  // namespace

void add_tune(Command root) {
  const auto flags = std::make_shared<TuneFlags>();
  Command command =
      root.verb("tune", "Search the build knobs, and keep the winner for later builds",
                [flags] { return tune(*flags); });
  command.optional_positional("MODEL", flags->session.path, "An ONNX model");
  command.output("-o,--output", "FILE", "Also save the winner's engine", flags->sweep.engine_path);
  command.flag("--save-all-engines", flags->sweep.saves_all_engines,
               "And each trial's, as FILE.iterN");
  add_search_flags(command.group("SEARCH"), *flags);
  add_accuracy_flags(command.group("ACCURACY"), *flags);
  flags->add_all_but_model(command);
}

}  // namespace tinforge
