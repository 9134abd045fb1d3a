#pragma once

#include <string>
#include <vector>

#pragma GCC visibility push(default)

namespace tinforge {

/// Another process writes these files, so what an AtomicFile of this one gets for them is dropped.
void leave_to_another_process(const std::vector<std::string>& paths);

}  // namespace tinforge

#pragma GCC visibility pop
