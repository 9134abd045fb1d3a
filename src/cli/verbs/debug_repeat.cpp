// `debug repeat` and `debug build`.
#include "base/error.hpp"
#include "cli/common/engine_flags.hpp"
#include "cli/common/messages.hpp"
#include "cli/common/round_flags.hpp"
#include "cli/verbs/model_tools.hpp"

namespace tinforge {
namespace {

struct RepeatFlags {
  RoundFlags rounds;
  std::optional<int> count;
  std::optional<bool> stops_at_good;

  void add_until(Command command) {
    command.option("--until", "good|bad|N", "Stop at the first such round, or after N",
                   [this](const std::string& text) {
                     if (text == "good" || text == "bad") {
                       stops_at_good = text == "good";
                     } else {
                       count = parse_integer(text, 0);
                     }
                   });
  }

  int repeat(const Round& round) const {
    if (!count && !stops_at_good)
      fail<UsageError>("say when to stop with --until good, bad or a number");
    Rounds played = rounds.start();
    while (played.played() != count && played.play(round) != stops_at_good) {
    }
    print_tally(played);
    return 0;
  }
};

int rebuild(const RepeatFlags& repeating, const EngineFlags& building) {
  SessionOptions options = building.load();
  std::optional<CacheMode>& mode = options.engine.cache.mode;
  if (mode == CacheMode::never_build)
    fail<UsageError>("each round builds, so --never-build cannot hold");
  if (mode != CacheMode::off) mode = CacheMode::force_rebuild;
  return repeating.repeat({.write = [&](const std::string& path) {
    Engine(Session(options).engine()).save(path, {.strips_weights = building.strips_weights});
    return Words();
  }});
}

}  // namespace

void add_debug_repeat(Command debug) {
  const auto building = std::make_shared<EngineFlags>();
  const auto builds = std::make_shared<RepeatFlags>();
  Command build = debug.verb("build", "Build an engine again and again, and check each",
                             [=] { return rebuild(*builds, *building); });
  builds->add_until(build);
  builds->rounds.add_to(build, "polygraphy_debug.engine", false);
  building->add_to(build);

  const auto repeats = std::make_shared<RepeatFlags>();
  Command repeat = debug.verb("repeat", "Run a check again and again, and sort what it writes",
                              [=] { return repeats->repeat({}); });
  repeats->add_until(repeat);
  repeats->rounds.add_to(repeat, "");
}

}  // namespace tinforge
