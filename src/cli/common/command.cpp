#include "cli/common/command.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cmath>
#include <exception>
#include <map>

#include "base/error.hpp"
#include "base/file_ledger.hpp"
#include "cli/common/dialect.hpp"
#include "tinforge/engine.hpp"
#include "tools/session/named_files.hpp"

namespace tinforge {
namespace {

constexpr std::string_view kOwnPrefix = "tinforge: ";
// CLI11 would split a word such as "[0,1]" at its commas, but not with this after it.
constexpr char kShield = '\x1f';

std::string unshielded(std::string word) {
  if (word.ends_with(kShield)) word.pop_back();
  return word;
}

Words unshielded(Words words) {
  for (std::string& word : words) word = unshielded(word);
  return words;
}

CLI::App* find_verb(CLI::App& parent, const std::string& name) {
  const auto found =
      parent.get_subcommands([&](const CLI::App* verb) { return verb->get_name() == name; });
  return found.empty() ? nullptr : found[0];
}

CLI::App& chosen_verb(CLI::App& root) {
  return root.get_subcommands().empty() ? root : chosen_verb(*root.get_subcommands()[0]);
}

template <class Number>
std::optional<Number> parse(const std::string& text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && *end == '\0' ? std::optional(number) : std::nullopt;
}

bool names_files(const CLI::Option& option) {
  const std::string value_name = option.get_type_name();
  return option.get_positional() || value_name.starts_with("FILE") || value_name == "LIBRARY";
}

struct OutputMark {
  FileRole role;
  std::string may_replace;
  const std::string* value = nullptr;
};

}  // namespace

struct Command::Shared {
  const Dialect& dialect;
  Words words;
  Action chosen;
  std::vector<std::function<void()>> first_steps;
  std::map<std::pair<const CLI::App*, std::string>, std::function<void(const Words&)>> takers;
  std::map<const CLI::Option*, Words*> rests_of_line;
  std::map<const CLI::Option*, OutputMark> outputs;

  std::vector<NamedFile> files_of(const CLI::App& verb) const {
    std::vector<NamedFile> files;
    for (const CLI::Option* option :
         verb.get_options([](const CLI::Option* one) { return names_files(*one); })) {
      NamedFile file{option->get_name()};
      Words paths = unshielded(option->results());
      if (const auto mark = outputs.find(option); mark != outputs.end()) {
        file.may_replace = mark->second.may_replace;
        file.role = mark->second.role;
        if (mark->second.value != nullptr) paths = {*mark->second.value};
      }
      for (const std::string& path : paths) {
        file.path = path;
        if (path != "-") files.push_back(file);
      }
    }
    return files;
  }

  int run_chosen(CLI::App& verb) {
    const FileLedger ledger;
    Action action = [this] {
      try {
        for (const auto& step : first_steps) step();
        const int code = chosen();
        require_complete_output();
        return code;
      } catch (const UsageError& error) {
        if (dialect.defaults.fails_after_parsing) throw Error(error.what());
        throw;
      }
    };
    try {
      declare_files(files_of(verb));
      open_log_file();
    } catch (const Error&) {
      action = [error = std::current_exception()]() -> int { std::rethrow_exception(error); };
    }
    return dialect.reporter->run_verb(Command(verb, *this), action);
  }

  // Returns the words that are left for CLI11, in the reverse order that it wants.
  Words prepare(CLI::App& root) {
    Words kept;
    CLI::App* verb = &root;
    words = dialect.rewrite.arrange(Command(root, *this), words);
    for (auto at = words.begin(); at != words.end(); ++at) {
      if (CLI::App* inner = find_verb(*verb, *at)) verb = inner;
      const std::string& word = *at;
      const auto rest = rests_of_line.find(verb->get_option_no_throw(word));
      if (word.starts_with('-') && rest != rests_of_line.end()) {
        if (at + 1 == words.end()) fail<UsageError>("{} needs a command after it", word);
        rest->second->assign(at + 1, words.end());
        break;
      }
      kept.push_back(word.ends_with(']') ? word + kShield : word);
    }
    return {kept.rbegin(), kept.rend()};
  }
};

int Command::run(Words words, const Dialect& dialect, const std::function<void(Command)>& define) {
  CLI::App app("Compiles ONNX models into tuned engines for the CPU or an NVIDIA GPU.", "tinforge");
  app.set_version_flag(dialect.defaults.version_flags, fmt::format("tinforge {}", version()));
  app.require_subcommand(0, 1);
  Shared shared{dialect, dialect.rewrite.verbs(std::move(words))};
  Command root(app, shared);
  define(root);
  root.for_each_verb(dialect.rewrite.add_flags);
  words = shared.prepare(app);
  try {
    app.parse(words);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    std::string message = error.what();
    if (message.starts_with(kOwnPrefix)) message.erase(0, kOwnPrefix.size());
    std::erase(message, kShield);
    const std::string& failure = dialect.defaults.unknown_flags_failure;
    if (!failure.empty() && error.get_name() == "ExtrasError" &&
        !Command(chosen_verb(app), shared).has_verbs()) {
      fail("{}: {}", failure, message);
    }
    fail<UsageError>("{}", message);
  }
  if (shared.chosen) return shared.run_chosen(chosen_verb(app));
  std::fputs(app.help().c_str(), stderr);
  return 2;
}

const Dialect& Command::dialect() const { return shared_->dialect; }

Command Command::verb(const std::string& name, const std::string& help, Action action) {
  // With one at most, a value may be the name of another.
  CLI::App* verb = app_->add_subcommand(name, help)->require_subcommand(0, 1);
  if (action) verb->callback([shared = shared_, action] { shared->chosen = action; });
  return {*verb, *shared_};
}

Command Command::family(const std::string& name, const std::string& help) {
  CLI::App* known = find_verb(*app_, name);
  return known == nullptr ? verb(name, help) : Command(*known, *shared_);
}

void Command::for_each_verb(const std::function<void(Command)>& visit) {
  const auto verbs = app_->get_subcommands([](CLI::App* /*verb*/) { return true; });
  if (verbs.empty()) visit(*this);
  for (CLI::App* verb : verbs) Command(*verb, *shared_).for_each_verb(visit);
}

bool Command::is_idle() const { return std::ranges::count(shared_->words, app_->get_name()) == 0; }

Command Command::group(std::string heading) const {
  Command same = *this;
  same.heading_ = std::move(heading);
  return same;
}

std::string Command::name() const { return app_->get_name(); }

Words Command::flag_names() const {
  Words names;
  for (const CLI::Option* option : app_->get_options()) {
    for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
  }
  return names;
}

bool Command::has_flag(const std::string& name) const {
  return app_->get_option_no_throw(name) != nullptr;
}

std::optional<FlagForm> Command::form_of(const std::string& name) const {
  const CLI::Option* option = app_->get_option_no_throw(name);
  if (option == nullptr || option->get_positional()) return std::nullopt;
  const bool needs_one = option->get_items_expected_min() > 0;
  const int most = option->get_items_expected_max();
  const Arity arity = shared_->rests_of_line.contains(option) ? Arity::rest_of_line
                      : most == 0                             ? Arity::none
                      : most == 1 ? (needs_one ? Arity::one : Arity::optional)
                                  : (needs_one ? Arity::some : Arity::any);
  return FlagForm{"--" + option->get_lnames().at(0), arity};
}

bool Command::has_verbs() const {
  return !app_->get_subcommands([](CLI::App* /*verb*/) { return true; }).empty();
}

std::optional<Command> Command::find(const std::string& verb) const {
  CLI::App* found = find_verb(*app_, verb);
  return found == nullptr ? std::nullopt : std::optional(Command(*found, *shared_));
}

Words Command::given(const std::string& name) const {
  return has_flag(name) ? unshielded(app_->get_option(name)->results()) : Words();
}

void Command::require(const std::string& name) { app_->get_option(name)->required(); }

void Command::before_running(const std::function<void()>& step) const {
  shared_->first_steps.push_back(step);
}

void Command::give(const std::string& name, const Words& values) const {
  shared_->takers.at({app_, name})(values);
}

void Command::footer(const std::string& text) { app_->footer(text); }

std::function<void(const Words&)> Command::reader(const std::string& names,
                                                  const std::string& value_name,
                                                  const std::function<void(const Words&)>& take) {
  const std::string name = names.substr(0, names.find(','));
  shared_->takers[{app_, name}] = take;
  return [name, value_name, take, &dialect = dialect()](Words values) {
    try {
      for (std::string& value : values)
        value = dialect.rewrite.value(name, value_name, unshielded(value));
      take(values);
    } catch (const Error& error) {
      const bool has_syntax =
          value_name == "SHAPE" || value_name.find("NAME:") != std::string::npos;
      if (has_syntax && dialect.defaults.fails_after_parsing) fail("{}: {}", name, error.what());
      fail<UsageError>("{}: {}", name, error.what());
    }
  };
}

void Command::positional(const std::string& name, std::string& value, const std::string& help) {
  if (is_idle()) return;
  optional_positional(name, value, help);
  app_->get_option(name)->required();
}

void Command::optional_positional(const std::string& name, std::string& value,
                                  const std::string& help) {
  if (is_idle()) return;
  const auto take = [&value](const std::string& word) { value = unshielded(word); };
  app_->add_option_function<std::string>(name, take, help)->type_name("");
}

void Command::positionals(const std::string& name, Words& values, const std::string& help) {
  if (is_idle()) return;
  const auto take = [&values](const Words& words) { values = unshielded(words); };
  app_->add_option_function<Words>(name, take, help)->required()->type_name("");
}

void Command::flag(const std::string& names, const std::function<void()>& take,
                   const std::string& help) {
  if (is_idle()) return;
  app_->add_flag_callback(names, take, help)->trigger_on_parse()->group(heading_);
}

void Command::flag(const std::string& names, bool& value, const std::string& help) {
  if (is_idle()) return;
  app_->add_flag(names, value, help)->group(heading_);
}

void Command::option(const std::string& names, const std::string& value_name,
                     const std::string& help, const std::function<void(const std::string&)>& take) {
  if (is_idle()) return;
  const auto read = reader(names, value_name, [take](const Words& values) { take(values.at(0)); });
  app_->add_option_function<std::string>(
          names, [read](const std::string& value) { read({value}); }, help)
      ->type_name(value_name)
      ->group(heading_);
}

void Command::option(const std::string& names, const std::string& value_name,
                     const std::string& help, std::string& value) {
  option(names, value_name, help, [&value](const std::string& text) {
    if (text.empty()) fail("it needs a value");
    value = text;
  });
}

void Command::output(const std::string& names, const std::string& value_name,
                     const std::string& help, std::string& value, const std::string& may_replace) {
  if (is_idle()) return;
  option(names, value_name, help, value);
  shared_->outputs[app_->get_option(names.substr(0, names.find(',')))] = {FileRole::output,
                                                                          may_replace, &value};
}

void Command::mark_update(const std::string& name, const std::string& may_replace) {
  if (!is_idle()) shared_->outputs[app_->get_option(name)] = {FileRole::update, may_replace};
}

void Command::list(const std::string& names, const std::string& value_name, const std::string& help,
                   const std::function<void(const Words&)>& take) {
  if (is_idle()) return;
  const auto take_each = [take = reader(names, value_name, take)](const std::vector<Words>& uses) {
    for (const Words& use : uses) take(use);
  };
  app_->add_option_function<std::vector<Words>>(names, take_each, help)
      ->type_name(value_name)
      ->group(heading_);
}

void Command::optional_value(const std::string& names, const std::string& value_name,
                             const std::string& help, std::optional<std::string>& value) {
  if (is_idle()) return;
  const auto take = [&value](const CLI::results_t& words) {
    value = words.empty() ? "" : unshielded(words[0]);
    return true;
  };
  app_->add_option(names, take, help)->expected(0, 1)->type_name(value_name)->group(heading_);
}

void Command::rest_of_line(const std::string& names, const std::string& value_name,
                           const std::string& help, Words& values) {
  if (is_idle()) return;
  const auto refuse = [&](const CLI::results_t& /*words*/) -> bool {
    fail<UsageError>("a flag that takes the rest of the line needs a space after it, not '='");
  };
  CLI::Option* option = app_->add_option(names, refuse, help);
  shared_->rests_of_line[option->type_name(value_name)->group(heading_)] = &values;
}

void Command::unread(const std::string& name, Arity arity, const std::function<void()>& take) {
  if (is_idle()) return;
  if (arity == Arity::none) return group("").flag(name, take, "");
  const auto use = [take](const CLI::results_t& /*words*/) {
    take();
    return true;
  };
  const bool is_list = arity == Arity::some || arity == Arity::any;
  app_->add_option(name, use)
      ->expected(arity == Arity::one || arity == Arity::some ? 1 : 0, is_list ? -1 : 1)
      ->allow_extra_args(is_list)
      ->trigger_on_parse()
      ->group("");
}

int parse_integer(const std::string& text, int least, int greatest) {
  const std::optional<int> number = parse<int>(text);
  if (!number || *number < least || *number > greatest) {
    fail<UsageError>("'{}' is not a whole number from {} to {}", text, least, greatest);
  }
  return *number;
}

double parse_amount(const std::string& text) {
  const std::optional<double> number = parse<double>(text);
  if (!number || !std::isfinite(*number) || *number < 0) {
    fail<UsageError>("'{}' is not a number of 0 or more", text);
  }
  return *number;
}

}  // namespace tinforge
