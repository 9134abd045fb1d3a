#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tinforge/error.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace tinforge {

/// The command line is wrong, whatever the files hold. The exit code is 2.
class UsageError : public Error {
 public:
  using Error::Error;
};

using Words = std::vector<std::string>;

/// A verb and its flags. It keeps CLI11, whose header is slow to compile, in one file.
class Command {
 public:
  /// Returns the exit code.
  using Action = std::function<int()>;

  /// Lets `define` add the verbs, and runs the one that the arguments name.
  static int run(int count, char** arguments, const std::function<void(Command)>& define);

  /// Without an action, it needs a verb of its own.
  Command verb(const std::string& name, const std::string& help, Action action = {});
  /// The same verb, with later flags under another heading of its help.
  Command group(std::string heading) const;

  void positional(const std::string& name, std::string& value, const std::string& help);
  void flag(const std::string& names, bool& value, const std::string& help);
  /// An Error from `take` is a usage error.
  void option(const std::string& names, const std::string& value_name, const std::string& help,
              const std::function<void(const std::string&)>& take);
  void option(const std::string& names, const std::string& value_name, const std::string& help,
              std::string& value);
  /// A flag with one or more values, which may be repeated. `take` gets those of each use.
  void list(const std::string& names, const std::string& value_name, const std::string& help,
            const std::function<void(const Words&)>& take);

 private:
  Command(CLI::App& app, Action& chosen) : app_(&app), chosen_(&chosen) {}

  CLI::App* app_;
  Action* chosen_;
  std::string heading_ = "OPTIONS";
};

/// These throw UsageError for text that is not a number in range.
int parse_integer(const std::string& text, int least, int greatest = INT32_MAX);
double parse_amount(const std::string& text);

}  // namespace tinforge
