#pragma once

#include "ir/builder.hpp"

namespace tinforge::importer {

/// The same tensor, with a size on that axis whose expression is short. Each time that slices of
/// one tensor are joined again, it would otherwise double.
Value with_short_size(Builder& builder, Value x, int axis);

}  // namespace tinforge::importer
