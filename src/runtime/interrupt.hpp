#pragma once

namespace tinforge {

/// Calls what `set_interrupt_check` was given, unless this thread has done so a moment ago.
void check_for_interrupt();

}  // namespace tinforge
