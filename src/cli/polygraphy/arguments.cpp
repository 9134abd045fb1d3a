// Reads a command line as argparse does, and writes it so that CLI11 reads the same.
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/polygraphy/parts.hpp"

namespace tinforge::polygraphy {
namespace {

using Place = Words::const_iterator;

struct Use {
  FlagForm form;
  Words values;
  /// As in --flag=-x, which is a value only when it is written so.
  bool is_joined = false;
};

bool is_flag(const std::string& word) {
  return word.size() > 1 && word[0] == '-' && word[1] != '.' &&
         std::isdigit(static_cast<unsigned char>(word[1])) == 0 &&
         word.substr(0, word.find('=')).find(' ') == std::string::npos;
}

// Moves the flags that stand before a family's verb behind it. Returns that verb, which ends
// `verbs`, or nothing if the words name none.
std::optional<Command> find_leaf(Command verb, Words& words, Words& verbs) {
  Words early;
  for (auto at = words.begin(); verb.has_verbs(); ++at) {
    if (at == words.end()) return std::nullopt;
    const std::optional<Command> inner = verb.find(*at);
    if (!inner && (verbs.empty() || (early.empty() && !is_flag(*at)))) return std::nullopt;
    if (!inner || (!early.empty() && early.back() == "--log-file")) {
      early.push_back(*at);
      continue;
    }
    verb = *inner;
    verbs.push_back(*at);
  }
  words.erase(words.begin(), words.begin() + std::ssize(verbs) + std::ssize(early));
  const auto end = std::ranges::find_if(words, [&](const std::string& word) {
    const auto form = verb.form_of(own_name(verb, word));
    return word == "--" || (form && form->arity == Arity::rest_of_line);
  });
  words.insert(end, early.begin(), early.end());
  return verb;
}

class Line {
 public:
  Line(const Command& verb, const Words& words)
      : verb_(verb), at_(words.begin()), end_(words.end()) {
    while (at_ != end_) {
      const std::string& word = *at_++;
      if (word == "--") {
        after_dashes_.assign(std::exchange(at_, end_) - 1, end_);
      } else if (!is_flag(word)) {
        positionals_.push_back(word);
      } else {
        word[1] == '-' ? read_long(word) : read_letters(word);
      }
    }
    if (!unknown_.empty() && find("--help") == nullptr) {
      fail("{}: ['{}']", verb.dialect().defaults.unknown_flags_failure,
           fmt::join(unknown_, "', '"));
    }
    name_function("--data-loader-func-name", values_of("--data-loader-script"));
    name_function("--trt-config-func-name", values_of("--trt-config-script"));
    const bool has_script =
        positionals_.size() == 1 && positionals_[0].find(".py") != std::string::npos;
    name_function("--trt-network-func-name", has_script ? &positionals_ : nullptr);
  }

  // Positionals come first, where no list can take them.
  void append_to(Words& words) const {
    words.insert(words.end(), positionals_.begin(), positionals_.end());
    for (const auto& [form, values, is_joined] : uses_) {
      words.push_back(form.name + (is_joined ? "=" + values[0] : ""));
      if (!is_joined) words.insert(words.end(), values.begin(), values.end());
    }
    words.insert(words.end(), after_dashes_.begin(), after_dashes_.end());
  }

 private:
  void read_long(const std::string& word) {
    const std::size_t equals = word.find('=');
    const auto form = verb_.form_of(own_name(verb_, whole_name(verb_, word.substr(0, equals))));
    if (!form) return unknown_.push_back(word);
    add(*form, equals == std::string::npos ? std::nullopt : std::optional(word.substr(equals + 1)));
  }

  // Such as -vv, -n3, -o=FILE and -vo FILE.
  void read_letters(const std::string& word) {
    for (std::size_t i = 1; i < word.size(); ++i) {
      const auto form = verb_.form_of({'-', word[i]});
      if (!form) return unknown_.push_back(word);
      if (form->arity != Arity::none && i + 1 < word.size())
        return add(*form, word.substr(word[i + 1] == '=' ? i + 2 : i + 1));
      add(*form, std::nullopt);
    }
  }

  void add(const FlagForm& form, const std::optional<std::string>& joined) {
    Use use{form, joined ? Words{*joined} : take_values(form.arity)};
    if (joined && form.arity == Arity::none) fail<UsageError>("{} takes no value", form.name);
    if (use.values.empty() && (form.arity == Arity::one || form.arity == Arity::some))
      fail<UsageError>("{} needs a value", form.name);
    use.is_joined = joined && (is_flag(*joined) || form.arity == Arity::rest_of_line);
    const Use* earlier =
        form.arity == Arity::none || adds_up(form.name) ? nullptr : find(form.name);
    if (earlier != nullptr) {
      if (earlier->values != use.values) {
        verb_.before_running([name = form.name] {
          log(LogLevel::warning, "{} is given more than once; only the last counts", name);
        });
      }
      uses_.erase(uses_.begin() + (earlier - uses_.data()));
    }
    uses_.push_back(std::move(use));
  }

  Words take_values(Arity arity) {
    auto last = arity == Arity::rest_of_line ? end_ : std::find_if(at_, end_, is_flag);
    if (arity == Arity::none) last = at_;
    if (arity == Arity::one || arity == Arity::optional) last = at_ + (last == at_ ? 0 : 1);
    return {std::exchange(at_, last), last};
  }

  Use* find(const std::string& name) {
    const auto found =
        std::ranges::find_if(uses_, [&](const Use& use) { return use.form.name == name; });
    return found == uses_.end() ? nullptr : &*found;
  }

  Words* values_of(const std::string& name) {
    Use* use = find(name);
    return use == nullptr ? nullptr : &use->values;
  }

  // Makes the script FILE.py:FUNCTION.
  void name_function(const std::string& flag, Words* script) {
    const Words* function = values_of(flag);
    if (function == nullptr || script == nullptr) return;
    std::string& spec = script->at(0);
    if (const std::size_t end = spec.rfind(".py:"); end != std::string::npos) spec.resize(end + 3);
    spec += ":" + function->at(0);
  }

  const Command& verb_;
  Place at_;
  Place end_;
  Words positionals_;
  std::vector<Use> uses_;
  Words unknown_;
  Words after_dashes_;
};

}  // namespace

Words with_own_names(const Command& root, const Words& words) {
  Words rest = words;
  Words all;
  const std::optional<Command> verb = find_leaf(root, rest, all);
  if (!verb) return words;
  bool is_over = false;
  for (const std::string& word : rest) {
    const std::string name = word.substr(0, word.find('='));
    all.push_back(is_over ? word : own_name(*verb, name) + word.substr(name.size()));
    const auto form = verb->form_of(all.back());
    is_over |= form && form->arity == Arity::rest_of_line;
  }
  return all;
}

Words as_argparse_reads(const Command& root, const Words& words) {
  Words rest = words;
  Words all;
  const std::optional<Command> verb = find_leaf(root, rest, all);
  if (!verb) return words;
  Line(*verb, rest).append_to(all);
  return all;
}

}  // namespace tinforge::polygraphy
