#pragma once

namespace tinforge {

/// From now on, a forked copy of this process can build and run engines for the CPU.
void prepare_for_forks();

}  // namespace tinforge
