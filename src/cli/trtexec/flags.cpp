#include "cli/trtexec/flags.hpp"

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/file_ledger.hpp"
#include "base/suggest.hpp"
#include "base/text.hpp"

namespace tinforge::trtexec {
namespace {

const std::vector<FlagGroup>& all_groups() {
  static const std::vector<FlagGroup> groups = [] {
    std::vector<FlagGroup> all = build_flags();
    for (FlagGroup& group : run_flags()) all.push_back(std::move(group));
    return all;
  }();
  return groups;
}

std::string_view all_names(const Flag& flag) {
  return flag.form.substr(0, flag.form.find_first_of("[="));
}

std::vector<std::string_view> names_of(const Flag& flag) { return split(all_names(flag), ','); }

const Flag& flag_named(std::string_view name) {
  std::vector<std::string> known;
  for (const FlagGroup& group : all_groups()) {
    for (const Flag& flag : group.flags) {
      for (const std::string_view own : names_of(flag)) {
        if (own == name) return flag;
        known.emplace_back(own);
      }
    }
  }
  fail<InputError>("Unknown option: --{}{}", name, suggestion(name, known, "--"));
}

void take_argument(Options& options, std::string_view argument) {
  if (argument == "-h") argument = "--help";
  if (!argument.starts_with("--")) {
    fail<InputError>("Unknown option: {}; an argument is --flag or --flag=value", argument);
  }
  const std::size_t equals = std::min(argument.find('='), argument.size());
  const std::string_view name = argument.substr(2, equals - 2);
  const std::string_view value = argument.substr(std::min(equals + 1, argument.size()));
  const Flag& flag = flag_named(name);
  if (flag.support == Support::refused) {
    fail<InputError>("--{} is not supported. {}", name, flag.help);
  }
  if (!options.given.emplace(names_of(flag)[0]).second && flag.support != Support::repeats) {
    fail<InputError>("--{} is given more than once", name);
  }
  if (value.empty() && flag.form.substr(all_names(flag).size()).starts_with('=')) {
    fail<InputError>("--{0} needs a value, as in --{0}{1}", name,
                     flag.form.substr(all_names(flag).size()));
  }
  options.flag = fmt::format("--{}", names_of(flag)[0]);
  try {
    if (flag.take != nullptr) flag.take(options, value);
  } catch (const InputError& error) {
    fail<InputError>("--{}: {}", name, error.what());
  }
  if (flag.support == Support::hint) {
    options.notices.push_back(fmt::format("--{} has no effect. {}", name, flag.help));
  }
}

void note_unused_build_flags(Options& options) {
  for (const FlagGroup& group : all_groups()) {
    for (const Flag& flag : group.flags) {
      const std::string_view name = names_of(flag)[0];
      if (!group.is_for_builds || !options.has(name) || flag.support == Support::hint) continue;
      options.notices.push_back(
          fmt::format("--{} has no effect on an engine that is loaded", name));
    }
  }
}

}  // namespace

std::string Options::file(std::string_view text, FileRole role) {
  return files.emplace_back(NamedFile{flag, std::filesystem::path(folder) / text, role}).path;
}

std::string Options::output_named(std::string_view name, const std::string& owner) const {
  const std::string path = std::filesystem::path(folder) / name;
  declare_output(path, owner);
  return path;
}

Options parse_options(const std::vector<std::string>& arguments, const std::string& folder) {
  Options options{arguments, folder};
  if (arguments.size() < 2) options.given.emplace("help");
  for (std::size_t i = 1; i < arguments.size(); ++i) take_argument(options, arguments[i]);
  if (options.has("help") || options.has("helpBuildRoute")) return options;
  if (options.has("continue")) {
    if (options.given.size() == 2 && options.has("tuningCacheFile")) return options;
    fail<InputError>("--continue needs --tuningCacheFile beside it, and allows nothing else");
  }
  if (options.has("loadEngine")) note_unused_build_flags(options);
  settle(options);
  return options;
}

std::string help_text() {
  std::string text = "Usage: trtexec --onnx=FILE | --loadEngine=FILE [--flag | --flag=value]...\n";
  for (const FlagGroup& group : all_groups()) {
    text += fmt::format("\n=== {} Options ===\n", group.title);
    for (const Flag& flag : group.flags) {
      std::string form;
      for (const std::string_view name : names_of(flag)) {
        form += fmt::format("{}--{}", form.empty() ? "" : ", ", name);
      }
      form += flag.form.substr(all_names(flag).size());
      const std::string_view label = flag.support == Support::hint      ? "No effect. "
                                     : flag.support == Support::refused ? "Refused. "
                                                                        : "";
      text += fmt::format("  {:<36}  {}{}\n", form, label, flag.help);
    }
  }
  return text;
}

}  // namespace tinforge::trtexec
