#include <fmt/ranges.h>

#include <algorithm>

#include "cli/common/choices.hpp"
#include "cli/common/compare_flags.hpp"
#include "cli/common/engine_flags.hpp"
#include "cli/common/messages.hpp"
#include "cli/common/round_flags.hpp"
#include "cli/verbs/model_tools.hpp"
#include "frontend/onnx/edit/extract.hpp"
#include "tools/debug/precision.hpp"
#include "tools/session/data_files.hpp"
#include "tools/session/runners.hpp"

namespace tinforge {
namespace {

enum class PrecisionSearch : std::uint8_t { bisect, linear, worst_first };

struct SearchFlags {
  PrecisionSearch search = PrecisionSearch::bisect;
  bool is_reverse = false;
  DataType type = DataType::float32;
  std::optional<int> top;
  std::string golden;
  CompareFlags comparing;
  RoundFlags rounds;
  EngineFlags engine;
};

void check_usage(const SearchFlags& flags, const EngineOptions& engine) {
  if (engine.precision == Precision::fp32 && engine.quantization == Quantization::none &&
      engine.weight_bits == 0 && !engine.tf32) {
    fail<UsageError>("there is nothing to widen without --fp16, --bf16, --int8, --fp8 or --tf32");
  }
  if (flags.type == DataType::float16 && engine.quantization == Quantization::none) {
    fail<UsageError>("float16 is wider only than --int8 and --fp8");
  }
  if (engine.guard.max_error)
    fail<UsageError>("the search turns the guard off, and so --max-error");
  if (flags.golden.empty() &&
      (flags.search == PrecisionSearch::worst_first || flags.comparing.are_given())) {
    fail<UsageError>("comparing outputs needs --golden, a file from `run --save-outputs`");
  }
  if (!flags.golden.empty() && !flags.rounds.options.check.words.empty()) {
    fail<UsageError>("--golden and --check exclude each other");
  }
  if (flags.search == PrecisionSearch::worst_first ? flags.is_reverse : flags.top.has_value()) {
    fail<UsageError>("--top is only for worst-first, which has no direction");
  }
}

class Searcher {
 public:
  explicit Searcher(const SearchFlags& flags) : flags_(flags), options_(flags.engine.load()) {
    check_usage(flags, options_.engine);
    if (!options_.source || options_.source->kind != SourceKind::onnx)
      fail<UsageError>("the search needs an ONNX model");
    model_ = edit::from_onnx(options_.source->model);
    if (flags.golden.empty()) return;
    golden_ = load_results(flags.golden);
    if (golden_.empty()) fail<FileError>("'{}' holds no results", flags.golden);
    follow_saved_results(golden_, options_);
  }

  int run() {
    Rounds rounds = flags_.rounds.start(golden_.empty() ? std::function<bool()>()
                                                        : [this] { return matches_golden(); });
    const PrecisionTrial is_good = [&](const edit::Names& nodes) {
      return rounds.play({"",
                          fmt::format("{} node(s) in {}", nodes.size(), flags_.type),
                          {{"num_layers", std::ssize(nodes)}},
                          [&](const std::string& path) { return build(nodes, path); }});
    };
    edit::Names order = flags_.search == PrecisionSearch::worst_first
                            ? worst_first()
                            : computing_nodes(model_.graph);
    if (flags_.is_reverse) std::ranges::reverse(order);
    const std::optional<edit::Names> found =
        flags_.search == PrecisionSearch::bisect
            ? find_shortest_prefix(order, is_good)
            : widen_in_steps(order,
                             flags_.search == PrecisionSearch::linear ? 1 : flags_.top.value_or(5),
                             is_good);
    print_tally(rounds);
    report(found);
    if (!found && !golden_.empty()) mention_random_numbers(*options_.source);
    return 0;
  }

 private:
  Words build(const edit::Names& nodes, const std::string& path) {
    session_.reset();
    session_.emplace(with_widened(options_, nodes, flags_.type));
    const RoundOptions& rounds = flags_.rounds.options;
    if (golden_.empty() || rounds.keeps_artifact || !rounds.sorted_files.empty())
      Engine(session_->engine()).save(path, {.strips_weights = flags_.engine.strips_weights});
    return {};
  }

  CheckReport compare_with_golden(const Session& session) const {
    RunnerResults results{"trt"};
    Context context = Engine(session.engine()).create_context();
    edit::Names order;
    for (const OnnxSignature::Port& port : session.engine()->declared().outputs)
      order.push_back(port.name);
    for (const TensorMap& inputs : session.inputs())
      results.iterations.push_back({context.run(inputs), 0, order});
    CheckOptions checks = flags_.comparing.options(error_limit(*session.engine()));
    // The results may have been saved with `mark all`.
    checks.allows_other_outputs = true;
    return check_results({results, golden_[0]}, checks);
  }

  bool matches_golden() const { return compare_with_golden(*session_).passed(); }

  // Only this one engine has every tensor that the results hold as an output.
  edit::Names worst_first() const {
    edit::Model marked = model_;
    edit::Names tensors = computed_tensors(marked.graph);
    const std::size_t needed = std::min<std::size_t>(tensors.size(), 2);
    std::erase_if(tensors, [&](const auto& name) {
      return !golden_[0].iterations.at(0).outputs.contains(name);
    });
    if (tensors.size() < needed)
      fail<InputError>("worst-first needs results that were saved with `--onnx-outputs mark all`");
    choose_outputs(marked, {tensors});
    SessionOptions options = with_widened(options_, {}, flags_.type);
    options.source->model = edit::to_onnx(marked);
    std::map<std::string, double> errors;
    const CheckReport report = compare_with_golden(Session(options));
    for (const OutputVerdict& verdict : report.comparisons.at(0).verdicts.at(0)) {
      errors[verdict.output] = verdict.max_absolute_error;
    }
    return rank_by_error_growth(model_.graph, errors);
  }

  void report(const std::optional<edit::Names>& found) const {
    if (!found)
      return print_result("Could not find a configuration that satisfied accuracy requirements.",
                          Severity::error);
    if (found->empty())
      return print_result("The accuracy is acceptable with no layer in higher precision.",
                          Severity::finish);
    const char* which = flags_.search == PrecisionSearch::worst_first ? "worst"
                        : flags_.is_reverse                           ? "last"
                                                                      : "first";
    print_result(fmt::format("To achieve acceptable accuracy, try running the {} {} layer(s) in "
                             "higher precision ({}):\n{}",
                             which, found->size(), flags_.type, fmt::join(*found, "\n")),
                 Severity::finish);
  }

  const SearchFlags& flags_;
  SessionOptions options_;
  edit::Model model_;
  std::vector<RunnerResults> golden_;
  std::optional<Session> session_;
};

}  // namespace

void add_debug_precision(Command debug) {
  const auto flags = std::make_shared<SearchFlags>();
  Command command = debug.verb("precision", "Find the fewest nodes that need a wider type",
                               [flags] { return Searcher(*flags).run(); });
  add_choice<PrecisionSearch>(command, "--mode", "How to search [bisect]",
                              {{"bisect", PrecisionSearch::bisect},
                               {"linear", PrecisionSearch::linear},
                               {"worst-first", PrecisionSearch::worst_first}},
                              flags->search);
  add_choice<bool>(command, "--dir", "Widen the first or the last nodes [forward]",
                   {{"forward", false}, {"reverse", true}}, flags->is_reverse);
  add_choice<DataType>(command, "-p,--precision", "The wider type [float32]",
                       {{"float32", DataType::float32},
                        {"float16", DataType::float16},
                        {"fp32", DataType::float32},
                        {"fp16", DataType::float16}},
                       flags->type);
  command.option("--top", "N", "How many more nodes each round of worst-first widens [5]",
                 [flags](const std::string& text) { flags->top = parse_integer(text, 1); });
  command.option("--golden", "FILE", "Saved outputs to compare with, in place of --check",
                 flags->golden);
  flags->comparing.add_to(command.group("COMPARING WITH --golden"));
  flags->rounds.add_to(command, "polygraphy_debug.engine");
  flags->engine.add_to(command);
}

}  // namespace tinforge
