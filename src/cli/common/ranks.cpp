#include "cli/common/ranks.hpp"

#include <fcntl.h>

#include "base/descriptor.hpp"
#include "base/shared_targets.hpp"
#include "collectives/job.hpp"

namespace tinforge {

void leave_results_to_first_rank(const Words& words) {
  Job::when_command_repeats([words] {
    Words paths = words;
    for (const std::string& word : words) {
      if (word.starts_with('-')) paths.push_back(word.substr(word.find('=') + 1));
    }
    leave_to_another_process(paths);
    const Descriptor nowhere(open("/dev/null", O_WRONLY | O_CLOEXEC));
    dup2(nowhere.get(), STDOUT_FILENO);
  });
}

}  // namespace tinforge
