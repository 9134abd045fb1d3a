#include "cli/verbs/own_dialect.hpp"

#include <fmt/format.h>

#include "cli/verbs/run.hpp"

namespace tinforge {
namespace {

class TableReporter final : public Reporter {
 public:
  void result(std::string_view text, Severity /*severity*/) const override { print_line(text); }
  void message(std::string_view label, std::string_view text,
               Severity /*severity*/) const override {
    print_line(fmt::format("tinforge: {}: {}", label, text), stderr);
  }
  void run_finished(const RunOutcome& outcome) const override { print_tables(outcome); }
};

}  // namespace

Dialect own_dialect(Rewrite rewrite) {
  const Defaults defaults{.runners = {RunnerKind::engine},
                          .checks = {.compare = {.rule = CompareRule::relative_l2}},
                          .complete_session = [](SessionOptions& /*session*/) {},
                          .refuses_useless_flags = true,
                          .lints_past_unknown_ops = true,
                          .labels_all_tensors = true,
                          .version_flags = "--version"};
  return {defaults, std::make_shared<TableReporter>(), std::move(rewrite)};
}

}  // namespace tinforge
