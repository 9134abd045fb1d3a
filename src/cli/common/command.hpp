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

struct Dialect;

using Words = std::vector<std::string>;

/// How many values a flag takes.
enum class Arity : std::uint8_t { none, one, optional, some, any, rest_of_line };

struct FlagForm {
  /// The flag's first long name.
  std::string name;
  Arity arity;
};

/// A verb and its flags. It keeps CLI11, whose header is slow to compile, in one file.
///
/// Before a verb runs, its files are entered in a FileLedger. Every positional, and every value
/// that is named FILE or LIBRARY, is an input unless it is marked otherwise. So a flag that lacks
/// its mark cannot write at all.
class Command {
 public:
  /// Returns the exit code.
  using Action = std::function<int()>;

  /// Lets `define` add the verbs, and runs the one that the words name.
  static int run(Words words, const Dialect& dialect, const std::function<void(Command)>& define);

  /// It lasts until the verb has run.
  const Dialect& dialect() const;

  /// Without an action, it needs a verb of its own.
  Command verb(const std::string& name, const std::string& help, Action action = {});
  /// A verb that holds others. It is made at the first call with its name.
  Command family(const std::string& name, const std::string& help);
  /// Visits each verb below this one that has none of its own.
  void for_each_verb(const std::function<void(Command)>& visit);
  /// The same verb, with later flags under another heading of its help, or hidden under "".
  Command group(std::string heading) const;

  std::string name() const;
  /// The long names of the flags that it has so far, hidden ones too.
  Words flag_names() const;
  bool has_flag(const std::string& name) const;
  std::optional<FlagForm> form_of(const std::string& name) const;
  bool has_verbs() const;
  std::optional<Command> find(const std::string& verb) const;
  /// What the line gives a flag, once it is read. That is one word for each use of a bare flag.
  Words given(const std::string& name) const;
  /// Makes it a usage error to leave out an earlier flag.
  void require(const std::string& name);
  /// Calls `step` just before the verb, when its log is open and as quiet as was asked.
  void before_running(const std::function<void()>& step) const;
  /// Acts as if the line gave these values to an `option` or a `list` of this verb.
  void give(const std::string& name, const Words& values) const;
  /// Text for the end of its help.
  void footer(const std::string& text);

  void positional(const std::string& name, std::string& value, const std::string& help);
  void optional_positional(const std::string& name, std::string& value, const std::string& help);
  /// One or more.
  void positionals(const std::string& name, Words& values, const std::string& help);
  void flag(const std::string& names, bool& value, const std::string& help);
  /// Calls `take` at each use, in the order of the command line.
  void flag(const std::string& names, const std::function<void()>& take, const std::string& help);
  /// An Error from `take` is a usage error.
  void option(const std::string& names, const std::string& value_name, const std::string& help,
              const std::function<void(const std::string&)>& take);
  void option(const std::string& names, const std::string& value_name, const std::string& help,
              std::string& value);
  /// A file to write. `value` may hold a default. `may_replace` is the flag or positional whose
  /// file it may be, as in an edit in place.
  void output(const std::string& names, const std::string& value_name, const std::string& help,
              std::string& value, const std::string& may_replace = "");
  /// Marks the file of an earlier flag as one that is read if it exists, and then written.
  void mark_update(const std::string& name, const std::string& may_replace = "");
  /// A flag with one or more values, which may be repeated. `take` gets those of each use.
  void list(const std::string& names, const std::string& value_name, const std::string& help,
            const std::function<void(const Words&)>& take);
  /// A flag whose value may be left out, which makes it empty.
  void optional_value(const std::string& names, const std::string& value_name,
                      const std::string& help, std::optional<std::string>& value);
  /// A flag that takes all the words after it, whatever they look like.
  void rest_of_line(const std::string& names, const std::string& value_name,
                    const std::string& help, Words& values);
  /// Another tool's flag, which is hidden, and whose values are not read.
  void unread(const std::string& name, Arity arity, const std::function<void()>& take);

 private:
  struct Shared;
  Command(CLI::App& app, Shared& shared) : app_(&app), shared_(&shared) {}
  /// A verb that the command line does not name gets no flags, which take most of the start-up
  /// time.
  bool is_idle() const;
  /// `take`, after the dialect's rewrite of values, and with the flag's name in its errors.
  std::function<void(const Words&)> reader(const std::string& names, const std::string& value_name,
                                           const std::function<void(const Words&)>& take);

  CLI::App* app_;
  Shared* shared_;
  std::string heading_ = "OPTIONS";
};

/// These throw UsageError for text that is not a number in range.
int parse_integer(const std::string& text, int least, int greatest = INT32_MAX);
double parse_amount(const std::string& text);

}  // namespace tinforge
