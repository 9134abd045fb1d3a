#pragma once

// A lower precision suits only the values that the guard has seen. Other values must fail the run,
// so each rounding that Tinforge adds is checked, unless the graph proves it safe.

#include "passes/precision/intervals.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

bool fits(Interval interval, DataType half);

/// Makes the run fail if a finite result of the layer overflows the 16-bit type of its output.
void check_stored_range(Layer& layer);

/// Whether no input can make the value a NaN or an infinity.
bool is_always_finite(Value x);

}  // namespace tinforge

#pragma GCC visibility pop
