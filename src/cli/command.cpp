#include "cli/command.hpp"

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>

#include "base/error.hpp"
#include "tinforge/engine.hpp"

namespace tinforge {
namespace {

constexpr std::string_view kOwnPrefix = "tinforge: ";

template <class Value>
std::function<void(const Value&)> naming_flag(const std::string& names,
                                              const std::function<void(const Value&)>& take) {
  return [names, take](const Value& value) {
    try {
      take(value);
    } catch (const Error& error) {
      fail<UsageError>("{}: {}", names.substr(0, names.find(',')), error.what());
    }
  };
}

template <class Number>
std::optional<Number> parse(const std::string& text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && *end == '\0' ? std::optional(number) : std::nullopt;
}

}  // namespace

int Command::run(int count, char** arguments, const std::function<void(Command)>& define) {
  CLI::App app("Compiles ONNX models into tuned engines for the CPU or an NVIDIA GPU.", "tinforge");
  app.set_version_flag("--version", fmt::format("tinforge {}", version()));
  app.require_subcommand(0, 1);
  Action chosen;
  define(Command(app, chosen));
  try {
    app.parse(count, arguments);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    std::string_view message = error.what();
    if (message.starts_with(kOwnPrefix)) message.remove_prefix(kOwnPrefix.size());
    fail<UsageError>("{}", message);
  }
  if (chosen) return chosen();
  std::fputs(app.help().c_str(), stderr);
  return 2;
}

Command Command::verb(const std::string& name, const std::string& help, Action action) {
  CLI::App* verb = app_->add_subcommand(name, help);
  if (action) verb->callback([chosen = chosen_, action = std::move(action)] { *chosen = action; });
  return {*verb, *chosen_};
}

Command Command::group(std::string heading) const {
  Command same = *this;
  same.heading_ = std::move(heading);
  return same;
}

void Command::positional(const std::string& name, std::string& value, const std::string& help) {
  app_->add_option(name, value, help)->required()->type_name("");
}

void Command::flag(const std::string& names, bool& value, const std::string& help) {
  app_->add_flag(names, value, help)->group(heading_);
}

void Command::option(const std::string& names, const std::string& value_name,
                     const std::string& help, const std::function<void(const std::string&)>& take) {
  app_->add_option_function<std::string>(names, naming_flag(names, take), help)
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

void Command::list(const std::string& names, const std::string& value_name, const std::string& help,
                   const std::function<void(const Words&)>& take) {
  const auto take_each = [take = naming_flag(names, take)](const std::vector<Words>& uses) {
    for (const Words& use : uses) take(use);
  };
  app_->add_option_function<std::vector<Words>>(names, take_each, help)
      ->type_name(value_name)
      ->group(heading_);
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
