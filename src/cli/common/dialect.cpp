#include "cli/common/dialect.hpp"

#include "base/error.hpp"
#include "base/log.hpp"

namespace tinforge {

void Defaults::meet_useless_flag(std::string_view why) const {
  if (refuses_useless_flags) fail<UsageError>("{}", why);
  log(LogLevel::warning, "{}; leaving that out", why);
}

}  // namespace tinforge
